"""Choices by the data: pick(c, a) = Σ c_i·a_i, where each row has one flag c_i that is 1.

0·NaN is NaN. So a branch that may be undefined in the other rows gets there the data of one of its own.
"""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from poisson_fem.problem.language.jax_models.drafting.special_nodes import (
    HELD,
    can_be_infinite,
    is_infinite,
    parts,
)
from sgld_kernels.expression.arrays import features_of
from sgld_kernels.expression.graph import ONE, ZERO, Node, make, walk_until

if TYPE_CHECKING:
    from poisson_fem.problem.language.jax_models.drafting.draft import Draft


def inside(draft: "Draft", node: Node, operation: Callable[[Node], Node]) -> Node:
    """The operation on each branch."""
    flags, branches = parts(node.args)
    return pick(draft, flags, [operation(branch) for branch in branches])


def pick(draft: "Draft", flags: Sequence[Node], branches: Sequence[Node]) -> Node:
    rows, pairs = draft.rows, list(zip(flags, branches, strict=True))
    taken = [(flag, branch) for flag, branch in pairs if draft.range_of(flag)[1] > 0]
    if len(taken) < len(pairs) and not any(map(is_infinite, branches)):
        draft.untaken |= dict.fromkeys(flag for flag in flags if draft.range_of(flag)[1] <= 0)
    flags, branches = zip(*taken, strict=True)
    if len(set(branches)) == 1:
        return branches[0]
    if branches == (ONE, ZERO):
        return flags[0]
    if not any(branch.has_parameter for branch in branches):
        values = np.zeros(rows.count)
        for flag, branch in taken:
            np.copyto(values, rows.values(branch), where=rows.values(flag) > 0)
        column = rows.derived(f"where({', '.join(map(draft.text, (flags[0], *branches)))})", values)
        rows.choices[column] = branches
        return column
    if found := draft.around(lambda *each: pick(draft, flags, each), branches):
        return found
    confined = [_confined(draft, branch, flag) for flag, branch in taken]
    return make("pick", *flags, *confined)


def _confined(draft: "Draft", branch: Node, flag: Node) -> Node:
    """The branch, made finite in the other rows."""
    if not branch.has_column:
        return branch
    rows, nodes = draft.rows, walk_until(lambda node: not node.has_parameter or node.op == HELD, branch)
    is_taken = rows.values(flag) > 0
    if pruned := {n: one for n in nodes if can_be_infinite(n) and (one := _pruned(draft, n, is_taken))}:
        return _confined(draft, draft.replaced(branch, pruned), flag)
    risky = {node: None for node in features_of(branch) if not np.isfinite(rows.range_of(node)).all()}
    for node in nodes:
        if node.has_column and (argument := _delicate(node)) and not draft.is_positive(argument):
            risky |= dict.fromkeys(_exposed(draft, argument))
    new = {}
    for node in risky:
        values = rows.values(node)
        filled = np.where(is_taken, values, values[is_taken.argmax()])
        if not np.array_equal(filled, values):
            new[node] = rows.derived(f"{draft.text(node)} where {draft.text(flag)}", filled)
    return draft.replaced(branch, new) if new else branch


def _pruned(draft: "Draft", guard: Node, is_taken: NDArray[Any]) -> Node | None:
    """The one branch of an inner pick that these rows take, if there is only one."""
    reached = [
        a for flag, a in zip(*parts(guard.args), strict=True) if draft.rows.values(flag)[is_taken].any()
    ]
    return reached[0] if len(reached) == 1 else None


def _delicate(node: Node) -> Node | None:
    """What has to be positive, for the node and its derivatives to be finite."""
    match node.op, node.args:
        case ("log" | "lgamma", (t,)) | ("div", (_, t)):
            return t
        case "log1p", (t,):
            return make("add", ONE, t)
        case "pow", (t, order) if not (order.op == "number" and order.value > 0 and order.value % 1 == 0):
            return t
    return None


def _exposed(draft: "Draft", t: Node) -> list[Node]:
    """The parts of data alone that bear on its sign."""

    def is_end(node: Node) -> bool:
        return not node.has_parameter or draft.is_positive(node)

    read = [t, *(arg for node in walk_until(is_end, t) for arg in _values_of(node))]
    return [node for node in read if node.has_column and not node.has_parameter]


def _values_of(node: Node) -> Sequence[Node]:
    return parts(node.args)[1] if node.op == "pick" else node.args
