import numpy as np
import pytest
import skfem
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import erf
from threadpoolctl import threadpool_info, threadpool_limits

import poisson_fem as pf
from tests.solvers.exact import box, first_term_answer, true_errors


@pytest.mark.parametrize("dimension", [1, 2, 3])
def test_first_term_of_the_standard_gaussian_is_half_the_papers(dimension):
    problem = pf.Problem(list("xyz"[:dimension]), lambda x: x @ x / 2, beta=3)
    solution = pf.solve(problem, order=1)
    points = np.random.default_rng(0).normal(size=(20, dimension)) / 2
    np.testing.assert_allclose(
        solution.mu(1)(points), (3 * (points**2).sum(axis=1) - dimension) / 4, atol=1e-4
    )
    assert solution.spectral_gap == pytest.approx(1, rel=5e-3)


@settings(max_examples=15)
@given(st.floats(-3, 3), st.floats(-2, 8), st.floats(-1e3, 1e3), st.integers(1, 4), st.booleans())
def test_variance_with_constant_batch_noise(log_curvature, log_beta, centre, batch, replace):
    """Vollmer, Zygalakis and Teh: Var = (2/β + ηs²)/(a(2 − ηa)), expanded in η."""
    a, beta = 10**log_curvature, 10**log_beta
    z = np.array([-2, -1, 0.5, 1, 1.5]) * np.sqrt(a / beta)
    centre /= np.sqrt(a * beta)
    problem = pf.Problem(
        ["x"],
        lambda x, z: a * (x[0] - centre) ** 2 / 2 + z * x[0],
        data={"z": z},
        beta=beta,
        batch_size=batch,
        replace=replace,
    )
    noise = z.var() / batch * (1 if replace else (5 - batch) / 4)
    k = np.arange(5)
    expected = (a / 2) ** k / (a * beta) + (k > 0) * noise / (2 * a) * (a / 2) ** (k - 1.0)
    solution, spread = pf.solve(problem, order=4), lambda x: (x[0] - centre) ** 2
    assert (abs(solution.coefficients(spread) - expected) <= solution.coefficient_errors(spread)).all()
    np.testing.assert_allclose(solution.coefficients(spread), expected, rtol=1e-7)


@pytest.mark.parametrize(
    ("scheme", "series"),
    # 2/(2 + u) and (1 − u/2)/(1 − u/2 + u²/4), in powers of u = ηa.
    [("implicit-euler", [1, -1 / 2, 1 / 4, -1 / 8]), ("heun", [1, 0, -1 / 4, -1 / 8])],
)
def test_variance_under_the_other_schemes(scheme, series):
    solution = pf.solve(pf.Problem(["x"], "3*x**2/2", beta=2, scheme=scheme), order=3)
    np.testing.assert_allclose(
        solution.coefficients("x**2"), np.array(series) * 3.0 ** np.arange(4) / 6, atol=1e-9
    )


def test_heun_has_no_first_term_on_any_loss():
    solution = pf.solve(pf.Problem(["x", "y"], "cosh(x) + (y - sin(x))**2", beta=2, scheme="heun"), order=2)
    assert solution.norms[1] < 1e-9 < 1e-2 < solution.norms[2]


def test_a_term_in_the_space_is_exact_however_steep_the_cells():
    problem = pf.Problem(["x", "y"], "(x**2 + y**2)/2", beta=30)
    mesh = skfem.MeshTri.init_tensor(*[np.linspace(-4, 4, 9)] * 2)
    points = np.random.default_rng(0).normal(size=(50, 2)) / 4
    found = pf.solve(problem, 1, mesh=mesh, degree=6, adapt=False).mu(1)(points)
    assert np.ptp(found - 30 * (points**2).sum(axis=1) / 4) < 1e-8


def test_terms_far_beyond_the_domain_come_from_a_wider_solve():
    solution = pf.solve(pf.Problem(["x", "y"], "x**4/4 + y**2/2", beta=1), order=1)
    x, y = np.array([[0, 0], [4, 0], [-4.5, 9], [1, 14]]).T
    found, expected = solution.mu(1)(np.column_stack([x, y])), (x**6 + y**2) / 4 - 3 * x**2 / 2
    np.testing.assert_allclose(found - found[0], expected, rtol=1e-6)
    assert np.isnan(solution.mu(1)([[0, 14]], outside=np.nan)).all()
    assert solution.density(0.01)([[0, 1e3]]) == 0
    with pytest.raises(pf.Error, match=r"not known at .*y = 1000.*outside=nan"):
        solution.mu(1)([[0, 1e3]])


@pytest.mark.parametrize(
    ("formula", "mean"),
    # Means under N(0, v), whose variance is v = 1/(1 − η/2) for the chain.
    [
        ("cos(9*x)", lambda v: np.exp(-81 * v / 2)),
        ("exp(2*x)", lambda v: np.exp(2 * v)),
        (
            "abs(x - 0.3)",
            lambda v: np.sqrt(2 * v / np.pi) * np.exp(-0.045 / v) + 0.3 * erf(0.3 / np.sqrt(2 * v)),
        ),
        ("exp(-400*x**2)", lambda v: 1 / np.sqrt(1 + 800 * v)),
    ],
)
@pytest.mark.parametrize("parameters", [["x"], ["x", "y"]])
def test_rough_observables_are_integrated_within_their_bars(formula, mean, parameters):
    solution = pf.solve(pf.Problem(parameters, lambda x: x @ x / 2, beta=1), order=1)
    expected = np.array([mean(1), mean(1 / (1 - 0.5e-20j)).imag / 1e-20])
    errors = solution.coefficient_errors(formula)
    assert (abs(solution.coefficients(formula) - expected) <= errors).all()
    assert errors.max() < 100 * solution.tol * max(1, expected.max())


def test_poisson_equation_of_the_ornstein_uhlenbeck_process():
    """L x² = −2a (x² − 1/(aβ)), so u = −(x² − 1/(aβ))/(2a) and σ² = 2/(a³β²)."""
    u = pf.solve_poisson(pf.Problem(["x", "y"], "3*x**2/2 + y**4", beta=2), "x**2")
    np.testing.assert_allclose(u([[0, 0], [1, 0.5]]), [1 / 36, -5 / 36], rtol=1e-5)
    assert abs(u.asymptotic_variance - 1 / 54) <= u.asymptotic_variance_error < 1e-6
    # The chain's own σ² is larger by (1 − s + s²/2)/(1 − s/2)³, with s = ηa.
    assert u.chain_length(stderr=0.007, eta=0.01) == pytest.approx(1.01546 / 54 / 0.007**2 / 0.01, rel=1e-3)


@pytest.mark.parametrize(("beta", "tilt"), [(4, 0.1), (300, 0.003), (300, 0.1)])
def test_asymptotic_variance_across_a_barrier(beta, tilt):
    """In 1-D, σ² = (2β) ∫ G²/ρ with G(x) = ∫ˣ (φ − φ̄) ρ. The last case's second well has mass e⁻⁶⁰."""
    x, step = np.linspace(-2.6, 2.6, 400_001, retstep=True)
    potential = beta * ((x**2 - 1) ** 2 / 4 + tilt * x)
    x, rho = (
        x[potential < potential.min() + 200],
        np.exp(potential.min() - potential[potential < potential.min() + 200]),
    )
    rho /= rho.sum() * step
    terms = (x - x @ rho * step) * rho * step
    # Each side is summed from its own tail, where the terms are small.
    flows = np.where(x < x[rho.argmax()], np.cumsum(terms), terms - np.cumsum(terms[::-1])[::-1]) - terms / 2
    u = pf.solve_poisson(pf.Problem(["x"], f"(x**2 - 1)**2/4 + {tilt}*x", beta=beta), "x")
    assert u.asymptotic_variance == pytest.approx(2 * beta * step * np.sum(flows**2 / rho), rel=1e-6)


@pytest.mark.parametrize(("beta", "tilt"), [(200, 0.0), (400, 0.002), (400, 0.15)])
def test_spectral_gap_of_deep_wells_is_the_two_state_rate(beta, tilt):
    """Up to exponentially small terms, gap = (1/Z₁ + 1/Z₂)/(β ∫ e^U), even if one well has no mass."""
    x, step = np.linspace(-2, 2, 40_001, retstep=True)
    potential = beta * ((x**2 - 1) ** 2 / 4 + tilt * x)
    left, summit, right = np.sort(np.roots([1, 0, -1, tilt]).real)
    masses = [np.exp(-potential[side]).sum() * step for side in (x < summit, x >= summit)]
    resistance = np.exp(potential[(left < x) & (x < right)]).sum() * step
    solution = pf.solve(pf.Problem(["x"], f"(x**2 - 1)**2/4 + {tilt}*x", beta=beta), order=0)
    assert solution.spectral_gap == pytest.approx(
        (1 / masses[0] + 1 / masses[1]) / resistance / beta, rel=1e-6
    )


def test_a_solve_gives_the_same_digits_on_any_number_of_blas_threads_and_leaves_the_setting_alone():
    problem, found = pf.Problem(["x", "y"], "x**4 + (y - x)**2", beta=1), []
    for threads in (1, 2):
        with threadpool_limits(threads):
            before = threadpool_info()
            found.append(pf.solve(problem, 2).vector(2))
            assert threadpool_info() == before
    assert np.array_equal(*found)


def test_a_mesh_that_was_changed_in_place_is_read_again():
    problem = pf.Problem(["x"], "x**2/2", beta=1)
    mesh = skfem.MeshLine(np.linspace(-9, 9, 13))
    assert pf.solve(problem, 1, mesh=mesh).coefficients("x**2") == pytest.approx([1, 0.5])
    mesh.p[:] /= 9
    with pytest.raises(pf.MeshError, match="cuts off"):
        pf.solve(problem, 1, mesh=mesh)


@pytest.mark.parametrize(("kind", "dimension", "reach"), [(skfem.MeshQuad, 2, 5.6), (skfem.MeshHex, 3, 4.3)])
def test_a_box_that_only_just_holds_the_mass_is_accepted_and_its_bars_hold(kind, dimension, reach):
    problem = pf.Problem(list("xyz"[:dimension]), lambda x: x @ x / 2, beta=1)
    solution = pf.solve(problem, 1, mesh=kind.init_tensor(*[np.linspace(-reach, reach, 5)] * dimension))
    answer = first_term_answer(problem, box(*[(-8, 8, 600 if dimension == 2 else 66)] * dimension))
    assert (true_errors(solution, answer) <= solution.error_estimate).all()
    assert (abs(solution.coefficients("x**2") - [1, 0.5]) <= solution.coefficient_errors("x**2")).all()


@pytest.mark.parametrize("growth", [0.3, 0.4, 0.42])
def test_an_observable_that_nearly_outgrows_the_gaussian_is_within_its_bar(growth):
    solution, formula = pf.solve(pf.Problem(["x"], "x**2/2", beta=1), 0, cut=80), f"exp({growth}*x**2)"
    assert abs(solution.coefficients(formula) - (1 - 2 * growth) ** -0.5) <= solution.coefficient_errors(
        formula
    )


@pytest.mark.parametrize(("rate", "variance"), [(1.23, 4.27241757636878), (1.38, 13.955399493596014)])
def test_the_variances_bar_holds_where_it_barely_exists(rate, variance):
    """σ² = 2 ∫ J²/ρ by quadrature, with the flux J = ∫ (φ − ρ(φ)) dρ in incomplete beta functions."""
    found = pf.solve_poisson(pf.Problem(["x"], "3*logcosh(x)", beta=1), f"exp({rate}*x)")
    assert abs(found.asymptotic_variance - variance) <= found.asymptotic_variance_error < 1e-4 * variance


def test_a_bar_allows_for_the_rounding_of_products_in_the_tails():
    """The chain's variance is 1/(1 − η/2), so the mean of exp(4x) is exp(8)·exp(4η + 2η² + η³ + …)."""
    solution = pf.solve(pf.Problem(["x"], "x**2/2", beta=1), 3)
    exact, bars = np.exp(8) * np.array([1, 4, 10, 59 / 3]), solution.coefficient_errors("exp(4*x)")
    assert (abs(solution.coefficients("exp(4*x)") - exact) <= bars).all()
    assert (bars > 0.99 * solution.rounding * exact).all() and (bars < 1e-6 * exact).all()
