"""Whether some batch, met again and again, throws a chain further out by a constant factor each time.

The law then has a power tail that way (Kesten), however rare the batch. So whatever grows exponentially
there has no mean, though no run and no polynomial shows it. A path that gathers pace is an escape, which
`escape.py` judges.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from poisson_fem.analysis import wells_of
from poisson_fem.arrays import Floats
from poisson_fem.errors import AccuracyError
from poisson_fem.landscape.potential import Frame
from poisson_fem.problem.bounds.degrees import polynomial_degree
from poisson_fem.problem.findings import remembered
from poisson_fem.problem.observable import Observable
from poisson_fem.problem.problem import Problem
from poisson_fem.stability.far_field import FarField

# In widths: bounded slopes have dropped out and an exponential overflows, yet the other axes keep digits.
_START = 1e6
_STEPS, _MOST_AXES = 6, 8
_LEAST_GROWTH = 1.001  # in two steps: more than a bounded slope gives
CLEARANCE = 0.95  # of the first step that overshoots, so that two digits of it are still below
POWER_TAILS = (
    "some batches throw a chain further out than it was. The law then has power tails, so the mean of "
    "anything that grows exponentially is infinite."
)


class PowerTails(NamedTuple):
    """Far `points` in them. The batches that lead there stop overshooting below the step `limit`."""

    points: Floats
    limit: float

    @property
    def remedies(self) -> list[str]:
        return [f"use a step below {self.limit:.2g}"] if self.limit else []

    def are_outgrown_by(self, phi: Observable) -> bool:
        with np.errstate(all="ignore"):
            return bool(np.isinf(phi(self.points)).any())


def may_outgrow(phi: Observable) -> bool:
    return bool(np.isinf(polynomial_degree(phi.root)))


def has_no_mean(problem: Problem, eta: float, phi: Observable) -> bool:
    if not (eta and problem.is_noisy and may_outgrow(phi)):
        return False
    tails = _from_main_well(problem, eta)
    return tails is not None and tails.are_outgrown_by(phi)


def require_means(problem: Problem, eta: float, observables: Iterable[Observable]) -> None:
    for phi in observables:
        if has_no_mean(problem, eta, phi) and (tails := _from_main_well(problem, eta)):
            cause = f"{phi.label} has no mean at η = {eta:.3g}, since {POWER_TAILS}"
            raise AccuracyError(cause, "observe", [*tails.remedies, "observe what grows more slowly"])


def last_step_with_mean(problem: Problem, most: float, phi: Observable) -> float:
    """Up to the `most`. Otherwise it is the share `CLEARANCE` of the first step without a mean."""
    while has_no_mean(problem, most, phi) and (tails := _from_main_well(problem, most)):
        if not tails.limit:
            require_means(problem, most, [phi])
        most = min(tails.limit, CLEARANCE * most)
    return most


@remembered(depends_on_sampler=True)
def _from_main_well(problem: Problem, eta: float) -> PowerTails | None:
    frame = wells_of(problem, problem.chain_starts)[0].frame
    return power_tails(problem, eta, frame.in_metric(problem.sampler.metric))


@np.errstate(all="ignore")
def power_tails(problem: Problem, eta: float, frame: Frame) -> PowerTails | None:
    """Paths start far along the stiffest axes of `frame`, which is in the sampler's metric."""
    sampler = problem.sampler
    if not (problem.is_noisy and sampler.has_expansion):
        return None
    rows = FarField(problem).probe
    count = 1 if sampler.estimator.replace else sampler.estimator.size
    path = [_START * np.diag(frame.widths)[np.argsort(frame.widths)[:_MOST_AXES]]]
    for _ in range(_STEPS):
        slopes = rows.row_gradients(frame.to_user(path[-1])) @ frame.axes
        path.append(path[-1] - _furthest_move(path[-1], eta * slopes, count))
    lengths = np.linalg.norm(path, axis=2)
    before, last = lengths[-3] / lengths[-5], lengths[-1] / lengths[-3]
    if not (is_thrown := (last > _LEAST_GROWTH) & (last < 2 * before)).any():
        return None
    near, far = path[-2][is_thrown], path[-1][is_thrown]
    # No step is short enough for a batch that pushes outwards.
    shares = 2 * (near * (near - far)).sum(axis=1) / ((near - far) ** 2).sum(axis=1)
    return PowerTails(frame.to_user(np.vstack([near, far])), CLEARANCE * eta * max(float(shares.min()), 0.0))


def _furthest_move(points: Floats, moves: Floats, count: int) -> Floats:
    """Of the batches of `count` rows that pull most, pull least, or each land furthest."""
    pulls = np.einsum("prd,pd->pr", moves, points)
    ranks = np.argsort([-pulls, pulls, 2 * pulls - (moves**2).sum(axis=2)], axis=2)[..., :count, None]
    batches = np.take_along_axis(moves[None], ranks, axis=2).mean(axis=2)
    return batches[((points - batches) ** 2).sum(axis=2).argmax(axis=0), np.arange(len(points))]
