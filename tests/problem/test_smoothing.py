"""Smoothed kinks against numerical convolutions, and the shift of ρ against a fine trapezoid rule."""

import pickle

import numpy as np
import pytest
from scipy import special

import poisson_fem as pf
from tests.cli.running import run

W, T = 0.3, np.linspace(-9, 9, 72001)
KINKS = {
    "abs(x - 1)": lambda x: abs(x - 1),
    "relu(2 - x)": lambda x: np.maximum(2 - x, 0),
    "min(x, 1)": lambda x: np.minimum(x, 1),
    "clip(x, -3, 2)": lambda x: np.clip(x, -3, 2),
    "relu(x)**2": lambda x: np.maximum(x, 0) ** 2,
    "huber(0.4, x - 1)": lambda x: special.huber(0.4, x - 1),
    "max(0.3*x, -0.7*x)": lambda x: x * (0.3 - (x < 0)),
    "x*(0.3 - (x < 0))": lambda x: x * (0.3 - (x < 0)),
}
Y = np.random.default_rng(0).normal(0.2, 1, 12)


def lasso(**keys):
    return pf.Problem(
        ["m"], log_likelihood="normal(y, m, 1)", log_prior="laplace(m, 0, 0.2)", data={"y": Y}, **keys
    )


@pytest.mark.parametrize("formula", KINKS)
def test_a_kink_becomes_its_convolution(formula):
    problem, x = pf.Problem(["x"], formula, beta=1, smoothing=W), np.array([-3.1, -0.2, 0.0, 0.9, 2.1, 40])
    weights = np.exp(-(T**2) / 2) / np.exp(-(T**2) / 2).sum()
    values = KINKS[formula](x[:, None] + W * T)
    np.testing.assert_allclose(problem.mean_loss(x), values @ weights, atol=1e-8)
    np.testing.assert_allclose(problem.mean_gradient(x)[:, 0], values @ (T * weights) / W, atol=3e-8)
    far = np.array([-1e20, 1e20])
    np.testing.assert_allclose(problem.mean_loss(far), KINKS[formula](far), rtol=1e-14)


def test_pieces_that_meet_are_a_kink_and_a_jump_is_refused():
    x, data = np.linspace(-4, 4, 17), {"y": [0.3, -1]}
    pieces = pf.Problem(["x"], "where(abs(y - x) <= 2, (y - x)**2/2, 2*(abs(y - x) - 1))", beta=1, data=data)
    np.testing.assert_allclose(pieces.row_losses(x), special.huber(2, x[:, None] - data["y"]), atol=1e-14)
    for loss in ("x**2 + (x > 1)", "x**2 + (x > 1)*x", "x**2 + (x > 0)*(x + (y > 0))"):
        with pytest.raises(pf.LossError, match="cannot see a jump"):
            pf.Problem(["x"], loss, beta=1, data=data)


@pytest.mark.parametrize("centre", [5e4, -1e9])
def test_pieces_are_judged_where_they_meet_however_far_out(centre):
    x, data = centre + np.linspace(-4, 4, 17), {"y": centre + np.array([0.3, -1])}
    r = data["y"] - x[:, None]
    for loss, expected in {
        "where(abs(y - x) < 1, (y - x)**2/2, abs(y - x) - 0.5)": special.huber(1, r),
        "(x > y + 0.1)*(x - y - 0.1)": np.maximum(-r - 0.1, 0),
    }.items():
        np.testing.assert_allclose(
            pf.Problem(["x"], loss, beta=1, data=data).row_losses(x), expected, atol=1e-6
        )
    for loss in (
        "where(abs(y - x) < 1, (y - x)**2/2, abs(y - x))",
        "where(abs(y - x) < 1, (y - x)**2/2, y - x - 0.5)",
        "where(abs(y - x) < 1, (y - x)**2/2, x - y - 0.5)",
        "(y > x)*(y - x + 1)",
    ):
        with pytest.raises(pf.LossError, match="cannot see a jump"):
            pf.Problem(["x"], loss, beta=1, data=data)


def test_it_survives_every_copy():
    problem = lasso(smoothing=0.1)
    copies = [
        pickle.loads(pickle.dumps(problem)),
        pf.Problem.from_document(problem.to_document()),
        problem.changed(batch_size=3),
        problem.with_table({"y": Y}),
        lasso().changed(smoothing=0.1),
    ]
    assert all(each.root is problem.root and each.smoothing == 0.1 for each in copies)
    assert problem.changed(smoothing=0).root is lasso().root is not problem.root
    with pytest.raises(pf.InputError, match="smoothing"):
        lasso(smoothing=-1)


def shift_by_quadrature(width):
    m = np.linspace(-2, 2, 800001)
    smooth = m * special.erf(m / width / 2**0.5) + width * (2 / np.pi) ** 0.5 * np.exp(
        -((m / width) ** 2) / 2
    )
    laws = [np.exp(-len(Y) * (m - Y.mean()) ** 2 / 2 - size / 0.2) for size in (smooth, abs(m))]
    laws = np.array([law / law.sum() for law in laws])
    means = laws @ m
    return abs(laws[0] - laws[1]).sum() / 2, -np.diff(means)[0], -np.diff(np.sqrt(laws @ m**2 - means**2))[0]


def check_shift(method, width, share):
    found = pf.solve(lasso(smoothing=width), 0, method=method).smoothing
    shift, expected = found.shifts["m"], np.array(shift_by_quadrature(width))
    errors = np.array([found.total_variation_error, shift.mean_error, shift.sd_error])
    assert (abs([found.total_variation, shift.mean, shift.sd] - expected) <= errors).all()
    assert errors[0] < share * expected[0]


@pytest.mark.parametrize("width", [0.2, 0.003])
def test_the_shift_of_rho(width):
    check_shift("mesh", width, 0.01)


def test_the_refusal_offers_a_width_that_the_command_takes(tmp_path):
    with pytest.raises(pf.LossError, match="smoothing=") as refusal:
        pf.solve(pf.Problem(["x"], "x**2/2e6 + abs(x)/1000", beta=1))
    width = refusal.value.remedies[0].options["smoothing"]
    assert 10 < width < 100
    (path := tmp_path / "kink.toml").write_text(
        'parameters = ["x"]\nloss = "x**2/2e6 + abs(x)/1000"\nbeta = 1'
    )
    moved = run("solve", path, "--smoothing", width, "--json").document["smoothing"]
    assert moved["width"] == width and moved["total_variation_error"] < moved["total_variation"] < 0.01
