"""Debiasing with the polynomials. On F = |x|²/2, Euler's chain has the variance 1/(1 − η/2)."""

import numpy as np
import pytest
from scipy.signal import lfilter
from scipy.stats import t as student

import poisson_fem as pf
from poisson_fem.studies.debias.debias import debias_all
from poisson_fem.studies.debias.prediction import among
from poisson_fem.studies.debias.report import describe_all
from tests.solvers.rotated import QUARTIC, alone, rotated

NAMES = [f"x{i}" for i in range(20)]
ROUND = pf.Problem(NAMES, "(" + " + ".join(f"{x}**2" for x in NAMES) + ")/2", beta=1)


@pytest.fixture(scope="module")
def solution():
    return pf.solve(ROUND, order=0)


def draws_at(eta, length, seed=0):
    normals = np.random.default_rng(seed).standard_normal((length + 100, len(NAMES)))
    return lfilter([np.sqrt(2 * eta)], [1, eta - 1], normals, axis=0)[100:]


def test_the_bias_holds_all_orders(solution):
    result = pf.debias(solution, draws_at(1.0, 4000), "x3**2", eta=1.0)
    assert result.bias == pytest.approx(1, abs=1e-8)  # two terms of the series have 0.75
    assert abs(result.mean - 1) <= result.total_error < 0.15
    assert "to all orders" in repr(result) and result.to_document()["order"] is None


def test_many_means_raise_no_false_alarm(solution):
    formulas = [form.format(x) for x in NAMES for form in ("{}", "{}**2")]
    for seed in range(5):
        results = debias_all(solution, draws_at(0.3, 2000, seed), formulas, 0.3)
        assert all(abs(each.mean - k % 2) <= each.total_error for k, each in enumerate(results))
        assert not any(note.warning for note in describe_all(results).notes)


def test_400_checks_fail_as_seldom_as_six():
    assert 400 * student.sf(among(400, 6, ess=100), 20) == pytest.approx(6 * student.sf(6, 20))


def test_one_wrong_parameter_is_refused(solution):
    draws = draws_at(0.3, 8000)
    draws[:, 17] *= 1.2
    with pytest.raises(pf.InputError, match="the variance of x17"):
        pf.debias(solution, draws, "x0", eta=0.3)


def test_a_rough_mean_under_rho_is_no_alarm_and_stays_in_the_bar():
    problem, lines = rotated(QUARTIC, "T**2", "T**2/2", "T**2")
    square, eta = f"{lines[0]}**2", 0.05
    run = pf.sample(problem, eta=eta, chains=64, steps=200_000, observe=[square], seed=0)
    result = pf.debias(pf.solve(problem, order=0), run, square)
    # The direction is a chain of its own, which the mesh and the exact law know.
    unbiased = pf.solve(alone(QUARTIC), order=0).coefficients("T**2")[0]
    bias = pf.exact_law(alone(QUARTIC), eta).expect("T**2") - unbiased
    assert result.solution.unbiased(square).errors[0] > 2 * result.stderr
    assert abs(result.bias - bias) <= result.bias_error < bias
    assert abs(result.mean - unbiased) <= result.total_error
    assert not result.note


def test_the_cost_is_refused_with_a_remedy_that_works():
    problem, _ = rotated(*["T**2"] * 4)
    with pytest.raises(pf.LimitError, match="up to three parameters") as refusal:
        pf.debiasing_cost(problem, "x0**2")
    (remedy,) = refusal.value.remedies
    assert getattr(pf, remedy.task)(problem).steps > 0
