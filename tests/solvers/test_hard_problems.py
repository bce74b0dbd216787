"""Under default settings, on problems that a uniform grid gets silently wrong."""

import numpy as np
import pytest
from scipy.integrate import quad

import poisson_fem as pf
from tests.solvers.exact import box, first_term_answer, line_answer, product_answer, true_errors

MULLER_BROWN = (
    "-200*exp(-(x-1)**2 - 10*y**2) - 100*exp(-x**2 - 10*(y-0.5)**2)"
    " - 170*exp(-6.5*(x+0.5)**2 + 11*(x+0.5)*(y-1.5) - 6.5*(y-1.5)**2)"
    " + 15*exp(0.7*(x+1)**2 + 0.6*(x+1)*(y-1) + 0.7*(y-1)**2)"
)
PRINZ = "4*(x**8 + 0.8*exp(-80*x**2) + 0.2*exp(-80*(x-0.5)**2) + 0.5*exp(-40*(x+0.5)**2))"


def assert_right(solution, answer):
    errors = true_errors(solution, answer)
    assert (errors <= solution.error_estimate[: len(errors)]).all()
    assert solution.error_estimate.max() <= solution.tol


@pytest.mark.parametrize(
    ("loss", "beta", "order", "reach"),
    [
        pytest.param("(x**2 - 1)**2/4 + x/10", 4, 6, 3, id="order 6"),
        pytest.param("(x**2 - 1)**2/4 + x/10", 0.01, 4, 14, id="beta 0.01"),
        pytest.param("(x**2 - 1)**2/4 + x/160", 80, 4, 1.8, id="barrier 20"),
        pytest.param("(x**2 - 1)**2/4 + x/320", 160, 4, 1.8, id="barrier 40"),
        pytest.param("(x**2 - 1)**2/4 + x/800", 400, 4, 1.8, id="barrier 100"),
        pytest.param("(x**2 - 1)**2*(x**2 - 4)**2/16 + x/500", 100, 4, 2.5, id="nested wells"),
        pytest.param("x**4", 1, 4, 3.3, id="no curvature at the mode"),
    ],
)
def test_every_order_against_exact_polynomial_algebra(loss, beta, order, reach):
    assert_right(
        pf.solve(pf.Problem(["x"], loss, beta=beta), order), line_answer(loss, beta, order, -reach, reach)
    )


def test_four_nested_wells_in_a_turned_plane_against_the_product_of_two_lines():
    losses, cosine, sine = ("(x**2 - 1)**2/4 + x/800", "(x**2 - 1)**2/8 + x/300"), np.cos(0.5), np.sin(0.5)
    turned = f"({cosine}*u + {sine}*v)", f"({cosine}*v - {sine}*u)"
    loss = " + ".join(loss.replace("x", coordinate) for loss, coordinate in zip(losses, turned, strict=True))
    lines = [line_answer(loss, 400, 2, -1.5, 1.5, 301) for loss in losses]
    assert_right(pf.solve(pf.Problem(["u", "v"], loss, beta=400), 2), product_answer(*lines, 0.5))


@pytest.mark.parametrize(
    ("loss", "beta", "order", "sides"),
    [
        pytest.param("(x**2 - 1)**2/4 + x/10", 1e8, 4, [(-1.0476, -1.0457, 2001)], id="beta 1e8"),
        pytest.param("cosh((x - 5000)/0.003)", 1, 4, [(4999.98, 5000.02, 2001)], id="mode at 5000"),
        pytest.param(PRINZ, 1, 4, [(-1.6, 1.6, 4001)], id="Prinz"),
        pytest.param("-logaddexp(-x**2/2, -(x - 28)**2/2 - 1)", 1, 3, [(-12, 40, 8001)], id="distant well"),
        pytest.param("-logaddexp(-x**2/2, -(x - 100)**2)", 1, 2, [(-12, 110, 8001)], id="barrier 1700"),
        pytest.param("3*log(1 + x**2)", 1, 2, [(-3000, 3000, 200_001)], id="Student tails"),
        pytest.param(MULLER_BROWN, 0.05, 2, [(-3.5, 2, 400), (-1.6, 3.6, 400)], id="Müller–Brown, warm"),
        pytest.param(MULLER_BROWN, 0.4, 2, [(-1.8, 1.3, 400), (-0.5, 2.3, 400)], id="Müller–Brown, cold"),
        pytest.param("(x**2 + y**2 - 1)**2", 20, 3, [(-1.7, 1.7, 300)] * 2, id="ring"),
        pytest.param("(sqrt(x**2 + y**2) - 3)**2/2", 8, 2, [(-6, 6, 300)] * 2, id="ring with a cone"),
        pytest.param(
            "(1 - x)**2 + 100*(y - x**2)**2", 4, 2, [(-2.2, 4.2, 900), (-0.4, 17, 600)], id="Rosenbrock"
        ),
    ],
)
def test_first_term_against_its_closed_form(loss, beta, order, sides):
    problem = pf.Problem(list("xy"[: len(sides)]), loss, beta=beta)
    assert_right(pf.solve(problem, order), first_term_answer(problem, box(*sides)))


def test_separable_logistic_fit_to_four_points_against_the_closed_form():
    problem = pf.Problem(
        ["a", "b"],
        log_likelihood="-softplus(-y*(a + b*u))",
        log_prior="-(a**2 + b**2)/200",
        data={"u": [-2, -1, 1, 2], "y": [-1, -1, 1, 1]},
    )
    assert_right(pf.solve(problem, 2), first_term_answer(problem, box((-80, 80, 500), (-15, 90, 600))))


def test_hessian_condition_1e12_against_the_moment_equation_of_linear_regression(shared):
    """With e = θ − θ̂, a step maps S = E eeᵀ to S − η(HS + SH) + η²(C(S) + C₀) + 2η/β."""
    path = shared / "data" / "kilpisjarvi.csv"
    x, y = np.loadtxt(path, delimiter=",", skiprows=1).T
    problem = pf.Problem(["a", "b"], log_likelihood="-(y - a - b*x)**2/2", data=path, batch_size=8)
    design = np.column_stack([np.ones_like(x), x])
    _, roots, axes = np.linalg.svd(design / np.sqrt(len(x)), full_matrices=False)
    fit = np.linalg.lstsq(design, y)[0]
    rows, curvatures, residuals = design @ axes.T, roots**2, y - design @ fit
    assert curvatures[0] / curvatures[1] > 5e11
    sums = np.add.outer(curvatures, curvatures)
    moments = [np.diag(1 / (len(x) * curvatures))]
    for k in range(3):
        spreads = np.einsum("ni,ij,nj->n", rows, moments[-1], rows) + (k == 0) * residuals**2
        moments.append(
            ((rows.T * spreads) @ rows / len(x) / 8 + 7 / 8 * np.outer(curvatures, curvatures) * moments[-1])
            / sums
        )
    solution = pf.solve(problem, 3)
    for axis in range(2):
        square = lambda theta, axis=axis: ((theta - fit) @ axes[axis]) ** 2  # noqa: E731
        expected = np.array(moments)[:, axis, axis]
        errors = abs(solution.coefficients(square) - expected)
        assert (errors <= solution.coefficient_errors(square) + 1e-9 * expected).all()
        assert errors[0] < 1e-7 * expected[0]
        assert axis == 1 or (errors < 1e-7 * expected).all()
    assert solution.spectral_gap == pytest.approx(curvatures[1], rel=1e-4)


def test_kidiq_with_unknown_sigma_against_posteriordb_and_its_one_dimensional_marginal(shared):
    path = shared / "data" / "kidiq.csv"
    problem = pf.Problem(
        ["a", "b", "s"],
        log_likelihood="-(kid_score - a - b*mom_iq)**2/(2*exp(2*s)) - s",
        log_prior="s - log(1 + exp(2*s)/2.5**2)",
        data=path,
        batch_size=32,
    )
    solution = pf.solve(problem, 2)
    found = solution.coefficients("exp(s)")[0]
    assert found == pytest.approx(18.276, abs=0.006)

    score, _, iq = np.loadtxt(path, delimiter=",", skiprows=1).T
    squares = np.linalg.lstsq(np.column_stack([np.ones_like(iq), iq]), score)[1][0]

    def marginal(sigma):
        return (
            (18 / sigma) ** (len(iq) - 2) * np.exp(squares / 2 * (18**-2 - sigma**-2)) / (1 + sigma**2 / 6.25)
        )

    expected = quad(lambda sigma: sigma * marginal(sigma), 12, 28)[0] / quad(marginal, 12, 28)[0]
    assert abs(found - expected) <= solution.coefficient_errors("exp(s)")[0] < 1e-3


def test_order_three_in_three_dimensions_against_the_product_of_three_lines():
    losses = "x**2/2 + x**4/200 + x**3/40", "x**2", "3*x**2/2"
    loss = " + ".join(loss.replace("x", name) for loss, name in zip(losses, "xyz", strict=True))
    solution = pf.solve(pf.Problem(list("xyz"), loss, beta=2), 3)
    lines = [line_answer(loss, 2, 3, -7, 7, 201) for loss in losses]
    squares = [mu @ (masses * x**2) for x, masses, mu in lines]
    expected = np.convolve(np.convolve(*squares[:2]), squares[2])[:4]
    errors = abs(solution.coefficients("(x*y*z)**2") - expected)
    assert (errors <= solution.coefficient_errors("(x*y*z)**2")).all()
    assert (errors < 1e-2 * abs(expected)).all()


@pytest.mark.parametrize(
    ("loss", "beta", "eta"),
    [
        ("exp(x) - x + x**2/10", 4, 0.167),
        ("exp(x) - x + x**2/10", 4, 0.6),
        ("(x**2 - 1)**2/4 + x/10", 4, 0.096),
        ("x**2/2", 1, 1.6),
    ],
)
@pytest.mark.parametrize("order", [1, 3])
def test_truncation_errors_hold_against_the_exact_law_at_large_steps(loss, beta, eta, order):
    problem = pf.Problem(["x"], loss, beta=beta)
    density, law = pf.solve(problem, order).density(eta), pf.exact_law(problem, eta)
    assert pf.total_variation(density, law) <= density.truncation_error
    for formula in ("x", "x**2", "x**4"):
        assert abs(density.expect(formula) - law.expect(formula)) <= density.expect_error(formula)


@pytest.mark.parametrize("ripple", ["cos(20*x)/100", "cos(20*x)/10000", "exp(-50*x**2)/20"])
@pytest.mark.parametrize("order", [1, 3])
def test_truncation_errors_hold_against_the_exact_law_on_faint_ripples(ripple, order):
    problem = pf.Problem(["x"], f"x**2/2 + {ripple}", beta=1)
    density, law = pf.solve(problem, order).density(0.01), pf.exact_law(problem, 0.01)
    assert pf.total_variation(density, law) <= density.truncation_error
    assert abs(density.expect("x**2") - law.expect("x**2")) <= density.expect_error("x**2")


@pytest.mark.parametrize("datum", [1e-90, 1e-310])
def test_a_datum_next_to_zero_is_as_good_as_zero(datum):
    tiny, zero = (
        pf.Problem(["x"], "x**4 + softplus(1 + z*x)", data={"z": [1, z]}, beta=3) for z in (datum, 0)
    )
    np.testing.assert_allclose(
        pf.solve(tiny, 1).coefficients("x"), pf.solve(zero, 1).coefficients("x"), rtol=1e-9
    )
