import json
import math
import shutil

import meshio
import numpy as np
import pytest
from pytest import approx

import poisson_fem as pf
from tests.cli.running import EXAMPLES, run

# For F = a x²/2 the chain's variance is 1/(βa(1 − ηa/2)), so its coefficients are (a/2)^k/(βa).
GAUSSIAN = 'parameters = ["x"]\nloss = "{a}*x**2/2"\nbeta = 2\n'


@pytest.fixture
def gaussian(tmp_path):
    (tmp_path / "p.toml").write_text(GAUSSIAN.format(a=1))
    return tmp_path / "p.toml"


def test_the_document_has_the_gaussians_closed_forms(gaussian):
    ran = run("solve", gaussian, "--order", 3, "--eta", 0.1, "--precision", 0.01, "--json")
    document = ran.document
    assert (ran.code, document["task"], document["format"], document["order"]) == (0, "solve", 1, 3)
    assert document["coefficients"]["x**2"] == approx([1 / 2, 1 / 4, 1 / 8, 1 / 16], rel=1e-6)
    assert document["spectral_gap"] == approx(1, rel=1e-6)
    density, variance = document["density"], 1 / (2 * 0.95)
    assert abs(density["mean"]["x**2"] - variance) <= density["mean_errors"]["x**2"] < 1e-3
    assert density["stability_limit"] == approx(2, rel=0.1)
    interval = density["intervals"]["x"]
    assert abs(interval["ends"][1] - 1.959963985 * math.sqrt(variance)) <= interval["errors"][1] < 0.01
    # σ² = 2/(βa²) for φ = x.
    assert document["poisson"]["x"]["asymptotic_variance"] == approx(1, rel=1e-6)
    assert document["poisson"]["x"]["steps"] == approx(1 / (0.1 * 0.01**2), abs=2)


def test_flags_replace_the_files_settings(gaussian):
    document = run("solve", gaussian, "--beta", 8, "--observe", "x^2", "--json").document
    assert document["coefficients"] == {"x^2": approx([1 / 8, 1 / 16, 1 / 32], rel=1e-6)}


def test_batch_flags_scale_the_noise(tmp_path):
    (tmp_path / "z.csv").write_text("z\n-1\n1\n")
    file = tmp_path / "p.toml"
    file.write_text('parameters = ["x"]\nloss = "(x - z)**2/2"\nbeta = 2\ndata = "z.csv"\nbatch_size = 1\n')
    # The first coefficient of x² is 1/(2β) + Var(batch mean of z)/2.
    for flags, noise in [
        ("", 1),
        ("--batch-size 2", 0.5),
        ("--batch-size 2 --no-replace", 0),
        ("--full-gradient", 0),
    ]:
        document = run("solve", file, "--order", 1, "--json", *flags.split()).document
        assert document["coefficients"]["x**2"][1] == approx(0.25 + noise / 2, rel=1e-6)


def test_a_refused_gap_is_null_and_the_rest_stands():
    ran = run("solve", EXAMPLES / "banana.toml", "--order", 0, "--observe", "x**2", "--json")
    assert ran.document["coefficients"]["x**2"] == approx([0.5], rel=1e-4)
    assert ran.document["spectral_gap"] is None
    assert "spectral gap" in ran.document["notes"][0]


def test_one_solve_claims_no_error_bars(gaussian):
    assert run("solve", gaussian, "--no-adapt", "--json").document["coefficient_errors"] is None
    assert "WARNING" in run("solve", gaussian, "--no-adapt").out


def test_the_files_hold_the_solution(gaussian, tmp_path):
    out, saved, page = (tmp_path / name for name in ("f.vtu", "s.pfem", "r.html"))
    ran = run("solve", gaussian, "--eta", 0.8, "--out", out, "--save", saved, "--report", page)
    assert ran.code == 0
    assert "not to be trusted" in ran.out and "exact law" in ran.out
    assert pf.load(saved).coefficients("x**2") == approx([1 / 2, 1 / 4, 1 / 8], rel=1e-6)
    mesh = meshio.read(out)
    assert mesh.point_data["rho"] == approx(np.exp(-(mesh.points[:, 0] ** 2)) / np.sqrt(np.pi), abs=1e-6)
    html = page.read_text(encoding="utf-8")
    assert html.count("data:image/png") == 2
    assert "not to be trusted" in html and "http:" not in html and "https:" not in html


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--order -1", "order"),
        ("--order two", "order"),
        ("--order 1.5", "order"),
        ("--tol nan", "tol"),
        ("--eta inf", "eta"),
        ("--eta 3", "stability limit"),
        ("--beta 0", "beta"),
        ("--observe y", "'y'"),
        ("--refinement some", "uniform"),
        ("--mesh missing.msh", "missing.msh"),
        ("--batch-size 2 --full-gradient", "contradict"),
        ("--out fields.txt", ".vtu"),
        ("--ordre 2", "--order"),
    ],
)
def test_a_refusal_exits_with_2_and_names_its_cause(gaussian, flags, cause):
    ran = run("solve", gaussian, "--json", *flags.split())
    assert (ran.code, ran.out) == (2, "")
    assert cause in ran.err and "Traceback" not in ran.err


def test_outputs_are_checked_before_the_work_and_spare_the_inputs(tmp_path, monkeypatch):
    monkeypatch.setattr("poisson_fem.studies.task.Task.run", lambda *_: pytest.fail("the work began"))
    monkeypatch.chdir(tmp_path)
    problem, data = (
        shutil.copy(EXAMPLES / name, ".") for name in ("double_well_minibatch.toml", "tilts.csv")
    )
    (tmp_path / "link.html").symlink_to(data)
    (tmp_path / "hard.html").hardlink_to(problem)
    for flags in [
        f"--report {problem}",
        "--save tilts.csv",
        "--report link.html",
        "--report hard.html",
        "--mesh m.vtu --out ./m.vtu",
        "--report same --save same",
        "--report nowhere/r.html",
        "--save .",
    ]:
        ran = run("solve", problem, *flags.split())
        assert ran.code == 2 and ("overwrite" in ran.err or "Cannot write" in ran.err), flags
    assert (tmp_path / "tilts.csv").read_bytes() == (EXAMPLES / "tilts.csv").read_bytes()


def test_a_baseline_passes_the_same_loss_and_fails_a_changed_one(gaussian, tmp_path):
    baseline = tmp_path / "b.json"
    baseline.write_text(run("solve", gaussian, "--order", 3, "--observe", "x**4", "--json").out)
    same = run("solve", gaussian, "--baseline", baseline, "--degree", 9, "--json")
    assert same.code == 0
    assert same.document["baseline"] == {"passed": True, "compared": 5, "offenders": [], "skipped": []}
    assert run("solve", gaussian, "--baseline", baseline, "--observe", "x").code == 2
    assert run("solve", gaussian, "--baseline", baseline, "--no-adapt").code == 2
    gaussian.write_text(GAUSSIAN.format(a=1.0001))
    changed = run("solve", gaussian, "--baseline", baseline)
    # The coefficient k of x⁴ goes as a^(k − 2), so one of the four does not move.
    assert changed.code == 1 and "4 of 5 numbers" in changed.out


def test_a_baseline_guards_every_number_that_has_a_bar(gaussian, tmp_path):
    saved = run("solve", gaussian, "--observe", "x**2", "--poisson", "--eta", 0.05, "--json").document
    (baseline := tmp_path / "b.json").write_text(json.dumps(saved))
    assert run("solve", gaussian, "--baseline", baseline, "--degree", 9).code == 0
    saved["spectral_gap"] *= 2
    saved["poisson"]["x**2"]["asymptotic_variance"] *= 2
    saved["density"]["mean"]["x**2"] *= 2
    saved["density"]["intervals"]["x"]["ends"][1] *= 2
    baseline.write_text(json.dumps(saved))
    ran = run("solve", gaussian, "--baseline", baseline, "--json")
    found = [each["quantity"] for each in ran.document["baseline"]["offenders"]]
    at_step = [f"density at eta = 0.05 / {each}" for each in ("mean / x**2", "intervals / x / ends / 1")]
    assert found == ["spectral_gap", "poisson / x**2 / asymptotic_variance", *at_step]
    assert ran.code == 1


@pytest.mark.parametrize(
    "content",
    [
        "",
        "[]",
        {"coefficients": {}, "coefficient_errors": {}},
        {"coefficients": {"x": []}, "coefficient_errors": {"x": []}},
        {"coefficients": {"x": [0.0]}, "coefficient_errors": None},
        {"coefficients": {"x": [0.0, 1.0]}, "coefficient_errors": {"x": [0.1]}},
        {"coefficients": {"x": [math.nan]}, "coefficient_errors": {"x": [0.1]}},
        {"coefficients": {"x": [9.0]}, "coefficient_errors": {"x": [math.inf]}},
        {"coefficients": {"y": [0.0]}, "coefficient_errors": {"y": [0.1]}},
        {"coefficients": {"x": [0.0]}, "coefficient_errors": {"x": [0.1]}, "format": 2},
    ],
)
def test_an_unusable_baseline_is_refused(gaussian, tmp_path, content):
    (tmp_path / "b.json").write_text(content if isinstance(content, str) else json.dumps(content))
    ran = run("solve", gaussian, "--baseline", tmp_path / "b.json")
    assert ran.code == 2 and "baseline" in ran.err


def test_a_default_moment_that_does_not_exist_is_left_out(tmp_path):
    """Student's law with two degrees of freedom has a mean and no variance."""
    (path := tmp_path / "student.toml").write_text(
        'parameters = ["x"]\nloss = "1.5*log1p((x - 1)**2)"\nbeta = 1'
    )
    document = run("solve", path, "--json").document
    assert list(document["coefficients"]) == ["x"]
    assert abs(document["coefficients"]["x"][0] - 1) <= document["coefficient_errors"]["x"][0]
    assert "x**2" in document["notes"][0]
    assert run("solve", path, "--observe", "x**2").code == 2
