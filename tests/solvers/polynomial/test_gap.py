"""The polynomials' spectral gap, against closed forms and the mesh."""

import pytest

import poisson_fem as pf
from poisson_fem.solvers.choice import solver_for
from tests.solvers.rotated import LEDGE, QUARTIC, SKEWED, STIFF, alone, rotated


def test_a_gaussian_has_its_least_curvature():
    problem, _ = rotated("T**2/8", "T**2", "T**2", "1e7*T**2")
    solution = pf.solve(problem.changed(beta=3), order=0)
    assert abs(solution.spectral_gap - 0.25) <= solution.spectral_gap_error < 1e-6
    assert solver_for(problem).relaxation_rate() == pytest.approx(0.25)


@pytest.mark.parametrize(
    ("problem", "widest"),
    [
        (alone(QUARTIC).changed(beta=2), 0.05),
        (alone(SKEWED), 0.15),  # whose slowest mode grows exponentially
        (alone("2*log(cosh(T/2)) + T**2/2000"), 0.4),
        (pf.Problem(["x", "y"], "x**2/2 + y**2*(1 + x**2)", beta=1), 0.1),
    ],
)
def test_against_the_mesh(problem, widest):
    solver, gap = solver_for(problem, "polynomial"), solver_for(problem, "mesh").spectral_gap()
    assert abs(solver.spectral_gap() - gap) <= solver.spectral_gap_error() < widest * gap


@pytest.mark.parametrize("losses", [(QUARTIC,) * 4, (LEDGE, STIFF, "T**2", SKEWED)])
def test_a_sum_has_the_least_of_its_gaps(losses):
    found, gap = pf.check(rotated(*losses)[0]), solver_for(alone(losses[0])).spectral_gap()
    assert abs(found.spectral_gap - gap) <= found.spectral_gap_error < 0.15 * gap
    assert "±" in dict(found.describe().facts)["spectral gap"]
    assert found.to_document()["spectral_gap_error"] == found.spectral_gap_error


def test_a_shelf_with_no_mass_hides_the_gap_but_not_the_rate():
    shelf = "20*log(1 + T**2/39) + T**2/20000"
    solver = solver_for(rotated(shelf, "T**2", "T**2", "9*T**2")[0])
    with pytest.raises(pf.AccuracyError, match="region with no mass"):
        solver.spectral_gap()
    assert solver.relaxation_rate() == pytest.approx(solver_for(alone(shelf)).relaxation_rate(), rel=0.02)


@pytest.mark.parametrize(
    ("loss", "cause"), [("(T**2 - 2)**2", "2 wells"), ("3*log(1 + T**2/5) + T**2/2000", "heavy tail")]
)
def test_refusals(loss, cause):
    with pytest.raises(pf.AccuracyError, match=cause):
        solver_for(alone(loss), "polynomial").relaxation_rate()
