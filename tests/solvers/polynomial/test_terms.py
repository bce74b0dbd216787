"""The polynomial solver's series, against closed forms, laws on a line and the mesh solver."""

import numpy as np
import pytest
from scipy.stats import ortho_group

import poisson_fem as pf
from poisson_fem.errors import AccuracyError
from tests.many_gallery.case import dot, names
from tests.many_gallery.line import Line
from tests.many_gallery.linear import EXCESS, LinearChain
from tests.reference.problems import reference_problem, reference_values

SIGNS = {"euler": 1, "implicit-euler": -1, "heun": 0}


def checked_errors(solution, observable, truth, doubt=0.0):
    errors = solution.coefficient_errors(observable)
    assert (abs(solution.coefficients(observable) - truth) <= errors + doubt).all()
    return errors


def checked_term(solution, k, truth, doubt=0.0):
    """The bar of μ_k in L¹(ρ), after holding it against `truth(points)` on draws."""
    points = solution.gibbs.cloud.points[:, :16].reshape(-1, solution.problem.dimension)
    bar = solution.error_estimate[k] * solution.sizes[k]
    assert abs(solution.mu(k)(points) - truth(points)).mean() <= bar + doubt
    return solution.error_estimate[k]


@pytest.mark.parametrize(
    ("d", "scheme"),
    [*((4, scheme) for scheme in SIGNS), (40, "implicit-euler"), (200, "heun")],
)
def test_a_gaussian_has_the_terms_of_its_closed_form(d, scheme):
    curvatures, beta, eta = np.geomspace(4, 0.1, d).round(3), 2.0, 0.1
    loss = dot(curvatures / 2, [f"{name}**2" for name in names(d)])
    solution = pf.solve(pf.Problem(names(d), loss, beta=beta, scheme=scheme))
    excess, (a, b) = EXCESS[scheme]

    def logs(x):
        """Of the density over ρ's, for the variances (1 + az + bz²)/βλ."""
        squares = beta * curvatures * x**2
        second = (b - a**2) * squares - (b - a**2 / 2)
        return a * (squares - 1) @ curvatures / 2, second @ curvatures**2 / 2

    assert checked_term(solution, 1, lambda x: logs(x)[0]) < 1e-5
    assert checked_term(solution, 2, lambda x: logs(x)[1] + logs(x)[0] ** 2 / 2) < 1e-3
    assert checked_errors(solution, "w1**2", np.array([1, 4 * a, 16 * b]) / 8).max() < 1e-4
    density = solution.density(eta)
    assert abs(density.expect("w1**2") - (1 + excess(4 * eta)) / 8) <= density.expect_error("w1**2") < 1e-8


@pytest.mark.parametrize("d", [4, 40])
def test_a_regression_with_batches_has_the_series_of_its_closed_equations(d):
    rng, rows = np.random.default_rng(d), 5 * d
    design, y = rng.normal(size=(rows, d)) + 0.3, rng.standard_t(4, rows)
    problem = pf.Problem(
        names(d),
        log_likelihood=f"-(y - {dot(names(d), names(d, 'c'))})**2/2",
        log_prior=f"-{dot(names(d), names(d))}/2",
        data=dict(zip(names(d, "c"), design.T, strict=True)) | {"y": y},
        batch_size=5,
    )
    solution, chain = pf.solve(problem), LinearChain(design, y, np.eye(d), 1 / 5, "euler")
    density = solution.density(0.2 * chain.limit * rows)
    for observable, truths in chain.means(0.2 * chain.limit).items():
        (*series, mean), (*doubts, doubt) = np.transpose(truths)
        errors = checked_errors(solution, observable, series, np.array(doubts))
        assert (errors < 1e-4 * solution.sizes).all()
        assert abs(density.expect(observable) - mean) <= density.expect_error(observable) + doubt < 1e-7


def turned(d, **settings):
    """Poisson counts along the first of d turned directions, and a quartic along the second."""
    axes = np.eye(d)
    axes[:4, :4] = ortho_group.rvs(4, random_state=0)
    t = [dot(axis[:4], names(4)) for axis in axes[:4]] + names(d)[4:]
    z = np.array([2.0, 6.0, 7.0, 17.0]) if "batch_size" in settings else np.array([8.0])
    loss = f"exp({t[0]}) - z*{t[0]} + {t[1]}**4/20 + {dot(t[1:], t[1:])}"
    line = Line(lambda u: np.exp(u) - z[:, None], np.full(len(z), 1 / len(z)))
    return pf.Problem(names(d), loss, data={"z": z}, beta=1, **settings), axes, t, line


@pytest.mark.parametrize(("d", "settings"), [(4, {"batch_size": 1}), (4, {}), (40, {})])
def test_a_turned_direction_has_the_series_of_its_own_chain(d, settings):
    problem, _, t, line = turned(d, **settings)
    solution = pf.solve(problem, order=2 if d == 4 else 1)
    (nodes, masses), density = line.laws(0.0)[-1], solution.density(0.005)
    for text, phi in ("({} - 2)**2", lambda u: (u - 2) ** 2), ("cos(3*{} - 6)", lambda u: np.cos(3 * u - 6)):
        truth, observable = (masses @ phi(nodes))[: solution.order + 1], text.format(t[0])
        errors = checked_errors(solution, observable, truth, 1e-7)
        assert errors[1] < (0.1 if d == 4 else 0.3) * abs(truth[1])
        if d == 4:
            law = line.laws(0.005)[-1]
            error = abs(density.expect(observable) - law.masses[0] @ phi(law.nodes))
            assert error <= density.expect_error(observable) < 0.05


@pytest.mark.parametrize("scheme", SIGNS)
def test_the_full_gradient_has_a_known_first_term(scheme):
    problem, axes, _, _ = turned(4, scheme=scheme)
    nodes, masses = Line(lambda u: u[None] ** 3 / 5 + 2 * u, np.ones(1)).laws(0.0)[-1]

    def first(x):
        t = x @ axes.T
        squares = (
            (np.exp(t[:, 0]) - 8) ** 2 + (t[:, 1] ** 3 / 5 + 2 * t[:, 1]) ** 2 + 4 * (t[:, 2:] ** 2).sum(1)
        )
        laplacians = np.exp(t[:, 0]) + 0.6 * t[:, 1] ** 2 + 6
        return SIGNS[scheme] * (squares - 2 * laplacians + 14 + 0.6 * masses[0] @ nodes**2) / 4

    assert checked_term(pf.solve(problem, order=1), 1, first) < 0.02


@pytest.mark.parametrize("name", ["wells_logistic", "kidiq_linear", "banana"])
def test_the_references_with_one_well(name):
    solution = pf.solve(reference_problem(name), method="polynomial", tol=0.02)
    reference = reference_values(name)
    for observable, truth in reference["coefficients"].items():
        checked_errors(
            solution, observable, truth[:3], abs(np.array(truth[:3])) * reference["relative_accuracy"][:3]
        )


@pytest.mark.parametrize(
    ("loss", "settings", "width"),
    [
        ("exp(x) - 5*x", {"scheme": "implicit-euler"}, 0.01),
        ("exp(x) - 5*x", {"scheme": "heun"}, 1e-9),
        ("x**4/4 + x**2/2", {}, 0.06),
        ("2*logcosh(x) + x**2/8", {}, 0.06),
        (
            "logcosh(x - z) + x**2/2",
            {"data": {"z": [-1, 0, 0.5, 3]}, "batch_size": 2, "replace": False},
            0.02,
        ),
        ("x**2/2 + 0.001*cos(12*x)", {}, 0.02),  # μ_2 has the ripple's fourth derivative
        ("x**2/2 + 0.001*cos(12*x) + z*x", {"data": {"z": [-0.3, 0.3]}, "batch_size": 1}, 0.02),
        ("x**2/2 + logcosh(12*x)/100", {}, 0.05),
    ],
)
def test_the_mesh_solver_agrees(loss, settings, width):
    problem = pf.Problem(["x"], loss, beta=1, **settings)
    mesh, solution = pf.solve(problem), pf.solve(problem, method="polynomial")
    for k in 1, 2:
        checked_term(solution, k, mesh.mu(k), mesh.error_estimate[k] * mesh.sizes[k])
    for observable in "sin(2*x + 1)", "x**2":
        truth = mesh.coefficients(observable)
        errors = solution.coefficient_errors(observable)
        misses = abs(solution.coefficients(observable) - truth) - mesh.coefficient_errors(observable)
        assert (misses <= errors).all()
    assert errors[1] <= width * abs(truth[1])


def test_a_heavy_tail_has_a_law_but_no_series():
    problem = pf.Problem(names(4), "2.5*log1p(w1**2/4) + w2**2 + w3**2 + w4**2", beta=1)
    with pytest.raises(AccuracyError, match=r"heavy tail.*order"):
        pf.solve(problem, effort=0.2)
    solution = pf.solve(problem, order=0, effort=0.2)
    checked_errors(solution, "w1**2", [2.0])  # ν/(ν − 2)
