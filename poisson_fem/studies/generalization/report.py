"""The tables of a generalization study, and its picture: the gap, n × gap, and stability against n."""

from functools import partial
from typing import Any

import numpy as np

from poisson_fem.rendering.description import Note, Plot, Report, Table
from poisson_fem.rendering.text import measured, number, problem_facts, series_name
from poisson_fem.result import attributes
from poisson_fem.studies.generalization.study import GeneralizationStudy


def describe(study: GeneralizationStudy) -> Report:
    law, problem = series_name(study.order), study.problem
    facts = [(name, text) for name, text in problem_facts(problem) if name != "data"]
    if problem.beta_follows_rows:
        facts = [(name, text.replace(f"β = {problem.beta:g}", "β = n")) for name, text in facts]
    facts += [
        ("population", "a sampler" if study.is_sampled else f"independent draws from {problem.rows:,} rows"),
        ("rate in n", f"{study.fit}, against the predicted −1"),
        ("constants", f"gap ≤ {study.constant:.3g}/n; stability ≥ {study.stability_constant:.3g}/n"),
    ]
    if plan := study.plan:
        facts.append(
            (f"for a gap of {plan.epsilon:g}", f"n = {plan.size:,}, η = {plan.eta:.3g}, k = {plan.steps:,}")
        )
    gaps = Table(
        f"The gap E[{law}(F) − {law}(F_z)]",
        ["n", "data sets", "gap", "n × gap", "truncation", "chains"],
        [
            [
                f"{each.size:,}",
                f"{each.datasets:,}",
                measured(each.gap.mean[-1], each.gap.stderr[-1]),
                number(each.size * each.gap.mean[-1]),
                number(each.gap.truncation_error[-1], 2),
                measured(each.chain_mean, each.chain_stderr),
            ]
            for each in study.results
        ],
        f"± is one standard error. The chain's own gap is within the truncation error of that of {law}.",
    )
    orders = Table(
        "The gap by order",
        ["n", *map(series_name, range(study.order + 1))],
        [[f"{each.size:,}", *map(measured, each.gap.mean, each.gap.stderr)] for each in study.results],
    )
    others = Table(
        "Stability and suboptimality",
        ["n", "stability", "n × stability", f"{law}(F) − min F", "truncation"],
        [
            [
                f"{each.size:,}",
                number(each.stability),
                number(each.size * each.stability),
                measured(each.suboptimality.mean[-1], each.suboptimality.stderr[-1]),
                number(each.suboptimality.truncation_error[-1], 2),
            ]
            for each in study.results
        ],
        "Stability is the largest change in a row's mean loss that replacing one row was seen to make.",
    )
    return Report(
        f"Generalization of {law} at η = {study.eta:g}",
        facts,
        [gaps, *[orders] * (study.order > 0), others],
        [Note(text, warning=True) for text in study.notes],
        [Plot("Generalization against n", partial(_draw, study), "Bars are ±2 s.e.", (10.5, 3.3))],
    )


def _draw(study: GeneralizationStudy, figure: Any) -> None:
    from matplotlib.ticker import LogLocator

    rate, scaled, others = figure.subplots(1, 3)
    order = np.argsort(study.sizes)
    sizes, law = study.sizes[order], series_name(study.order)

    def bars(panel: Any, x: Any, means: Any, errors: Any, fmt: str, **style: Any) -> None:
        panel.errorbar(x, means[order], 2 * errors[order], fmt=fmt, **style)

    bars(rate, sizes, abs(study.mean), study.stderr, "o", markersize=4, color="C0", label=law)
    if study.fit.is_resolved:
        rate.plot(sizes, study.fit(sizes), color="C0", linewidth=1, label=f"fitted slope {study.rate:.2f}")
    rate.plot(sizes, study.constant / sizes, ":", color="0.3", label=f"{study.constant:.3g}/n")
    rate.set(title="The gap", ylabel="E[π(F) − π(F_z)]", yscale="log" if study.fit.used.all() else "linear")

    rows = study.sizes
    for n, pair in enumerate(zip(rows * study.mean_by_order, rows * study.stderr_by_order, strict=True)):
        colour = f"C{(study.order - n) % 8}" if n or not study.order else "0.4"
        bars(scaled, sizes, *pair, "o-", color=colour, markersize=4, linewidth=1, label=series_name(n))
    if np.isfinite(study.chain_mean).any():
        pair = rows * study.chain_mean, rows * study.chain_stderr
        bars(scaled, 1.04 * sizes, *pair, "s", color="k", markerfacecolor="none", linewidth=1, label="chains")
    scaled.set(title="n × gap")
    low, high = scaled.get_ylim()
    scaled.set_ylim(low, high + 0.3 * (high - low))  # room for the legend

    others.plot(sizes, study.stability[order], "o-", color="C2", markersize=4, label="replace-one stability")
    others.plot(sizes, study.suboptimality[order], "s-", color="C3", markersize=4, label=f"{law}(F) − min F")
    is_positive = min(study.stability.min(), study.suboptimality.min()) > 0
    others.set(title="Stability and suboptimality", yscale="log" if is_positive else "linear")

    ticks = np.unique(sizes)[:: len(sizes) // 7 + 1]
    for panel in (rate, scaled, others):
        panel.set(xscale="log", xlabel="rows n")
        panel.set_xticks(ticks, [f"{n:,}" for n in ticks])
        panel.set_xticks([], minor=True)
        if panel.get_yscale() == "log":
            low, high = panel.get_ylim()
            panel.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,)))
            panel.yaxis.set_major_formatter("{x:g}")
            panel.yaxis.set_minor_formatter("")
        panel.legend(ncols=3 if panel is scaled else 1, columnspacing=0.8)


def document(study: GeneralizationStudy) -> dict[str, Any]:
    return {
        **attributes(study, "sizes", "eta", "order", "tol", "seed", "mean", "stderr"),
        **attributes(study, "mean_by_order", "stderr_by_order", "solver_error", "truncation_error"),
        **attributes(study, "rate", "constant", "stability", "stability_constant"),
        **attributes(study, "suboptimality", "suboptimality_stderr", "chain_mean", "chain_stderr", "notes"),
        "datasets": [each.datasets for each in study.results],
        "plan": study.plan and study.plan._asdict(),
    }
