"""What passes a gate and what does not. tests/long/test_gates.py plants a fault in every task's numbers."""

import json
import subprocess
import sys

import numpy as np
import pytest
from scipy import stats

import poisson_fem as pf
from poisson_fem.studies.gates.baseline import compared, read_baseline
from poisson_fem.testing import assert_matches_baseline, assert_rate, assert_within, save_baseline
from tests.cli.running import run

GAP = {"task": "check", "spectral_gap": 1.0, "spectral_gap_error": 0.1}


def sampled(mean, stderr=1.0, chains=4096):
    return {"task": "sample", "chains": chains, "mean": {"x": mean}, "stderr": {"x": stderr}}


@pytest.fixture
def gaussian(tmp_path):
    (path := tmp_path / "gaussian.toml").write_text('parameters = ["x"]\nloss = "x**2/2"\nbeta = 1\n')
    return path


def test_bounds_add():
    verdicts = [compared("check", GAP, GAP | {"spectral_gap": gap})["passed"] for gap in (0.79, 1.19, 1.21)]
    assert verdicts == [False, True, False]


@pytest.mark.parametrize("chains", [10, 4096])
def test_standard_errors_are_held_to_students_two_sample_test(chains):
    edge = stats.t.isf(1e-4 / 2, 2 * chains - 2) * 2**0.5
    for share in 0.999, 1.001:
        found = compared("sample", sampled(0.0, 1.0, chains), sampled(share * edge, 1.0, chains))
        assert found["passed"] == (share < 1)


@pytest.mark.parametrize(
    ("other", "reason"),
    [
        ({"mean": {"x": 0.0}}, "not in"),
        ({"mean": {"x": 0.0, "y": None}}, "null in"),
        ({"stderr": {"x": 1.0, "y": None}}, "no bar in"),
    ],
)
def test_a_number_on_one_side_alone_fails(other, reason):
    whole = sampled(0.0) | {"mean": {"x": 0.0, "y": 0.0}, "stderr": {"x": 1.0, "y": 1.0}}
    for sides, lacking in ((whole, whole | other), "this result"), ((whole | other, whole), "the baseline"):
        found = compared("sample", *sides)
        assert not found["passed"] and [each["reason"] for each in found["offenders"]] == [
            f"{reason} {lacking}"
        ]


def test_nothing_to_compare_is_no_pass():
    unmixed = sampled(0.0, None)
    assert not compared("sample", unmixed, unmixed)["passed"]
    with pytest.raises(pf.InputError, match="no number with an error bar"):
        read_baseline(unmixed, "sample")


@pytest.mark.parametrize(
    ("task", "saved", "cause"),
    [
        ("solve", GAP, "of the task 'check'"),
        ("check", GAP | {"spectral_gap": "1"}, "damaged"),
        ("check", GAP | {"spectral_gap": 10**400}, "damaged"),
        ("check", GAP | {"spectral_gap_error": -1}, "damaged"),
        ("compare", {"rows": [1]}, "damaged"),
        ("transient", {"steps": [1], "mean": [1, 2], "error": [1, 1]}, "damaged"),
    ],
)
def test_an_unusable_baseline_is_refused(task, saved, cause):
    with pytest.raises(pf.InputError, match=cause):
        read_baseline(saved, task)


def test_a_solve_may_be_asked_for_less_than_its_baseline_and_says_so(gaussian, tmp_path):
    saved = run("solve", gaussian, "--json").document
    (baseline := tmp_path / "b.json").write_text(json.dumps(saved), encoding="utf-16")  # as PowerShell does
    ran = run("solve", gaussian, "--baseline", baseline, "--order", 1, "--observe", "x", "--json")
    assert (ran.code, ran.document["baseline"]["compared"]) == (0, 3) and "Not compared" in ran.err
    baseline.write_text(json.dumps({key: saved[key] for key in saved if key != "spectral_gap"}))
    ran = run("solve", gaussian, "--baseline", baseline)
    assert ran.code == 1 and "spectral_gap (not in the baseline)" in ran.out


def test_a_study_fails_on_request_if_an_order_is_unresolved(gaussian):
    study = "study", gaussian, "--order", 1, "--no-chains", "--etas"
    assert run(*study, "0.1,0.05,0.025", "--require-order", "--json").document["passed"]
    assert run(*study, "1e-8,2e-8,4e-8").code == 0
    ran = run(*study, "1e-8,2e-8,4e-8", "--require-order")
    assert ran.code == 1 and "π^1 in total variation is not measured against 2: unresolved" in " ".join(
        ran.out.split()
    )


def test_a_result_against_its_saved_baseline(tmp_path):
    problem, path = pf.Problem(["x"], "x**2/2", beta=1), tmp_path / "b.json"
    save_baseline(solution := pf.solve(problem, 1), path)
    assert_matches_baseline(pf.solve(problem, 1, degree=9), str(path))
    with pytest.raises(AssertionError, match=r"coefficients / x\*\*2 / 0 was"):
        assert_matches_baseline(pf.solve(problem.changed(beta=1.001), 1), path)
    with pytest.raises(AssertionError, match="not in the baseline"):
        assert_matches_baseline(pf.solve(problem, 2), path)
    with pytest.raises(pf.InputError, match="assert_within"):
        assert_matches_baseline(solution.density(0.1), path)


def test_a_value_within_its_bar():
    assert_within([1.0, 2.0], [1.05, 2.15], 0.1, widest=0.2, known_to=0.06)
    for value, error in ([1, 1.2], 0.1), (np.nan, 0.1), (1, np.inf), (1, None), ([], 0.1):
        with pytest.raises(AssertionError):
            assert_within(value, 1, error)
    with pytest.raises(AssertionError, match="not below"):
        assert_within(1, 1, 0.1, widest=0.01)


def test_a_rate_has_its_slope_and_its_finest_error():
    sizes = np.array([0.1, 0.4, 0.2])
    assert_rate(sizes, -(sizes**2), 2.1, finest=0.011)
    assert_rate(1 / sizes, sizes, -1, finest=0.11)
    for errors, order, finest in (sizes**2, 3, 1), (sizes**2, 1, 1), (sizes**2, 2, 0.009), ([0, 4, 1], 2, 1):
        with pytest.raises(AssertionError):
            assert_rate(sizes, errors, order, finest=finest)


def test_the_assertions_need_no_pytest_and_survive_optimization():
    code = (
        "import sys; sys.modules['pytest'] = None; import poisson_fem.testing as t; t.assert_within(1, 2, 0)"
    )
    ran = subprocess.run([sys.executable, "-O", "-c", code], capture_output=True, text=True, timeout=60)
    assert "AssertionError: 1 " in ran.stderr
