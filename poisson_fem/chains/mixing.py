"""Whether chains have forgotten their start, and the burn-in after which they will have.

A start that is A standard deviations off, and relaxes in τ steps, biases the mean of the n steps after a
burn-in of B by A·exp(−B/τ)·(τ/n)·(1 − exp(−n/τ)). That must be small beside the standard error of C
chains, sqrt(min(1, 2τ/n)/C). So more chains need a longer burn-in, while a large R-hat from short chains
that are already stationary does no harm. τ is the longest time that the curvatures or the chains show.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from poisson_fem.arrays import Floats
from poisson_fem.chains.statistics import MANY_CHAINS, Statistics, correlation_times
from poisson_fem.chains.tails import unseen_region
from poisson_fem.chains.throws import Throws
from poisson_fem.chains.visits import Unvisited, unvisited_wells
from poisson_fem.chains.wells import is_stranded, nearest_well
from poisson_fem.errors import LARGER, Remedy, noted, setting
from poisson_fem.landscape.wells import Well
from poisson_fem.options import SampleOptions
from poisson_fem.problem.observable import Observable
from poisson_fem.problem.problem import Problem
from poisson_fem.problem.tuning import preconditioning
from poisson_fem.stability.power_tails import POWER_TAILS, PowerTails, may_outgrow, power_tails

# The start's bias in standard errors: what a default burn-in aims at, and what counts as mixed.
AIM, ALLOWED = 0.1, 0.5  # at 0.5, a 95% interval still covers 92%
_BATCH_TIMES = 10  # batches of b = 10τ steps understate a variance by τ/b, and so its root by 5%
# What a remedy asks for: the visits that give a variance to 14%, in a run that takes a few hours at most.
_ENOUGH_VISITS, _LONGEST_RUN = 300, 1e13
# What a standard error needs: effective draws, and a variance that is itself known to this share. Under a
# heavy tail no number of draws is enough by itself: with 25,000, one mean of exp(x²/3) in 30 is 4 errors off.
_LEAST_DRAWS, _VARIANCE_ERROR = 200, 0.14
# What a remedy asks for: a Gaussian's square takes 14/0.14² draws, and few chains measure them to a factor 4.
_ENOUGH_DRAWS = 3000
_MORE = setting("use more {} and {}", "sample", chains=LARGER, steps=LARGER)
_SLOWER = "observe a function that grows more slowly"


class Timescale(NamedTuple):
    """The relaxation time τ, the quantity that is slowest, and how far off its start is, A."""

    time: float
    subject: str
    offset: float = 1.0

    def __str__(self) -> str:
        return f"{self.subject} takes about {self.time:.2g} steps or more to forget its start"


class Shortcoming(NamedTuple):
    """Why standard errors cannot be trusted: those of the `doubted` quantities, by their places."""

    note: str
    doubted: frozenset[int]


def _joined(*shortcomings: Shortcoming | None) -> Shortcoming | None:
    """The first one's note, for all that any of them doubts."""
    found = list(filter(None, shortcomings))
    doubted = frozenset[int]().union(*(each.doubted for each in found))
    return found[0]._replace(doubted=doubted) if found else None


@dataclass(frozen=True)
class Mixing:
    """The tests for one run of `steps` kept steps. `labels` name the quantities.

    `estimated` holds those whose means are reported, by their places, constants aside.
    """

    problem: Problem
    eta: float
    steps: int
    wells: list[Well]
    starts: Floats
    labels: list[str]
    estimated: dict[int, Observable]
    has_given_starts: bool

    @cached_property
    def foreseen(self) -> Timescale:
        """From the wells' widths, before any step."""
        slowest = Timescale(1.0, self.labels[0])
        for well in (well for well in self.wells if well.mass > 0.01):
            frame = well.frame
            is_quadratic = np.abs(well.curvatures * frame.widths**2 - 1) < 0.1
            curvatures = np.where(is_quadratic, well.curvatures, frame.widths**-2) / self.problem.beta
            times = self.problem.sampler.dynamics.relaxation_steps(self.eta, curvatures)
            subject = self.labels[np.abs(frame.axes[:, times.argmax()]).argmax()]
            slowest = max(slowest, Timescale(float(times.max()), subject))
        return slowest

    def measured(self, seen: Statistics, first: Floats) -> Timescale:
        """From a stretch of the run, and the quantities' `first` values (quantities, chains)."""
        d, spacing = self.problem.dimension, seen.steps / seen.segments
        snapshots = seen.record.snapshots
        times = np.fmax(correlation_times(snapshots, spacing), seen.integrated_times)
        memories = [self.foreseen, Timescale(float(np.nanmax(times)), self.labels[np.nanargmax(times)])]
        if len(self.wells) > 1:
            inside = (
                nearest_well(self.wells, snapshots[:, :d])[:, None] == np.arange(1, len(self.wells))[:, None]
            )
            crossing = correlation_times(inside.astype(float), spacing).max()
            memories.append(Timescale(float(crossing), "the choice of well"))
        away = (first[:, : seen.chains] - seen.mean[:, None]) / np.sqrt(seen.variance)[:, None]
        offsets = np.abs(np.concatenate([away.mean(axis=1), np.sqrt((away[:d] ** 2).mean(axis=1)) - 1]))
        return max(memories)._replace(offset=float(offsets[np.isfinite(offsets)].max(initial=0.1)))

    def burn_in(self, memory: Timescale, elapsed: int, bias: float) -> float:
        """The burn-in that brings the start's effect down to `bias` standard errors."""
        time, n = memory.time, self.steps
        # Until the chains have settled, how far they have come says little of how far they have to go.
        offset = memory.offset if elapsed > 8 * time else max(memory.offset, 1.0)
        effect = offset * -math.expm1(-n / time) * time / n
        return time * max(math.log(effect / (bias * math.sqrt(min(1, 2 * time / n) / len(self.starts)))), 0)

    def transient(self, kept: Statistics, memory: Timescale, burn_in: int) -> str | None:
        """Why the burn-in was too short, if it was."""
        needed = self.burn_in(memory, burn_in + self.steps, AIM)
        if burn_in < self.burn_in(memory, burn_in + self.steps, ALLOWED):
            note = noted(
                f"{memory}, and the burn-in was {burn_in:,}.", _at_least(burn_in=needed), "a larger step"
            )
            if memory.time > burn_in + self.steps and (remedies := preconditioning(self.problem)):
                note += noted(" Correlated or badly scaled parameters mix slowly.", *remedies)
            if len(self.wells) > 1:
                note += " If the chains do not cross between the loss's wells, only a smaller beta helps."
            return note
        drifts = kept.drifts(self.problem.dimension)
        if drifts.max() > 1:
            return noted(
                f"{self.labels[drifts.argmax()]} still drifts after the burn-in, by more than its standard "
                "error allows.",
                _at_least(burn_in=max(needed, 2 * (burn_in + self.steps))),
                "a larger step",
            )
        return None

    def of_all(self, note: str) -> Shortcoming:
        return Shortcoming(note, frozenset(self.estimated))

    def shortcoming(
        self, kept: Statistics, memory: Timescale, burn_in: int, throws: Throws | None
    ) -> Shortcoming | None:
        """What no longer burn-in would mend. One observable's tail says nothing against another's mean."""
        unvisited = unvisited_wells(self.problem, self.eta, self.wells, kept)
        if note := self._missed_well(kept, unvisited) or self._fault_of_run(kept, memory):
            return self.of_all(note)
        found = _joined(self._without_mean(), self._too_few_draws(kept, memory))
        if len(found.doubted if found else ()) == len(self.estimated):
            return found
        return _joined(found, self._unseen(kept, burn_in, unvisited), self._unmet(kept, throws))

    @cached_property
    def power_tails(self) -> PowerTails | None:
        return power_tails(self.problem, self.eta, self.wells[0].frame)

    def _without_mean(self) -> Shortcoming | None:
        steep = {place: phi for place, phi in self.estimated.items() if may_outgrow(phi)}
        if not steep or (tails := self.power_tails) is None:
            return None
        if not (doubted := [place for place, phi in steep.items() if tails.are_outgrown_by(phi)]):
            return None
        note = f"{steep[doubted[0]].label} has no mean at this step, since {POWER_TAILS}"
        return Shortcoming(noted(note, *tails.remedies, _SLOWER), frozenset(doubted))

    def _fault_of_run(self, kept: Statistics, memory: Timescale) -> str | None:
        d = self.problem.dimension
        if kept.chains < MANY_CHAINS:
            least = _BATCH_TIMES * memory.time * max(kept.batches, 32 / kept.chains)
            if self.steps < least:
                enough = _ENOUGH_DRAWS * 2 * memory.time
                return noted(
                    f"{memory}, which is too long for a standard error from {kept.chains} × {self.steps:,} "
                    "steps.",
                    _at_least(steps=max(least, enough / kept.chains)),
                    _at_least(chains=max(MANY_CHAINS, enough / self.steps)),
                    "use a larger step",
                )
        shares = kept.chain_squares[:d].max(axis=1) / (kept.chains * kept.variance[:d])
        if kept.chains >= 256 and shares.max() > 0.25:
            return noted(
                f"one of them holds {shares.max():.0%} of the variance of "
                f"{self.labels[shares.argmax()]}, so rare excursions decide the means.",
                "use a smaller step",
                "a larger batch",
                setting("more {}", "sample", steps=LARGER),
            )
        return None

    def _unseen(self, kept: Statistics, burn_in: int, unvisited: list[Unvisited]) -> Shortcoming | None:
        masses = {each.well: each.highest_mass for each in unvisited}
        gains = np.array([masses.get(well, well.mass) / well.mass for well in self.wells])
        region = unseen_region(self.problem, self.eta, self.wells, gains, kept, burn_in, self.estimated)
        if region is None:
            return None
        steps = max(2 * self.steps, region.steps, _ENOUGH_VISITS * region.wait / kept.chains)
        longer = max(burn_in, 5 * region.steps)
        is_in_reach = kept.chains * (steps + longer) < _LONGEST_RUN
        note = noted(
            f"they seldom or never go {region.distance:.2g} widths or more from the mode, where ρ has "
            f"{region.mass:.2g} of its mass, and that may move the mean of {region.label} by "
            f"{region.doubt:.2g} or more.{'' if is_in_reach else ' No run is long enough at this step.'}",
            *([_at_least(steps=steps, burn_in=longer)] if is_in_reach else []),
            "use a larger step",
            _SLOWER,
        )
        return Shortcoming(note, region.doubted)

    def _unmet(self, kept: Statistics, throws: Throws | None) -> Shortcoming | None:
        if throws is None or (unmet := throws.unmet(kept, self.estimated)) is None:
            return None
        steps = max(2 * self.steps, _ENOUGH_VISITS * unmet.wait / kept.chains)
        note = noted(
            f"about once in {unmet.wait:.1g} steps, a chain is carried {unmet.distance:.2g} standard "
            "deviations or more from the mean. That is too rare for this run, and may move the mean of "
            f"{unmet.label} by {unmet.doubt:.2g} or more.",
            "use a smaller step",
            *["use a larger batch"] * self.problem.is_noisy,
            *([_at_least(steps=steps)] if kept.chains * steps < _LONGEST_RUN else []),
            _SLOWER,
        )
        return Shortcoming(note, unmet.doubted)

    def _too_few_draws(self, kept: Statistics, memory: Timescale) -> Shortcoming | None:
        """A run that has missed a tail finds too small a mean and too small an error, both at once."""
        draws, errors = kept.ess, kept.variance_error
        lack = np.maximum(_LEAST_DRAWS / np.maximum(draws, 1), (errors / _VARIANCE_ERROR) ** 2)
        constant = [place for place in self.estimated if kept.variance[place] == 0]
        doubted = frozenset(place for place in self.estimated if not lack[place] <= 1).union(constant)
        if not doubted:
            return None
        if any(draws[place] < _LEAST_DRAWS for place in doubted):
            doubted = frozenset(self.estimated)  # the others may follow what is so slow
        if constant:
            note = f"{self.labels[constant[0]]} had one value at every step, so its error is unknown."
            return Shortcoming(noted(note, _MORE, "do not observe it"), doubted)
        place = max(self.estimated, key=lack.__getitem__)
        steps = _at_least(steps=2 * lack[place] * max(self.steps, 2 * memory.time))
        note = f"{self.labels[place]} has about {draws[place]:,.0f} effective draws, which is too few "
        chains = _at_least(chains=2 * lack[place] * kept.chains)
        if draws[place] < _LEAST_DRAWS:
            return self.of_all(noted(f"{note}for a standard error.", steps, chains, "use a larger step"))
        note += f"for its heavy tail: its variance is known only to {errors[place]:.0%}, and may be infinite."
        return Shortcoming(noted(note, steps, chains, _SLOWER), doubted)

    def _missed_well(self, kept: Statistics, unvisited: list[Unvisited]) -> str | None:
        """Whether one of those is so short of its share that a mean would move."""
        d, main = self.problem.dimension, self.wells[0]

        def is_short(each: Unvisited, mass: float) -> bool:
            away = np.abs(each.well.frame.origin - kept.mean[:d])
            return bool(((mass - each.share) * away > kept.stderr[:d]).any())

        def few(well: Well) -> str:
            place = self.problem.parameter_space.describe(well.frame.origin)
            return f"too few visit the well at {place}, which holds about {well.mass:.2g} of the mass"

        missed = [main] if is_stranded(self.problem, main, kept.record.snapshots[:, :d]) else []
        if missed := missed or [each.well for each in unvisited if is_short(each, each.well.mass)]:
            starts = [setting("use {}", "sample", start=None)] * self.has_given_starts
            return noted(f"{few(missed[0])}.", _MORE, *starts, "use a smaller beta")
        for each in unvisited:
            if is_short(each, each.highest_mass):
                note = f"{few(each.well)} in ρ, but perhaps {each.highest_mass:.1g} at this step."
                return noted(note, "use a smaller step", "a smaller beta")
        return None


def _at_least(**counts: float) -> Remedy:
    if counts.get("chains", 0) > SampleOptions.chains.most:
        return _MORE

    text = f"use {' and '.join(['{}'] * len(counts))} or more"
    return Remedy(text, {name: round(_round_up(count)) for name, count in counts.items()}, of="sample")


def _round_up(steps: float) -> float:
    """To two digits."""
    unit = 10.0 ** max(math.floor(math.log10(max(steps, 1))) - 1, 0)
    return math.ceil(steps / unit) * unit
