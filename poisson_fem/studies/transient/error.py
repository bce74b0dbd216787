"""How far a prediction of E φ(X_k) is from the chain: its distance from a referee, plus the referee's error.

Each referee sees the chain's true one-step kernel. In turn they are the moments of a linear chain, the exact
k-step law, and chains from the start. Once one has shown the start forgotten, the stationary mean serves.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from poisson_fem.arrays import Floats, Integers
from poisson_fem.chains.sample import ensemble_for
from poisson_fem.errors import AccuracyError, LimitError
from poisson_fem.laws.moment_recursion import linear_means
from poisson_fem.laws.referees import MARGIN
from poisson_fem.laws.time_averages import steps_between_jumps, trusted_variance
from poisson_fem.problem.observable import Observable
from poisson_fem.problem.problem import Problem
from poisson_fem.progress import report
from poisson_fem.solvers.transient.terms import start_level
from poisson_fem.solvers.wells import curvature_at_modes
from poisson_fem.validation.k_step_law import successive_means
from sgld_kernels.chain.ensemble import Diverged

_SETTLED = 25.0  # relaxation times, which leave e^−25 of a start in the bulk
_SLOWEST = 10.0  # the chain is taken to forget at most so many times more slowly than the diffusion
_SHARP = 1e-3  # a referee's error, as a share of φ's size, at which the next one would do no better
_STANDARD_ERRORS = 5.0  # exceeded once in two million times
_UNSEEN = 14.0  # an event that is due so often is missed as seldom
_JUMPS = 50  # that the chains must meet for their scatter to count them
_FEWEST_CHAINS, _MOST_CHAINS = 1024, 2**20
_WORK, _WORK_OF_COUNT = 5e10, 1000  # for one ensemble, about a second of one core, and for a chain's value


@dataclass(frozen=True, eq=False)
class TransientReferees:
    """`spread` is φ's under ρ, and `gap` is the diffusion's, or NaN."""

    problem: Problem
    observable: Observable
    start: Floats
    eta: float
    spread: float
    gap: float

    def distances(self, counts: Integers, means: Floats, limit: float, limit_error: float) -> Floats:
        """At increasing positive counts. `limit` is the chain's own stationary mean."""
        time = max(1 / (self.eta * self.gap), 1.0) if self.gap > 1e-100 else math.inf
        # On a straight slope the way down takes about one relaxation time for each unit of βF.
        settled = time * (_SETTLED + start_level(self.problem, self.start))
        is_late = counts >= settled - 1 if math.isfinite(limit_error) else np.zeros(len(counts), bool)
        if not is_late.any():
            return self._bounds(counts, means)
        last = math.ceil(settled - 1)
        guesses = np.append(means[counts < last], limit)
        found, errors = self.means(np.append(counts[counts < last], last), guesses)
        bounds = MARGIN * abs(found - guesses) + errors
        left = bounds[-1] + limit_error
        if not math.isfinite(left):
            left, last = abs(self.observable(self.start[None])[0] - limit) + self.spread + limit_error, 0
        elif abs(found[-1] - limit) > errors[-1] + limit_error + 1e-9 * (self.spread + abs(limit)):
            return self._bounds(counts, means)  # the chain has not settled as the diffusion has
        left = left * np.exp((last - counts[is_late]) / (_SLOWEST * time))
        return np.append(bounds[:-1], MARGIN * abs(means[is_late] - limit) + limit_error + left)

    def _bounds(self, counts: Integers, means: Floats) -> Floats:
        found, errors = self.means(counts, means)
        return MARGIN * abs(found - means) + errors

    def means(self, counts: Integers, guesses: Floats) -> tuple[Floats, Floats]:
        """The chain's means and their errors, which are infinite where no referee can vouch."""
        means, errors = np.zeros(len(counts)), np.full(len(counts), math.inf)
        for referee in (self._linear, self._exact_law, self._chains):
            sharp = _SHARP * (self.spread + abs(guesses - guesses[-1])) + abs(means - guesses) / 4
            if not len(places := np.flatnonzero(~(errors <= sharp))):
                break
            with suppress(AccuracyError, LimitError), np.errstate(all="ignore"):
                for place, (mean, error) in zip(places, referee(counts[places].tolist()), strict=False):
                    if error < errors[place]:
                        means[place], errors[place] = mean, error
        return means, errors

    def _linear(self, counts: list[int]) -> Iterator[tuple[float, float]]:
        yield from linear_means(self.problem, self.eta, self.start, counts, self.observable)

    def _exact_law(self, counts: list[int]) -> Iterator[tuple[float, float]]:
        if self.problem.dimension <= 2:
            yield from successive_means(
                self.problem, self.eta, self.start, counts, self.observable, quick=True
            )

    def _chains(self, counts: list[int]) -> Iterator[tuple[float, float]]:
        """Fewer steps can afford more chains, so each factor of 32 in k has its own."""
        problem, eta, observed = self.problem, self.eta, [self.observable]
        cost = ensemble_for(problem, eta, np.tile(self.start, (_FEWEST_CHAINS, 1)), 0, observed).step_cost
        between, memory = steps_between_jumps(problem, self.start), 1 / (eta * curvature_at_modes(problem))
        affordable = [k for k in counts if k * cost * _FEWEST_CHAINS <= 4 * _WORK]
        for seed, members in groupby(affordable, lambda k: k.bit_length() // 5):
            group = list(members)
            chains = _WORK / (cost * group[-1] + _WORK_OF_COUNT * len(group))
            chains = int(np.clip(chains, _FEWEST_CHAINS, _MOST_CHAINS))
            ensemble = ensemble_for(problem, eta, np.tile(self.start, (chains, 1)), seed, observed)
            for k in group:
                report("Running chains from the start")
                try:
                    values = ensemble.advance([k - ensemble.steps]).snapshots[-1, -1]
                except Diverged:
                    return
                error = _STANDARD_ERRORS * math.sqrt(trusted_variance(values) / chains)
                is_seen = chains * min(k, max(memory, 1)) >= _JUMPS * between
                yield values.mean(), error + _UNSEEN * self.spread / chains if is_seen else math.inf
