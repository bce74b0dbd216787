"""The product's numbers for one case, against that case's truths."""

from dataclasses import dataclass, field

import poisson_fem as pf
from tests.gallery.ledger import Ledger
from tests.many_gallery.case import LEVELS, ORDER, Truth


@dataclass
class Verdict(Ledger):
    """A bar's `size` is the parameter's sd for a bias, and the truth's own size for anything else."""

    sources: set = field(default_factory=set)


def judge(case, truths, verdict):
    problem = verdict.ask("Problem", "as given", lambda: pf.Problem(**case.arguments))
    for call, truth in truths.items() if problem else ():
        _JUDGES[call](problem, case.eta, truth, verdict)
    return verdict


def _step_bias(problem, eta, truths, verdict):
    def rows():
        found = pf.step_bias(problem, eta).biases
        # The product may leave out an interval, but no mean or sd.
        return {label: found[label] for label in truths if label in found or label.split()[0] not in LEVELS}

    for label, row in (verdict.ask("step_bias", f"at η = {eta}", rows) or {}).items():
        kind, _, name = label.split()
        kind, sd = "end" if kind in LEVELS else kind, truths[f"sd of {name}"][0][0]
        unbiased, bias = (Truth(*each) for each in truths[label])
        verdict.judge(f"{kind} bias", f"{label} from the {row.source}", row.bias, row.error, bias, sd)
        verdict.judge(f"unbiased {kind}", label, row.unbiased, row.error, unbiased, sd)
        verdict.sources.add(row.source)


def _advise(problem, _, truths, verdict):
    truth, is_lower_bound = Truth(*truths[0]), truths[1]
    if advice := verdict.ask("advise", "by default", lambda: pf.advise(problem)):
        eta = min(advice.eta, truth.value) if is_lower_bound else advice.eta
        kind, what = (
            "advised at least" if is_lower_bound else "advised step",
            f"limited by {advice.limited_by}",
        )
        verdict.judge(kind, what, eta, advice.eta_error, truth, truth.value)


def _solve(problem, eta, truths, verdict):
    solution = verdict.ask("solve", f"order {ORDER}", lambda: pf.solve(problem, order=ORDER))
    density = solution and verdict.ask("density", f"at η = {eta}", lambda: solution.density(eta))

    def both(kind, formula, *calls):
        return verdict.ask(kind, _short(formula), lambda: [call(formula) for call in calls])

    for formula, known in truths.items() if solution else ():
        *series, mean = (Truth(*each) for each in known)
        if found := both("coefficients", formula, solution.coefficients, solution.coefficient_errors):
            for k, (value, bar, truth) in enumerate(zip(*found, series, strict=True)):
                verdict.judge("coefficient", f"{_short(formula)}, k = {k}", value, bar, truth, _size(truth))
        if density and (found := both("expect", formula, density.expect, density.expect_error)):
            verdict.judge("expectation", _short(formula), *found, mean, _size(mean))


def _size(truth):
    return abs(truth.value) * (abs(truth.value) > truth.doubt)


def _short(formula):
    return formula if len(formula) < 40 else f"{formula[:20]}…{formula[-15:]}"


_JUDGES = {"step_bias": _step_bias, "advise": _advise, "solve": _solve}
