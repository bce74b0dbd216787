"""Cholesky over the tree of fronts, on threads: first subtrees side by side, then the blocks of each front.

Subtrees and blocks are cut by their sizes alone, so the factor has the same bits on any number of threads.
"""

import ctypes
import threading
from collections.abc import Callable
from functools import cache, cached_property, partial
from itertools import pairwise
from typing import Any

import numpy as np
from numba.extending import get_cython_function_address

from poisson_fem.arrays import Floats, Integers
from poisson_fem.fem.linear import cholesky
from poisson_fem.fem.linear.fronts import Fronts, schedule
from sgld_kernels.threads import map_threaded, thread_count

# These cells' matrices and their layout, as from `LagrangeElement.matrices`.
Matrices = Callable[[Integers], tuple[Floats, Integers]]

_CHUNK_ENTRIES = 250_000  # of the cells' matrices that are formed at once, so that they stay in cache
_SUBTREES = 16
_WORK_OF_ENTRY = 60  # what forming or moving an entry of a front takes, in floating-point operations
_LEAST_ENTRIES = 2e6  # of a factor that is worth threads
_PANEL, _ROWS, _COLUMNS = 96, 384, 256  # of the blocks of a large front


class Elimination:
    """`factor` is L, as the nodes' panels."""

    def __init__(self, fronts: Fronts) -> None:
        self._fronts, self.factor = fronts, np.empty(fronts.panels[-1])
        self._sizes = fronts.starts[1:] - fronts.starts[:-1]
        self._longest = int(self._sizes.max())
        self._pieces = self._subtrees = [fronts.sequence]
        self._top = fronts.sequence[:0]
        if len(self.factor) > _LEAST_ENTRIES:
            efforts, count = _efforts(fronts, self._sizes.astype(float)), len(fronts.nodes)
            self._pieces = _pieces(fronts, efforts)
            subtrees = [piece for piece in self._pieces if piece[0] < count]
            self._subtrees = sorted(subtrees, key=lambda subtree: -efforts[subtree].sum())
            self._top = np.array([piece[0] for piece in self._pieces if piece[0] >= count], np.int64)

    def by_cholesky(self, matrices: Matrices, shifts: Floats) -> bool:
        """Returns whether every pivot was positive."""
        fronts, work = self._fronts, np.empty(self._fronts.updates[-1])
        updates, rests = work.ctypes.data + 8 * fronts.updates, self._sizes - fronts.pivots
        run = partial(self._eliminate, matrices, shifts, updates)
        if not len(self._top) or thread_count() == 1:
            for piece in self._pieces:
                run(piece)
        else:
            waiting = self._side_by_side(run, updates, rests**2)
            for node in self._top:
                run(np.array([node]))
                for child in fronts.children[node - len(fronts.nodes)]:
                    waiting.pop(child, None)
        # A pivot that is not positive leaves NaN in every later one of its front.
        return bool((self.factor[(fronts.panels[1:] - rests - 1)[fronts.pivots > 0]] > 0).all())

    def _side_by_side(
        self, run: Callable[[Integers], None], updates: Integers, sizes: Integers
    ) -> dict[int, Floats]:
        """Each thread has a workspace of its own. Returns the updates of the subtrees' roots."""
        waiting = {subtree[-1]: np.empty(sizes[subtree[-1]]) for subtree in self._subtrees}
        sizes[list(waiting)] = sizes[self._top] = 0
        places = schedule(self._fronts.children, sizes)[1]
        workspaces: dict[int, Floats] = {}

        def apart(subtree: Integers) -> None:
            work = workspaces.setdefault(threading.get_ident(), np.empty(places[-1]))
            updates[subtree] = work.ctypes.data + 8 * places[subtree]
            updates[subtree[-1]] = waiting[subtree[-1]].ctypes.data
            run(subtree)

        map_threaded(apart, self._subtrees)
        return waiting

    def _eliminate(self, matrices: Matrices, shifts: Floats, updates: Integers, sequence: Integers) -> None:
        fronts, factor = self._fronts, self.factor
        count, width = fronts.nodes.shape
        chunk = _CHUNK_ENTRIES // width**2 + 1
        for stretch in _cut(sequence, (sequence < count).nonzero()[0][chunk::chunk]):
            cells = stretch[stretch < count]
            entries, layout = (
                matrices(cells) if len(cells) else (np.empty((0, 0)), np.empty((0, 0), np.uint32))
            )
            while len(stretch):
                done, taken = cholesky.eliminate(fronts, stretch, entries, layout, shifts, factor, updates)
                if not fronts.packed[stretch[done - 1]]:
                    _by_blocks(fronts, int(stretch[done - 1]), factor.ctypes.data, updates)
                stretch, entries = stretch[done:], entries[taken:]

    def solve(self, vector: Floats) -> None:
        """Replace `vector`, in the order of elimination, by (LLᵀ)⁻¹ vector."""
        fronts, longest = self._fronts, self._longest

        def substitute(sequence: Integers, values: Floats, first: int, last: int) -> None:
            cholesky.substitute(fronts, sequence, self.factor, values, np.zeros(longest + 8), first, last)

        def forward(subtree: Integers) -> tuple[Integers, Floats]:
            """Subtrees share the unknowns around them, so each gathers its part of those in a copy."""
            root, own = subtree[-1], self._owned[subtree[-1]]
            around = fronts.members[fronts.starts[root] + fronts.pivots[root] : fronts.starts[root + 1]]
            values = np.empty(len(vector))
            values[own], values[around] = vector[own], 0.0
            substitute(subtree, values, 0, 0)
            vector[own] = values[own]
            return around, values[around]

        if not len(self._top):
            substitute(fronts.sequence, vector, 0, 1)
            return
        for around, values in map_threaded(forward, self._subtrees):
            vector[around] += values
        substitute(self._top, vector, 0, 1)
        map_threaded(lambda subtree: substitute(subtree, vector, 1, 1), self._subtrees)

    @cached_property
    def _owned(self) -> dict[int, Integers]:
        """Each subtree's pivots, by its root."""
        pivots, firsts = self._fronts.pivots, np.cumsum(self._fronts.pivots) - self._fronts.pivots
        return {
            each[-1]: np.repeat(firsts[each] - np.cumsum(pivots[each]) + pivots[each], pivots[each])
            + np.arange(pivots[each].sum())
            for each in self._subtrees
        }


def _cut(sequence: Integers, places: Integers) -> list[Integers]:
    return [sequence[first:last] for first, last in pairwise([0, *places.tolist(), len(sequence)])]


def _efforts(fronts: Fronts, sizes: Floats) -> Floats:
    efforts = (sizes**3 - (sizes - fronts.pivots) ** 3) / 3 + _WORK_OF_ENTRY / 2 * sizes**2
    efforts[: len(fronts.nodes)] += _WORK_OF_ENTRY * fronts.nodes.shape[1] ** 2
    return efforts


def _pieces(fronts: Fronts, efforts: Floats) -> list[Integers]:
    """The sequence, cut into whole subtrees and the single nodes above them."""
    totals, count = np.cumsum(efforts[fronts.sequence]), len(fronts.nodes)
    most = totals[-1] / _SUBTREES
    positions = np.argsort(fronts.sequence)
    pending, ends = [(0, len(totals) - 1)], []
    while pending:
        first, last = pending.pop()
        ends.append(last + 1)
        if first < last and totals[last] - totals[first] > most:
            middle = positions[fronts.children[fronts.sequence[last] - count]].min()
            pending += [(first, middle), (middle + 1, last - 1)]
    return _cut(fronts.sequence, np.sort(ends)[:-1])


def _spans(first: int, last: int, size: int) -> list[tuple[int, int]]:
    """About equal ones, an even number of them if there are several."""
    count = 2 * -((first - last) // (2 * size)) if last - first > size else int(last > first)
    return list(pairwise(first + (last - first) * k // (count or 1) for k in range(count + 1)))


def _by_blocks(fronts: Fronts, node: int, factor: int, updates: Integers) -> None:
    """A large front, whose products go to BLAS."""
    size, pivots = int(fronts.starts[node + 1] - fronts.starts[node]), int(fronts.pivots[node])
    panel, rest = factor + 8 * int(fronts.panels[node]), size - pivots

    def gather(first: int, last: int) -> None:
        if node >= len(fronts.nodes):
            cholesky.gather(fronts, node, panel, updates, first, last)

    def factor_rows(column: int, width: int, first: int, last: int) -> None:
        corner = panel + 8 * column * (size + 1)
        _subtract(corner, size, panel + 8 * column, size, column, width, first, last)
        cholesky.sweep((corner, size, corner, size, 0, width, first, last, 0))

    def update(first: int, last: int) -> None:
        gather(pivots + first, pivots + last)
        corner, source = int(updates[node]) + 8 * first * (rest + 1), panel + 8 * (pivots + first)
        for rows in (0, last - first), (last - first, rest - first):
            _subtract(corner, rest, source, size, pivots, last - first, *rows)

    map_threaded(lambda span: gather(*span), _spans(0, pivots, _PANEL))
    for column in range(0, pivots, _PANEL):
        width = min(_PANEL, pivots - column)
        factor_rows(column, width, 0, width)
        spans = _spans(width, size - column, _ROWS)
        map_threaded(lambda span: factor_rows(*span), [(column, width, *span) for span in spans])
    map_threaded(lambda span: update(*span), _spans(0, rest, _COLUMNS))


def _subtract(
    target: int, stride: int, source: int, source_stride: int, depth: int, columns: int, first: int, last: int
) -> None:
    """As `cholesky.sweep`, on the rows of the diagonal block or on rows below it."""
    if depth and last > first:
        m, n, k, inner, outer = (
            ctypes.byref(ctypes.c_int(each)) for each in (last - first, columns, depth, source_stride, stride)
        )
        less, keep = (ctypes.byref(ctypes.c_double(each)) for each in (-1, 1))
        rows, into = source + 8 * first, target + 8 * first
        if first:
            _routine("dgemm", 13)(b"N", b"T", m, n, k, less, rows, inner, source, inner, keep, into, outer)
        else:
            _routine("dsyrk", 10)(b"L", b"N", n, k, less, source, inner, keep, into, outer)


@cache
def _routine(name: str, arguments: int) -> Any:
    """SciPy's own wrappers would copy a block of a matrix, and hold the interpreter's lock."""
    address = get_cython_function_address("scipy.linalg.cython_blas", name)
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * arguments)(address)
