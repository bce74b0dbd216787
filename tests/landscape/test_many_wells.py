"""The search for wells in more than three dimensions."""

import math

import numpy as np
import pytest
from scipy.optimize import brentq, linprog
from scipy.special import expit

import poisson_fem as pf
from poisson_fem import analysis
from poisson_fem.analysis import wells_of
from poisson_fem.errors import UnconfinedError
from poisson_fem.problem.bounds.shapes import alike_parameters, is_convex, log_scales
from tests.landscape import models
from tests.landscape.models import names, regression, simulated, squares


def found(problem):
    return wells_of(problem, problem.start)


def deviations(well):
    return np.linalg.norm(well.frame.axes * well.frame.widths, axis=1)


@pytest.mark.parametrize(
    ("loss", "expected"),
    [
        ("softplus(a + b*x) - y*(a + b*x) + a**2", True),
        ("-y*log(Phi(a + b*x)) - (1 - y)*log(1 - Phi(a + b*x))", True),
        ("abs(y - a) + relu(b)**2 + exp(a*x)", True),
        ("x*a**2 + b**2", False),  # x is negative in one row
        ("log1p((y - a)**2) + b**2", False),
        ("(a*b - y)**2", False),
        ("(a**2 - 1)**2 + b**2", False),
        ("a**3 + b**2", False),
        ("-logaddexp(-a**2, -b**2)", False),
    ],
)
def test_convexity_is_read_off_the_formula(loss, expected):
    assert is_convex(pf.Problem("a b", loss, data={"x": [-1, 2], "y": [0, 1]}, beta=1)) == expected


def test_scales_and_exchangeable_parameters_are_read_off_the_formula():
    assert log_scales(models.groups(3, 2, 1, centred=True, sigma=False)) == [1, 5]
    assert log_scales(regression("poisson", *simulated("poisson", 9, 4))) == []
    assert alike_parameters(models.mixture(3, 2)) == [[0, 2, 4], [1, 3, 5]]
    assert alike_parameters(regression("cauchy", *simulated("cauchy", 9, 4))) == []


@pytest.mark.parametrize("rows", [60, 20_000])
@pytest.mark.parametrize("unit", [1e-4, 1e5])
def test_a_badly_scaled_regression_has_its_mode_at_least_squares(rows, unit):
    design, y = simulated("sigma", rows, 6, scales=np.geomspace(1e-2, 1e3, 6), shift=30)
    (well,) = found(regression("sigma", design, unit * y, prior_sd=None))
    fit, (residual,), *_ = np.linalg.lstsq(design, unit * y)
    errors = well.minimum.points[0] - [*fit, math.log(residual / rows) / 2]
    assert np.abs(errors / deviations(well)).max() < 1e-3
    standard = np.sqrt(residual / rows) * np.linalg.norm(np.linalg.pinv(design), axis=1)
    assert deviations(well)[:-1] == pytest.approx(standard, rel=0.1)


def test_a_badly_scaled_median_regression_is_found_across_its_kinks():
    """By linear programming."""
    design, y = simulated("median", 200, 5, scales=np.geomspace(1e-2, 1e3, 5), shift=30)
    costs, bounds = np.r_[np.zeros(5), np.ones(400)], [(None, None)] * 5 + [(0, None)] * 400
    best = linprog(costs, A_eq=np.hstack([design, np.eye(200), -np.eye(200)]), b_eq=y, bounds=bounds)
    (well,) = found(regression("median", design, y, prior_sd=None))
    assert np.abs(design @ well.frame.origin - y).sum() < best.fun + 1
    # Unit normal errors make the mean curvature 2φ(0)·XᵀX.
    standard = np.linalg.norm(np.linalg.pinv(design), axis=1) * (np.pi / 2) ** 0.25
    assert deviations(well) == pytest.approx(standard, rel=0.3)


@pytest.mark.parametrize(("d", "width"), [(4, 1), (40, 1), (40, 0.3)])
def test_a_lighter_well_ten_widths_off_has_its_mass(d, width):
    wells = found(models.two_normals(d, 0.02, width=width, scales=np.geomspace(0.01, 100, d), centre=50))
    assert [well.mass for well in wells] == pytest.approx([0.98, 0.02], abs=1e-4)


def test_a_double_well_along_a_rotated_direction():
    wells = found(models.double_well(15, centre=100, stiff=1e3))
    along = sorted(models.rotation(15)[0] @ (well.frame.origin - 100) for well in wells)
    assert along == pytest.approx([-1, 1], abs=1e-3)


@pytest.mark.parametrize(
    ("problem", "count"),
    [
        (lambda: models.mixture(2, 10), 2),
        (lambda: models.mixture(4, 3, centre=100), 24),
        (lambda: models.mixture(2, 2, rows=10_000), 2),
        (lambda: models.product(10), 2),
        (lambda: models.two_lines("cauchy", 12, shift=10), 2),
    ],
)
def test_wells_that_symmetry_makes_equal_are_all_found(problem, count):
    assert [well.mass for well in found(problem())] == pytest.approx([1 / count] * count, rel=0.1)


@pytest.mark.parametrize(
    ("centred", "tau", "prior", "unit"),
    [(True, 1.5, "s", 1), (True, 1.5, "s", 1000), (False, 1.5, "s", 1e-3), (False, 0.5, "s", 1)],
)
def test_a_hierarchical_well_stands_where_the_scale_has_its_mass(centred, tau, prior, unit):
    """With a flat prior on τ, U has no minimum. The groups' means are N(μ, τ² + σ²/10), which gives p(s)."""
    problem = models.groups(12, 10, tau, centred=centred, prior=prior, unit=unit)
    means = problem.table[:, problem.column_names.index("y")].reshape(12, 10).mean(axis=1) / unit
    s = np.linspace(-8, 4, 1000)
    variances = np.exp(2 * s) + 0.1
    masses = np.exp(s - 6 * means.var() / variances) * variances**-5.5
    (well,) = found(problem)
    spread = np.sqrt(np.cov(s, aweights=masses))
    assert well.frame.origin[1] - math.log(unit) == pytest.approx(np.average(s, weights=masses), abs=spread)
    assert deviations(well)[1] == pytest.approx(spread, rel=0.25)


def test_a_centred_funnel_is_refused_and_both_remedies_work():
    with pytest.raises(pf.LossError, match=r"funnel: near s = .*non-centred.*give s a prior"):
        found(models.groups(8, 3, 0.2, centred=True))
    assert len(found(models.groups(8, 3, 0.2, centred=False))) == 1
    assert len(found(models.groups(8, 3, 0.2, centred=True, prior="-2*s**2"))) == 1


def _quasi_separated(prior_sd):
    design, y = simulated("logistic", 200, 8)
    design[:, 3] = np.isin(range(200), np.flatnonzero(y == 0)[:4])
    return regression("logistic", design @ models.rotation(8), y, prior_sd)


def _collinear(family, prior_sd):
    design, y = simulated(family, 100, 6)
    design[:, 3] = design[:, 2] - design[:, 1]
    return regression(family, design, y, prior_sd)


@pytest.mark.parametrize(
    "model",
    [
        lambda prior: regression("logistic", *simulated("logistic", 40, 10, signal=30), prior and 100),
        lambda prior: _quasi_separated(prior and 100),
        lambda prior: _collinear("sigma", prior and 100),
        lambda prior: _collinear("median", prior and 100),
        lambda prior: models.product(6, prior),
        lambda prior: models.groups(8, 3, 0.2, centred=False, prior="-s**2/2" if prior else "0"),
    ],
)
def test_an_improper_posterior_is_refused_until_it_gets_a_prior(model):
    with pytest.raises(UnconfinedError, match="prior"):
        found(model(False))
    assert sum(well.mass for well in found(model(True))) == pytest.approx(1)


def _wide(prior, separated=False):
    """130 columns in units from 0.01 to 100. If `separated`, the first marks a few rows of one class."""
    rng = np.random.default_rng(0)
    design, y = rng.normal(size=(900, 130)) * np.geomspace(0.01, 100, 130), rng.integers(2, size=900)
    design[:, 0] = y * (np.arange(900) % 50 == 1) if separated else design[:, 0]
    likelihood = "y*(X @ w) - softplus(X @ w)"
    return (
        pf.Problem(["w[130]"], log_likelihood=likelihood, log_prior=prior, data={"X": design, "y": y}),
        design,
        y,
    )


def test_a_wide_regression_has_the_mode_and_the_covariance_of_newtons_method():
    problem, design, y = _wide("-sum(w**2)/2")
    mode = np.zeros(130)
    for _ in range(8):
        chances = expit(design @ mode)
        covariance = np.linalg.inv(design.T * (chances * (1 - chances)) @ design + np.eye(130))
        mode -= covariance @ (design.T @ (chances - y) + mode)
    (well,) = found(problem)
    assert abs((well.frame.origin - mode) / deviations(well)).max() < 1e-3
    np.testing.assert_allclose(deviations(well), np.sqrt(np.diag(covariance)), rtol=0.03)


def test_a_few_rows_bound_a_convex_rise_and_hide_no_separation(monkeypatch):
    monkeypatch.setattr(analysis, "_RAY_WORK", 0)
    problem = _wide(None, separated=True)[0]
    point, moves = np.full(130, 1e-3), 1e4 * np.vstack([np.eye(130), -np.eye(130)])
    rises = problem.beta * (problem.mean_loss(point + moves) - problem.mean_loss(point[None]))
    assert (analysis._least_rises(problem, point, moves) <= rises).all()
    with pytest.raises(UnconfinedError):
        found(problem)


def test_one_skewed_axis_among_many_gets_its_own_width():
    (well,) = found(pf.Problem(["s", "w[70]"], "exp(s) - s + 2*sum(w**2)", beta=1))
    steeper = brentq(lambda s: math.exp(s) - s - 1.5, 0, 2)
    np.testing.assert_allclose(deviations(well), [steeper, *[0.5] * 70], rtol=0.025)


def test_a_loss_that_falls_beyond_its_well_is_refused():
    with pytest.raises(UnconfinedError, match="unbounded below"):
        found(pf.Problem(names("x", 5), f"x0**3/30 + {squares(names('x', 5))}", beta=1))


@pytest.mark.parametrize("seed", [2, 4, 8])
def test_newton_does_not_circle_where_its_step_overshoots(seed):
    """Each term is least at t = 0. On the straight side of one, Newton's step leaps to the other side."""
    random, forms = np.random.default_rng(seed), ["exp(T) - T", "T**4/4", "log(cosh(T))"] * 2
    centres, scales = random.normal(0, 5, 6).round(1), np.exp(random.normal(0, 1.5, 6)).round(2)
    terms = [f"{forms[j]} + T**2/100".replace("T", f"({scales[j]}*x{j} - {centres[j]})") for j in range(6)]
    (well,) = found(pf.Problem(names("x", 6), " + ".join(terms), beta=30))
    assert well.frame.origin * scales == pytest.approx(centres, abs=1e-3)


@pytest.mark.parametrize(("names", "place"), [("x", 1e6), ("xyuv", 1e6), ("xyuv", -3e7), ("xyuv", 40.0)])
def test_a_kink_far_from_the_starts(names, place):
    loss = f"abs(x - ({place}))" + "".join(f" + {name}**2" for name in names[1:])
    run = pf.sample(pf.Problem(list(names), loss, beta=1), 0.1, chains=256, steps=2000, observe=["x"])
    assert abs(run.mean["x"] - place) < 5 * run.stderr["x"] < 0.1


@pytest.mark.parametrize(
    ("loss", "centre"),
    [
        ("abs(x + 3e9) + (a**2 + b**2 + c**2)/2", [-3e9, 0, 0, 0]),
        ("abs(x - 7e11)/50 + abs(a + 2e6) + b**2 + c**4", [7e11, -2e6, 0, 0]),
    ],
)
def test_a_far_kink_is_no_endless_fall(loss, centre):
    problem = pf.Problem(list("xabc"), loss, beta=1)
    (well,) = found(problem)
    assert (abs(well.frame.origin - centre) < deviations(well) / 10).all()
