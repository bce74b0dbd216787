"""The mesh study finds the orders of the theory, and the errors that closed forms give."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import skfem

import poisson_fem as pf
from poisson_fem.studies.mesh.orders import Sweep, predicted_orders
from poisson_fem.testing import assert_orders
from tests.cli.running import EXAMPLES, run

MESHES = Path(__file__).parents[2] / "meshes"
WELL = pf.Problem.from_file(EXAMPLES / "double_well.toml")
NOISY = pf.Problem.from_file(EXAMPLES / "double_well_minibatch.toml")
GAUSSIAN = pf.Problem(["x"], "x**2/2", beta=1)
FIRST_TERM = "(x**3 - x + 0.1)**2 - (3*x**2 - 1)/2"  # of WELL: β|∇F|²/4 − ΔF/2


def assert_full_orders(study, finest):
    for norm, order in [("L1", study.degree + 1), ("L2", study.degree + 1), ("H1", study.degree)]:
        assert np.isnan(study.rates[norm][0])
        np.testing.assert_allclose(study.rates[norm][1:3], order, atol=0.2)
        assert set(study.verdicts[norm][1:3]) == {"as expected"}
    assert study.by_size.errors["L2"][-1, 1:3].max() < finest


@pytest.mark.parametrize(("degree", "finest"), [(1, 2e-2), (2, 3e-3), (3, 1e-4), (4, 1e-5), (5, 1e-6)])
def test_orders_on_a_line(degree, finest):
    assert_full_orders(pf.mesh_study(NOISY, order=2, degree=degree), finest)


def test_orders_in_the_plane_from_a_gmsh_file():
    problem = pf.Problem.from_file(EXAMPLES / "coupled_wells.toml")
    study = pf.mesh_study(problem, mesh=MESHES / "disc.msh")
    assert study.cell_type == "triangles"
    assert_full_orders(study, 2e-4)
    # From degree 6 on μ_1 is in the space, and what is left on these steep cells is a floor.
    for norm in study.rates:
        assert study.by_degree.above_floor(norm)[:, 1].tolist() == (study.by_degree.values < 6).tolist()


def test_orders_in_space():
    problem = pf.Problem(["x", "y", "w"], "(x**2 + y**2 + w**2)/2", beta=1)
    mesh = skfem.MeshHex.init_tensor(*[np.linspace(-4.5, 4.5, 6)] * 3)
    study = pf.mesh_study(
        problem, 1, 1, mesh=mesh, exact="(x**2 + y**2 + w**2)/4", meshes=4, memory_limit=0.3
    )
    assert_full_orders(study, 2e-2)


def test_later_terms_lose_orders_as_predicted():
    study = pf.mesh_study(NOISY, order=4, degree=3)
    np.testing.assert_allclose(study.rates["L2"][1:], [4, 4, 2, 2], atol=0.2)
    assert study.by_size.errors["L2"][-1, 4] < 1e-5


@pytest.mark.parametrize(
    ("problem", "degree", "in_value", "in_slope"),
    [
        (NOISY, 4, [5, 5, 4, 2], [4, 4, 3, 2]),
        (NOISY, 5, [6, 6, 4, 4], [5, 5, 4, 3]),
        (WELL, 4, [5, 5, 4, 4], [4, 4, 3, 3]),
        (WELL, 1, [2, 2, 0, 0], [1, 1, 0, 0]),
        (WELL.changed(scheme="heun"), 3, [4, 4, 4, 2], [3, 3, 3, 2]),
    ],
)
def test_the_documented_predictions(problem, degree, in_value, in_slope):
    predicted = predicted_orders(problem, 4, degree)
    assert (predicted["L2"][1:].tolist(), predicted["H1"][1:].tolist()) == (in_value, in_slope)


def test_errors_are_those_of_linear_interpolation():
    """Linear elements miss the slope of μ_1 = x²/4 by h/(2√12), and its own norm is ½."""
    mesh = skfem.MeshLine(np.linspace(-8, 8, 33))
    study = pf.mesh_study(GAUSSIAN, order=1, degree=1, mesh=mesh, exact={1: "x**2/4 + 7"}, meshes=6)
    size = 0.5 * study.by_size.values[-1]
    assert study.by_size.errors["H1"][-1, 1] == pytest.approx(size / np.sqrt(12), rel=1e-3)
    # The error is ¼h²(t² − 1/12) across each cell, plus h²x²/48 from the weight, and μ_1 has the norm √2/4.
    expected = size**2 * np.sqrt(1 / 360 + 1 / 144)
    assert study.by_size.errors["L2"][-1, 1] == pytest.approx(expected, rel=2e-3)


def test_the_exact_answer_and_the_reference_agree():
    reference = pf.mesh_study(WELL)
    function = lambda x: (x[0] ** 3 - x[0] + 0.1) ** 2 - 1.5 * x[0] ** 2  # noqa: E731
    for exact in (FIRST_TERM, [function, None]):
        study = pf.mesh_study(WELL, exact=exact)
        assert (study.exact[2], study.doubted) == (None, ())
        for norm, errors in study.by_size.errors.items():
            np.testing.assert_allclose(errors, reference.by_size.errors[norm], rtol=1e-4)


def test_a_wrong_exact_answer_is_exposed():
    study = pf.mesh_study(GAUSSIAN, order=1, exact="x**2/2")
    assert (study.doubted, study.verdicts["L2"][1]) == ((1,), "slower")
    with pytest.raises(AssertionError, match="order of μ_1 in L2"):
        assert_orders(study)
    assert study.by_size.errors["L2"][-1, 1] == pytest.approx(0.5)
    assert "Check its formula" in " ".join(repr(study).split())


@pytest.mark.parametrize(("problem", "exact"), [(GAUSSIAN, None), (WELL.changed(scheme="heun"), 0)])
def test_a_term_in_the_space_has_no_order(problem, exact):
    study = pf.mesh_study(problem, exact=exact)
    assert np.isnan(study.rates["L2"][1])
    assert study.verdicts["L2"][1:] == ["exact", "as expected"]
    assert not study.by_size.above_floor("L2")[:, 1].any()


def test_errors_at_the_rounding_floor_are_left_out():
    study = pf.mesh_study(WELL, degree=5, meshes=16)
    assert not study.by_size.above_floor("L2")[-4:].any()
    assert_full_orders(study, 1e-8)


def test_degree_and_truncation():
    """μ_1 is a polynomial of degree 6, and what lies beyond the level c falls about as exp(−c)."""
    study = pf.mesh_study(WELL)
    assert study.by_degree.above_floor("L2")[:, 1].tolist() == (study.by_degree.values < 6).tolist()
    assert 0.75 < study.level_rates["L1"][1] < 1
    assert 0.4 < study.level_rates["L2"][1] < 0.5


def test_a_slope_that_still_drifts_gets_no_verdict():
    sizes = 0.5 ** np.arange(4)

    def verdict(errors):
        table = np.column_stack([sizes * np.nan, errors])
        return Sweep(sizes, sizes, sizes, {"L2": table}, {"L2": table * 0 + 1e-12}).verdict("L2", 1, 2)

    assert verdict(sizes**4 + 0.02 * sizes**2) == "pre-asymptotic"
    assert [verdict(sizes**order) for order in (1, 2, 3, 40)] == [
        "slower",
        "as expected",
        "faster",
        "unresolved",
    ]


def test_an_executor_changes_nothing():
    with ThreadPoolExecutor(2) as executor:
        study = pf.mesh_study(NOISY, executor=executor, checkpoint=False)
    np.testing.assert_array_equal(study.by_size.errors["L1"], pf.mesh_study(NOISY).by_size.errors["L1"])


@pytest.mark.parametrize(
    "options",
    [
        {"order": 0},
        {"degree": 0},
        {"degree": 2.5},
        {"meshes": 2},
        {"exact": {3: "x"}},
        {"exact": ["x", "x", "x"]},
        {"exact": "y"},
        {"exact": "log(x)"},
        {"mesh": MESHES / "disc.msh"},
        {"mesh": skfem.MeshLine(np.linspace(-1, 1, 9))},
        {"memory_limit": 1e-3, "meshes": 16},
        {"executor": 4},
    ],
    ids=str,
)
def test_bad_arguments_name_their_field(options):
    with pytest.raises(pf.Error) as refusal:
        pf.mesh_study(WELL, **options)
    assert refusal.value.field == next(iter(options))


def test_the_command_line(tmp_path):
    arguments = [
        "mesh-study",
        EXAMPLES / "double_well.toml",
        "--degree",
        2,
        "--mesh",
        MESHES / "interval.msh",
    ]
    document = run(
        *arguments, "--exact", f"1={FIRST_TERM}", "--json", "--report", tmp_path / "a.html"
    ).document
    assert document["rates"]["L2"] == [None, pytest.approx(3, abs=0.2), pytest.approx(3, abs=0.2)]
    assert document["exact"] == [None, FIRST_TERM, None]
    assert (tmp_path / "a.html").read_text().count("data:image/png") == 3
    assert "as expected" in run(*arguments).out
    assert run(*arguments, "--exact", "x", "--exact", "1=x").code == 2
