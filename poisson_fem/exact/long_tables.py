"""One step on a long table, with its sums over rows taken at a few nodes and interpolated between them.

The drift and the batch's characteristic function are smooth in the state, and many rows make the law narrow.
The interpolant grows until two more degrees add nothing, and is then held against direct sums. A narrow
feature could hide from both, so it also carries the gradient of a few rows, which is compared at every point.
"""

import math
from dataclasses import dataclass

import numpy as np

from poisson_fem.arrays import Flags, Floats
from poisson_fem.exact.lattice import Lattice
from poisson_fem.exact.step import Step
from poisson_fem.expansion.row_sums.patch import HIGHEST_DEGREE, Patch
from poisson_fem.problem.evaluation import loss_on
from poisson_fem.progress import report
from poisson_fem.samplers.characteristic import compose
from sgld_kernels.threads import map_threaded

LONG = 5000  # rows
_FINEST = 3e-14
# An error in the drift, as a share of its largest value, moves the law by up to this many times as much.
_AMPLIFICATION = 100.0  # a margin, not derived
_PRODUCTS_PER_ROW = 60  # of an interpolant that takes a third of the direct sum's time
_CHECKS, _SENTINEL_ROWS = 8, 4
_DRIFT, _SENTINEL, _BATCH = slice(0, 2), slice(2, 4), slice(4, None)


@dataclass(frozen=True, eq=False)
class InterpolatedStep:
    """It stands in for `step` at the lattice points that it `covers`, at a cost of `error` in the law."""

    step: Step
    patch: Patch
    covers: Flags
    error: float

    def symbol(self, states: Floats, lattice: Lattice) -> tuple[Floats, Floats]:
        values = np.ascontiguousarray(self.patch(states).T)
        symbol = self.step.mean_symbol(values[:, _DRIFT], lattice.wavenumbers)
        if self.step.problem.is_noisy:
            symbol = compose(symbol, values[:, _BATCH].view(complex).reshape(symbol.shape))
        return symbol, np.zeros(len(states))


def is_long(step: Step) -> bool:
    """On a line, a lattice has hardly more points than an interpolant has nodes."""
    return step.problem.rows >= LONG and step.problem.dimension == 2


def interpolated_step(step: Step, lattice: Lattice, allowance: float) -> InterpolatedStep | None:
    """None unless it saves time, passes its checks, and moves the law by less than `allowance`."""
    accuracy = max(allowance / 3 / _AMPLIFICATION, _FINEST)
    if not is_long(step) or step.has_stages or _AMPLIFICATION * accuracy > allowance:
        return None
    sums, points = _Sums(step, lattice), lattice.points
    patch = Patch(points.min(axis=0), points.max(axis=0), len(sums.sizes))
    most_terms = min(len(points) / 2, _PRODUCTS_PER_ROW * step.problem.rows / len(sums.sizes))
    is_significant = np.empty(0, bool)
    while len(indices := patch.missing(is_significant)):
        report("exact law")
        if len(patch.indices) + len(indices) > most_terms or indices.max() > HIGHEST_DEGREE:
            return None
        values = sums(patch.nodes(indices))
        if not np.isfinite(values).all() or sums.stays(points).mean() < 0.5:
            return None
        patch.extend(indices, values)
        is_significant = (abs(patch.surpluses) > accuracy * sums.sizes).any(axis=1)

    checks = points[np.random.default_rng(0).choice(len(points), _CHECKS)]
    if not (2 * accuracy * sums.sizes >= abs(patch(checks) - sums(checks)).T).all():
        return None
    covers = np.empty(len(points), bool)
    for some in np.array_split(np.arange(len(points)), 1 + len(points) // 256):
        states, guesses = points[some], patch(points[some]).T
        misfit = abs(guesses[:, _SENTINEL] - sums.sentinel(states)) / sums.sizes[_SENTINEL]
        covers[some] = (misfit <= 4 * accuracy).all(axis=1) & sums.stays(states + guesses[:, _DRIFT])
    return InterpolatedStep(step, patch, covers, _AMPLIFICATION * accuracy)


class _Sums:
    """The direct sums, as (outputs, points). It keeps each output's size, and the longest move of one row."""

    def __init__(self, step: Step, lattice: Lattice) -> None:
        problem, self._step, self._lattice = step.problem, step, lattice
        few = problem.table[:: problem.rows // _SENTINEL_ROWS]
        self._few = loss_on(problem, few, sampled=True)
        self._reach = np.zeros(2)
        modes = math.prod(map(len, lattice.wavenumbers)) if problem.is_noisy else 0
        self.sizes = np.full(_BATCH.start + 2 * modes, 1e-300)

    def __call__(self, states: Floats) -> Floats:
        size = max(1, 2**18 // self._step.problem.rows)
        pieces = [states[first : first + size] for first in range(0, len(states), size)]
        parts, reaches = zip(*map_threaded(self._direct, pieces), strict=True)
        values = np.vstack(parts)
        self._reach = np.max([self._reach, *reaches], axis=0)
        self.sizes = np.maximum(self.sizes, abs(values).max(axis=0))
        if self._step.problem.is_noisy:
            # The batch's share of a step counts beside those of the drift and the Gaussian increment.
            drifts = self.sizes[_DRIFT] * [[1, 1], [1, -1]]
            others = abs(self._step.mean_symbol(drifts, self._lattice.wavenumbers)).max(axis=0)
            self.sizes[_BATCH] = np.maximum(self.sizes[_BATCH], np.repeat(np.minimum(others, 1), 2))
        return values.T

    def sentinel(self, states: Floats) -> Floats:
        return self._few.mean_gradient(self._step.frame.to_user(states))

    def stays(self, states: Floats) -> Flags:
        """Whether each row's move from there ends in the box. Only direct sums count the escapes."""
        reach, lattice = 1.1 * self._reach, self._lattice
        return np.all((states - reach >= lattice.low) & (states + reach <= lattice.high), axis=1)

    def _direct(self, states: Floats) -> tuple[Floats, Floats]:
        with np.errstate(all="ignore"):
            drift, moves = self._step.drift_and_rows(states)
            reach = np.array([abs(moves[..., axis]).max() for axis in range(2)])
            values = np.full((len(states), len(self.sizes)), np.nan)
            if (reach < (self._lattice.high - self._lattice.low) / 2).all():
                values[:, _DRIFT], values[:, _SENTINEL] = drift, self.sentinel(states)
                if self._step.problem.is_noisy:
                    batch = self._step.estimator.characteristic(moves, self._lattice.wavenumbers)
                    values[:, _BATCH] = batch.reshape(len(states), -1).view(float)
        return values, reach
