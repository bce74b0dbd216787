"""Indices from the data that are out of range. JAX clamps them, or wraps them round, and so merges groups.

A model may mask such an entry, as an ordinal one does the cut above its last class. So the function is
translated again with those indices sent elsewhere, and only a row whose value then changes is refused.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from jax.lax import GatherScatterMode
from numpy.typing import NDArray

from poisson_fem.errors import Error, InputError
from poisson_fem.problem.language.jax_models.by_jax import is_symbolic
from poisson_fem.problem.language.jax_models.drafting.draft import Draft
from sgld_kernels.expression.graph import Node


class _Stray(NamedTuple):
    rows: NDArray[np.bool_]
    written: Node  # the index, as the user has it
    last: int
    where: str


class Strays:
    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self._found: list[_Stray] = []
        self._diverts = False

    def noted(self, equation: Any, args: Sequence[Any]) -> list[Any]:
        """The arguments of an operation that may read an array at indices from the data."""
        name, params, (array, *indices) = equation.primitive.name, equation.params, args
        if name == "dynamic_slice":
            lasts = list(np.subtract(array.shape, params["slice_sizes"]))
        elif name == "gather" and params["mode"] == GatherScatterMode.PROMISE_IN_BOUNDS:  # or the user chose
            axes = list(params["dimension_numbers"].start_index_map)
            lasts = [np.subtract(array.shape, params["slice_sizes"])[axes]]
        else:
            return list(args)
        checked = np.frompyfunc(self._checked, 2, 1)
        pairs = zip(indices, lasts, strict=True)
        return [
            array,
            *(np.asarray(checked(each, last)) if is_symbolic(each) else each for each, last in pairs),
        ]

    def _checked(self, index: Node, last: int) -> Node:
        if not index.has_column:
            return index
        rows, written = self._draft.rows, index
        values = rows.values(index)
        is_stray = (values < 0) | (values > last)
        # JAX has added the length to a negative index. That is a fault where the entry has a label already.
        match rows.choices.get(index):
            case (wrapped, plain) if (rows.values(wrapped) - rows.values(plain) == last + 1).all():
                written, labels = plain, rows.values(plain)
                if plain.op == "column":
                    is_stray |= (labels < 0) & np.isin(values, labels[labels >= 0])
        if not is_stray.any():
            return index
        if not self._diverts:
            self._found.append(_Stray(is_stray, written, int(last), self._draft.where()))
            return index
        return rows.derived("diverted", np.where(is_stray, np.where(values > 0, 0, last), values))

    def refuse_if_used(self, root: Node, translated: Callable[[], Node]) -> None:
        if not self._found:
            return
        draft, self._diverts = self._draft, True
        is_used = np.ones(draft.rows.count, bool)
        with suppress(Error):  # which only the other entries can have caused
            blocks = draft.rows.blocks([root, translated()], draft.probes)
            is_used &= np.concatenate([~np.isclose(a, b, 1e-12, 0, True).all(axis=0) for a, b in blocks])
        for stray in self._found:
            if len(bad := np.flatnonzero(stray.rows & is_used)):
                raise InputError(
                    f"In row {bad[0] + 1} of the data, the index {draft.text(stray.written)} is "
                    f"{draft.rows.values(stray.written)[bad[0]]:g}, but the entries run from 0 to "
                    f"{stray.last}{stray.where}. JAX would take another group's entry in its place. Number "
                    "the groups from 0, lengthen what they index, or correct that row."
                )
