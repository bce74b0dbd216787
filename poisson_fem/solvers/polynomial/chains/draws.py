"""Run chains until they have mixed and their means are within the aims, or the work is spent."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple, Protocol

import numpy as np

from poisson_fem.arrays import Floats
from poisson_fem.chains.wells import nearest_well
from poisson_fem.errors import RAISE_EFFORT, ROUNDER, AccuracyError, Remedy
from poisson_fem.landscape.wells import Well
from poisson_fem.problem.observable import Observable
from poisson_fem.progress import report
from poisson_fem.solvers.polynomial.cloud import Cloud

Aims = Mapping[Observable, float]

ONE_WELL = Remedy("leave one well, by ordering the components or by a prior that prefers one")
# In relaxation times. A chain's mean shows one of at most half its length, and the start is near the law.
_LENGTH, _BURN_IN = 6.0, 2.5
MOST_VALUES, _MOST_DRAWS = 2**24, 2**19
_WORK_A_DRAW = 2e6  # work past the usual allows more draws, as far as memory does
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


def continued(walker: Walker, cloud: Cloud, aims: Aims, work: float) -> Cloud:
    """Until the errors of its means are within their aims, or the walker has spent so much `work`."""
    most, is_cut = _most_draws(cloud, work), False
    while (short := _shortfall(cloud, aims)) > 1:
        # An aim that is out of reach is not worth all the work.
        if cloud.size * walker.cost * short**2 > 1.5 * work:
            work, is_cut = work / (1 if is_cut else 3), True
        wanted = min(
            cloud.size * min(1.1 * short**2, _LEAP), cloud.size + (work - walker.spent) / walker.cost
        )
        if wanted > max(most, 2 * cloud.size):
            # Too many to keep. The run starts afresh with fewer of its steps kept, which costs little.
            walker.thin *= (factor := math.ceil(2 * wanted / most))
            kept, draws = None, wanted / factor
        else:
            kept, draws = cloud, min(wanted, most) - cloud.size
            if draws < cloud.size / 10:
                break
        more = walker(math.ceil(draws / walker.chains), lambda done: report(walker.stage, done))[1]
        if kept is None and _shortfall(more, aims) > short:
            break  # the draws were nearly independent already
        cloud = more if kept is None else kept + more
    return cloud


def filled(walker: Walker, cloud: Cloud, size: int, work: float) -> Cloud:
    """Up to this size, as far as the `work` goes."""
    count = int(min(size - cloud.size, work / walker.cost) / walker.chains)
    return cloud + walker(count, lambda done: report(walker.stage, done))[1] if count > 1 else cloud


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
