import dataclasses
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy.special import ndtr

import poisson_fem as pf
from poisson_fem import progress
from poisson_fem.solvers.mesh import solver as mesh_solver
from poisson_fem.studies.step_size import chains as step_size_chains
from poisson_fem.studies.step_size import law as step_size_law
from poisson_fem.testing import assert_orders
from tests.cli.running import EXAMPLES, run
from tests.reference.problems import reference_file


def gaussian(**keys):
    return pf.Problem(["x"], "x**2/2", beta=1, **keys)


def example(name):
    return pf.Problem.from_file(EXAMPLES / f"{name}.toml")


@pytest.fixture(scope="module")
def minibatch():
    return pf.step_size_study(example("double_well_minibatch"), 3, effort=0.1)


def test_rates_with_minibatches(minibatch):
    np.testing.assert_allclose(minibatch.tv_rates, [1, 2, 3, 4], atol=0.2)
    np.testing.assert_allclose(list(minibatch.test_function_rates.values()), [[1, 2, 3, 4]] * 2, atol=0.2)
    assert minibatch.verdicts == ["as expected"] * 4
    assert_orders(minibatch)
    assert minibatch.tv[3].errors[-1] < 1e-11


def test_chains_match_the_exact_law_and_reject_rho(minibatch):
    (chains,) = minibatch.chains
    assert abs(chains.exact_z).max() < 4 and abs(chains.z[0]).max() > 10
    assert chains.matches_exact_law and chains.rejects_rho
    assert 0.5 < chains.exact_distance / chains.measured.floor < 2
    assert chains.measured.distances[0] > 5 * chains.measured.floor


def test_rates_in_two_dimensions():
    study = pf.step_size_study(example("coupled_wells"), 3, chains=False)
    np.testing.assert_allclose(study.tv_rates, [1, 2, 3, 4], atol=0.2)
    assert study.tv[3].errors[-1] < 1e-9 and not study.chains


@pytest.mark.parametrize(
    "scheme, variance, in_tv, in_square",
    [
        ("euler", lambda h: 1 / (1 - h / 2), [1, 2, 3, 4], [1, 2, 3, 4]),
        ("implicit-euler", lambda h: 1 / (1 + h / 2), [1, 2, 3, 4], [1, 2, 3, 4]),
        # 1 − h²/4 − h³/8 + h⁵/32 + …: two terms vanish.
        ("heun", lambda h: (1 - h / 2) / (1 - h / 2 + h**2 / 4), [2, 2, 3, 4], [2, 2, 3, 5]),
    ],
)
def test_gaussian_errors_have_their_closed_forms(scheme, variance, in_tv, in_square):
    study = pf.step_size_study(gaussian(scheme=scheme), 3, chains=False)
    v = variance(study.etas)
    crossing = np.sqrt(v * np.log(v) / (v - 1))
    np.testing.assert_allclose(
        study.tv[0].errors, 2 * abs(ndtr(crossing) - ndtr(crossing / v**0.5)), rtol=0.01
    )
    np.testing.assert_allclose(study.test_functions["x**2"][0].errors, abs(v - 1), rtol=1e-5)
    assert study.expected_rates == in_tv
    assert [rate.expected for rate in study.test_functions["x**2"]] == in_square
    np.testing.assert_allclose(study.tv_rates, in_tv, atol=0.1)
    np.testing.assert_allclose(study.test_function_rates["x**2"], in_square, atol=0.1)
    assert {rate.verdict for rate in study.test_functions["x"]} == {"unresolved"}


def test_a_wrong_series_is_caught(monkeypatch):
    """The terms of implicit Euler, held against the explicit chain's law."""
    solve = mesh_solver.solve
    monkeypatch.setattr(
        mesh_solver, "solve", lambda _, *a, **k: solve(gaussian(scheme="implicit-euler"), *a, **k)
    )
    study = pf.step_size_study(gaussian(), 2, effort=0.1)
    assert study.verdicts == ["as expected", "slower", "below the guarantee"]
    with pytest.raises(AssertionError, match=r"π\^1 .* against 2: slower.\n.*π\^2 .* below the guarantee"):
        assert_orders(study)
    assert abs(study.chains[0].z[2]).max() > 10


def test_tol_is_tightened_unless_it_is_given(monkeypatch):
    """At a low degree the solver does no better than it is asked to."""
    solve = mesh_solver.solve
    monkeypatch.setattr(mesh_solver, "solve", lambda *a, **k: solve(*a, **k, degree=5))
    problem = example("double_well")
    tight, given = (
        pf.step_size_study(problem, 2, tol=tol, chains=False, etas=[2e-3, 1e-3, 5e-4]) for tol in (None, 0.01)
    )
    assert tight.tol < 1e-6 and tight.verdicts == ["as expected"] * 3
    assert given.tol == 0.01 and given.verdicts[2] == "unresolved" and given.tv[2].at_floor.all()


def test_in_three_dimensions_the_chains_are_the_referee():
    problem = pf.Problem(["x", "y", "z"], "(x**2 + 2*y**2 + 3*z**2)/2", beta=1)
    study = pf.step_size_study(problem, 1, effort=0.02, observe=["z**2"])
    assert study.referee == "chains" and study.verdicts[0] == "as expected"
    for chains in study.chains:
        exact = 1 / (3 * (1 - 1.5 * chains.eta))
        assert abs(chains.measured.means[0] - exact) < 4 * chains.measured.mean_errors[0]
    assert "binned total variation" in study.plot().axes[2].get_ylabel()
    with pytest.raises(pf.InputError, match="only referee"):
        pf.step_size_study(problem, 1, chains=False)


def test_with_no_law_and_no_mixing_nothing_is_confirmed():
    problem = pf.Problem(["x", "y"], "(x**2 - 1)**2/4 + x/400 + y**2", beta=160, scheme="heun")
    study = pf.step_size_study(problem, 1)
    assert study.verdicts == ["unresolved"] * 2 and not study.chains
    assert "exact law is refused" in study.notes[0] and "No chains were run" in study.notes[1]
    assert "unresolved" in study.to_html()
    with pytest.raises(pf.AccuracyError, match="barrier"):
        pf.step_size_study(problem, 1, chains=False)


@pytest.mark.parametrize("mixed, verdict", [(True, "as expected"), (False, "unresolved")])
def test_chains_stand_in_for_a_refused_law_only_if_they_mix(monkeypatch, mixed, verdict):
    def refuse(*_):
        raise pf.AccuracyError("No law.")

    sample = step_size_chains.sample
    monkeypatch.setattr(step_size_law, "exact_law", refuse)
    monkeypatch.setattr(
        step_size_chains, "sample", lambda *a, **k: dataclasses.replace(sample(*a, **k), mixed=mixed)
    )
    study = pf.step_size_study(gaussian(), 0, effort=0.005)
    assert (study.referee, study.verdicts) == ("chains", [verdict])
    assert study.chains[0].rejects_rho is (mixed or None)


def test_an_interrupted_study_repeats_no_solve(monkeypatch):
    def interrupt(stage, _):
        if stage == "Running chains":
            raise KeyboardInterrupt

    def study(**keys):
        return pf.step_size_study(gaussian(), 2, effort=0.01, **keys)

    with ThreadPoolExecutor(2) as threads:
        whole = study(executor=threads)
    with progress.listening(interrupt), pytest.raises(KeyboardInterrupt):
        study()
    monkeypatch.setattr(mesh_solver, "solve", None)
    monkeypatch.setattr(step_size_law, "exact_law", None)
    resumed = study()
    np.testing.assert_equal([rate.errors for rate in resumed.tv], [rate.errors for rate in whole.tv])
    np.testing.assert_equal(resumed.chains[0].z, whole.chains[0].z)


def test_the_study_prints_plots_and_pickles(minibatch, tmp_path):
    assert repr(pickle.loads(pickle.dumps(minibatch))) == repr(minibatch)
    assert "match the exact law" in repr(minibatch)
    histogram, _, errors = minibatch.plot(tmp_path / "study.png").axes
    assert [line.get_label() for line in histogram.lines] == ["ρ", "π³"]
    slopes = [
        np.polyfit(*np.log(line.get_data()), 1)[0] for line in errors.lines if line.get_linestyle() == "-"
    ]
    np.testing.assert_allclose(slopes, [1, 2, 3, 4])


def test_the_command_on_real_data(tmp_path):
    page = tmp_path / "out.html"
    ran = run(
        "study",
        reference_file("wells_logistic"),
        "--order",
        2,
        "--effort",
        0.4,
        "--json",
        "--report",
        page,
    )
    (chains,) = ran.document["chains"]
    assert max(map(abs, chains["z_exact_law"].values())) < 4 and max(map(abs, chains["z_rho"].values())) > 10
    np.testing.assert_allclose(ran.document["tv_rates"], [1, 2, 3], atol=0.2)
    assert {rate["verdict"] for rates in ran.document["test_functions"].values() for rate in rates} == {
        "as expected"
    }
    assert page.read_text().count("<img") == 4


def test_the_command_takes_step_sizes():
    path = EXAMPLES / "double_well.toml"
    document = run(
        "study", path, "--etas", "0.01,0.04", "--no-chains", "--observe", "cos(x)", "--json"
    ).document
    assert (document["etas"], document["tv_rates"], document["chains"]) == ([0.04, 0.01], [None] * 3, [])
    assert list(document["test_functions"]) == ["cos(x)"]


@pytest.mark.parametrize(
    "field, value",
    [
        *[
            ("etas", etas)
            for etas in ([], 0.1, "0.1", [0.1, np.nan], [-1], [2.5, 0.1], np.ones((2, 2)), [0.1] * 51)
        ],
        *[("order", -1), ("order", 9), ("tol", 0), ("chains", 4096), ("effort", 0), ("effort", 1e9)],
        *[("seed", -1), ("executor", "dask"), ("checkpoint", 3)],
    ],
)
def test_bad_arguments_are_refused(field, value):
    with pytest.raises(pf.Error) as refusal:
        pf.step_size_study(gaussian(), **{field: value})
    assert refusal.value.field == field
