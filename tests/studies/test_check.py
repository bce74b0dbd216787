import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.integrate import quad

import poisson_fem as pf
from poisson_fem.studies.check.constants import LEVEL, paper_constants
from tests.cli.running import EXAMPLES, run
from tests.landscape import models
from tests.reference.problems import reference_file


@pytest.mark.parametrize("name", ["double_well", "coupled_wells"])
def test_wells_are_those_of_the_quartic(name, tmp_path):
    """Both losses have the profile (x² − 1)²/4 + x/10, and β = 4."""
    profile = 4 * np.polynomial.Polynomial([1 / 4, 1 / 10, -1 / 2, 0, 1 / 4])
    left, saddle, right = np.sort(profile.deriv().roots())
    masses = [quad(lambda x: np.exp(-profile(x)), *ends)[0] for ends in ((-6, saddle), (saddle, 6))]
    check = pf.check(pf.Problem.from_file(EXAMPLES / f"{name}.toml"))
    assert np.asarray(check.modes).shape == (2, check.problem.dimension)
    np.testing.assert_allclose([*check.modes[:, 0], check.saddles[0, 0]], [left, right, saddle], atol=1e-5)
    np.testing.assert_allclose(check.levels, [0, profile(right) - profile(left)], atol=1e-8)
    np.testing.assert_allclose(check.barriers, [profile(saddle) - profile(right)], atol=1e-6)
    np.testing.assert_allclose(check.masses, np.divide(masses, sum(masses)), atol=0.005)
    np.testing.assert_allclose(check.curvatures.prod(axis=1), 3 * np.array([left, right]) ** 2 - 1, rtol=1e-4)
    assert (check.far_constants.M, check.far_constants.step_bound) == (np.inf, 0)
    assert [text.get_text() for text in check.plot(tmp_path / "check.png").axes[0].texts] == ["1", "2"]


def test_a_gaussian_in_closed_form():
    check = pf.check(pf.Problem(["x", "y"], "(x**2 + 4*y**2)/2", beta=5))
    assert (check.spectral_gap, check.stability_limit) == pytest.approx((1, 0.5), rel=1e-4)
    assert check.barriers.size == 0 and "curvature" in check.stability_reason
    local, far = check.constants, check.far_constants
    # On the domain, |x|² reaches 2·LEVEL/β along the soft axis.
    assert (local.M, local.b, local.m) == pytest.approx((4, 2 / 5, 1 + 1 / LEVEL), rel=1e-3)
    assert far.step_bound == pytest.approx(2 / 16, rel=1e-4)


@settings(max_examples=10)
@given(st.floats(0.1, 10), st.floats(-3, 3), st.floats(0.5, 50))
def test_constants_agree_with_a_fine_grid(slope, centre, beta):
    rows = np.array([centre - 1, centre + 0.2, centre + 2])
    problem = pf.Problem(["x"], f"{slope!r}*(x - z)**2/2 + x**4/4", data={"z": rows}, beta=beta)
    x = np.linspace(-8, 8, 200_000)[:, None]
    levels = beta * (slope * (x - rows) ** 2 / 2 + x**4 / 4).mean(axis=1)
    x = x[levels < levels.min() + LEVEL]
    pull = x * (slope * (x - rows) + x**3)
    b = 2 * max(-pull.min(), 1 / beta)
    local, _ = paper_constants(problem)
    assert (local.M, local.b, local.m) == pytest.approx(
        ((slope + 3 * x**2).max(), b, ((pull + b) / x**2).min()), rel=0.01
    )


def test_the_papers_bound_on_real_data():
    """A row's curvature reaches (1 + u²)/4, and far out only the prior's 1/(25 n) confines."""
    path = reference_file("wells_logistic")
    problem, document = pf.Problem.from_file(path), run("check", path, "--json").document
    smoothness = (1 + (problem.table.max() / 100) ** 2) / 4
    assert document["constants"]["M"] == pytest.approx(smoothness, rel=1e-3)
    assert document["far_constants"]["step_bound"] == pytest.approx(
        2 / (25 * problem.rows) / smoothness**2, rel=0.01
    )
    gap = json.loads(path.with_suffix(".json").read_text())["spectral_gap"]
    assert document["spectral_gap"] == pytest.approx(gap, rel=1e-4)


def test_a_refused_gap_leaves_the_rest():
    check = pf.check(pf.Problem(["x"], "3*log(1 + x**2)", beta=2))
    assert check.spectral_gap is None and "No spectral gap" in repr(check)
    assert check.curvatures[0, 0] == pytest.approx(6)


def test_deep_wells_get_a_warning_and_their_masses():
    check = pf.check(pf.Problem(["x"], "(x**2 - 1)**2", beta=40))
    np.testing.assert_allclose([*check.barriers, *check.masses], [40, 0.5, 0.5], rtol=1e-5)
    assert "seldom cross" in repr(check)


def test_the_command_prints_and_refuses(tmp_path):
    assert "local to the domain" in run("check", EXAMPLES / "mixture.toml").out
    (path := tmp_path / "slope.toml").write_text('parameters = ["x"]\nloss = "x"\nbeta = 1\n')
    ran = run("check", path)
    assert ran.code == 2 and "confine" in ran.err


def test_a_linear_regression_with_many_parameters_is_its_design(tmp_path):
    design, y = models.simulated("normal", 400, 60, scales=np.r_[np.ones(58), 100, 0.01])
    check = pf.check(models.regression("normal", design, y, prior_sd=None))
    curvatures, axes = np.linalg.eigh(design.T @ design / 400)
    np.testing.assert_allclose(check.modes, [np.linalg.lstsq(design, y)[0]], atol=1e-6)
    np.testing.assert_allclose(check.curvatures, [curvatures], rtol=1e-6)
    np.testing.assert_allclose(check.deviations, np.linalg.norm(np.linalg.pinv(design), axis=1), rtol=1e-6)
    assert check.condition_number == pytest.approx(curvatures[-1] / curvatures[0])
    assert check.stability_limit == pytest.approx(2 / curvatures[-1])
    assert [abs(check.stiffest @ axes[:, -1]), abs(check.softest @ axes[:, 0])] == pytest.approx([1, 1])
    text = str(check)
    assert "w58; curvature" in text and "w59; curvature" in text and "its own sd" in text
    assert len(text.splitlines()) < 60 and check.constants is None and len(check.barriers) == 0
    assert len(check.plot(tmp_path / "check.png").axes) == 2


def test_the_command_gives_two_wells_in_five_dimensions_and_bounds_their_barrier(tmp_path):
    """The pass lies on the straight way, at a height of 4."""
    problem = models.double_well(5)
    keys = {"parameters": problem.parameters, **problem.sources, "beta": 1}
    (path := tmp_path / "wells.toml").write_text(
        "".join(f"{key} = {json.dumps(keys[key])}\n" for key in keys)
    )
    found = run("check", path, "--json").document
    assert found["masses"] == pytest.approx([0.5, 0.5], abs=1e-3)
    assert found["condition_number"] == pytest.approx(32, rel=1e-3)
    assert found["barriers"] is None and any("climbs by up to 4," in note for note in found["notes"])
    assert "Laplace" in run("check", path).out
