"""Multifrontal Cholesky, K = LLᵀ, with LAPACK on each front.

A node's panel holds its pivots' columns of L, one after another. Its update is the Schur complement
that it hands to its parent. Both are stored by columns, and only their lower triangles are used.
"""

import numpy as np
from llvmlite import binding
from numba import types
from numba.extending import get_cython_function_address

from poisson_fem.arrays import Floats, Integers
from poisson_fem.compiled import kernel
from poisson_fem.fem.linear.fronts import Fronts


def _routine(library: str, name: str, arguments: int) -> types.ExternalFunction:
    # Linked by name: a kernel that holds a function's address cannot be cached.
    binding.add_symbol(f"poisson_fem_{name}", get_cython_function_address(f"scipy.linalg.{library}", name))
    return types.ExternalFunction(f"poisson_fem_{name}", types.void(*[types.uintp] * arguments))


_dpotrf = _routine("cython_lapack", "dpotrf", 5)
_dtrsm = _routine("cython_blas", "dtrsm", 11)
_dsyrk = _routine("cython_blas", "dsyrk", 10)
_LETTERS = np.frombuffer(b"LRTN", np.uint8).copy()
_SIGNS = np.array([1.0, -1.0])


@kernel()
def _eliminate(panel: Floats, update: Floats, pivots: int, rest: int, numbers: Integers) -> bool:
    if pivots == 0:
        return True
    numbers[0], numbers[1], numbers[2] = pivots, rest, pivots + rest
    letters, signs = np.int64(_LETTERS.ctypes.data), np.int64(_SIGNS.ctypes.data)
    sizes = np.int64(numbers.ctypes.data)
    lower, right, transposed, plain = letters, letters + 1, letters + 2, letters + 3
    one, minus_one, n, m, stride, status = signs, signs + 8, sizes, sizes + 4, sizes + 8, sizes + 12
    top = np.int64(panel.ctypes.data)
    bottom = top + 8 * pivots
    _dpotrf(lower, n, top, stride, status)
    if numbers[3] == 0 and rest > 0:
        _dtrsm(right, lower, transposed, plain, m, n, one, top, stride, bottom, stride)
        _dsyrk(lower, plain, m, n, minus_one, bottom, stride, one, np.int64(update.ctypes.data), m)
    return numbers[3] == 0


@kernel()
def eliminate(
    fronts: Fronts,
    sequence: Integers,
    matrices: Floats,
    layout: Integers,
    shifts: Floats,
    factor: Floats,
    work: Floats,
) -> bool:
    """A stretch of the fronts' sequence, with the matrices of its cells. `factor` must still be zero there.

    A cell's diagonal grows by the factor 1 + shift.
    """
    count, taken = len(fronts.nodes), 0
    numbers = np.zeros(4, np.int32)
    nodes = np.empty(len(layout), np.uint32)
    for node in sequence:
        size, pivots = fronts.starts[node + 1] - fronts.starts[node], fronts.pivots[node]
        rest = size - pivots
        panel, update = factor[fronts.panels[node] :], work[fronts.updates[node] :]
        if node < count:
            for i in range(size):
                nodes[i] = fronts.nodes[node, i]
            for j in range(size):
                source, entries = matrices[taken], layout[nodes[j]]
                column = panel[j * size + j :] if j < pivots else update[(j - pivots) * (rest + 1) :]
                rows = nodes[j:size]
                for i in range(len(rows)):
                    column[i] = source[entries[rows[i]]]
                column[0] *= 1 + shifts[node]
            taken += 1
        else:
            for j in range(rest):
                update[j * (rest + 1) : (j + 1) * rest] = 0.0
            for child in fronts.children[node - count]:
                places = fronts.places[fronts.starts[child] + fronts.pivots[child] : fronts.starts[child + 1]]
                for j in range(len(places)):
                    source = work[fronts.updates[child] + j * (len(places) + 1) :]
                    below, place = places[j:], places[j]
                    column = (
                        panel[place * (size + 1) :]
                        if place < pivots
                        else update[(place - pivots) * (rest + 1) :]
                    )
                    for i in range(len(below)):
                        column[np.uint32(below[i] - place)] += source[i]
        if not _eliminate(panel, update, pivots, rest, numbers):
            return False
    return True


@kernel(fastmath={"reassoc", "contract"}, error_model="numpy")
def substitute(fronts: Fronts, factor: Floats, vector: Floats) -> None:
    """Replace `vector`, in the order of elimination, by (LLᵀ)⁻¹ vector."""
    nodes = len(fronts.pivots)
    local = np.empty(len(vector))
    for step in range(2 * nodes):
        node = step if step < nodes else 2 * nodes - 1 - step
        members = fronts.members[fronts.starts[node] : fronts.starts[node + 1]]
        size, pivots = len(members), fronts.pivots[node]
        for i in range(size):
            local[i] = vector[members[i]]
        for turn in range(pivots):
            j = turn if step < nodes else pivots - 1 - turn
            diagonal = fronts.panels[node] + j * (size + 1)
            column, below = factor[diagonal + 1 :], local[j + 1 : size]
            if step < nodes:
                value = local[j] = local[j] / factor[diagonal]
                for i in range(len(below)):
                    below[i] -= value * column[i]
            else:
                total = 0.0
                for i in range(len(below)):
                    total += below[i] * column[i]
                local[j] = (local[j] - total) / factor[diagonal]
        for i in range(size):
            vector[members[i]] = local[i]
