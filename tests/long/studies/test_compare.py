"""The comparison of samplers: its steps against closed forms, and its code in BlackJAX."""

import json

import jax
import numpy as np
import pytest
from scipy.optimize import brentq

import poisson_fem as pf
from poisson_fem.studies.compare.compare import SamplerChoice
from tests.cli.running import run
from tests.solvers.exact import box

RANDOM = np.random.default_rng(0)
ROWS, SCALES = 203, np.array([1.0, 6.0, 0.5, 2.0])
Z = RANDOM.normal(size=(ROWS, 4))
LOCATIONS = pf.Problem(
    ["m[4]"],
    log_likelihood=" + ".join(f"normal(Z[{k}], m[{k}], {scale})" for k, scale in enumerate(SCALES)),
    data={"Z": Z * SCALES},
    batch_size=10,
)


@pytest.fixture(scope="module")
def comparison():
    return pf.compare_samplers(LOCATIONS, 0.1)


def test_the_steps_of_independent_batches_are_those_of_the_closed_form(comparison):
    """On an axis with ηPa = u, the variance is (2 + u·n·c·var z)/(2 − u) of ρ's, for the batch's factor c."""
    rows = [row for row in comparison.rows if row.problem.sampler.has_expansion]
    assert len(rows) > 4 and len(comparison.rows) > len(rows) + 2
    for row in rows:
        problem = row.problem
        noise = (
            0 if problem.control_variates or not problem.batch_size else ROWS / problem.batch_size * Z.var(0)
        )
        rates = np.diag(problem.preconditioner_matrix) / SCALES**2

        def excess(eta, rates=rates, noise=noise):
            return ((2 + eta * rates * noise) / (2 - eta * rates)).max() - 1.1**2

        assert abs(row.eta - brentq(excess, 0, 1 / rates.max())) <= row.eta_error < 0.01 * row.eta
        assert row.library.step == pytest.approx(row.eta / ROWS)
        assert LOCATIONS.changed(**row.keys).to_document() == problem.to_document()


def test_the_recommendation_removes_the_noise_and_the_bad_scaling(comparison):
    assert [row.cost for row in comparison.rows] == sorted(row.cost for row in comparison.rows)
    assert comparison.preconditioner == pytest.approx(np.diag(SCALES**2), abs=1e-8)
    assert comparison.control_point == pytest.approx((Z * SCALES).mean(axis=0))
    assert comparison.own.cost == pytest.approx(comparison.own.steps * 160)
    assert comparison.own.cost > 100 * comparison.recommended.cost


def test_the_overhead_decides_the_cheapest_batch():
    problem = pf.Problem(["m"], log_likelihood="-(z - m)**2/2", data={"z": Z[:, 0]})
    charts = [pf.bias_map(problem, batch_sizes=[1, 64], etas=[0.001], overhead=each) for each in (1e-9, 150)]
    assert [chart.cheapest_batch_size for chart in charts] == [1, 64]


def assert_the_code_has_the_predicted_bias(problem, row):
    """Its draws are many enough for a standard error of a fifth of the tolerance."""
    exec(row.code, namespace := {"problem": problem})
    draws = np.array(namespace["draws"])
    predicted = [row.advice.biases[f"sd of {name}"] for name in problem.parameters]
    ratios = draws.std(axis=0) / [each.unbiased + each.bias for each in predicted]
    assert len(draws) >= row.advice.steps and abs(ratios - 1).max() < 3.5 * 0.02


def test_the_recommended_code_runs(comparison):
    assert_the_code_has_the_predicted_bias(LOCATIONS, comparison.recommended)


def test_the_code_of_the_other_samplers_runs():
    problem = pf.Problem(["m"], log_likelihood="-(z - m)**2/2", data={"z": Z[:21, 0]}, batch_size=10)
    rows = [row for row in pf.compare_samplers(problem, 0.1).rows if not row.problem.sampler.has_expansion]
    assert {(row.problem.scheme, row.problem.drop_last) for row in rows} >= {
        ("sghmc", False),
        ("euler", False),
        ("euler", True),
    }
    for row in rows:
        assert_the_code_has_the_predicted_bias(problem, row)


def test_the_code_gives_bounded_parameters_on_their_own_scale():
    counts = {"k": np.arange(21) % 9}
    problem = pf.Problem(["rate > 0"], log_likelihood="poisson(k, rate)", data=counts, batch_size=10)
    row = SamplerChoice(problem, {}, pf.advise(problem, 0.1))
    assert_the_code_has_the_predicted_bias(problem, row)


def test_the_commands_code_runs_as_it_is_printed():
    ran = run("compare", "examples/trial.toml", "--batch-size", "7", "--json")
    document, namespace = json.loads(ran.out), {}
    exec(document["code"], namespace)
    assert namespace["problem"].batch_size == 7 and document["rows"][document["own"]]["batch_size"] == 7
    points = box((-1.5, 2.5, 201), (-1, 3.5, 201))
    levels = 200 * namespace["problem"].mean_loss(points)
    sds = np.sqrt(np.diag(np.cov(points.T, aweights=np.exp(levels.min() - levels))))
    assert abs(np.array(namespace["draws"]).std(axis=0) / sds - 1.05).max() < 3.5 * 0.01


def test_the_functions_for_jax_have_the_problems_gradient():
    """JAX has no function of its own for some of these."""
    problem = pf.Problem(
        ["a", "s > 0"],
        log_likelihood="student_t(y, 3 + s, a, s) + log_ndtr(a*y) + atan(a)*y",
        log_prior="normal(a, 0, 1) + gamma(s, 2, 1)",
        data={"y": Z[:9, 0]},
        beta=5,
    )
    with jax.enable_x64():
        prior, likelihood, mode, data = problem.to_jax()
        slope = jax.grad(lambda x: prior(x) + jax.vmap(likelihood, (None, 0))(x, data).sum())(mode + 0.3)
        assert np.asarray(slope) == pytest.approx(
            -5 * problem.mean_gradient(np.asarray(mode) + 0.3)[0], rel=1e-9
        )
