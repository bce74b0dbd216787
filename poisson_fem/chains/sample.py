"""Runs of SGLD itself: X' = X − η∇F_ζ(X) + sqrt(2η/β) ξ, or the problem's other scheme."""

import math
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np

from poisson_fem.analysis import wells_of
from poisson_fem.arrays import Floats
from poisson_fem.chains import failures, options
from poisson_fem.chains.mixing import AIM, ALLOWED, Mixing, Shortcoming, Timescale
from poisson_fem.chains.run import Histogram, Run
from poisson_fem.chains.statistics import Statistics, segment_lengths
from poisson_fem.chains.throws import Throws, throws_of
from poisson_fem.chains.wells import starting_points
from poisson_fem.errors import LossError
from poisson_fem.options import SEED, SampleOptions
from poisson_fem.problem.arguments import checked, positive, whole
from poisson_fem.problem.observable import Observable
from poisson_fem.problem.problem import Problem
from poisson_fem.progress import progress_shown, report
from poisson_fem.stability.limit import require_stable
from sgld_kernels.chain.ensemble import Diverged, Ensemble, Record, Tally

# In the ensemble's units of work: the most for a default burn-in (some ten seconds of one core), and what
# passes between two tallies of one parameter, so that histograms cost about 2% of a long run.
BURN_IN_WORK = 4e11
_TRIFLING_WORK = 2e8  # about what a test of mixing costs
_TALLY_WORK = 6000
_LEAST_TALLIES = 200_000
_GROUPS = 16
_GUIDES = 1024
_LEAST_BURN_IN = 200
_OVERFLOW_STEPS = 16  # an overshoot that squares at each step passes 1e308 in ten


@progress_shown()
def sample(
    problem: Problem,
    eta: float,
    *,
    chains: int = SampleOptions.chains.default,
    steps: int = SampleOptions.steps.default,
    burn_in: int | None = None,
    seed: int = SEED.default,
    observe: Any = None,
    start: Any = None,
    bins: int = SampleOptions.bins.default,
    ranges: Any = None,
    thin: int | None = None,
) -> Run:
    """Run independent SGLD chains, and average over the steps that follow the burn-in.

    Parameters:
        problem: A `Problem` with up to 1000 parameters. Its loss may have kinks.
        eta: The step η.
        chains, steps: The number of chains, and of steps kept in each. With reshuffling, those are rounded
            up to whole epochs.
        burn_in: The steps discarded first. By default they grow until the start is forgotten.
        seed: A chain's random numbers depend only on this and its index.
        observe: Formulas or NumPy-style functions of x. By default the parameters and, for up to eight, their
            squares.
        start: One point, or several that the chains take in turn. By default they start in every well.
        bins, ranges: The histograms' bins on each axis, and a (low, high) for each parameter.
        thin: Store every so many kept positions as `draws`.

    Returns:
        `mean`, `stderr`, `r_hat` and `ess` by observable. Unless it has `mixed`, `stderr` is infinite: for
        all, or only for those whose own tails the run is too short for.

    >>> run = pf.sample(pf.Problem(["x"], "x**2/2", beta=1), eta=0.4, steps=2000)
    >>> print(f"{run.mean['x**2']:.2f}", run.mixed)  # 1/(1 − η/2)
    1.25 True
    """
    options.check_problem(problem)
    epoch = problem.sampler.estimator.epoch
    asked = options.Request(
        problem,
        positive(eta, "eta"),
        checked(SampleOptions.chains, chains),
        -(-checked(SampleOptions.steps, steps) // epoch) * epoch,
        checked(SampleOptions.burn_in, burn_in),
        checked(SEED, seed),
        options.observables(problem, observe),
        np.empty((0, problem.dimension)) if start is None else options.given_starts(problem, start),
        checked(SampleOptions.bins, bins),
        None if ranges is None else options.given_ranges(problem, ranges),
        None if thin is None else whole(thin, "thin", 1),
    )
    sampler = Stages(asked)
    with np.errstate(all="ignore"):
        if lack := sampler.run():
            # A chain that began to diverge in the last steps is still finite, and looks like an outlier.
            sampler.take("Sampling", [_OVERFLOW_STEPS])
    return _result(asked, sampler, lack)


def _prepared(asked: options.Request) -> Mixing:
    """The chains' starts and their tests, unless the loss or the step is refused."""
    problem, eta = asked.problem, asked.eta
    try:
        wells = [well.in_metric(problem.sampler.metric) for well in wells_of(problem, asked.starts)]
    except LossError as error:
        raise error.after(f"The chains cannot settle, with η = {eta:g} or any other.") from None
    require_stable(problem, eta)
    shape = asked.chains, problem.dimension
    starts = np.resize(asked.starts, shape) if len(asked.starts) else starting_points(wells, asked.chains)
    estimated = {
        asked.places[label]: each for label, each in asked.observed.items() if each.root.has_parameter
    }
    labels = [*problem.parameter_space.labels, *asked.others]
    return Mixing(problem, eta, asked.steps, wells, starts, labels, estimated, len(asked.starts) > 0)


def _result(asked: options.Request, sampler: "Stages", lack: Shortcoming | None) -> Run:
    kept, places = sampler.kept, asked.places

    def labelled(values: Floats) -> dict[str, float]:
        return {label: float(values[place]) for label, place in places.items()}

    stderr, ess = kept.stderr.copy(), kept.ess.copy()
    if lack:
        # The scatter of chains that have not mixed bounds nothing.
        doubted = list(lack.doubted)
        stderr[doubted], ess[doubted] = math.inf, 0.0
    marginals, joint = _histograms(asked.problem, sampler.tally, kept.record.counts)
    return Run(
        problem=asked.problem,
        eta=asked.eta,
        chains=asked.chains,
        steps=asked.steps,
        burn_in=sampler.burn_in,
        seed=asked.seed,
        mean=labelled(kept.mean),
        stderr=labelled(stderr),
        r_hat=labelled(kept.r_hat),
        ess=labelled(ess),
        mixed=lack is None,
        mixing_note=f"The chains have not mixed: {lack.note}" if lack else "",
        relaxation_steps=sampler.memory.time,
        chain_means={label: kept.mean[place] + kept.chain_offsets[place] for label, place in places.items()},
        unconstrained_marginals=marginals,
        unconstrained_joint=joint,
        thin=asked.thin,
        unconstrained_draws=kept.record.draws if asked.thin else None,
    )


class Stages:
    """The burn-in and the kept steps, which become more burn-in if they show that it was too short."""

    burn_in: int
    kept: Statistics
    tally: Tally

    def __init__(self, asked: options.Request) -> None:
        self.asked, self.mixing = asked, (mixing := _prepared(asked))
        others = list(asked.others.values())
        self.ensemble = ensemble_for(asked.problem, asked.eta, mixing.starts, asked.seed, others)
        self.memory = mixing.foreseen
        self.first: Floats | None = None
        self.path = mixing.starts.T[None]

    def run(self) -> Shortcoming | None:
        """Why the chains have not mixed, if they have not."""
        mixing, ensemble, steps, burn_in = self.mixing, self.ensemble, self.asked.steps, self.asked.burn_in
        work = ensemble.step_cost * max(ensemble.chains, 16)
        limit = max(int(BURN_IN_WORK / work), 2 * steps, _LEAST_BURN_IN) if burn_in is None else 0
        if burn_in is None:
            wanted = max(mixing.burn_in(self.memory, 0, AIM), 3 * self.memory.time)
            if mixing.burn_in(self.memory, 0, ALLOWED) > limit:
                wanted = steps // 2  # the rest of the limit would be wasted
            burn_in = math.ceil(
                min(max(wanted, _LEAST_BURN_IN, min(steps // 10, _TRIFLING_WORK / work)), limit)
            )
        if burn_in > 1:
            self._advance("Burning in", [burn_in // 2])
        length = burn_in - burn_in // 2
        while True:
            evidence = self._burn(length, limit)
            self.burn_in = done = ensemble.steps
            self.tally = self._tally()
            lengths = segment_lengths(steps, ensemble.chains)
            self.kept = kept = Statistics(self._advance("Sampling", lengths, self.asked.thin, self.tally))
            for label, spread in zip(mixing.labels, kept.variance, strict=True):
                if not math.isfinite(spread):
                    raise failures.not_finite(mixing.eta, label, mixing.power_tails)
            self.memory = self._measured(kept)
            # Past their own length, the kept steps only extrapolate.
            if evidence and (evidence.time > self.memory.time or self.memory.time > steps):
                self.memory = evidence._replace(offset=self.memory.offset)
            if (note := mixing.transient(kept, self.memory, done)) is None:
                return mixing.shortcoming(kept, self.memory, done, self.throws)
            length = min(max(done, self._shortfall()), limit - ensemble.steps)
            if length <= 0 or mixing.burn_in(self.memory, ensemble.steps, ALLOWED) > limit:
                return mixing.of_all(note)
            del self.kept, kept  # their draws

    @cached_property
    def throws(self) -> Throws | None:
        """Those that the kept steps may not have met. They serve any observable."""
        frame = self.mixing.wells[0].frame
        return throws_of(
            self.asked.problem, self.asked.eta, self.ensemble, frame, self.kept, self.memory.time
        )

    def _burn(self, length: int, limit: int) -> Timescale | None:
        """Take `length` steps, and more up to `limit` while they seem too few. Gives what they show."""
        evidence = None
        while length > 0:
            record = self._advance("Burning in", segment_lengths(length, self.ensemble.chains))
            # The kept steps know better, unless they are fewer. Till then, some chains are guide enough.
            evidence = None
            if length > self.mixing.steps:
                evidence = self.memory = self._measured(Statistics(record))
            elif limit:
                self.memory = self._measured(Statistics(record.of_first(_GUIDES)))
            done, short = self.ensemble.steps, self._shortfall()
            if short <= 0 or self.mixing.burn_in(self.memory, done, ALLOWED) > limit:
                break
            length = min(max(short, done // 2), 3 * done, limit - done)
        return evidence

    def _shortfall(self) -> int:
        done = self.ensemble.steps
        return math.ceil(self.mixing.burn_in(self.memory, done, AIM)) - done

    def _measured(self, seen: Statistics) -> Timescale:
        assert self.first is not None
        return self.mixing.measured(seen, self.first)

    def take(self, stage: str, *how: Any) -> Record:
        try:
            return self.ensemble.advance(*how, progress=lambda done: report(stage, done))  # type: ignore[misc]
        except Diverged as lost:
            raise failures.translated(self.asked.problem, self.asked.eta, lost) from None

    def _advance(self, stage: str, *how: Any) -> Record:
        problem, eta, record = self.asked.problem, self.asked.eta, self.take(stage, *how)
        self.first = record.snapshots[0].copy() if self.first is None else self.first
        self.path = record.snapshots[:, : problem.dimension]
        failures.refuse_runaway(problem, eta, self.mixing.wells, self.mixing.starts, self.path)
        return record

    def _tally(self) -> Tally:
        chains, steps = self.asked.chains, self.asked.steps
        ranges = options.finite_ranges(self.asked.ranges, self.mixing.wells, self.path[len(self.path) // 2 :])
        # A tally also stalls the processor, which few chains cannot share among them.
        every = _TALLY_WORK * self.ensemble.dimension * (1 + 8 // chains) // self.ensemble.step_cost
        every = max(1, min(every, steps, steps * max(chains, 16) // _LEAST_TALLIES))
        while math.gcd(every, self.asked.problem.sampler.estimator.epoch) > 1:  # to meet all its places
            every -= 1
        return Tally(ranges, self.asked.bins, min(_GROUPS, 2 ** (chains.bit_length() - 1)), every)


def ensemble_for(
    problem: Problem,
    eta: float,
    starts: Floats,
    seed: int,
    observed: list[Observable],
    root: Floats | None = None,
) -> Ensemble:
    """A `root` B (d, d) gives the chains the preconditioner B Bᵀ, in place of the problem's own."""
    return Ensemble(
        problem.sampled_root,
        starts,
        eta=eta,
        beta=problem.beta,
        seed=seed,
        observables=[each.root for each in observed],
        columns=problem.column_names,
        table=problem.table,
        root=problem.sampler.root if root is None else root,
        **problem.sampler.kernel_options,
    )


def step_work(problem: Problem, chains: int, observed: Iterable[Observable] = ()) -> float:
    """Of one step of one chain. `chains` is the size of the run that is planned, whose kernel it compiles."""
    others = [each for each in observed if each.root.op != "parameter"]
    return ensemble_for(problem, 1.0, np.zeros((chains, problem.dimension)), 0, others).step_cost


def _histograms(problem: Problem, tally: Tally, counts: Floats) -> tuple[list[Histogram], Histogram | None]:
    edges = tuple(np.linspace(low, high, tally.bins + 1) for low, high in tally.ranges)
    joint = None
    if problem.dimension == 2:
        joint = Histogram.within_rim(edges, counts)
        counts = np.stack([counts.sum(axis=2), counts.sum(axis=1)], axis=1)
    return [Histogram.within_rim(edges[i : i + 1], counts[:, i]) for i in range(problem.dimension)], joint
