"""Run chains until they have mixed and their means are within the aims, or the work is spent."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple, Protocol

import numpy as np

from poisson_fem.arrays import Floats
from poisson_fem.chains.wells import nearest_well
from poisson_fem.errors import RAISE_EFFORT, ROUNDER, AccuracyError, Remedy
from poisson_fem.landscape.wells import Well
from poisson_fem.problem.bounds.degrees import polynomial_degree
from poisson_fem.problem.observable import Observable
from poisson_fem.progress import report
from poisson_fem.solvers.polynomial.cloud import MOST_RANKED, Cloud

Aims = Mapping[Observable, float]

ONE_WELL = Remedy("leave one well, by ordering the components or by a prior that prefers one")
# In relaxation times. A chain's mean shows one of at most half its length, and the start is near the law.
_LENGTH, _BURN_IN = 6.0, 2.5
MOST_VALUES, _MOST_DRAWS = 2**24, 2**19
_WORK_A_DRAW = 2e6  # work past the usual allows more draws, as far as memory does
_PIECE = 2**20  # values, so that the arrays in between are reused and not mapped anew
_LEAP = 16  # the most by which a run grows at once


class Walker(Protocol):
    chains: int
    stage: str
    thin: int
    """The steps between draws."""
    spent: float

    @property
    def cost(self) -> float:
        """Of one draw, in the chains' units of work."""

    def expect(self, count: int) -> None:
        """So many draws of each chain are about to be asked for, in pieces."""

    def __call__(self, count: int, progress: Callable[[float], None]) -> tuple[Floats, Cloud]:
        """The next draws (chains, count, d) on ρ's scaled axes, and their cloud."""


class Mixed(NamedTuple):
    """`time` is the longest relaxation time that was seen, in draws."""

    cloud: Cloud
    time: float


def groups_for(dimension: int) -> int:
    """Each group has a d × d matrix."""
    return 64 if dimension <= 64 else 32


def mixed(walker: Walker, wells: list[Well], count: int, burnt: float, work: float) -> Mixed:
    """A stretch of at least `count` draws in each chain, after a burn-in of at least `burnt` draws."""
    while True:
        walker.expect(count)
        local, cloud = walker(count, lambda done: report(f"{walker.stage}: mixing", done))
        share, is_crossing = _between_chains(local, cloud, wells)
        # Short chains are like Brownian paths, whose means hold all but count/(3·time) of the variance.
        time = count * (share / 2 if share < 0.5 else 1 / (8 * max(1 - share, 1e-3)))
        if count >= _LENGTH * time and burnt >= _BURN_IN * time:
            return Mixed(cloud, time)
        wanted, each = max(count, 1.4 * _LENGTH * time), walker.cost * walker.chains
        following = min(wanted, _LEAP / 2 * count)
        if walker.spent + each * (wanted / 2 if walker.spent > work / 30 else following) > work:
            raise _unmixed(walker.stage, is_crossing, share < 0.99)
        walker.thin *= (factor := math.ceil(2 * following * walker.chains / _most_draws(cloud)))
        burnt, count = (burnt + count) / factor, max(math.ceil(following / factor), 8)


def continued(walker: Walker, cloud: Cloud, aims: Aims, work: float, keeps_points: bool = False) -> Cloud:
    """Until the errors of its means are within their aims, or the walker has spent so much `work`.

    Quadratics need few of the draws as points, unless the caller has a use for more and `keeps_points`.
    """
    is_cut = False
    while (short := _shortfall(cloud, aims)) > 1:
        # An aim that is out of reach is not worth all the work.
        if cloud.count * walker.cost * short**2 > 1.5 * work:
            work, is_cut = work / (1 if is_cut else 3), True
        draws = min(cloud.count * (min(1.1 * short**2, _LEAP) - 1), (work - walker.spent) / walker.cost)
        if draws < cloud.count / 10:
            break
        most, growth = _most_draws(cloud, work), 1 + draws / cloud.count
        is_quadratic = all(
            polynomial_degree(phi.root) <= 2 for phi in aims if cloud.mean(phi).error > aims[phi]
        )
        if is_quadratic and not keeps_points:
            most = max(min(most, MOST_RANKED), cloud.size)
        every = math.ceil(growth * cloud.count / most)
        kept = cloud.thinned(math.ceil(growth * cloud.size / most))
        more = _extended(walker, kept, math.ceil(draws / walker.chains), every)
        if every > 1 and not is_quadratic and (left := _shortfall(more, aims)) > short / growth**0.1:
            return more if left < short else cloud  # the points were nearly independent already
        cloud = more
    return cloud


def filled(walker: Walker, cloud: Cloud, size: int, work: float) -> Cloud:
    """Up to this size, as far as the `work` goes."""
    count = int(min(size - cloud.size, work / walker.cost) / walker.chains)
    return _extended(walker, cloud, count) if count > 1 else cloud


def _extended(walker: Walker, cloud: Cloud, count: int, every: int = 1) -> Cloud:
    """By `count` draws of each chain, of which one in `every` is kept."""
    pieces = np.array_split(range(count), min(-(-count * walker.chains * len(cloud.centre) // _PIECE), count))
    found: list[Cloud] = []
    walker.expect(count)
    for piece in pieces:
        more = walker(len(piece), lambda done: report(walker.stage, (len(found) + done) / len(pieces)))[1]
        found.append(more.thinned(every))
    return Cloud.joined(cloud, *found)


def _shortfall(cloud: Cloud, aims: Aims) -> float:
    return max((cloud.mean(phi).error / aim for phi, aim in aims.items()), default=0.0)


def _most_draws(cloud: Cloud, work: float = 0.0) -> int:
    return int(min(MOST_VALUES // len(cloud.centre), max(_MOST_DRAWS, work / _WORK_A_DRAW)))


def _between_chains(local: Floats, cloud: Cloud, wells: list[Well]) -> tuple[float, bool]:
    """The largest share of a variance that lies between the chains. Is it that of the choice of well?"""
    chains, count, d = local.shape
    centred = local - local.mean(axis=(0, 1))
    series = [centred, centred**2]
    if len(wells) > 1:
        homes = nearest_well(wells, cloud.points.reshape(-1, d).T).reshape(chains, count, 1)
        series.append((homes == np.arange(len(wells))).astype(float))
    shares = []
    for values in series:
        between, whole = values.mean(axis=1).var(axis=0, ddof=1), values.var(axis=(0, 1))
        shares.append(np.divide(between, whole, out=np.ones_like(whole), where=whole > 0).max())
    return float(max(shares)), len(wells) > 1 and shares[-1] > max(shares) / 2


def _unmixed(stage: str, is_crossing: bool, may_go_on: bool) -> AccuracyError:
    cause = "do not cross between the loss's wells" if is_crossing else "do not forget their start"
    remedies = (
        [ONE_WELL, Remedy("use a smaller beta")] if is_crossing else [ROUNDER, Remedy("strengthen the prior")]
    )
    return AccuracyError(
        f"{stage} fails: the chains {cause} in the time allowed.", None, remedies + [RAISE_EFFORT] * may_go_on
    )
