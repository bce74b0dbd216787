"""One size n of a generalization study: its draws and solves, and the estimates that follow from them."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from poisson_fem.arrays import Floats, spread_places
from poisson_fem.errors import Error
from poisson_fem.execution.executors import Run
from poisson_fem.problem.problem import subsample
from poisson_fem.studies.generalization.controls import all_losses, reference_of
from poisson_fem.studies.generalization.estimates import Importance, controlled_mean, weighted_mean
from poisson_fem.studies.generalization.jobs import (
    ChainJob,
    DataSet,
    MeasuredGaps,
    SizeSetting,
    chain_gap,
    measure,
    naming,
)
from poisson_fem.studies.generalization.population import Draws, Population, at_size, in_order
from poisson_fem.studies.generalization.truncation import first_draws, truncation_errors

_PAIRS = 6  # of neighbouring data sets
_CHAIN_SETS = 10
_MOST_REPLACED = 64
# Controls from m rows of the population leave about sqrt(n/m) of the noise that their second term removes.
_LEAST_REFERENCE, _REFERENCE_PER_ROW = 4000, 200


class MeanByOrder(NamedTuple):
    """A mean under π^N for N = 0..order. `stderr` includes `solver_error`, and not `truncation_error`."""

    mean: Floats
    stderr: Floats
    solver_error: Floats
    truncation_error: Floats


@dataclass(frozen=True, eq=False)
class SizeResult:
    """The chains' entries are NaN unless they ran and mixed."""

    size: int
    beta: float
    datasets: int
    solves: int
    gap: MeanByOrder
    suboptimality: MeanByOrder
    stability: float
    chain_mean: float
    chain_stderr: float
    mixing_note: str


def study_size(
    population: Population,
    size: int,
    *,
    eta: float,
    order: int,
    tol: float,
    datasets: int,
    has_chains: bool,
    rng: np.random.Generator,
    run: Run,
) -> SizeResult:
    # The first term measures the truncation of ρ itself.
    solved = max(order, 1)
    reference_rows = max(_LEAST_REFERENCE, _REFERENCE_PER_ROW * size)
    try:
        model = population.problem.with_table(population.rows(rng, size))
    except Error as error:
        raise error.after(f"With {size:,} rows:", "sizes") from None
    with naming(f"The population, with the prior and β of {size:,} rows,"):
        everyone = at_size(population.problem, population.table, size)
        job = partial(reference_of, solved, most_rows=reference_rows)
        (reference,) = run(job, [everyone], stage=f"Solving the population, n = {size}")
    setting = SizeSetting(model, eta, solved, tol, reference)
    draws = population.draws(rng, size, datasets, Importance(model, everyone, reference))
    jobs, pairs = _with_neighbours(setting, draws, population.probes(rng))
    results: list[MeasuredGaps] = run(partial(measure, setting), jobs, stage=f"Solving data sets, n = {size}")

    def drawn(name: str) -> Floats:
        return np.array([getattr(results[table], name)[test] for table, test in draws.which])

    sums = np.tril(np.tile(eta ** np.arange(solved + 1), (solved + 1, 1)))
    errors = np.average([results[table].errors for table in draws.which[:, 0]], 0, draws.weights) @ sums.T
    # A tenth of the reference's rows leaves little of the noise that this control removes.
    measuring = partial(truncation_errors, setting, subsample(everyone, reference_rows // 10))
    (tails,) = run(measuring, [first_draws(draws)], stage=f"Measuring the truncation, n = {size}")
    gaps, controls = drawn("gaps") @ sums.T, drawn("controls")
    variates = [np.column_stack([controls[:, 0], controls[:, 1:] @ powers]) for powers in sums]
    gap = _series(gaps, draws, variates, 1.0, errors[0], tails[0], order)
    if population.sampler is not None:
        # The minimizer of a sample is worse than F's own by about the excess of a data set of that many rows.
        errors[1] += abs(gap.mean[0]) * size / len(population.table)
    # Near a quadratic minimum, a tilt D raises F by half of β Var_ρ(D).
    suboptimality = _series(
        drawn("excesses") @ sums.T, draws, variates, (0.5, 0.0), errors[1], tails[1], order
    )
    changes = [abs((results[one].probes - results[other].probes) @ sums[order]).max() for one, other in pairs]
    shift, noise, note = (
        _chains(setting, draws, gaps[:, order], rng, run) if has_chains else (np.nan, np.nan, "")
    )
    return SizeResult(
        size=size,
        beta=model.beta,
        datasets=datasets,
        solves=len(jobs),
        gap=gap,
        suboptimality=suboptimality,
        stability=float(max(changes)),
        chain_mean=float(gap.mean[-1] + shift),
        chain_stderr=float(np.hypot(gap.stderr[-1], noise)),
        mixing_note=note,
    )


def _series(
    values: Floats,
    draws: Draws,
    variates: list[Floats],
    slope: Any,
    solver_errors: Floats,
    tail: float,
    order: int,
) -> MeanByOrder:
    """`tail` bounds what the last order leaves out."""
    means, errors = np.transpose(
        [
            controlled_mean(*pair, slope, draws.weights, draws.guesses)
            for pair in zip(values.T, variates, strict=True)
        ]
    )
    terms = abs(np.diff(means, prepend=0.0))
    left_out = terms.sum() - np.cumsum(terms) + tail
    return MeanByOrder(
        *(each[: order + 1] for each in (means, np.hypot(errors, solver_errors), solver_errors, left_out))
    )


def _with_neighbours(
    setting: SizeSetting, draws: Draws, probes: Floats
) -> tuple[list[DataSet], list[list[int]]]:
    """The jobs, and pairs of them that differ in one row, replaced by the probe that is least like it."""
    reference = setting.reference

    def embedded(rows: Floats) -> Floats:
        losses = all_losses(setting.model, rows, reference.points)
        return reference.centred(losses) * np.sqrt(reference.weights[0])

    jobs = [DataSet(table, tests, None) for table, tests in zip(draws.tables, draws.tests, strict=True)]
    places = {table.tobytes(): place for place, table in enumerate(draws.tables)}
    others, pairs = embedded(probes), []
    for place, table in enumerate(draws.tables[:_PAIRS]):
        candidates = spread_places(len(table), _MOST_REPLACED)
        own = embedded(table[candidates])
        distances = (own**2).sum(axis=1)[:, None] + (others**2).sum(axis=1) - 2 * own @ others.T
        row, probe = np.unravel_index(distances.argmax(), distances.shape)
        neighbour = in_order(np.vstack([np.delete(table, candidates[row], axis=0), probes[probe]]))
        pairs.append([place, places.setdefault(neighbour.tobytes(), len(jobs))])
        if pairs[-1][1] == len(jobs):
            jobs.append(DataSet(neighbour, None, None))
    for place in np.unique(pairs):
        jobs[place] = jobs[place]._replace(probes=probes)
    return jobs, pairs


def _chains(
    setting: SizeSetting, draws: Draws, gaps: Floats, rng: np.random.Generator, run: Run
) -> tuple[float, float, str]:
    """The chains' gap less that of π^N, which serves as their control variate, over the first few draws."""
    jobs = []
    for table, test in draws.which[:_CHAIN_SETS]:
        tests = draws.tests[table]
        held_out = tests.rows[tests.picks[test]]
        jobs.append(ChainJob(draws.tables[table], held_out, tests.shares, int(rng.integers(2**62))))
    stage = f"Running chains, n = {setting.model.rows}"
    means, errors, notes = zip(*run(partial(chain_gap, setting), jobs, stage=stage), strict=True)
    if any(notes):
        return np.nan, np.nan, next(filter(None, notes))
    weights = draws.weights[: len(jobs)]
    shift, scatter = weighted_mean(np.array(means) - gaps[: len(jobs)], weights)
    return shift, max(scatter, float(np.linalg.norm(weights * errors) / weights.sum())), ""
