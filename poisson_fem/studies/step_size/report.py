"""The tables of a step-size study."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from poisson_fem.rendering.description import Note, Report, Table
from poisson_fem.rendering.text import clipped, measured, number, problem_facts, series_name
from poisson_fem.result import attributes
from poisson_fem.studies.step_size.chains import AGREES, Chains
from poisson_fem.studies.step_size.plots import page_plots
from poisson_fem.studies.step_size.plots import summary_plots as summary_plots
from poisson_fem.studies.step_size.rates import Rate
from poisson_fem.studies.step_size.study import StepSizeStudy
from poisson_fem.validation.distances import TV_TOL

_REFEREES = {
    "exact law": "the chain's exact stationary law",
    "chains": "chains",
    "polynomials": "the polynomials' law at each step, with all orders in η",
}
_NO_DISTANCE = (
    "There is no total variation here, since the polynomials give means and no joint density. Their series "
    "and their law rest on the same draws, so only plain chains are an independent check."
)


def describe(study: StepSizeStudy) -> Report:
    facts = [
        *problem_facts(study.problem),
        ("referee", _REFEREES[study.referee]),
        ("tol", f"{study.tol:g}"),
        ("stability limit", f"η = {number(study.series.stability_limit)}"),
    ]
    tables = [_rates_table(study)]
    if len(study.etas):
        tables += [
            _errors_table(study) if study.tv else _mean_errors_table(study),
            _test_functions_table(study),
        ]
    if study.chains:
        tables += [_means_table(study, study.chains[0]), *([_runs_table(study)] if study.tv else [])]
    notes = [Note(text) for text in (*_findings(study), *study.notes, *[_NO_DISTANCE] * (not study.tv))]
    if any(run.matches_exact_law is False for run in study.chains):
        notes.append(
            Note(f"The chains are over {AGREES:g} standard errors from the {study.referee}.", warning=True)
        )
    return Report("Step-size study", facts, tables, notes, page_plots(study))


def _slope(rate: Rate) -> str:
    return f"{rate.slope:.2f}" if np.isfinite(rate.slope) else number(None)


def _rates_table(study: StepSizeStudy) -> Table:
    rows = [
        [series_name(order), _slope(rate), str(order), str(rate.expected), str(rate.used.sum()), rate.verdict]
        for order, (_, rate) in enumerate(study.decisive)
    ]
    if not study.tv:
        return Table(
            "Rates in test functions",
            ["", "fitted", "guaranteed", "expected", "points", "verdict", "from"],
            [
                [*row, clipped(label) * (rate.clear > 0)]
                for row, (label, rate) in zip(rows, study.decisive, strict=True)
            ],
            "Each is the worst that is resolved. The paper guarantees the rate N, and the first k > N with "
            "∫ φ μₖ dρ ≠ 0 is expected, to within 0.2. Where the error bars hide a slope, it is unresolved.",
        )
    return Table(
        "Rates in total variation",
        ["", "fitted", "guaranteed", "expected", "points", "verdict"],
        rows,
        "The paper guarantees the rate N. The first k > N with μₖ ≠ 0 is expected, to within 0.2.",
    )


def _error(rate: Rate, place: int) -> str:
    mark = "*" if rate.at_floor[place] else "" if rate.used[place] else "†"
    return f"{mark}{rate.errors[place]:.2e}"


def _mean_errors_table(study: StepSizeStudy) -> Table:
    rates = study.test_functions[label := study.decisive[0][0]]
    return Table(
        f"Errors in the mean of {clipped(label)}",
        ["η", *map(series_name, range(study.order + 1))],
        [
            [f"{eta:g}", *(f"{_error(rate, place)} ± {rate.floors[place]:.0e}" for rate in rates)]
            for place, eta in enumerate(study.etas)
            if np.isfinite(rates[0].errors[place])
        ],
        "Not fitted: * too near its error bar, † before the asymptotic range.",
    )


def _errors_table(study: StepSizeStudy) -> Table:
    rows = [
        [f"{eta:g}", *(_error(rate, place) for rate in study.tv), f"{study.tv[-1].floors[place]:.0e}"]
        for place, eta in enumerate(study.etas)
        if np.isfinite(study.tv[0].errors[place])
    ]
    return Table(
        "Total variation from the " + ("exact law" if study.referee == "exact law" else "chains, binned"),
        ["η", *map(series_name, range(study.order + 1)), "floor"],
        rows,
        "Not fitted: * too near the noise or discretization floor, † before the asymptotic range.",
    )


def _test_functions_table(study: StepSizeStudy) -> Table:
    def entry(rate: Rate) -> str:
        if np.isnan(rate.slope):
            return rate.verdict
        return f"{_slope(rate)} ({rate.expected})" + f" {rate.verdict}" * (rate.verdict != "as expected")

    return Table(
        "Rates for test functions",
        ["φ", *map(series_name, range(study.order + 1))],
        [[clipped(label), *map(entry, rates)] for label, rates in study.test_functions.items()],
        "Fitted (expected). A mean with no bias, as by symmetry, or none clear of its bar, has no rate.",
    )


def _referees(study: StepSizeStudy) -> list[str]:
    has_law = any(run.exact_z is not None for run in study.chains)
    return [*map(series_name, range(study.order + 1)), *[study.referee] * has_law]


def _means_table(study: StepSizeStudy, run: Chains) -> Table:
    scores = run.z if run.exact_z is None else np.vstack([run.z, run.exact_z])
    rows = [
        [
            clipped(label),
            measured(mean, error),
            *(f"{z:.1f}" if np.isfinite(z) else number(None) for z in own),
        ]
        for label, mean, error, own in zip(
            study.test_functions, run.measured.means, run.measured.mean_errors, scores.T, strict=True
        )
    ]
    return Table(
        f"Chains at η = {run.eta:g}" + ("" if run.mixed else ", which have not mixed"),
        ["φ", "mean", *(f"z, {name}" for name in _referees(study))],
        rows,
        "z is the chains' mean less the prediction, in standard errors. Those include a quarter of the "
        "prediction's error bar.",
    )


def _runs_table(study: StepSizeStudy) -> Table:
    def row(run: Chains) -> list[str]:
        exact = [] if run.exact_distance is None else [run.exact_distance]
        length = f"{run.length.chains} × {run.length.steps:,}" + ("" if run.mixed else ", not mixed")
        distances = [*run.measured.distances, *exact, run.measured.floor]
        return [f"{run.eta:g}", length, *(f"{distance:.1e}" for distance in distances)]

    return Table(
        "Binned total variation from the chains",
        ["η", "chains × steps", *_referees(study), "noise"],
        [row(run) for run in study.chains],
        "In the marginal where it is largest. Noise is what the true law would be expected to show.",
    )


def _findings(study: StepSizeStudy) -> Sequence[str]:
    if not (mixed := [run for run in study.chains if run.mixed]):
        return []
    run = mixed[0]

    def finding(name: str, z: np.ndarray) -> str:
        largest = np.nanmax(abs(z))
        return f"{'match' if largest < AGREES else 'reject'} {name} (largest |z| {largest:.1f})"

    findings = [finding("ρ", run.z[0]) if run.rejects_rho else "cannot tell their law from ρ"]
    if run.exact_z is not None and run.matches_exact_law is not None:
        findings.insert(0, finding(f"the {study.referee}", run.exact_z))
    text = f"At η = {run.eta:g} the chains {' and '.join(findings)}."
    if run.rejects_rho and study.order:
        clearest = abs(run.z[0]).argmax()
        label, terms = list(study.series.means.items())[clearest]
        sums = np.array([terms.partial_sums(np.array(run.eta), n) for n in (0, study.order)])
        whole, left = abs(run.measured.means[clearest] - sums)
        text += (
            f" Of the bias in {clipped(label)}, {series_name(study.order)} leaves "
            f"{left / whole:.1%} unexplained ({abs(run.z[-1, clearest]):.1f} standard errors)."
        )
    return [text]


def document(study: StepSizeStudy) -> dict[str, Any]:
    return {
        **attributes(study, "order", "tol", "referee"),
        "stability_limit": study.series.stability_limit,
        **attributes(study, "etas", "tv_rates", "rates", "expected_rates", "verdicts", "missed_orders"),
        "verdicts_from": [label for label, _ in study.decisive],
        "total_variation": [*map(_distance_document, study.tv)],
        "test_functions": {
            label: [*map(_rate_document, rates)] for label, rates in study.test_functions.items()
        },
        "chains": [_run_document(run, list(study.test_functions)) for run in study.chains],
        "notes": study.notes,
    }


def _rate_document(rate: Rate) -> dict[str, Any]:
    names = ("guaranteed", "expected", "verdict", "errors", "floors", "at_floor", "used")
    return {"rate": rate.slope, "rate_error": rate.doubt} | attributes(rate, *names)


def _distance_document(rate: Rate) -> dict[str, Any]:
    """A relative `tolerance` at both ends of a factor e in η moves the slope by twice itself."""
    return _rate_document(rate) | {"tolerance": TV_TOL, "rate_error": rate.doubt + 2 * TV_TOL}


def _run_document(run: Chains, labels: list[str]) -> dict[str, Any]:
    def labelled(values: Any) -> dict[str, Any] | None:
        return None if values is None else dict(zip(labels, values, strict=True))

    return run.length._asdict() | {
        **attributes(run, "mixed", "mixing_note", "matches_exact_law", "rejects_rho"),
        "mean": labelled(run.measured.means),
        "stderr": labelled(run.measured.mean_errors),
        "z_exact_law": labelled(run.exact_z),
        "z_rho": labelled(run.z[0]),
        "z_series": labelled(run.z.T),
        "binned_tv": run.measured.distances,
        "binned_tv_exact_law": run.exact_distance,
        "noise_floor": run.measured.floor,
    }
