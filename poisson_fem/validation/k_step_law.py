"""The exact law of the chain after k steps from a point, in one or two dimensions.

The law starts as narrow as one increment, then spreads and travels. So it is carried by a sequence of
lattices: each serves until mass reaches its rim or its top modes, and the next is cut to the law by then.
"""

import math
from collections.abc import Iterator
from functools import reduce
from typing import Any

import numpy as np
from scipy import fft

from poisson_fem.analysis import landscape_of
from poisson_fem.arrays import EPSILON, Floats
from poisson_fem.errors import SAMPLE, AccuracyError, InputError
from poisson_fem.exact.collocation import MOST_POINTS, transition
from poisson_fem.exact.lattice import Interpolant, Lattice
from poisson_fem.exact.law import finite_values, require_low_dimension
from poisson_fem.exact.narrow_rule import narrow_rule
from poisson_fem.exact.step import Step
from poisson_fem.problem.arguments import positive, shown, whole
from poisson_fem.problem.observable import Observable
from poisson_fem.problem.problem import Problem
from poisson_fem.progress import listening, report
from poisson_fem.stability.limit import require_stable

# By dimension. The error counts the difference from a run that is ten times rougher.
_TARGETS, _QUICK_TARGETS = {1: 1e-12, 2: 1e-8}, {1: 1e-12, 2: 1e-6}
_QUICK_WORK = 1e8  # in entries of a transition matrix: some five seconds of one core
_SHELL = 30.0  # the ratio of densities across a shell of the law's tail
_MOST_QUADRATURE_POINTS = 2**16
_MOST_STEPS = 10**9
_MOST_LATTICES = {1: 2000, 2: 100}
_MOST_BOX_POINTS = 2**19


def exact_means_from(
    problem: Problem, eta: float, start: Any, steps: Any, observable: Any
) -> tuple[Floats, Floats]:
    """E φ(X_k) given X_0 = `start`, for each k in `steps`, and bounds on their numerical errors."""
    require_low_dimension(problem)
    eta, phi = positive(eta, "eta"), problem.observable(observable)
    origin = problem.parameter_space.points([start], "start")
    if np.ndim(np.asarray(steps, object)) != 1:
        raise InputError(f"steps must be a list of step counts, not {shown(steps)}.", field="steps")
    counts = [whole(k, "steps", 0, _MOST_STEPS) for k in steps]
    require_stable(problem, eta)
    later = sorted(set(counts) - {0})
    found = dict(zip(later, successive_means(problem, eta, origin[0], later, phi), strict=True))
    found[0] = float(phi(origin)[0]), 0.0
    means, errors = np.array([found[k] for k in counts]).reshape(-1, 2).T
    if not np.isfinite(errors).all():
        raise AccuracyError(
            f"The mean of {phi.label} depends on the far tails of the law. "
            "Use an observable that grows more slowly.",
            field="observable",
        )
    return means, errors


def successive_means(
    problem: Problem, eta: float, start: Floats, counts: list[int], phi: Observable, *, quick: bool = False
) -> Iterator[tuple[float, float]]:
    """Each mean and its error, for increasing counts. A `quick` run is rougher, and refuses after seconds."""
    step = Step(problem, eta, landscape_of(problem).frame)
    state = step.state(step.frame.to_local(start[None]))
    target = (_QUICK_TARGETS if quick else _TARGETS)[problem.dimension]
    rough, fine = (_laws(step, state, counts, each, quick) for each in (10 * target, target))
    # What leaks from a lattice, too slowly to make it grow, may have crossed into any well.
    offsets = np.linspace(-3, 3, 7)[:, None, None] * (step.frame.axes * step.frame.widths).T
    wells = [mode.point + offsets.reshape(-1, problem.dimension) for mode in landscape_of(problem).modes]
    elsewhere = np.nan_to_num(phi(np.vstack(wells)))
    for first, second in zip(rough, fine, strict=True):
        mean, error = _mean(step, *second, phi, target)
        error += second[2] * abs(elsewhere - mean).max()
        yield mean, float(error + abs(mean - _mean(step, *first, phi, 10 * target)[0]))


def _mean(
    step: Step, lattice: Lattice, masses: Floats, lost: float, phi: Observable, target: float
) -> tuple[float, float]:
    """Densities below `target` times the peak are noise, which φ may magnify. Their part is extrapolated."""
    density = Interpolant(lattice, masses)
    means: list[float] = []

    def at(points: Floats) -> Floats:
        local, volume = step.frame.to_local(points), lattice.volume * step.frame.metric.volume
        return np.maximum(density(step.state(local)), 0) * np.linalg.det(step.jacobian(local)) / volume

    # A lattice would place a jump only to within its spacing.
    around = step.frame, step.position(lattice.points), lattice.spacing
    rule = narrow_rule(step.problem.parameter_space, phi, at, *around, target) if phi.jumps else None
    while True:
        if rule:
            points, volumes, heights = rule.quadrature(len(means))
            heights = heights / heights.max()
        else:
            points = lattice.refined(2 ** len(means)).points
            heights, volumes = density(points) / masses.max(), np.ones(len(points))
        points, volumes, heights = (each[heights > target] for each in (points, volumes, heights))
        values = finite_values(phi, points if rule else step.frame.to_user(step.position(points)))
        shares = heights * volumes / (heights @ volumes)
        means.append(float(shares @ values))
        deviations, shells = abs(values - means[-1]), np.log(heights / target) // np.log(_SHELL)
        outer, inner = (float(shares[shells == n] @ deviations[shells == n]) for n in (0, 1))
        rounding = 8 * float(EPSILON * shares @ abs(values))
        # A geometric series, thrice over, since the shells' ratio drifts.
        tails = 3 * outer**2 / (inner - outer) if inner > outer else math.inf if outer > rounding else 0.0
        # |∫ φ d(p − q)| ≤ 2 TV(p, q) max|φ − mean|, over the bulk.
        error = 2 * (lost + target) * deviations[heights > 1e-6].max() + tails + rounding
        if rule:  # beyond the last point, a jump may come that no shell foretells
            error += (
                rule.unresolved() + rule.unseen * shares @ deviations + _SHELL * target * phi.reach(points)
            )
        change = abs(np.diff(means[-3:])).max(initial=0)
        if len(means) > 1 and (change <= error or len(points) > _MOST_QUADRATURE_POINTS):
            return means[-1], float(error + 2 * change)


def _laws(
    step: Step, state: Floats, counts: list[int], target: float, quick: bool
) -> Iterator[tuple[Lattice, Floats, float]]:
    """The law after each of the increasing numbers of steps, and the mass that it has lost."""
    lattice, masses = _first_step(step, state)
    taken, lattices, margin, fineness = 1, 0, 0.2, 1.0
    work, most_lost = (_QUICK_WORK, 1e-2) if quick else (math.inf, 1e-6)
    powers: Powers | None = None
    for count in counts:
        while taken < count:
            if powers is None:
                report("exact k-step law", taken / counts[-1])
                lattices += 1
                if lattices > _MOST_LATTICES[step.problem.dimension]:
                    raise _refusal()
                lattice, masses = _regridded(step, lattice, masses, target, margin, fineness)
                work -= len(masses) * (len(masses) + step.problem.rows)
                if work < 0:
                    raise _refusal()
                with listening(None):
                    powers, rim, since = Powers(transition(step, lattice, target).change), lattice.rim, taken
            stride, after = powers.advance(masses, count - taken)
            if powers.work > work:
                raise _refusal()
            spilt = not abs(after[rim].sum()) + abs(masses.sum() - after.sum()) / stride < target / 10
            blurred = not lattice.top_modes(after).max() < target
            if not (spilt or blurred):
                masses, taken = after, taken + stride
                continue
            # A lattice that failed at once was too tight, and the next must allow for more.
            margin = 1.5 * margin if spilt and taken == since else max(0.2, 0.8 * margin)
            fineness = (
                1.15 * fineness if blurred and (taken == since or not spilt) else max(1.0, 0.9 * fineness)
            )
            work -= powers.work
            powers = None
        lost = abs(1 - masses.sum())
        if lost > most_lost:
            raise _refusal()
        yield lattice, masses, lost


class Powers:
    """P^stride − I, for strides that double once that costs less than going on with the last."""

    def __init__(self, change: Floats) -> None:
        self.changes, self.uses, self.work = {1: change}, 0, 0.0

    def advance(self, masses: Floats, most: int) -> tuple[int, Floats]:
        stride, worthwhile = max(self.changes), 4 + len(masses) // 30
        if self.uses >= worthwhile and most >= 2 * worthwhile * stride:
            # Every fourth power is kept, for the steps that are left over.
            change = self.changes[stride] if stride.bit_length() % 4 == 1 else self.changes.pop(stride)
            self.changes[2 * stride], self.uses = change @ change + 2 * change, worthwhile // 2
            self.work += len(masses) ** 3 / 1000
        self.uses, self.work = self.uses + 1, self.work + len(masses) ** 2 / 100
        stride = max(stride for stride in self.changes if stride <= most)
        return stride, masses + self.changes[stride] @ masses


def _reach(step: Step, states: Floats) -> tuple[Floats, Floats]:
    """The mean moves from these states, and how far from them a step may end along each axis."""
    drift, rows = step.drift_and_rows(states)
    size = step.estimator.size
    batch = size * math.sqrt(step.estimator.variance_factor) * rows.std(axis=1)
    largest = np.abs(rows).max(axis=1)
    return drift, 8 * step.deviation + np.minimum(size * largest, 8 * batch + 4 * largest)


def _first_step(step: Step, state: Floats) -> tuple[Lattice, Floats]:
    (drift,), (reach,) = _reach(step, state)
    spacing = np.full(len(reach), 0.38 * step.deviation)
    if step.has_stages:
        reach = reach + np.abs(drift)
    while np.prod(2 * reach / spacing) <= _MOST_BOX_POINTS:
        lattice = Lattice.covering(state[0] + drift - reach, state[0] + drift + reach, spacing)
        (symbol,), (escape,) = step.symbol(state, lattice)
        phases = [
            np.exp(-1j * k * x) for k, x in zip(lattice.wavenumbers, state[0] - lattice.low, strict=True)
        ]
        masses = fft.irfftn((1 + symbol) * reduce(np.multiply.outer, phases), lattice.shape).ravel()
        if escape > 1e-13:
            reach = 1.5 * reach
        elif lattice.top_modes(masses).max() > 1e-12:
            spacing = spacing / 1.5
        else:
            return lattice, masses
    raise _refusal()


def _regridded(
    step: Step, lattice: Lattice, masses: Floats, target: float, margin: float, fineness: float
) -> tuple[Lattice, Floats]:
    """The same law on a lattice with room around it: `margin` times its extent, and the next step's drift."""
    from scipy.ndimage import distance_transform_edt

    support = lattice.points[masses > 0.1 * target * masses.max()]
    spacing = lattice.spacing_for(masses, target) / (1.05 * fineness)
    drift, _ = _reach(step, lattice.points[[np.argmax(masses)]])
    room = margin * np.ptp(support, axis=0) + 2 * np.maximum(spacing, lattice.spacing)
    seeds = np.concatenate([support, support + drift / 2, support + drift])
    low, high = seeds.min(axis=0) - room, seeds.max(axis=0) + room
    if not np.prod((high - low) / spacing) <= _MOST_BOX_POINTS:
        raise _refusal()
    box = Lattice.covering(low, high, spacing)
    is_empty = np.ones(box.shape, bool)
    is_empty[tuple(np.rint((seeds - low) / spacing).astype(int).T)] = False
    wider = box.restricted(distance_transform_edt(is_empty, sampling=spacing / room).ravel() <= 1)
    if len(wider.points) > MOST_POINTS:
        raise _refusal()
    return wider, Interpolant(lattice, masses / lattice.volume)(wider.points) * wider.volume


def _refusal() -> AccuracyError:
    return AccuracyError(
        "The exact k-step law cannot be followed from this start: it travels too far beside its width, "
        "diverges, or has features too fine for its grid.",
        "start",
        ["start nearer a mode", "use a smaller step", SAMPLE],
    )
