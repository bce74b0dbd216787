"""The task `advise`: the largest step within a tolerance, the bias of a given one, and a map of both."""

from dataclasses import replace
from functools import reduce
from operator import add
from typing import Any

import poisson_fem as pf
from poisson_fem.errors import AccuracyError, InputError
from poisson_fem.options import AdviseOptions
from poisson_fem.rendering.description import Note, Report
from poisson_fem.rendering.text import problem_facts
from poisson_fem.studies.options import Options
from poisson_fem.studies.task import Context, Outcome, Task, observed


def _check_step(problem: "pf.Problem", options: Options) -> None:
    if options.step is not None:
        pf.eta_from(problem, options.step, options.units, options.temperature)
    elif options.units != "eta" or options.temperature is not None:
        raise InputError("units and temperature describe a step of your own. Give step too.", "step")
    elif options.sd_precision is not None:
        raise InputError("sd_precision is for the bias of a step of your own. Give step too.", "step")


@Task.of("advise", AdviseOptions, distributes=True, inputs=_check_step)
def task(problem: "pf.Problem", options: Options, context: Context) -> Outcome:
    """Find the largest step size that keeps the bias within a tolerance."""
    from poisson_fem.studies.advice.targets import goals_of

    _check_step(problem, options)
    observe = observed(problem, options.observe) if options.observe else None
    goals = options.keywords(include={"sd_tolerance", "bias_tolerance"})
    goals["observe"] = observe
    work: dict[str, Any] = options.keywords(include={"seed", "effort"})
    document: dict[str, Any] = {"notes": []}
    own: Report | None = None
    reports: list[Report] = []  # made here, where a note's remedy is worded for the front

    if options.step is not None:
        asked = options.keywords(include={"step", "units", "temperature", "sd_precision"})
        result = pf.step_bias(problem, observe=observe, **asked, **work)
        result = replace(result, sd_tolerance=goals_of(problem, **goals).sd_tolerance)
        own, document["step"] = result.describe(), result.to_document()
    if options.map or options.batch_sizes or options.etas:
        grid: dict[str, Any] = {"batch_sizes": options.batch_sizes or None, "etas": options.etas or None}
        chart = pf.bias_map(problem, overhead=options.overhead, **goals, **grid, **work, **context.where)
        reports.append(chart.describe())
        document["map"] = chart.to_document()
    try:
        advice = pf.advise(problem, **goals, **work)
        reports.insert(0, advice.describe())
        document |= advice.to_document()
    except AccuracyError as refusal:
        if not (own or reports):
            raise
        document |= {"eta": None, "notes": [note := f"There is no advice. {refusal}"]}
        reports.append(Report("Step-size advice", problem_facts(problem), notes=[Note(note, warning=True)]))

    report = reduce(add, reports)
    if own:
        document["notes"] = [*document["step"]["notes"], *document["notes"]]
        report = replace(own, facts=()).then(report)
    return Outcome(document, lambda: report)
