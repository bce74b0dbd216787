"""The bias map and the step-size study on the polynomials.

The loss is Σ λ_i (x_i − z)²/2 with z = ±1 and β = 1. Batches of b rows give x_i the variance
(2/λ + ηλ/b)/(2 − ηλ), by the chain's own recursion: that of ρ times (1 + ηλ²/(2b))/(1 − ηλ/2).
"""

import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import poisson_fem as pf
from poisson_fem.solvers.mesh.solver import MeshSolver
from poisson_fem.solvers.polynomial.gibbs import Gibbs
from poisson_fem.studies.advice import map_row

RATES = np.array([1.0, 2.0, 3.0, 4.0])


def gaussian(d=4, **settings):
    loss = " + ".join(f"{rate}*(x{i} - z)**2/2" for i, rate in enumerate(RATES[:d]))
    settings = {"batch_size": 1} | settings
    return pf.Problem([f"x{i}" for i in range(d)], loss, data={"z": [-1, 1]}, beta=1, **settings)


def quartic():
    return pf.Problem([*"abcd"], "(a**2 + b**2 + c**2 + 2*d**2)/2 + d**4/100", beta=1)


def widening(eta, rate, size):
    return (1 + eta * rate**2 / (2 * (size or np.inf))) / (1 - eta * rate / 2)


def excess(eta, rate, size):
    return (np.sqrt(widening(eta, rate, size)) - 1) / 0.05


class Pickling(ThreadPoolExecutor):
    def submit(self, *job):
        return super().submit(*pickle.loads(pickle.dumps(job)))


@pytest.fixture
def no_mesh(monkeypatch):
    def refuse(*_, **__):
        raise pf.LimitError("No mesh.")

    monkeypatch.setattr(MeshSolver, "solve", refuse)


def test_the_map_has_the_closed_form_from_one_set_of_draws(monkeypatch):
    draws, drawn = [], Gibbs.drawn
    monkeypatch.setattr(Gibbs, "drawn", lambda *given: draws.append(1) or drawn(*given))
    with Pickling(1) as executor:
        chart = pf.bias_map(gaussian(), batch_sizes=[1, 8, None], executor=executor, checkpoint=False)
    assert len(draws) == 1
    np.testing.assert_array_equal(chart.trusted, np.tile(chart.etas < 0.5, (3, 1)))
    np.testing.assert_allclose(chart.stability_limits, 0.5, rtol=1e-3)
    for row, size in enumerate(chart.batch_sizes):
        kept = chart.trusted[row]
        np.testing.assert_allclose(chart.excess[row, kept], excess(chart.etas[kept], 4, size), rtol=1e-6)
        assert 0.98 < excess(chart.safe_etas[row], 4, size) < 1
    # The slowest square is an AR(1) process, whose mean is wanted to 0.02. Each step reads two rows.
    eta = chart.safe_etas[-1]
    steps = 2 * widening(eta, 1, None) ** 2 * (2 / (1 - (1 - eta) ** 2) - 1) / 0.02**2
    assert chart.safe_costs[-1] == pytest.approx(2 * steps, rel=0.23)  # 3 s.e. of Var(x²) from 1024 points
    assert "×" in str(chart)


def test_the_map_is_within_its_errors_of_the_exact_law():
    """The parameters are independent, so the stiffest has the exact law of its own line."""
    line = pf.Problem(["d"], "d**2 + d**4/100", beta=1)
    variance = pf.solve(line, 0).coefficients("d**2")[0]

    def exact(eta):
        return (np.sqrt(pf.exact_law(line, eta).expect("d**2") / variance) - 1) / 0.05

    chart = pf.bias_map(quartic(), etas=[0.01, 0.05], checkpoint=False)
    assert (abs(chart.excess[0] - [*map(exact, chart.etas)]) <= chart.excess_errors[0]).all()
    assert 0.8 < exact(chart.safe_etas[0]) < 1


def test_chains_measure_the_cells_that_the_stretch_cannot():
    line = pf.Problem(["d"], "d**2 + log(cosh(2*d))", beta=1)
    variance = pf.solve(line, 0).coefficients("d**2")[0]
    problem = pf.Problem([*"abcd"], "(a**2 + b**2 + c**2)/2 + d**2 + log(cosh(2*d))", beta=1)
    chart = pf.bias_map(problem, 0.1, etas=[0.15], effort=2, checkpoint=False)
    safe, cell = (
        (np.sqrt(pf.exact_law(line, eta).expect("d**2") / variance) - 1) / 0.1
        for eta in (chart.safe_etas[0], 0.15)
    )
    assert abs(chart.excess[0, 0] - cell) <= chart.excess_errors[0, 0] and 0.5 < safe < 1


def test_the_map_resumes_from_its_checkpoint(tmp_path, monkeypatch):
    options = {"batch_sizes": [1], "etas": [0.01], "checkpoint": tmp_path}
    first = pf.bias_map(gaussian(), **options)
    monkeypatch.delattr(map_row.PolynomialRow, "entries")
    assert pf.bias_map(gaussian(), **options).to_document() == first.to_document()


def test_the_polynomials_stand_in_for_a_refused_mesh(no_mesh):
    chart = pf.bias_map(gaussian(2), batch_sizes=[1], etas=[0.1], checkpoint=False)
    assert chart.excess[0, 0] == pytest.approx(excess(0.1, 2, 1))
    study = pf.step_size_study(gaussian(2), chains=False, checkpoint=False)
    assert (study.referee, study.verdicts) == ("polynomials", ["as expected"] * 3)
    assert "No mesh." in study.notes[0]
    with pytest.raises(pf.LimitError, match="No mesh"):
        pf.step_size_study(gaussian(2), 3, checkpoint=False)


def test_a_linear_gradient_shows_the_rates_1_2_3():
    study = pf.step_size_study(gaussian(), effort=0.01, checkpoint=False)
    assert list(study.test_functions) == ["x1", "x2", "x3", "x1**2", "x2**2", "x3**2"]
    assert (study.expected_rates, study.verdicts) == ([1, 2, 3], ["as expected"] * 3)
    np.testing.assert_allclose(study.rates, [1, 2, 3], atol=0.1)
    etas = study.etas
    for order, rate in enumerate(study.test_functions["x3**2"]):
        series = 1 + sum(10 * etas * (2 * etas) ** k for k in range(order))
        assert (abs(rate.errors - (widening(etas, 4, 1) - series) / 4) <= rate.floors).all()
    assert [rate.verdict for rate in study.test_functions["x3"]] == ["unresolved"] * 3
    (chains,) = study.chains
    assert chains.matches_exact_law and chains.rejects_rho

    assert not study.tv and np.isnan(study.tv_rates).all()
    document = json.loads(json.dumps(study.to_document(), allow_nan=False))
    assert (document["tv_rates"], document["total_variation"]) == ([None] * 3, [])
    assert "no total variation" in str(study) and len(study.plot().axes) == 6


def test_heun_has_the_rate_2_from_the_start():
    study = pf.step_size_study(gaussian(batch_size=None, scheme="heun"), 1, chains=False, checkpoint=False)
    assert (study.expected_rates, study.verdicts) == ([2, 2], ["as expected"] * 2)


def test_a_slope_that_the_bars_hide_is_unresolved(tmp_path):
    options = {"observe": ["d**2"], "chains": False, "checkpoint": tmp_path}
    with Pickling(1) as executor:
        study = pf.step_size_study(quartic(), executor=executor, **options)
    assert study.expected_rates == [1, 2, 3]
    assert (study.verdicts[0], study.verdicts[2]) == ("as expected", "unresolved")
    line, rate = pf.Problem(["d"], "d**2 + d**4/100", beta=1), study.test_functions["d**2"][0]
    biases = [pf.exact_law(line, eta).expect("d**2") for eta in study.etas[:3]] - pf.solve(
        line, 0
    ).coefficients("d**2")
    assert (abs(rate.errors[:3] - biases) <= rate.floors[:3]).all()
    assert pf.step_size_study(quartic(), **options).to_document() == study.to_document()
    assert (
        pf.step_size_study(quartic(), **options | {"checkpoint": False}).to_document() == study.to_document()
    )
