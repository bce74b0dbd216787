"""Orders and finest errors on every type of cell, against manufactured solutions and closed forms."""

import numpy as np
import pytest

from poisson_fem.problem.problem import Problem
from poisson_fem.solvers.mesh.solve import solve
from tests.regression import checks
from tests.regression.cell_types import DIMENSIONS, centred_mesh

# Bounds on the finest L² error, about twice what is reached: from a flux, from a source, and of μ_1.
FINEST = {
    ("lines", 1): (2e-2, 1e-2, 5e-3),
    ("lines", 2): (5e-4, 1e-4, 5e-5),
    ("lines", 3): (8e-6, 2e-6, 6e-7),
    ("lines", 5): (1e-9, 3e-10, 1e-10),
    ("triangles", 1): (2e-3, 2e-2, 1e-2),
    ("triangles", 2): (3e-5, 4e-4, 5e-6),
    ("triangles", 3): (8e-8, 7e-6, 1e-7),
    ("triangles", 4): (1e-9, 2e-7, 2e-9),
    ("parallelograms", 1): (2e-3, 1e-2, 2e-4),
    ("parallelograms", 2): (4e-5, 2e-4, 8e-6),
    ("parallelograms", 3): (2e-7, 3e-6, 2e-7),
    ("parallelograms", 4): (2e-9, 2e-8, 3e-9),
    ("quadrilaterals", 2): (1e-4, 3e-4, 2e-5),
    ("quadrilaterals", 3): (4e-7, 4e-6, 5e-7),
    ("tetrahedra", 2): (4e-4, 7e-3, 2e-4),
    ("tetrahedra", 3): (2e-6, 4e-4, 8e-6),
    ("hexahedra", 2): (2e-4, 2e-3, 2e-4),
    ("hexahedra", 3): (1e-6, 8e-5, 6e-6),
}


@pytest.mark.parametrize(("kind", "degree"), FINEST)
@pytest.mark.parametrize("given", ["flux", "source"])
def test_manufactured_solutions(kind, degree, given):
    checks.check_manufactured(kind, degree, given, FINEST[kind, degree][given == "source"])


@pytest.mark.parametrize(("kind", "degree"), FINEST)
def test_the_closed_form_of_the_first_term(kind, degree):
    checks.check_first_term(kind, degree, FINEST[kind, degree][2])


@pytest.mark.parametrize(
    ("kind", "counts", "degree", "is_noisy", "finest"),
    [
        ("lines", (32, 48, 64), 2, False, (2e-6, 6e-6, 5e-4, 8e-4)),
        ("lines", (32, 48, 64), 2, True, (2e-6, 1e-5, 2e-4, 0.2)),
        ("lines", (32, 48, 64), 3, False, (1e-8, 5e-8, 1e-4, 2e-4)),
        ("lines", (32, 48, 64), 3, True, (1e-8, 7e-8, 3e-5, 1e-4)),
        ("lines", (32, 48, 64), 4, True, (5e-11, 5e-10, 2e-8, 3e-5)),
        ("lines", (16, 20, 24), 5, False, (1e-10, 1e-9, 3e-7, 5e-7)),
        ("lines", (16, 20, 24), 5, True, (1e-10, 1e-9, 1e-7, 1e-6)),
        *(
            case
            for kind in ("triangles", "parallelograms")
            for case in [
                (kind, (16, 20, 24), 2, False, (3e-5, 1e-4, 3e-3, 7e-3)),
                (kind, (16, 20, 24), 3, False, (4e-7, 2e-6, 8e-4, 1e-3)),
                (kind, (24, 28, 32), 3, True, (1e-7, 1e-6, 2e-4, 5e-4)),
                (kind, (16, 20, 24), 4, False, (6e-9, 4e-8, 2e-6, 4e-6)),
                (kind, (20, 24, 28), 4, True, (3e-9, 3e-8, 5e-7, 2e-4)),
            ]
        ),
        ("quadrilaterals", (16, 20, 24), 3, False, (5e-7, 3e-6, 5e-4, 1e-3)),
        ("quadrilaterals", (16, 20, 24), 4, False, (5e-9, 6e-8, 2e-6, 4e-6)),
        ("tetrahedra", (5, 6, 7), 2, False, (1e-3, 4e-3, 4e-2)),
        ("hexahedra", (6, 7, 8), 3, False, (4e-5, 1e-4, 7e-3)),
    ],
)
def test_later_terms_reach_their_predicted_orders(kind, counts, degree, is_noisy, finest):
    checks.check_periodic(kind, counts, degree, is_noisy, finest)


def _variance_series(scheme, a, beta, noise):
    """The first three Taylor coefficients in η of the chain's variance along an axis of curvature a."""
    if scheme == "euler":  # (2/β + ηs²)/(a(2 − ηa))
        return np.convolve([1 / beta, noise / 2], (a / 2) ** np.arange(3))[:3] / a
    if scheme == "implicit-euler":  # 2/(βa(2 + ηa))
        return (-a / 2) ** np.arange(3) / (beta * a)
    return np.array([1, 0, -(a**2) / 4]) / (beta * a)  # (1 − u/2)/(βa(1 − u/2 + u²/4)), with u = ηa


@pytest.mark.parametrize(
    ("kind", "scheme"),
    [
        (kind, scheme)
        for kind, dimension in DIMENSIONS.items()
        for scheme in (["euler", "implicit-euler", "heun"] if dimension < 3 else ["euler"])
    ],
)
def test_the_variances_of_a_gaussian(kind, scheme):
    dimension, beta = DIMENSIONS[kind], 2.0
    mesh = centred_mesh(kind, *{1: (20, 14), 2: (16, 14), 3: (6, 10)}[dimension])
    loss = " + ".join(["0.75*x**2 + z*x", "y**2/2", "w**2/2"][:dimension])
    batches = {"batch_size": 1} if scheme == "euler" else {}
    problem = Problem(
        checks.NAMES[:dimension], loss, data={"z": [-0.5, 0.5]}, beta=beta, scheme=scheme, **batches
    )
    solution = solve(problem, 2, mesh=mesh, degree=4, adapt=False)
    expected = _variance_series(scheme, 1.5, beta, 0.25)
    np.testing.assert_allclose(
        solution.coefficients("x**2"), expected, atol=1e-8 if dimension < 3 else 1e-5, rtol=0
    )
