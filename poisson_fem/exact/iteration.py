"""The stationary law in the plane at a long step, by GMRES on a kernel that is never stored.

A step that spans much of the law fills the matrix of a fine lattice, but the chain then forgets quickly, so
few products with it are needed. Its Gaussian increment is taken as two. The first spreads each point's
landings over a coarse grid, and the second carries that grid to the lattice, one axis at a time. With g a
guess, the masses solve

    (I − P + g 1ᵀ) π = g,

whose error is at most the residual over the least singular value, which the Krylov space shows.
"""

import math
from collections.abc import Callable

import numpy as np
from scipy.linalg import lstsq, norm, svdvals

from poisson_fem.arrays import Floats
from poisson_fem.compiled import kernel
from poisson_fem.exact.collocation import Stationary
from poisson_fem.exact.lattice import Lattice
from poisson_fem.exact.step import Step
from poisson_fem.progress import report

# In deviations of the increment: the coarsest lattice, the first part, and the coarse grid's spacing. Sums
# over the two grids miss their integrals by 2 exp(−2π²/0.8²) and 2 exp(−2π² (1/4)(3/4)/0.35²).
COARSEST, _FIRST, _SPACING = 0.8, 0.5, 0.35
_STENCIL = 24  # coarse cells, which reach 7.7 deviations of the first part or more
_KERNEL_ERROR = 3e-13  # those three together
FINEST = 1e-10  # the goal which that leaves in reach
# For all the lattices of one law, in landings, which take about a tenth of a microsecond each.
PATIENT, QUICK = 3e8, 3e7
_LATTICES = 3  # the first, its twin, and the one that checks them
_MOST_ENTRIES = 6e7  # of the Krylov basis
_MOST_PRODUCTS = 400
_COLLOCATION = 1000  # what each of its points costs, on a lattice of 2,000


class Iteration:
    """The solves of one law, which share a `budget`. `width` is the largest deviation of any of its wells."""

    def __init__(self, step: Step, width: float, budget: float) -> None:
        self._step, self._share, self._left = step, 1.3 * budget / _LATTICES, budget
        self._products = 20 + 12 * width / step.deviation  # what a Gaussian takes, until one solve has shown
        self._crowding = max(1, width / 2 / (COARSEST * step.deviation)) ** 2

    @property
    def is_cheapest(self) -> bool:
        """Collocation needs only two points to the width, but each costs more."""
        chances = self._step.chances
        return chances is not None and self._crowding * self._products * (len(chances) + 1) < _COLLOCATION

    def stationary(self, lattice: Lattice, levels: Floats, effort: float) -> Stationary | None:
        """The chain's stationary masses, or None if they take more than `effort` times their share of work.

        `levels` guess −log of the masses. What leaves the lattice returns in proportion to the guess.
        """
        assert self._step.chances is not None
        cost = len(levels) * (len(self._step.chances) + 1)
        most = min(min(self._share, self._left) / cost, _MOST_ENTRIES / len(levels), _MOST_PRODUCTS)
        if self._products > effort * most:
            return None
        guess, moved, left = _tilted(lattice, levels), _kernel(self._step, lattice), self._left

        def product(masses: Floats) -> Floats:
            self._left -= cost
            return masses - moved(masses) + guess * masses.sum()

        solved = _gmres(product, guess, int(most))
        self._products = (left - self._left) / cost * (1 if solved else 1.2)
        if solved is None:
            return None
        masses, residuals, amplification = solved
        masses /= masses.sum()
        escape_rate = abs(1 - float(moved(masses).sum()))
        rounding = amplification * (float(residuals.sum()) + _KERNEL_ERROR)
        leakage = amplification * escape_rate
        return Stationary(lattice, masses, escape_rate, rounding, leakage, amplification * residuals)


def _tilted(lattice: Lattice, levels: Floats) -> Floats:
    """Masses with every well's weight wrong, so that no slow mode escapes the Krylov space."""
    masses = np.exp(levels.min() - levels)
    offsets = lattice.points - np.average(lattice.points, 0, masses)
    masses *= 2 + np.tanh(offsets / np.sqrt(np.average(offsets**2, 0, masses)) @ [0.7, 0.4] + 0.3)
    return masses / masses.sum()


def _kernel(step: Step, lattice: Lattice) -> Callable[[Floats], Floats]:
    """What one step does to masses on the lattice."""
    chances, spacing = step.chances, _SPACING * step.deviation
    low = lattice.low - _STENCIL * spacing
    shape = np.ceil((lattice.high - low) / spacing).astype(int) + _STENCIL
    pieces = np.array_split(lattice.points, 1 + len(lattice.points) * step.distinct_rows // 2**18)
    with np.errstate(all="ignore"):
        landings = np.concatenate([(some[:, None] + step.batch_moves(some) - low) for some in pieces])
    landings /= spacing
    second, carriers = math.sqrt(1 - _FIRST**2) * step.deviation, []
    for start, cell, points, cells in zip(
        lattice.low - low, lattice.spacing, lattice.shape, shape, strict=True
    ):
        squares = (
            np.subtract.outer(start + cell * np.arange(points), spacing * np.arange(cells)) / second
        ) ** 2
        # Cut off, since products of subnormal numbers are slow.
        carriers.append(np.exp(-squares / 2) * (squares < 100) * cell / (second * math.sqrt(2 * math.pi)))

    def moved(masses: Floats) -> Floats:
        grid = _spread(landings, chances, masses, np.zeros(shape))
        return np.linalg.multi_dot([carriers[0], grid, carriers[1].T])[lattice.inside]

    return moved


@kernel(fastmath={"contract"}, error_model="numpy")
def _spread(landings: Floats, chances: Floats, masses: Floats, grid: Floats) -> Floats:
    """Adds a Gaussian at each landing (points, batches, 2), which is in the grid's cells."""
    sharpness, half = (_SPACING / _FIRST) ** 2, _STENCIL // 2
    # exp(−s(k − t)²/2) is a fixed bell times a power of exp(st), so two exponentials give all the weights.
    bell = np.exp(-sharpness * (np.arange(_STENCIL) - half) ** 2 / 2) * math.sqrt(sharpness / (2 * math.pi))
    weights = np.empty((2, _STENCIL))
    for point in range(len(masses)):
        for batch in range(len(chances)):
            x, y = landings[point, batch, 0], landings[point, batch, 1]
            if not (half <= x < grid.shape[0] - half - 1 and half <= y < grid.shape[1] - half - 1):
                continue
            row, column = int(x + 0.5), int(y + 0.5)
            s, t = x - row, y - column
            along = masses[point] * chances[batch]
            along *= math.exp(-sharpness * (s * (s / 2 + half) + t * (t / 2 + half)))
            across, down, right = 1.0, math.exp(sharpness * s), math.exp(sharpness * t)
            for k in range(_STENCIL):
                weights[0, k], weights[1, k] = along * bell[k], across * bell[k]
                along, across = along * down, across * right
            for a in range(_STENCIL):
                line, weight = grid[row - half + a, column - half : column + half], weights[0, a]
                for b in range(len(line)):
                    line[b] += weight * weights[1, b]
    return grid


def _gmres(
    product: Callable[[Floats], Floats], right: Floats, most: int
) -> tuple[Floats, Floats, float] | None:
    """The solution, its residuals' sizes, and the inverse's norm. SciPy's hides what gives the last."""
    basis, hessenberg = np.empty((most + 1, len(right))), np.zeros((most + 1, most))
    basis[0] = right / norm(right)
    for size in range(1, most + 1):
        report("exact law", size / most)
        vector = product(basis[size - 1])
        for _ in range(2):
            overlaps = basis[:size] @ vector
            vector -= overlaps @ basis[:size]
            hessenberg[:size, size - 1] += overlaps
        hessenberg[size, size - 1] = norm(vector)
        basis[size] = vector / hessenberg[size, size - 1]
        if size % 4 and size < most:
            continue
        small, unit = hessenberg[: size + 1, :size], np.eye(size + 1)[0]
        coefficients = lstsq(small, unit, lapack_driver="gelsy")[0]
        if norm(small @ coefficients - unit) < _KERNEL_ERROR:
            solution = norm(right) * coefficients @ basis[:size]
            return solution, abs(product(solution) - right), float(1 / svdvals(small)[-1])
    return None
