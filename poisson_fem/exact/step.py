"""One step of the chain, in a frame's local coordinates, as a random move of its state.

With h = η/β, Euler's move −η∇F_ζ(x) + W has the characteristic function

    exp(iη k·∇F(x) − h|k|²) × (that of the batch's deviation from the mean).

An explicit scheme with more stages is integrated over W by quadrature. Implicit Euler is followed through
its state Y = X + η∇F(X), which obeys the explicit recursion Y' = Y − η∇F(X(Y)) + W.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, reduce

import numpy as np
from numpy.polynomial.hermite_e import hermegauss

from poisson_fem.analysis import landscape_of
from poisson_fem.arrays import Floats, VectorField, product_grid
from poisson_fem.errors import SAMPLE, AccuracyError, LimitError
from poisson_fem.exact.lattice import Lattice
from poisson_fem.expansion.potential import sentinel
from poisson_fem.expansion.row_sums.interpolation import Interpolated, Sums
from poisson_fem.landscape.potential import Frame
from poisson_fem.problem.evaluation import Evaluator, loss_on
from poisson_fem.problem.problem import Problem
from poisson_fem.samplers import characteristic
from poisson_fem.samplers.dynamics import Dynamics
from poisson_fem.samplers.gradients import GradientEstimator

# By dimension. On a line, a grid for the batch's sum is quicker than a longer list.
MOST_BATCHES = {1: 128, 2: 5000}
_MOST_NODES = 10_000
_MANY_ROWS = 30
_LEVEL = 40.0  # of βF, below which the implicit step's law lies
_WORK_OF_ROW = 400  # a gradient and a Hessian in NumPy, in the units of `Sums`
_PAYING_POINTS = 2**14  # an interpolant of the stages' gradient may cost half as many direct sums


@dataclass(frozen=True, eq=False)
class Step:
    problem: Problem
    eta: float
    frame: Frame
    quick_gradient: VectorField | None = None
    """A quicker way to the mean gradient."""

    def __reduce__(self) -> tuple:
        return type(self), (self.problem, self.eta, self.frame)

    @property
    def dynamics(self) -> Dynamics:
        return self.problem.sampler.dynamics

    @property
    def estimator(self) -> GradientEstimator:
        return self.problem.sampler.estimator

    @property
    def deviation(self) -> float:
        """The standard deviation of the increment W along each axis."""
        return math.sqrt(2 * self.eta / self.problem.beta)

    @property
    def has_stages(self) -> bool:
        return self.dynamics.stages > 1

    def on(self, lattice: Lattice) -> "Step":
        """The same step, made ready for the many stages that start from a lattice's points."""
        if not self.has_stages or self.problem.rows < _MANY_ROWS:
            return self
        reach = 9 * self.deviation + self.eta * np.abs(self.gradient(lattice.points[lattice.rim])).max(axis=0)
        problem, frame, low, high = self.problem, self.frame, lattice.low - reach, lattice.high + reach

        def direct(local: Floats) -> Floats:
            return problem.beta * _gradient(problem, frame, local).T

        sums = Sums(direct, _WORK_OF_ROW * problem.rows, frame.widths, [problem.dimension])
        gradients = Interpolated(sums, sentinel(problem, frame), frame.widths, accuracy=1e-14, slack=0.0)
        gradients.prepare(Lattice.covering(low, high, (high - low) / _PAYING_POINTS ** (1 / len(low))).points)
        return replace(self, quick_gradient=lambda local: gradients(local).T / problem.beta)

    @cached_property
    def _derivatives(self) -> Interpolated | None:
        """Those of βF, to rounding. In the plane, the implicit step needs them at very many points."""
        problem, frame, widths = self.problem, self.frame, self.frame.widths
        if not self.dynamics.is_implicit or problem.dimension < 2 or problem.rows < _MANY_ROWS:
            return None

        def direct(local: Floats) -> Floats:
            hessians = _hessian(problem, frame, local).reshape(-1, 4)
            return problem.beta * np.hstack([_gradient(problem, frame, local), hessians]).T

        sums = Sums(direct, _WORK_OF_ROW * problem.rows, np.append(widths, np.outer(widths, widths)), [2, 4])
        derivatives = Interpolated(sums, sentinel(problem, frame), widths, accuracy=1e-14, slack=0.2)
        low, high = landscape_of(problem).extent(_LEVEL, frame)
        derivatives.prepare(Lattice.covering(low, high, (high - low) / 80).points)
        return derivatives

    @property
    def interpolation_error(self) -> float:
        """What interpolation has cost so far in ∇βF times the law's width, and so in the law."""
        return self._derivatives.relative_error if self._derivatives else 0.0

    def gradient(self, local: Floats) -> Floats:
        if self.quick_gradient is not None:
            return self.quick_gradient(local)
        if self._derivatives:
            return self._derivatives(local)[:2].T / self.problem.beta
        return _gradient(self.problem, self.frame, local)

    def state(self, local: Floats) -> Floats:
        """The state of the chain at these positions."""
        return local + self.eta * self.gradient(local) if self.dynamics.is_implicit else local

    def jacobian(self, local: Floats) -> Floats:
        """∂state/∂position."""
        identity = np.eye(local.shape[1])
        if not self.dynamics.is_implicit:
            return np.broadcast_to(identity, (len(local), *identity.shape))
        if self._derivatives:
            return identity + self.eta / self.problem.beta * self._derivatives(local)[2:].T.reshape(-1, 2, 2)
        return identity + self.eta * _hessian(self.problem, self.frame, local)

    def position(self, states: Floats) -> Floats:
        """The inverse of `state`, by Newton's method with backtracking."""
        if not self.dynamics.is_implicit:
            return states
        local, widths = states.copy(), self.frame.widths
        residual = self.state(local) - states
        active = np.arange(len(states))
        for _ in range(200):
            jacobian = self.jacobian(local[active])
            if not (np.linalg.eigvalsh(jacobian) > 0).all():
                break
            change = np.linalg.solve(jacobian, residual[active, :, None])[..., 0]
            unsettled = np.abs(change / widths).max(axis=1) > 1e-7
            before, pending = np.linalg.norm(residual[active], axis=1), np.ones(len(active), bool)
            for halving in range(30):
                which = active[pending]
                trial = local[which] - change[pending] / 2**halving
                after = self.state(trial) - states[which]
                better = (np.linalg.norm(after, axis=1) < before[pending]) | ~unsettled[pending]
                local[which[better]], residual[which[better]] = trial[better], after[better]
                pending[pending] = ~better
                if not pending.any():
                    break
            active = active[unsettled]
            if not len(active):
                return local
        raise AccuracyError(
            f"At η = {self.eta:g} the implicit step has no unique solution where the loss is concave. "
            "Use a step below 1 over the loss's most negative curvature.",
            field="eta",
        )

    @cached_property
    def _batches(self) -> tuple[Evaluator, Floats, Floats] | None:
        """The different rows, their shares of each different batch, and its chance, if batches are few."""
        problem, most = self.problem, MOST_BATCHES[self.problem.dimension]
        if not problem.is_noisy or len(np.unique(problem.table[:, 0])) > most:
            return None
        rows, copies = np.unique(problem.table, axis=0, return_counts=True)
        found = self.estimator.batches(copies, most)
        return found and (loss_on(problem, rows, sampled=True), *found)

    @property
    def chances(self) -> Floats | None:
        """Of each different batch, or None if there are too many to list."""
        return (self._batches and self._batches[2]) if self.problem.is_noisy else np.ones(1)

    @property
    def distinct_rows(self) -> int:
        return len(self._batches[0].table) if self._batches else self.problem.rows

    def batch_moves(self, states: Floats) -> Floats:
        """Of a one-stage scheme without W, for each batch of `chances`: of shape (points, batches, d)."""
        if self._batches is None:
            return self.mean_move(states)[:, None]
        rows, shares, _ = self._batches
        return -self.eta * shares @ (rows.row_gradients(self.frame.to_user(states)) @ self.frame.axes)

    def mean_move(self, states: Floats) -> Floats:
        """The move with the full gradient and W = 0."""
        if self.has_stages:
            return self.staged_moves(states, np.zeros((1, states.shape[1])))[:, 0]
        return -self.eta * self.gradient(self.position(states))

    @np.errstate(over="ignore", invalid="ignore")  # far up a wall, where callers expect infinities
    def drift_and_rows(self, states: Floats) -> tuple[Floats, Floats]:
        """The mean move of a one-stage scheme, and what each row adds to it when it is in the batch."""
        if not self.problem.is_noisy:
            return self.mean_move(states), np.zeros_like(states)[:, None]
        gradients = self.problem.row_gradients(self.frame.to_user(states))
        # Rows last: sums over them are then contiguous, and pairwise.
        moves = -self.eta * self.frame.axes.T @ gradients.transpose(0, 2, 1)
        drift = moves.mean(axis=2)
        moves -= drift[..., None]
        moves /= self.estimator.size
        return drift, moves.transpose(0, 2, 1)

    def symbol(self, states: Floats, lattice: Lattice) -> tuple[Floats, Floats]:
        """E exp(−ik·move) − 1 at the lattice's wavenumbers, and the chance of a jump out of its box."""
        wavenumbers = lattice.wavenumbers
        if self.has_stages:
            noise, shares = self._noise_rule(wavenumbers)
            moves = self.staged_moves(states, noise)
            lost = _outside(states, moves, lattice)
            moves[lost] = 0
            return characteristic.harmonics(moves, shares, wavenumbers, np.ones(1))[0], lost @ shares

        drift, moves = self.drift_and_rows(states)
        escape = _outside(states, drift[:, None], lattice)[:, 0].astype(float)
        drift[escape > 0] = 0
        symbol = self.mean_symbol(drift, wavenumbers)
        if self.problem.is_noisy:
            lost = _outside(states + drift, moves, lattice)
            escape = np.minimum(1, escape + self.estimator.size * lost.mean(axis=1))
            moves[lost] = 0
            symbol = characteristic.compose(symbol, self.estimator.characteristic(moves, wavenumbers))
        return symbol, escape

    def mean_symbol(self, drift: Floats, wavenumbers: list[Floats]) -> Floats:
        """E exp(−ik·(drift + W)) − 1."""
        factors = [
            np.expm1(-1j * np.outer(drift[:, axis], k) - (self.deviation * k) ** 2 / 2)
            for axis, k in enumerate(wavenumbers)
        ]
        return reduce(lambda a, b: characteristic.compose(a[:, :, None], b[:, None, :]), factors)

    def _noise_rule(self, wavenumbers: list[Floats]) -> tuple[Floats, Floats]:
        """Values of W and their weights, enough of them to integrate exp(−ik·W)."""
        nodes, weights = zip(
            *[_normal_rule(self.deviation * np.abs(k).max()) for k in wavenumbers], strict=True
        )
        if math.prod(map(len, nodes)) > _MOST_NODES:
            raise LimitError(
                f"At η = {self.eta:g} one step of {self.dynamics.name} spans more of the law than its "
                "quadrature can resolve.",
                "eta",
                ["use a smaller step", SAMPLE],
            )
        noise = product_grid(list(nodes))
        shares = reduce(np.multiply.outer, [w / w.sum() for w in weights]).ravel()
        return self.deviation * noise[shares > 1e-18], shares[shares > 1e-18]

    def staged_moves(self, states: Floats, noise: Floats) -> Floats:
        def gradient(stage: Floats) -> Floats:
            return self.gradient(stage.reshape(-1, stage.shape[-1])).reshape(stage.shape)

        return self.dynamics.move(self.eta, states[:, None], noise, gradient)


def _gradient(problem: Problem, frame: Frame, local: Floats) -> Floats:
    return problem.mean_gradient(frame.to_user(local)) @ frame.axes


def _hessian(problem: Problem, frame: Frame, local: Floats) -> Floats:
    return frame.axes.T @ problem.mean_hessian(frame.to_user(local)) @ frame.axes


@lru_cache(maxsize=16)
def _normal_rule(phase: float) -> tuple[Floats, Floats]:
    """A rule for E g(ξ) exp(i phase ξ), g smooth: Gauss–Hermite's, or at a high phase the trapezoid."""
    if phase > 5:
        nodes = np.linspace(-8.6, 8.6, int(2.75 * (phase + 11)))
        return nodes, np.exp(-(nodes**2) / 2)
    count = 3
    while 2 * count * math.log(phase) + math.lgamma(count + 1) - math.lgamma(2 * count + 1) > -36:
        count += 1
    return hermegauss(count + 3)


def _outside(states: Floats, moves: Floats, lattice: Lattice) -> Floats:
    """Which of the moves, of shape (points, moves, d), end beyond the lattice's box, or are undefined."""
    within = np.ones(moves.shape[:2], bool)
    for axis in range(states.shape[1]):
        within &= moves[..., axis] >= lattice.low[axis] - states[:, axis, None]
        within &= moves[..., axis] <= lattice.high[axis] - states[:, axis, None]
    return ~within
