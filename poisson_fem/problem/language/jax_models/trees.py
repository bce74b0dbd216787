"""Pytrees of parameters and of data, as names and flat arrays in JAX's own order."""

import numbers
import re
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from poisson_fem.arrays import Floats
from poisson_fem.errors import InputError
from poisson_fem.problem import limits
from poisson_fem.problem.arguments import shown
from poisson_fem.problem.data.table import enforce_size
from poisson_fem.problem.language.declarations import Declaration
from poisson_fem.problem.language.jax_models.array_rules import Array


class Tree(NamedTuple):
    structure: Any
    names: list[str]
    leaves: list[Array]

    @classmethod
    def of(cls, tree: Any, field: str, stem: str, is_leaf: Any = None) -> Self:
        """`stem` names a bare array, and the entries of a tuple."""
        try:
            pairs, structure = jax.tree_util.tree_flatten_with_path(tree, is_leaf)
        except (TypeError, ValueError) as error:
            raise InputError(f"JAX cannot read {field} as a pytree: {error}", field) from None
        if not pairs:
            raise InputError(f"{field} must hold arrays of numbers, not {shown(tree)}.", field)
        names = [_name(path, stem) for path, _ in pairs]
        return cls(
            structure, names, [_numbers(leaf, n, field) for n, (_, leaf) in zip(names, pairs, strict=True)]
        )

    def rebuilt(self, leaves: Sequence[Any]) -> Any:
        return jax.tree.unflatten(self.structure, leaves)

    def flat(self) -> Floats:
        return np.concatenate([leaf.ravel() for leaf in self.leaves]).astype(float)

    def split(self, flat: Any) -> list[Any]:
        """Leaves like these, from one array with all their entries."""
        ends = np.cumsum([leaf.size for leaf in self.leaves])
        return [flat[end - a.size : end].reshape(a.shape) for a, end in zip(self.leaves, ends, strict=True)]


def _name(path: Sequence[Any], stem: str) -> str:
    words = [re.sub(r"\W+", "_", jax.tree_util.keystr((key,), simple=True)) or "_" for key in path]
    name = ".".join(words)
    return name if re.match(r"[^\W\d]", name) else stem + name


def _numbers(leaf: Any, name: str, field: str) -> Array:
    try:
        array = np.asarray(np.ma.filled(leaf.astype(float), np.nan) if np.ma.isMA(leaf) else leaf)
    except (TypeError, ValueError):
        array = np.asarray(None)
    if jax.dtypes.issubdtype(array.dtype, np.floating):
        return array.astype(float, copy=False)
    if array.dtype.kind not in "biu":
        raise InputError(f"In {field}, {name} must be an array of real numbers, not {shown(leaf)}.", field)
    return array if array.dtype.kind == "b" else array.astype(np.int64, copy=False)


def position_tree(position: Any) -> Tree:
    tree = Tree.of(position, "position", "x")
    size = sum(leaf.size for leaf in tree.leaves)
    limits.enforce_parameters(size, "position")
    if not size or not np.isfinite(tree.flat()).all():
        raise InputError("position must hold finite numbers, and at least one.", "position")
    return tree._replace(leaves=[leaf.astype(float) for leaf in tree.leaves])


def declarations(tree: Tree) -> list[Declaration]:
    return [Declaration(n, leaf.shape) for n, leaf in zip(tree.names, tree.leaves, strict=True) if leaf.size]


def as_point(given: Any, position: Tree) -> Any:
    """Flat, if it is a pytree like the position. Anything else is left for the problem to judge."""
    if isinstance(given, bool | np.bool_ | str | None):
        return given
    try:
        tree = Tree.of(given, "", "")
    except InputError:
        return given
    shapes = [[leaf.shape for leaf in each.leaves] for each in (tree, position)]
    return tree.flat() if tree.structure == position.structure and shapes[0] == shapes[1] else given


def data_tree(data: Any) -> Tree:
    """A data frame is a dict of its columns, and a list of numbers, or of such lists, is an array."""

    def is_array(node: Any) -> bool:
        return (
            isinstance(node, list)
            and bool(node)
            and (isinstance(node[0], numbers.Number) or is_array(node[0]))
        )

    if hasattr(data, "columns") and hasattr(data, "items"):
        data = dict(data.items())
    tree = Tree.of(data, "data", "z", is_array)
    for name, leaf in zip(tree.names, tree.leaves, strict=True):
        if not leaf.ndim:
            raise InputError(
                f"In data, {name} is a single number, but each array needs one entry for each row. "
                "Let the likelihood take a constant from the code around it.",
                "data",
            )
        if len(leaf) != len(tree.leaves[0]):
            raise InputError(
                f"In data, {name} has {len(leaf):,} rows, but {tree.names[0]} has {len(tree.leaves[0]):,}. "
                "Give every array the same length along its first axis.",
                "data",
            )
    count, width = len(tree.leaves[0]), sum(leaf[:1].size for leaf in tree.leaves)
    limits.enforce_columns(width)
    enforce_size(count, width)
    if len(set(tree.names)) < len(tree.names):
        raise InputError("Two keys of data differ only in their punctuation. Rename one.", "data")
    return tree


def columns_of(data: Tree) -> dict[str, Array]:
    """Such as "y" and "X[2]", in the order of one row's entries."""
    columns: dict[str, Array] = {}
    for name, leaf in zip(data.names, data.leaves, strict=True):
        across = np.ascontiguousarray(leaf.reshape(len(leaf), leaf[0].size).T)
        columns |= dict(zip(Declaration(name, leaf.shape[1:]).names, across, strict=True))
    return columns
