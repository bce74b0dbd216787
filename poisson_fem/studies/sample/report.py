"""What a run of chains found, and its histograms under the solver's densities."""

from collections.abc import Callable, Sequence

from poisson_fem.chains.run import Run
from poisson_fem.distribution import Distribution
from poisson_fem.rendering.description import Note, Report, Table
from poisson_fem.rendering.marginals import curve_of, deferred_plot
from poisson_fem.rendering.text import clipped, measured, problem_facts


def describe(run: Run, predictions: Callable[[], Sequence[Distribution]]) -> Report:
    """`predictions` is called only if the picture is drawn."""
    facts = [
        ("step", f"η = {run.eta:g}"),
        (
            "run",
            f"{run.chains:,} chains of {run.steps:,} steps after {run.burn_in:,} of burn-in, seed {run.seed}",
        ),
        ("mixed", "yes" if run.mixed else "NO"),
    ]
    rows = [
        [
            clipped(label),
            measured(mean, run.stderr[label]),
            f"{run.r_hat[label]:.3f}",
            f"{run.ess[label]:,.0f}",
        ]
        for label, mean in run.mean.items()
    ]
    caption = "These are the chain's own means, so they include its step-size bias."
    warning = f"The chains have NOT mixed, so the means may be off by any amount. {run.mixing_note}"
    return Report(
        "SGLD chains",
        [*problem_facts(run.problem), *facts],
        [Table("Means", ["φ", "mean ± standard error", "R-hat", "effective samples"], rows, caption)],
        [] if run.mixed else [Note(warning, warning=True)],
        [
            deferred_plot(
                f"The chains' histograms at η = {run.eta:g}",
                run.problem.parameters,
                lambda: [curve_of(each) for each in predictions()],
                run,
            )
        ],
    )
