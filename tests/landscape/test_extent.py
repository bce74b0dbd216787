"""The box around a sublevel set, against closed forms and plain grids."""

import numpy as np
import pytest

from poisson_fem.analysis import landscape_of
from poisson_fem.landscape.potential import Frame
from poisson_fem.problem.problem import Problem
from tests.landscape.losses import FUNNEL, MULLER_BROWN, PLACEMENTS, RING, SEPARABLE, UNMOVED


@pytest.mark.parametrize(
    ("formula", "level", "reach"),
    [
        ("{x}**2/2 + {y}**2/200", 8, [4, 40]),
        ("{x}**2 + 1.999998*{x}*{y} + {y}**2", 2, [1000, 1000]),
        ("log(1 + {x}**2)", 100, [np.exp(50)]),
        ("1e8*" + RING, 30, [1.00027, 1.00027]),
        ("({x}**2 - 1)**2*100", 1, [1.1**0.5]),
    ],
)
def test_a_symmetric_set_has_its_exact_box(formula, level, reach):
    low, high = UNMOVED.landscape(formula).extent(level, Frame.identity(len(reach)))
    ratios = np.array([-low, high]) / reach
    assert (ratios > 0.9999).all() and (ratios < 1.05).all()


def test_the_funnel_is_followed_into_its_mouth():
    """U − U_min = (y + 9/2)²/18 + x² exp(−y)/2."""
    y = np.linspace(-27.7, 18.7, 10_000)
    mouth = np.sqrt(2 * np.exp(y) * (30 - (y + 4.5) ** 2 / 18)).max()
    low, high = UNMOVED.landscape(FUNNEL).extent(30)
    ratios = np.array([-low, high]) / [mouth, 540**0.5]
    assert (ratios > 1).all() and (ratios < 1.03).all()


@pytest.mark.parametrize("placement", PLACEMENTS)
@pytest.mark.parametrize(
    ("formula", "beta", "keys", "window"),
    [
        (MULLER_BROWN, 0.3, {}, [[-3, -1.5], [2, 3.5]]),
        ("(1 - {x})**2 + 100*({y} - {x}**2)**2", 1, {}, [[-6, -2], [8, 50]]),
        ("({x} - 0.2)**2/2 + 10*({y} - {x}**2)**2", 1, {}, [[-9, -3], [9, 70]]),
        (
            "softplus(-label*({x} + {y}*u)) + ({x}**2 + {y}**2)/800",
            4,
            {"data": SEPARABLE},
            [[-90, -20], [90, 120]],
        ),
    ],
    ids=["Müller-Brown", "Rosenbrock", "fork", "logistic"],
)
def test_the_box_fits_the_points_of_a_grid(placement, formula, beta, keys, window):
    problem = placement.problem(formula, beta, **keys)
    landscape = landscape_of(problem)
    points = placement.to_user(np.stack(np.meshgrid(*np.linspace(*window, 300).T), axis=-1).reshape(-1, 2))
    inside = landscape.frame.to_local(points[beta * problem.mean_loss(points) - landscape.minimum < 30])
    low, high = landscape.extent(30)
    assert (low <= inside).all() and (inside <= high).all()
    assert (high - low < 1.12 * np.ptp(inside, axis=0)).all()


def test_a_sphere_is_one_mode_in_its_cube():
    landscape = landscape_of(Problem(["x", "y", "z"], "(x**2 + y**2 + z**2 - 1)**2", beta=30))
    low, high = landscape.extent(30, Frame.identity(3))
    assert len(landscape.modes) == 1
    assert np.array([-low, high]) == pytest.approx(np.full((2, 3), 2**0.5 + 0.03), abs=0.03)
