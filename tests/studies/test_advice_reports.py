"""What advice says of directions, the Lyapunov estimate, means and scaling, and of many parameters."""

import math
import re
import shlex

import numpy as np
import pytest
from scipy.linalg import solve_discrete_lyapunov

import poisson_fem as pf
from tests.cli.running import run


def regression(design, response, batch_size=8):
    names = [f"w{k}" for k in range(design.shape[1])]
    predictor = " + ".join(f"w{k}*c{k}" for k in range(len(names)))
    data = {"y": response} | {f"c{k}": column for k, column in enumerate(design.T)}
    return pf.Problem(names, log_likelihood=f"-(y - ({predictor}))**2/2", data=data, batch_size=batch_size)


def table(d, rows=400):
    random = np.random.default_rng(d)
    return (random.normal(size=(rows, d)) + 3) * np.geomspace(1, 8, d), random.normal(size=rows)


@pytest.mark.parametrize("d", [2, 5])
def test_directions_and_the_lyapunov_estimate_against_scipy(d):
    design, response = table(d)
    advice, n = pf.advise(regression(design, response)), len(design)
    hessian, eta = design.T @ design / n, advice.eta
    gradients = design * (design @ np.linalg.lstsq(design, response)[0] - response)[:, None]
    noise = np.cov(gradients.T, bias=True) / 8
    covariance = solve_discrete_lyapunov(np.eye(d) - eta * hessian, 2 * eta / n * np.eye(d) + eta**2 * noise)
    widenings = np.sqrt(np.diag(covariance)) - np.sqrt(np.diag(np.linalg.inv(n * hessian)))
    assert [advice.biases[f"sd of w{k}"].lyapunov for k in range(d)] == pytest.approx(widenings, rel=1e-4)
    assert advice.biases["mean of w0"].lyapunov == 0

    curvatures, axes = np.linalg.eigh(hessian)
    geometry, heat = advice.geometry, n * axes[:, -1] @ noise @ axes[:, -1]
    assert abs(advice.limiting_direction @ axes[:, -1]) == pytest.approx(1)
    assert abs(geometry.slow_direction @ axes[:, 0]) == pytest.approx(1)
    assert geometry.condition_number == pytest.approx(curvatures[-1] / curvatures[0])
    assert geometry.noise_share == pytest.approx(heat / (heat + curvatures[-1]), abs=1e-3)
    assert geometry.whitening.T @ (n * hessian) @ geometry.whitening == pytest.approx(np.eye(d), abs=1e-6)


def test_noise_can_make_a_soft_direction_the_limiting_one():
    """The heat is η(a + βN)/2: 9/2 along x, and (1 + 100)/2 along y."""
    problem = pf.Problem(["x", "y"], "9*x**2/2 + (y - z)**2/2", data={"z": [-10, 10]}, beta=1, batch_size=1)
    advice = pf.advise(problem)
    assert advice.limiting_direction == pytest.approx([0, 1])
    assert advice.geometry.noise_share == pytest.approx(100 / 101)
    assert "batch noise, 99%" in repr(advice)


def test_the_gains_are_those_of_advice_in_the_new_coordinates():
    design, response = table(5)
    advice = pf.advise(regression(design, response))
    geometry, deviations = advice.geometry, [advice.biases[f"sd of w{k}"].unbiased for k in range(5)]
    for matrix, gain in [
        (np.diag(deviations), geometry.rescaling_gain),
        (geometry.whitening, geometry.whitening_gain),
    ]:
        better = pf.advise(regression(design @ matrix, response - design @ geometry.centre))
        assert advice.steps / better.steps == pytest.approx(gain, rel=0.1)
    (note,) = advice.to_document()["notes"]
    assert (
        "badly scaled" in note
        and "preconditioner=diagonal" in note
        and note in " ".join(repr(advice).split())
    )
    assert better.to_document()["notes"] == []


def test_a_correlation_calls_for_whitening():
    """The curvatures are 2,000 and 2, along the diagonals."""
    *_, note = pf.advise(pf.Problem(["x", "y"], "500*(x + y)**2 + (x - y)**2/2", beta=1)).to_document()[
        "notes"
    ]
    assert "condition number is 1,000" in note and "does not help" in note and "preconditioner=dense" in note


def test_the_lyapunov_estimate_of_intervals_and_observables():
    """The linear chain is the chain itself, with the variance 2/(2 − η)."""
    biases = pf.step_bias(pf.Problem(["x"], "x**2/2", beta=1), 0.72, observe="x**4").biases
    assert biases["97.5% of x"].lyapunov == pytest.approx(0.25 * 1.959964)
    assert biases["x**4"].lyapunov == pytest.approx(3 * (1.25**4 - 1))


def test_a_kink_has_advice_and_no_lyapunov_estimate():
    advice = pf.advise(pf.Problem(["x"], "abs(x)", beta=1), 0.2)
    assert advice.lyapunov_eta is None and math.isnan(advice.biases["sd of x"].lyapunov)
    assert advice.to_document()["biases"]["sd of x"]["lyapunov"] is None


@pytest.mark.parametrize("d", [15, 45])
def test_many_parameters_show_the_worst_and_keep_all(d, tmp_path):
    """Parameter k has the curvature k + 1, and so the sd's bias (1 − η(k + 1)/2)^(−1/2) − 1."""
    names = [f"x{k}" for k in range(d)]
    problem = pf.Problem(names, " + ".join(f"{k + 1}*x{k}**2/2" for k in range(d)), beta=1)
    advice = pf.advise(problem)
    for result in advice, pf.step_bias(problem, advice.eta):
        expected = 100 * ((1 - advice.eta * np.arange(d, 0, -1) / 2) ** -0.5 - 1)
        assert advice.limited_by == f"sd of {names[-1]}"
        (shown, *_) = (each for each in result.describe().tables if each.title.startswith("Bias"))
        assert [row[0] for row in shown.rows] == [*names[:-13:-1], f"{d - 12} more"]
        assert float(shown.rows[-1][3].split()[1]) == pytest.approx(expected[12], abs=0.011)
        assert "5 standard errors" in shown.caption
        assert result.to_document()["worst_first"] == names[::-1]
        figure = result.plot(tmp_path / "bias.png")
        drawn = [bars.lines[0].get_ydata() for axes in figure.axes for bars in axes.containers]
        assert next(each for each in drawn if len(each) == d).astype(float) == pytest.approx(expected)


def test_a_mean_that_moves_is_told_with_a_remedy_that_holds_it(tmp_path):
    """A steep wall on one side pushes the heated chain away by more than it widens."""
    (tmp_path / "rows.csv").write_text("z\n-3\n3\n")
    (path := tmp_path / "skewed.toml").write_text(
        'parameters = ["x"]\nloss = "x**2/2 + 30*softplus(4*x - 3) + z*x"\n'
        'beta = 1\nbatch_size = 1\ndata = "rows.csv"\n'
    )
    document = run("advise", path, "--json").document
    assert abs(document["biases"]["mean of x"]["relative"]) > 0.05
    (note,) = document["notes"]
    flags = shlex.split(re.sub(r",| and|\.$", "", note.partition("too, use ")[2]))
    held = run("advise", path, *flags, "--json").document
    assert 0.045 < abs(held["biases"]["mean of x"]["relative"]) <= 0.05
    assert held["notes"] == []


def test_a_step_of_ones_own_comes_first(tmp_path):
    """The sd is (1 − η/2)^(−1/2), which is 1.25."""
    (path := tmp_path / "normal.toml").write_text('parameters = ["x"]\nloss = "x**2/2"\nbeta = 1\n')
    shown = run("advise", path, "--step", 0.72, "--report", tmp_path / "page.html").out
    for text in " ".join(shown.split()), (tmp_path / "page.html").read_text(encoding="utf-8"):
        parts = ["is 25% too large, beyond the tolerance of 5%", "Bias at η = 0.72", "Step-size advice"]
        places = [text.index(part) for part in [*parts, "largest step", "Bias at η = 0.18"]]
        assert places == sorted(places)
