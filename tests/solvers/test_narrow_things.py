"""Wells, bumps and steps that lie between a mesh's samples, in losses and in observables.

The answers are closed forms, or SciPy's `quad` with breakpoints at the narrow thing.
"""

from itertools import pairwise

import numpy as np
import pytest
import skfem
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.integrate import dblquad, quad
from scipy.special import expit, ndtr

import poisson_fem as pf
from poisson_fem.solvers.transient.terms import transient_terms
from poisson_fem.testing import assert_within
from tests.gallery.judges import trial

LINE = pf.Problem(["x"], "x**2/2", beta=1)
PLANE = pf.Problem(["x", "y"], "x**2 - x*y + y**2/2", beta=1)  # x has variance 1, and is no axis of the grid
WINDOW = "ndtr((x - 0.5)/1e-4) - ndtr((x - 0.52)/1e-4)"
WELL = "0.3*exp(-({} - 1)**2/(2*0.005**2))"
WELL_MEAN = 0.00101366142  # to the digits shown


def in_window(variance, mean=0.0):
    return np.diff(ndtr((np.array([0.5, 0.52]) - mean) / np.sqrt(variance + 1e-8)))[0]


def integral(function, breaks):
    ends = np.sort([-14, *breaks, 14])
    return sum(quad(function, *pair, epsabs=1e-14, epsrel=1e-12)[0] for pair in pairwise(ends))


def gibbs_mean(loss, phi, breaks):
    return integral(lambda x: phi(x) * np.exp(-loss(x)), breaks) / integral(
        lambda x: np.exp(-loss(x)), breaks
    )


def assert_mean(solution, observable, expected, widest, known_to=1e-13):
    mean, bar = solution.coefficients(observable)[0], solution.coefficient_errors(observable)[0]
    assert_within(mean, expected, bar, widest=widest, known_to=known_to)


@pytest.mark.parametrize(
    "options", [{}, {"start": [1.0]}, {"mesh": skfem.MeshLine(np.linspace(-12, 12, 8))}], ids=str
)
def test_a_narrow_well(options):
    problem = pf.Problem(["x"], "x**2/2 - " + WELL.format("x"), beta=1, start=options.get("start"))
    assert_mean(pf.solve(problem, mesh=options.get("mesh")), "x", WELL_MEAN, 1e-10, 5e-12)


def test_a_narrow_trench_across_the_grid():
    along = "(0.6*x + 0.8*y)"
    problem = pf.Problem(["x", "y"], "x**2/2 + y**2/2 - " + WELL.format(along), beta=1)
    assert_mean(pf.solve(problem), along, WELL_MEAN, 1e-8, 5e-12)


def test_a_narrow_spot_on_the_users_triangles():
    loss = "-log(0.99*exp(-(x**2 + y**2)/2) + 1e4*exp(-((x - 1)**2 + y**2)/2e-6))"
    mesh = skfem.MeshTri.init_tensor(*[np.linspace(-8.3, 8, 6)] * 2)
    assert_mean(pf.solve(pf.Problem(["x", "y"], loss, beta=1), 0, mesh=mesh), "x", 0.01, 1e-4)


SHAPES = {
    "exp(-T**2)": lambda t: np.exp(-t * t),
    "1/(1 + T**2)**4": lambda t: (1 + t * t) ** -4,
    "sigmoid(T + 3) - sigmoid(T - 3)": lambda t: expit(t + 3) - expit(t - 3),
    "tanh(T + 1)*tanh(T - 1) - 1": lambda t: np.tanh(t + 1) * np.tanh(t - 1) - 1,
    "softplus(2 - T**2)": lambda t: np.logaddexp(0, 2 - t * t),
}


@pytest.mark.parametrize("shape", SHAPES)
@settings(max_examples=3, derandomize=True, deadline=None, database=None)
@given(centre=st.floats(-2, 2), digits=st.floats(2, 4))
def test_a_bump_anywhere_in_the_loss_or_the_observable(shape, centre, digits):
    width = 10**-digits
    bump, breaks = (
        shape.replace("T", f"((x - {centre})/{width})"),
        centre + width * np.r_[-300, -30, 0, 30, 300],
    )

    def values(x):
        return SHAPES[shape]((x - centre) / width)

    assert_mean(pf.solve(LINE), bump, gibbs_mean(lambda x: x * x / 2, values, breaks), 1e-7)
    solution = pf.solve(pf.Problem(["x"], f"x**2/2 + ({bump})/2", beta=1), 0)
    assert_mean(solution, "x", gibbs_mean(lambda x: (x * x + values(x)) / 2, lambda x: x, breaks), 1e-5)


def test_a_spike_in_one_of_many_rows():
    widths, centres = np.ones(700), np.zeros(700)
    widths[431], centres[431] = 1e-3, 0.7
    data = {"c": centres, "w": widths, "h": 700.0 * (widths < 1)}
    problem = pf.Problem(["x"], "x**2/2 + h*exp(-((x - c)/w)**2)", data=data, beta=1)
    expected = gibbs_mean(lambda x: x * x / 2 + np.exp(-1e6 * (x - 0.7) ** 2), lambda x: x, [0.69, 0.71])
    assert_mean(pf.solve(problem, 0), "x", expected, 1e-6)


@pytest.mark.parametrize("problem", [LINE, PLANE], ids=["line", "plane"])
def test_a_narrow_observable_in_every_place_that_integrates_one(problem):
    assert_mean(pf.solve(problem), WINDOW, in_window(1), 1e-6)
    assert pf.solve_poisson(problem, WINDOW).mean == pytest.approx(in_window(1), rel=1e-5)
    hessian = problem.mean_hessian(np.zeros((1, problem.dimension)))[0]
    mean, bar = pf.exact_law(problem, 0.1).mean_and_error(WINDOW)
    assert abs(mean - in_window(np.linalg.inv(hessian - 0.05 * hessian @ hessian)[0, 0])) <= bar < 1e-8


def test_the_bias_of_a_narrow_observable():
    """The chain's variance is 1 + η/2 + …"""
    solution, expected = pf.solve(LINE), (in_window(1 + 1e-5) - in_window(1 - 1e-5)) / 4e-5
    assert abs(solution.coefficients(WINDOW)[1] - expected) <= solution.coefficient_errors(WINDOW)[1] < 1e-8
    assert pf.solve(LINE, adapt=False).coefficients(WINDOW)[1] == pytest.approx(expected, rel=1e-5)


def test_a_narrow_observable_on_the_way_to_equilibrium():
    """The diffusion from 1 is normal, with mean e^−t and variance 1 − e^−2t."""
    start, times = np.array([1.0]), np.array([0.7])
    values, errors, _ = transient_terms(LINE, LINE.observable(WINDOW), start, times, 1, 1e-6)
    assert abs(values[0, 0] - in_window(1 - np.exp(-1.4), np.exp(-0.7))) <= errors[0, 0] < 1e-7


def test_kinks_that_cancel_but_for_a_narrow_tent():
    tent = "abs(x - 0.299) - 2*abs(x - 0.3) + abs(x - 0.301)"
    expected = gibbs_mean(lambda x: x * x / 2, lambda x: 2 * max(0, 1e-3 - abs(x - 0.3)), [0.299, 0.3, 0.301])
    assert_mean(pf.solve(LINE), tent, expected, 1e-10, 0)
    assert_mean(pf.solve(PLANE), tent, expected, 1e-8, 0)


def test_a_spot_in_three_dimensions():
    problem = pf.Problem(["x", "y", "z"], "(x**2 + y**2 + z**2)/2", beta=1)
    spot = "exp(-((x - 0.3)**2 + (y - 0.3)**2 + (z - 0.3)**2)/2e-6)"
    expected = (1e-3 / np.sqrt(1 + 1e-6) * np.exp(-0.045 / (1 + 1e-6))) ** 3
    assert_mean(pf.solve(problem, 0), spot, expected, 1e-11, 0)


def test_a_step_beyond_the_domain_has_a_bar():
    assert_mean(pf.solve(LINE), "ndtr((x - 13)/1e-4)", ndtr(-13), 1e-25, 0)


def test_a_ridge_across_the_grid():
    expected = 3e-3 / np.sqrt(1 + 9e-6) * np.exp(-0.5 / (1 + 9e-6))
    assert_mean(pf.solve(PLANE), "exp(-(x - 1)**2/(2*3e-3**2))", expected, 1e-6)


def test_a_window_along_two_directions_that_the_grid_does_not_follow():
    expected = dblquad(lambda y, x: np.exp(x * y - x * x - y * y / 2) / (2 * np.pi), 0.5, 0.52, 0.5, 0.52)[0]
    assert_mean(pf.solve(PLANE), f"({WINDOW})*({WINDOW.replace('x', 'y')})", expected, 1e-8, 1e-11)


def test_hinges_that_will_not_fit_in_memory_are_refused_early_with_a_tol_that_works():
    data = {"u": [-1.2, -0.3, 0.4, 1.5], "y": [-1, 1, -1, 1]}
    hinge = "-0.03*softplus((1 - y*(a + b*u))/0.03)"
    problem = pf.Problem(["a", "b"], log_likelihood=hinge, log_prior="-a**2/2 - b**2/2", data=data)
    with pytest.raises(pf.AccuracyError, match=r"falls too slowly.*widen it.*use tol=") as refusal:
        pf.solve(problem, 1, degree=4, memory_limit=0.1)
    tol = float(str(refusal.value).split("use tol=")[1].split(",")[0])
    assert pf.solve(problem, 1, degree=4, memory_limit=0.1, tol=tol).error_estimate.max() <= tol


def test_the_poisson_solution_at_and_beyond_the_domains_edge():
    x = np.array([[-20], [10], [11.5], [12], [14.0]])
    np.testing.assert_allclose(pf.solve_poisson(LINE, "x**3")(x), (-(x**3) / 3 - 2 * x).ravel(), rtol=1e-6)
    assert np.isnan(pf.solve_poisson(LINE, "x**3")([[12.0]], outside=np.nan)).all()
    np.testing.assert_allclose(pf.solve(LINE).mu(1)(x), (x**2 - 1).ravel() / 4, rtol=1e-6)
    round_one = pf.Problem(["x", "y"], "x**2/2 + y**2", beta=1)
    np.testing.assert_allclose(pf.solve_poisson(round_one, "x**3")([[9.0, 0.0]]), -261, rtol=1e-4)


def test_a_bar_on_the_users_mesh_does_not_depend_on_earlier_solves():
    mesh = skfem.MeshQuad.init_tensor(*[np.linspace(-5.7, 5.7, 7)] * 2)
    first, second = (pf.Problem(["x", "y"], "x**2/2 + y**2/2", beta=1) for _ in range(2))
    pf.solve(first, 3, mesh=mesh, adapt=False)
    bars = [pf.solve(problem, 0, mesh=mesh).error_estimate for problem in (first, second)]
    np.testing.assert_array_equal(*bars)


@pytest.mark.parametrize(("seed", "index"), [(71, 608), (81, 121)])
def test_bars_hold_where_two_degrees_round_alike_across_a_ridge(seed, index):
    """Against the gallery's quadrature of the stationary flux, in long double."""
    ledger = trial(seed, index, ["coefficients"])
    assert "ridge" in ledger.name and ledger.faults == []
    second = [bar for bar in ledger.bars if bar.what.endswith("k = 2")]
    assert second and all(bar.bar < 1e-8 * bar.size for bar in second)


def test_bars_hold_where_the_errors_of_cells_on_a_barrier_cancel_by_chance():
    """Against the same quadrature. Both degrees give the far well nearly the same wrong offset."""
    ledger = trial(75, 45, ["coefficients"])
    assert ledger.bars and ledger.faults == []


def test_bars_hold_where_two_degrees_integrate_a_steep_cell_alike():
    """Against the gallery's Galerkin method on polynomials. Neither degree resolves ρ in the cell."""
    ledger = trial(76, 96, ["coefficients"])
    assert ledger.bars and ledger.faults == []


@pytest.mark.parametrize(("dimension", "depth"), [(1, 70), (2, 35), (2, 70)])
def test_an_observable_that_weighs_a_shelf_past_the_domain_is_integrated_over_it(dimension, depth):
    """Against the moments of a mixture of two Gaussians."""
    loss = f"-logaddexp(-x**2/2, -(x/24)**2/2 - {depth})" + " + y**2/2" * (dimension - 1)
    solution, share = pf.solve(pf.Problem(["x", "y"][:dimension], loss, beta=1), order=1), 24 * np.exp(-depth)
    moments = {f"exp({a}*x)": (np.exp(a**2 / 2), np.exp((24 * a) ** 2 / 2)) for a in (0.18, 0.5)}
    for phi, (narrow, wide) in (moments | {"x**8": (105, 105 * 24.0**8)}).items():
        exact = (narrow + share * wide) / (1 + share)
        assert (
            abs(solution.coefficients(phi)[0] - exact) <= solution.coefficient_errors(phi)[0] < 1e-8 * exact
        )
