"""The biases at a step, and the step in other libraries' units."""

import math

import numpy as np

from poisson_fem.laws.referees import CHAINS
from poisson_fem.rendering.description import Table
from poisson_fem.rendering.text import clipped, measured, number
from poisson_fem.solvers.polynomial import cloud
from poisson_fem.studies.advice import referees
from poisson_fem.studies.advice.advise import Advice
from poisson_fem.studies.advice.parts.ranking import FEW, MOST_ROWS, Parameter, observables, worst_first
from poisson_fem.studies.advice.step_bias import ENDS, Bias, StepBias

_BOTH = "sd", "mean"


def library_tables(result: Advice | StepBias) -> list[Table]:
    rows = [
        [
            each.library,
            ", ".join(
                f"{key} = {number(value)}" for key, value in {each.keyword: each.step, **each.options}.items()
            ),
            number(each.temperature, 6),
            f"−{each.scale:g}·F",
        ]
        for each in result.libraries.values()
    ]
    columns = ["library", "step", "temperature", "log density"]
    caption = "F is the mean of the loss over the rows, so −n·F is the log posterior."
    if note := result.problem.parameter_space.scale_note:
        caption += f" The step is for a chain that moves on {note}, whose Jacobian is in F."
    if result.problem.sampler.root is not None:
        caption += " Run them in w, where x = Bw and B is the Cholesky factor of the preconditioner."
    return [Table(f"η = {result.eta:.4g} in other libraries", columns, rows, caption)] if rows else []


def bias_tables(result: Advice | StepBias) -> list[Table]:
    parameters, others = worst_first(result), observables(result)
    title, rows = f"Bias at η = {result.eta:.4g}", [(label, each, math.nan) for label, each in others.items()]
    if len(parameters) <= FEW:
        own = [(f"{kind} of {p.name}", each, p.sd) for p in parameters for kind, each in p.biases.items()]
        return [_by_quantity(result, title, own + rows)]
    tables = [_by_parameter(result, title, parameters)]
    if isinstance(result, StepBias):
        tables.append(_intervals(parameters[:MOST_ROWS]))
    if rows:
        # Those of a step were each asked for by name, and have no tolerance to rank them.
        shown = rows[:MOST_ROWS] if isinstance(result, Advice) else rows
        which = f"the worst {len(shown)} of {len(rows)} observables" if shown != rows else "observables"
        tables.append(_by_quantity(result, f"Bias of {which}", shown))
    return tables


def _percent(value: float, error: float) -> str:
    """Of a value in percent, to two decimals, with the bar rounded up."""
    if not math.isfinite(value + error):
        return f"{number(value, 3)} ± {number(error)}"
    return f"{_signed(value)} ± {_rounded_up(error + abs(value - round(value, 2)))}"


def _rounded_up(value: float) -> str:
    return f"{np.ceil(100 * value) / 100:.2f}"


def _signed(value: float, unit: str = "") -> str:
    return f"{round(value, 2) + 0.0:+.2f}{unit}" if math.isfinite(value) else number(None)


def _by_quantity(result: Advice | StepBias, title: str, entries: list[tuple[str, Bias, float]]) -> Table:
    rows = [
        [
            clipped(label),
            number(each.unbiased, 6),
            measured(each.bias, each.error),
            _signed(100 * each.relative, "%"),
            number(each.lyapunov, 3) if math.isnan(sd) else _signed(100 * each.lyapunov / sd, "%"),
            each.source,
        ]
        for label, each, sd in entries
    ]
    columns = ["quantity", "under ρ", "bias", "of the sd", "Lyapunov", "source"]
    width = len(columns) - (len({row[-1] for row in rows}) == 1)
    caption = "The chain's stationary value is that under ρ plus the bias. "
    caption += _evidence(result, [each for _, each, _ in entries])
    return Table(title, columns[:width], [row[:width] for row in rows], caption)


def _by_parameter(result: Advice | StepBias, title: str, parameters: list[Parameter]) -> Table:
    rows = [
        [
            clipped(each.name, 16),
            number(each.biases["mean"].unbiased),
            number(each.sd, 3),
            _percent(*each.percent("sd")[:2]),
            _signed(each.percent("sd")[2]),
            _percent(*each.percent("mean")[:2]),
        ]
        for each in parameters[:MOST_ROWS]
    ]
    if rest := parameters[MOST_ROWS:]:
        sd, mean = (f"within {_rounded_up(max(each.most(kind) for each in rest))}" for kind in _BOTH)
        rows.append([f"{len(rest)} more", "", "", sd, "", mean])
    columns = ["parameter", "mean", "sd", "bias of sd", "Lyapunov", "bias of mean"]
    caption = "The mean and sd are ρ's. The Lyapunov estimate is of the sd's bias"
    caption += ". " if result.problem.parameter_space.bounded else ", and moves no mean. "
    caption += _evidence(result, [each.biases[kind] for each in parameters for kind in _BOTH])
    return Table(f"{title}, in percent of each sd, worst first", columns, rows, caption)


def _intervals(parameters: list[Parameter]) -> Table:
    rows = [
        [
            clipped(each.name, 16),
            *(number(each.biases[end].unbiased) for end in ENDS),
            *(_percent(*each.percent(end)[:2]) for end in ENDS),
        ]
        for each in parameters
    ]
    columns = ["parameter", *(f"{end} of ρ" for end in ENDS), *(f"bias of {end}" for end in ENDS)]
    return Table("Their central 95% intervals, with biases in percent of each sd", columns, rows)


def _evidence(result: Advice | StepBias, biases: list[Bias]) -> str:
    sources = list(dict.fromkeys(each.source for each in biases))
    text = f"Source: {sources[0]}. " * (len(sources) == 1)
    if result.method == "polynomial":
        text += (
            f"Bars are {cloud.STANDARD_ERRORS:g} standard errors, corrected for skewness, plus a bound on "
            "what the polynomials leave out."
        )
    elif CHAINS in sources:
        text += f"Chains' bars are {referees.STANDARD_ERRORS:g} standard errors."
    return text.strip()
