"""Long jumps that are too rare for a run to meet, and long enough to move a mean.

A row of high leverage, or a steep wall, may act only where chains seldom go, and throw them from there to
where ρ has no mass at all. Neither the run nor ρ shows that, so the chain's own kernel is asked, three times:
whether it throws walkers that start far out; how often, from weighted walkers that are split on their way
there; and what the way back adds to each mean. Lengths are in the run's own standard deviations.

To stray onto a shelf counts as a throw.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from poisson_fem.arrays import Flags, Floats, Integers
from poisson_fem.chains.shelves import Shelves
from poisson_fem.chains.statistics import Statistics
from poisson_fem.chains.tails import MOST_DOUBT
from poisson_fem.landscape.potential import Frame
from poisson_fem.problem.observable import Observable
from poisson_fem.problem.problem import Problem
from poisson_fem.stability.splitting import resampled
from sgld_kernels.blas import one_blas_thread
from sgld_kernels.chain.ensemble import Ensemble

_THROW = 6.0  # the gain in distance: a Gaussian step seldom makes it, even at the stability limit
_WIDEST = 6.0  # times the run's own positions, which puts one probe in six beyond 4 in any direction
_MEETINGS = 48  # of each row, by the probes and in each shell: so some eight by those far enough out
_SHELL, _SHELLS, _DIRECTIONS = 0.5, 20, 4
_POSITIONS, _PROBES, _WALKERS, _FOLLOWED = 4096, 256, 1024, 128
_LEAST_ROUNDS, _MOST_ROUNDS = 64, 1024
_STRIDES = 8  # in a relaxation time, over each of which a Gaussian chain moves by about a shell
_RETURN_STEPS = 16  # in which an overshoot that grows has overflowed
_LONGEST_WAY = 32  # runs
_LOST = 1e4  # times as far as it landed: it diverges, and is no part of the law
_SEEN = 30  # throws in a run, from which its own scatter knows them
_MOST_VALUES, _LEAST_WORK, _MOST_WORK = 2**20, 1e9, 5e10  # for each stage: 20 ms and a second


class Unmet(NamedTuple):
    """Throws of `distance` or more come once in `wait` steps. `doubted` are the quantities' places."""

    label: str
    doubt: float
    distance: float
    wait: float
    doubted: frozenset[int]


@dataclass(frozen=True)
class Throws:
    """The longest first, with their rates per step.

    `paths` (times, throws, d) are NaN from their return on. Each time stands for one of `durations`.
    """

    rates: Floats
    distances: Floats
    paths: Floats
    durations: Floats

    def unmet(self, kept: Statistics, observed: dict[int, Observable]) -> Unmet | None:
        """The worst, if those that the run meets seldom or never put a mean in doubt."""
        visits = np.cumsum(self.rates) * kept.chains * kept.steps
        shares = np.minimum(1, visits**-0.5) * (visits < _SEEN)
        is_away = np.isfinite(self.paths).all(axis=2)
        offsets, doubts = np.zeros(is_away.shape), {}
        for place, phi in observed.items():
            offsets[is_away] = np.nan_to_num(phi(self.paths[is_away]) - kept.mean[place]).clip(-1e200, 1e200)
            excess = self.durations @ offsets
            doubts[place] = np.abs(np.cumsum(self.rates * excess)) * shares / kept.stderr[place]
        doubted = frozenset(place for place, each in doubts.items() if each.max() > MOST_DOUBT)
        if not doubted:
            return None
        place = max(doubted, key=lambda each: doubts[each].max())
        last = doubts[place].argmax()
        doubt, wait = doubts[place][last] * kept.stderr[place], 1 / self.rates[: last + 1].sum()
        return Unmet(observed[place].label, float(doubt), float(self.distances[last]), float(wait), doubted)


@one_blas_thread
def throws_of(
    problem: Problem, eta: float, ensemble: Ensemble, frame: Frame, kept: Statistics, relaxation: float
) -> Throws | None:
    """None if the kernel makes none from which chains come back. `ensemble` is left as it is."""
    snapshots = kept.record.snapshots[1:, : problem.dimension, :_PROBES]
    positions = snapshots.swapaxes(1, 2).reshape(-1, problem.dimension)[-_POSITIONS:]
    local = frame.to_local(positions)
    middle, spreads = local.mean(axis=0), local.std(axis=0)
    if not spreads.all():
        return None
    estimator = problem.sampler.estimator
    search = _Search(
        ensemble,
        positions[-_PROBES:],
        lambda points: (frame.to_local(points) - middle) / spreads,
        math.ceil(relaxation / _STRIDES),
        _MEETINGS * estimator.rows / estimator.size * estimator.is_noisy,
        np.random.default_rng(0),
    )

    def placed(whitened: Floats) -> Floats:
        return frame.to_user(middle + spreads * whitened)

    def walked(whitened: Floats, steps: int) -> Floats:
        return search.whitened(search.path(ensemble.restarted(placed(whitened)), steps)[-1])

    spare = max(kept.chains * kept.steps / 8, _LEAST_WORK / ensemble.step_cost)
    times = problem.beta * frame.widths**2 / problem.sampler.dynamics.euler_step(eta)
    strays, rates = Shelves(walked, (local - middle) / spreads, times).arrivals(spare)
    landings = placed(strays)
    # A row acts where its gradient points, which is against its throw in the frame's coordinates.
    if len(normals := -search.probed(spare) * spreads**2):
        thrown, own = search.counted(_distinct(normals))
        landings, rates = np.vstack([landings, thrown]), np.append(rates, own)
    return search.followed(landings, rates, kept.steps) if len(rates) else None


def _distinct(vectors: Floats) -> Floats:
    """The directions of the first few that point different ways."""
    chosen, left = list[Floats](), vectors / _norms(vectors)[:, None]
    while len(left) and len(chosen) < _DIRECTIONS:
        chosen.append(left[0])
        left = left[left @ left[0] < 0.9]
    return np.array(chosen)


def _is_thrown(before: Floats, after: Floats) -> Flags:
    gains = _norms(after) - _norms(before)
    return (gains > _THROW) & (gains < np.inf)


def _norms(vectors: Floats) -> Floats:
    return np.sqrt(np.einsum("...d,...d->...", vectors, vectors))


@dataclass(frozen=True)
class _Search:
    """`draws` are the steps that meet each row often enough, and `stride` those between two looks at most."""

    ensemble: Ensemble
    positions: Floats
    whitened: Callable[[Floats], Floats]
    stride: int
    draws: float
    generator: np.random.Generator

    def probed(self, spare_steps: float) -> Floats:
        """The throws (m, d) of walkers that start far out and do not diverge, the longest first."""
        draws = min(self.draws, spare_steps)
        stride = int(np.clip(draws / _PROBES, 1, self.stride))
        count = max(_PROBES, int(min(draws / stride, _MOST_VALUES / self.ensemble.quantities)))
        middle, sample = self.positions.mean(axis=0), self._some(count)
        starts = middle + (sample - middle) * np.sqrt(np.linspace(1, _WIDEST**2, count))[:, None]
        landings = self.path(self.ensemble.restarted(starts), stride)[-1]
        before, after = self.whitened(starts), self.whitened(landings)
        # Among many parameters, a probe's distance hides a throw. It shows beside the usual pull inwards.
        pulls = np.median(np.nan_to_num(after / before)[:: count // _PROBES], axis=0)
        lengths = _norms(moves := after - pulls * before)
        gains = (abs((after * moves).sum(axis=1)) - abs((before * moves).sum(axis=1))) / lengths
        stands_out = (gains > _THROW) & (lengths > _THROW + 2 * np.median(np.fmin(lengths, np.inf)))
        (thrown,) = np.nonzero(stands_out | _is_thrown(before, after))
        if len(thrown := thrown[:_PROBES]):
            walkers = self.ensemble.restarted(landings[thrown])
            thrown = thrown[self._is_returning(*self.path(walkers, _RETURN_STEPS))]
        return moves[thrown[np.argsort(-lengths[thrown])]]

    def counted(self, normals: Floats) -> tuple[Floats, Floats]:
        """Where walkers that are split along these directions are thrown to, and the rates per step."""
        draws, affordable = self.draws * _SHELLS / _WALKERS, _MOST_WORK / (_WALKERS * self.ensemble.step_cost)
        stride = int(np.clip(affordable / _LEAST_ROUNDS, 1, self.stride))
        rounds = int(np.clip(min(draws, affordable) / stride, _LEAST_ROUNDS, _MOST_ROUNDS))
        walkers, weights = self.ensemble.restarted(self._some(_WALKERS)), np.full(_WALKERS, 1 / _WALKERS)
        landings, rates = [], []
        for _ in range(rounds):
            starts, ends = self.path(walkers, stride)
            is_thrown = _is_thrown(self.whitened(starts), self.whitened(ends))
            landings.append(ends[is_thrown])
            rates.append(weights[is_thrown] / (rounds * stride))
            (staying,) = np.nonzero(~is_thrown & np.isfinite(ends).all(axis=1) & (weights > 0))
            if not len(staying):
                break
            shells = self._shells(ends[staying], normals)
            chosen, weights = resampled(shells, weights[staying], _WALKERS, self.generator)
            walkers.keep(staying[chosen])
        return np.concatenate(landings), np.concatenate(rates)

    def followed(self, landings: Floats, rates: Floats, run_steps: int) -> Throws | None:
        """A sample of each length of throw, on its way back, which may take longer than the run."""
        octaves = np.log2(_norms(self.whitened(landings))).astype(int)
        chosen, shares = resampled(octaves, rates, _FOLLOWED, self.generator)
        affordable = _MOST_WORK / (_FOLLOWED * self.ensemble.step_cost)
        steps = max(_RETURN_STEPS, min(_LONGEST_WAY * run_steps, affordable))
        walkers, home = (
            self.ensemble.restarted(landings[chosen]),
            _norms(self.whitened(self.positions)).mean(),
        )
        paths, durations, is_away = [], [], np.ones(_FOLLOWED, bool)
        while is_away.any() and walkers.steps < steps:
            durations.append(1 + walkers.steps // 8)
            starts, ends = self.path(walkers, durations[-1])
            paths.append(np.where(is_away[:, None], starts, np.nan))
            is_away &= _norms(self.whitened(ends)) > home + 1
        distances = _norms(self.whitened(paths[0]))
        order = np.argsort(-distances)
        order = order[(_norms(self.whitened(ends)) < _LOST * distances)[order]]
        if not len(order):
            return None
        rates = rates.sum() * shares[order]
        return Throws(rates, distances[order], np.array(paths)[:, order], np.array(durations, float))

    def _some(self, count: int) -> Floats:
        return np.resize(self.positions, (count, self.positions.shape[1]))

    def path(self, walkers: Ensemble, steps: int) -> Floats:
        """Where they are before and after: (2, walkers, d)."""
        return walkers.advance([steps], may_diverge=True).snapshots[:, : walkers.dimension].swapaxes(1, 2)

    def _is_returning(self, landings: Floats, ends: Floats) -> Flags:
        """Those that diverge are no part of the law. A slow return may not show yet, beside the noise."""
        return _norms(self.whitened(ends)) < 2 * _norms(self.whitened(landings))

    def _shells(self, points: Floats, normals: Floats) -> Integers:
        along = self.whitened(points) @ normals.T
        levels = (along.max(axis=1) / _SHELL).clip(0, _SHELLS - 1).astype(int)
        return levels + _SHELLS * along.argmax(axis=1) * (levels > 0)
