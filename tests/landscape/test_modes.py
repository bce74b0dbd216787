"""Modes, saddles and frames, against closed forms, published values and plain grids."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from poisson_fem.analysis import landscape_of
from poisson_fem.problem.problem import Problem
from tests.landscape.losses import FUNNEL, MULLER_BROWN, PLACEMENTS, PRINZ, RING, UNMOVED, Placement

anywhere = pytest.mark.parametrize("placement", PLACEMENTS)
placements = st.builds(
    lambda size, aspect, angle, shift: Placement((10**size, 10 ** (size + aspect)), angle, shift),
    st.floats(-4, 4),
    st.floats(-2, 2),
    st.floats(0, 6.3),
    st.tuples(*[st.integers(-1000, 1000)] * 2),
)


def levels(landscape):
    return np.array([(mode.level, mode.saddle_level) for mode in landscape.modes])


@anywhere
@pytest.mark.parametrize("beta", [0.01, 400, 1e8])
def test_a_double_well_around_a_stationary_maximum(placement, beta):
    first, second = placement.landscape("({x}**2 - 1)**2/4 + ({y} - {x}/2)**2", beta).modes
    size = max(placement.scales)
    expected = np.sort(placement.to_user([[1, 0.5], [-1, -0.5]]), axis=0)
    assert np.sort([first.point, second.point], axis=0) == pytest.approx(expected, abs=1e-4 * size)
    assert (first.saddle_level, first.saddle_point) == (np.inf, None)
    assert second.saddle_level == pytest.approx(beta / 4, rel=1e-6)
    assert second.saddle_point == pytest.approx(placement.to_user([0, 0]), abs=1e-3 * size)


@anywhere
@pytest.mark.parametrize("beta", [0.05, 1, 5])
def test_muller_brown_has_its_published_stationary_values(placement, beta):
    """Minima −146.700, −108.167 and −80.768, and saddles −40.665 and −72.249. The third well nests."""
    landscape = placement.landscape(MULLER_BROWN, beta)
    expected = [[-146.700, np.inf], [-108.167, -40.665], [-80.768, -72.249]]
    assert (levels(landscape) + landscape.minimum) / beta == pytest.approx(np.array(expected), abs=1e-3)


@anywhere
@pytest.mark.parametrize(("formula", "reach"), [(PRINZ, 1.2), ("{x}**2/20 + cos(5*{x})", 60)])
def test_the_merge_tree_on_a_line_is_that_of_a_fine_grid(placement, formula, reach):
    problem = placement.problem(formula + " + {x}/100", beta=3)
    values = 3 * problem.mean_loss(placement.to_user(np.linspace(-reach, reach, 200_001)[:, None]))
    values -= values.min()
    expected = []
    for index in 1 + np.flatnonzero((values[1:-1] < values[2:]) & (values[1:-1] < values[:-2])):
        sides = values[index:], values[index::-1]
        passes = [side[: np.argmax(side < side[0])].max() for side in sides if side.min() < side[0]]
        expected.append((values[index], min(passes, default=np.inf)))
    assert levels(landscape_of(problem)) == pytest.approx(np.array(sorted(expected)), abs=1e-4)


def test_ripples_in_a_plane_merge_as_a_flooded_grid_does():
    problem = UNMOVED.problem("({x}**2 + {y}**2)*0.7 + 1.5*cos(4*{x} + 1) + 1.5*cos(4*{y} + {x})", beta=3)
    landscape, line = landscape_of(problem), np.linspace(-7, 7, 561)
    points = np.stack(np.meshgrid(line, line, indexing="ij"), axis=-1)
    values = 3 * problem.mean_loss(points.reshape(-1, 2)).reshape(561, 561) - landscape.minimum
    pits = (values == ndimage.minimum_filter(values, 5)) & (values < 40)
    modes = [mode for mode in landscape.modes if mode.level < 40]
    assert len(modes) == pits.sum() > 20
    for mode in (mode for mode in modes[1:] if mode.saddle_level > mode.level + 0.2):
        cell = tuple(np.searchsorted(line, mode.point))
        for margin in (-0.1, 0.1):
            basins = ndimage.label(values < mode.saddle_level + margin)[0]
            assert (values[basins == basins[cell]].min() < mode.level) == (margin > 0)


@anywhere
@pytest.mark.parametrize("beta", [1, 1e4, 1e8])
def test_a_ring_is_one_mode(placement, beta):
    assert len(placement.landscape(RING, beta).modes) == 1


def test_two_rings_are_two_modes_with_the_ridge_between():
    """(s − 1)²(s − 4)² peaks at s = 5/2."""
    landscape = UNMOVED.landscape(RING + "*({x}**2 + {y}**2 - 4)**2", beta=3)
    assert levels(landscape) == pytest.approx(np.array([[0, np.inf], [0, 3 * 1.5**4]]), abs=0.15)


@pytest.mark.parametrize(
    "formula",
    [
        FUNNEL,
        "log(1 + {x}**2) + {y}**2",
        "(1 - {x})**2 + 100*({y} - {x}**2)**2",
        "{x}**2/20 + 30*({y} - 2*sin({x}))**2",
        "{x}**4 + {y}**6",
    ],
)
@settings(max_examples=6)
@given(placement=placements)
def test_rounding_in_far_tails_and_valleys_makes_no_modes(formula, placement):
    assert len(placement.landscape(formula).modes) == 1


@settings(max_examples=20)
@given(placements, st.floats(1.5, 4), st.floats(0, 6.3), st.floats(-3, 0), st.floats(-20, 20))
def test_a_distant_narrow_component_of_a_mixture_is_found(placement, decades, angle, narrowness, offset):
    a, b = 10**decades * np.cos(angle), 10**decades * np.sin(angle)
    far = f"(({{x}} - {a})**2 + ({{y}} - {b})**2)/{100**narrowness} + {offset}"
    landscape = placement.landscape(f"-logaddexp(-({{x}}**2 + {{y}}**2)/2, -({far}))")
    assert [mode.level for mode in landscape.modes] == pytest.approx([0, abs(offset)], abs=1e-4)


@anywhere
def test_a_needle_that_no_probe_would_meet_is_found(placement):
    landscape = placement.landscape("({x}**2 + {y}**2)/2 - 1300*exp(-1e6*(({x} - 40)**2 + ({y} - 30)**2))")
    assert [mode.level for mode in landscape.modes] == pytest.approx([0, 50], abs=1e-3)


def test_the_labels_of_a_mixture_can_be_switched():
    rows = np.random.default_rng(0).normal([-2, 3], 1, (150, 2)).ravel()
    likelihood = "logaddexp(-(z - a)**2/2, -(z - b)**2/2)"
    problem = Problem(["a", "b"], log_likelihood=likelihood, log_prior="-(a**2 + b**2)/200", data={"z": rows})
    first, second, *_ = landscape_of(problem).modes
    assert second.level < 1e-8
    assert second.point == pytest.approx(first.point[::-1], abs=1e-5)
    assert np.sort(first.point) == pytest.approx([-2, 3], abs=0.3)


@pytest.mark.parametrize(
    ("formula", "origin", "width"),
    [
        ("({x} - 5000)**2/(2*0.003**2)", 5000, 0.003),
        ("{x}**4", 0, 0.5**0.25),
        ("3*log(1 + (({x} - 5000)/0.003)**2)", 5000, 0.003 * np.expm1(1 / 6) ** 0.5),
        ("exp({x}) - {x}", 0, 0.8577),  # the root of e^x − x = 3/2 on the steep side
    ],
)
def test_the_width_is_where_the_potential_has_risen_by_a_half(formula, origin, width):
    frame = UNMOVED.landscape(formula).frame
    assert frame.origin == pytest.approx([origin], abs=0.01 * width)
    assert frame.widths == pytest.approx([width], rel=0.04)


def test_a_regression_with_condition_1e12_has_the_frame_of_least_squares(shared):
    path = shared / "data" / "kilpisjarvi.csv"
    frame = landscape_of(Problem(["a", "b"], log_likelihood="-(y - a - b*x)**2/2", data=path)).frame
    x, y = np.loadtxt(path, delimiter=",", skiprows=1).T
    fit, _, _, singular = np.linalg.lstsq(np.column_stack([np.ones_like(x), x]), y)
    assert frame.origin == pytest.approx(fit, rel=1e-8)
    assert np.sort(frame.widths) == pytest.approx(1 / singular, rel=1e-6)


def test_a_regression_with_unknown_noise_has_the_mode_of_least_squares(shared):
    path = shared / "data" / "kidiq.csv"
    likelihood = "-s - (kid_score - a - b*mom_iq)**2/(2*exp(2*s))"
    (mode,) = landscape_of(Problem(["a", "b", "s"], log_likelihood=likelihood, data=path)).modes
    score, _, iq = np.loadtxt(path, delimiter=",", skiprows=1).T
    fit, (squares,), _, _ = np.linalg.lstsq(np.column_stack([np.ones_like(iq), iq]), score)
    assert mode.point == pytest.approx([*fit, np.log(squares / len(iq)) / 2], rel=1e-8)


def test_a_mixture_far_from_the_origin_uses_both_its_components():
    """With one component on all the data, the other is free to sit at the prior's centre: a false bottom."""
    rows = np.random.default_rng(0).normal([998, 1004], 1, (150, 2)).ravel()
    likelihood = "logaddexp(-(z - a)**2/2, -(z - b)**2/2)"
    problem = Problem(["a", "b"], log_likelihood=likelihood, log_prior="-(a**2 + b**2)/2e8", data={"z": rows})
    first, second, *_ = landscape_of(problem).modes
    assert np.sort([first.point, second.point]) == pytest.approx(np.array([[998, 1004]] * 2), abs=0.3)


def test_terms_that_cancel_to_noise_far_away_make_no_wells():
    """A negative binomial in the log of its size r, where lgamma(k + r) − lgamma(r) fails for large r."""
    counts = np.random.default_rng(0).negative_binomial(3, 0.4, 200)
    likelihood = "lgamma(k + exp(s)) - lgamma(exp(s)) + exp(s)*s + k*a - (exp(s) + k)*logaddexp(s, a)"
    landscape = landscape_of(
        Problem(["a", "s"], log_likelihood=likelihood, log_prior="-s**2/8", data={"k": counts})
    )
    assert landscape.frame.origin[0] == pytest.approx(np.log(counts.mean()))
    assert len(landscape.modes) == 1
    assert np.abs(landscape.extent(30)).max() < 5


def test_parameters_on_scales_1e12_apart():
    loss = "(x/1e6 - 1)**2 + (y*1e6 + x/1e6)**2 + (z - y*1e6)**2"
    assert landscape_of(Problem(["x", "y", "z"], loss, beta=1)).frame.origin == pytest.approx(
        [1e6, -1e-6, -1], rel=1e-5
    )
