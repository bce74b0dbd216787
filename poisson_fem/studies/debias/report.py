"""A debiased estimate, and the cost of an error with and without debiasing."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from poisson_fem.rendering.description import Note, Plot, Report, Table
from poisson_fem.rendering.text import clipped, count, measured, number, problem_facts
from poisson_fem.result import attributes
from poisson_fem.studies.debias.cost import DebiasingCost
from poisson_fem.studies.debias.debias import BY_CHANCE, Debiased

_FEW = 6


def describe(result: Debiased) -> Report:
    return describe_all([result])


def describe_all(results: Sequence[Debiased]) -> Report:
    """One report for several observables over the same draws."""
    rows = [
        [
            clipped(each.observable.label),
            measured(each.raw_mean, each.stderr),
            measured(each.bias, each.bias_error),
            measured(each.mean, each.total_error),
            count(each.ess),
        ]
        for each in results
    ]
    columns = ["φ", "raw mean", "bias", "debiased", "ESS"]
    caption = (
        "The raw mean's ± is its standard error, and the bias's is a bound. "
        "The debiased mean's is two standard errors and that bound."
    )
    solution, order, shown = results[0].solution, results[0].order, results[:_FEW]

    def draw(figure: Any) -> None:
        for axes, each in zip(figure.subplots(len(shown), squeeze=False)[:, 0], shown, strict=True):
            axes.errorbar(each.raw_mean, 1, xerr=2 * each.stderr, fmt="o", color="C1", capsize=4)
            axes.errorbar(each.mean, 0, xerr=each.total_error, fmt="o", color="C0", capsize=4)
            axes.axvline(solution.unbiased(each.observable).values[0], color="C7", linewidth=0.8)
            axes.set(xlabel=f"mean of {clipped(each.observable.label)}", ylim=(-0.7, 1.7))
            axes.set_yticks([0, 1], ["debiased", "raw"])

    plot = Plot(
        "Before and after debiasing",
        draw,
        "With 95% bars, or wider. The line is ρ's mean.",
        (6.5, 0.6 + 1.1 * len(shown)),
    )
    return Report(
        "Debiased means",
        [*problem_facts(solution.problem), ("step", f"η = {results[0].eta:g}")],
        [
            Table(
                f"Means less their bias to {f'order {order}' if order else 'all orders'}",
                columns,
                rows,
                caption,
            )
        ],
        _notes(results),
        [plot],
    )


def _notes(results: Sequence[Debiased]) -> list[Note]:
    """Among many means some are off by chance, and that is no warning."""
    texts, total = [each.note for each in results if each.note], len(results)
    strays = sum(BY_CHANCE in text for text in texts) * (total > _FEW)
    notes = []
    if 0 < strays <= total / 20 + 3 * math.sqrt(total / 20):
        texts = [text for text in texts if BY_CHANCE not in text]
        widened = f"Of the {total} bars, {strays} had to be widened to hold ρ's mean, as one in twenty will."
        notes.append(Note(widened))
    if len(texts) > _FEW:
        texts = [*texts[:_FEW], f"{len(texts) - _FEW} more means have such notes, in the JSON document."]
    if any(each.bias_error > each.stderr and not each.note for each in results):
        rest = ". A higher order would lessen it" if results[0].order else ", so more draws would gain little"
        texts.append(f"The bias's error exceeds the standard error{rest}.")
    return [*(Note(text, warning=True) for text in texts), *notes]


def describe_cost(cost: DebiasingCost) -> Report:
    label = clipped(cost.observable.label)
    names = ["none", *(f"order {n}" for n in range(1, len(cost.etas)))]
    rows = [
        [
            f"{error:g}",
            name,
            number(cost.etas[n, i], 3),
            count(cost.steps[n, i]),
            count(cost.gradient_evaluations[n, i]),
            number(cost.steps[0, i] / cost.steps[n, i], 3),
        ]
        for i, error in enumerate(cost.errors)
        for n, name in enumerate(names)
    ]
    caption = (
        "ε is the root-mean-square error. The steps include the burn-in, and gradients are of single rows."
    )

    def draw(figure: Any) -> None:
        left, right = figure.subplots(1, 2, sharex=True)
        for n, name in enumerate(names):
            left.plot(cost.errors, cost.etas[n], "o-", color=f"C{n}", markersize=4, label=name)
            right.plot(cost.errors, cost.gradient_evaluations[n], "o-", color=f"C{n}", markersize=4)
            if (known := np.flatnonzero(np.isfinite(cost.etas[n]))).size:
                slope = (cost.errors / cost.errors[known[-1]]) ** (1 / (n + 1))
                left.plot(cost.errors, cost.etas[n, known[-1]] * slope, ":", color=f"C{n}", linewidth=1)
        left.set(xlabel="error ε", ylabel="best step size η")
        right.set(xlabel="error ε", ylabel="gradient evaluations")
        left.legend(title="debiasing")
        if np.isfinite(cost.etas).any():
            left.set(xscale="log", yscale="log")
            right.set(yscale="log")

    return Report(
        f"The cost of the mean of {label}",
        [*problem_facts(cost.problem), ("asymptotic variance", number(cost.asymptotic_variance, 3))],
        [Table("Reaching the error ε", ["ε", "debiasing", "η", "steps", "gradients", "gain"], rows, caption)],
        plots=[Plot("Cost with and without debiasing", draw, "Dotted lines have the slopes 1/(N + 1).")],
    )


def document(result: Debiased) -> dict[str, Any]:
    return document_all([result])


def document_all(results: Sequence[Debiased]) -> dict[str, Any]:
    names = ("mean", "stderr", "raw_mean", "bias", "bias_error", "total_error", "ess", "note")
    by_label = {name: {each.observable.label: getattr(each, name) for each in results} for name in names}
    return attributes(results[0], "eta", "order") | by_label


def document_cost(cost: DebiasingCost) -> dict[str, Any]:
    return attributes(cost, "errors", "etas", "steps", "gradient_evaluations")
