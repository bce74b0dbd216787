"""Step-size advice, and the bias of a given step."""

import math
from dataclasses import asdict
from typing import Any

from poisson_fem.rendering.description import Report
from poisson_fem.rendering.text import (
    clipped,
    count,
    in_words,
    measured,
    number,
    problem_facts,
    smoothing_facts,
)
from poisson_fem.result import attributes
from poisson_fem.stability.limit import StabilityLimit
from poisson_fem.studies.advice.advise import SEARCH, STABILITY, Advice
from poisson_fem.studies.advice.parts.plots import advice_plots, step_plots
from poisson_fem.studies.advice.parts.ranking import worst_first
from poisson_fem.studies.advice.parts.sentences import advice_notes, heating, step_notes, verdict
from poisson_fem.studies.advice.parts.tables import bias_tables, library_tables
from poisson_fem.studies.advice.step_bias import StepBias
from poisson_fem.studies.advice.targets import Goals
from poisson_fem.studies.solve.report import smoothing_document


def tolerance_text(goals: Goals) -> str:
    parts = [f"{100 * goals.sd_tolerance:g}% on each standard deviation"] * math.isfinite(goals.sd_tolerance)
    pairs = zip(goals.observables, goals.bias_tolerances, strict=True)
    return clipped(
        ", ".join(parts + [f"{each:g} on {label}" for label, each in pairs if math.isfinite(each)]), 300
    )


def describe(advice: Advice) -> Report:
    is_reached = advice.limited_by not in (STABILITY, SEARCH)
    shortcut, direction = "none", in_words(advice.problem.parameter_space.labels, advice.limiting_direction)
    if advice.lyapunov_eta is not None:
        shortcut = (
            f"η = {number(advice.lyapunov_eta, 3)}, {advice.lyapunov_eta / advice.eta:.2f} times the advice"
        )
    facts = [
        ("tolerance", tolerance_text(advice.goals)),
        (
            "largest step",
            f"η = {measured(advice.eta, advice.eta_error) if is_reached else number(advice.eta)}",
        ),
        ("limited by", clipped(advice.limited_by)),
        *[("limiting direction", direction)] * (advice.problem.dimension > 1),
        ("heated by", heating(advice)),
        ("confirmed by", advice.confirmed_by),
        ("Lyapunov estimate", shortcut),
        ("stability limit", _limit(advice.stability_limit)),
        ("burn-in", f"{count(advice.burn_in)} steps of each chain"),
        (
            "chain length",
            f"{count(advice.steps)} steps in all, for standard errors of a fifth of the tolerance",
        ),
        ("cost", f"{count(advice.gradient_evaluations)} gradients of single rows, with one chain"),
        *smoothing_facts(smoothing_document(advice.solution)),
    ]
    return Report(
        "Step-size advice",
        [*problem_facts(advice.problem), *facts],
        [*library_tables(advice), *bias_tables(advice)],
        advice_notes(advice),
        advice_plots(advice),
    )


def _limit(limit: StabilityLimit) -> str:
    if limit.kind == "well":
        return f"about η = {number(limit.eta, 2)}, by the main well alone: a long run may diverge sooner"
    return f"η = {number(limit.eta)}"


def describe_step(result: StepBias) -> Report:
    facts = [
        ("step", f"η = {result.eta:.6g}"),
        ("stability limit", _limit(result.stability_limit)),
        *smoothing_facts(smoothing_document(result)),
    ]
    return Report(
        "The bias of a step",
        [*problem_facts(result.problem), *facts],
        [*bias_tables(result), *library_tables(result)],
        step_notes(result),
        step_plots(result),
        verdict(result),
    )


def document(advice: Advice) -> dict[str, Any]:
    evidence = attributes(advice, "eta_error", "limited_by", "confirmed_by", "confirmed_at", "lyapunov_eta")
    run = attributes(advice, "burn_in", "steps", "gradient_evaluations")
    geometry = {"limiting_direction": advice.limiting_direction, "geometry": asdict(advice.geometry)}
    notes = [note.text for note in advice_notes(advice)]
    return {
        "notes": notes,
        **_at_step(advice),
        **evidence,
        **run,
        **geometry,
        **smoothing_document(advice.solution),
    }


def document_step(result: StepBias) -> dict[str, Any]:
    return {
        "summary": verdict(result),
        "notes": [note.text for note in step_notes(result)],
        **_at_step(result),
        **smoothing_document(result),
    }


def _at_step(result: Advice | StepBias) -> dict[str, Any]:
    return {
        "eta": result.eta,
        "method": result.method,
        "last_batch_share": result.last_batch_share,
        "stability_limit": result.stability_limit.eta,
        "libraries": {units: asdict(each) for units, each in result.libraries.items()},
        "worst_first": [each.name for each in worst_first(result)],
        "biases": {label: asdict(each) for label, each in result.biases.items()},
    }
