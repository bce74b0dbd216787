"""`solve` by polynomials, on F = Σ k x_k²/2 at β = 1. Euler's chain has Var x_k = 1/(k(1 − ηk/2))."""

import json

import numpy as np
import pytest

import poisson_fem as pf
from tests.cli.running import run


def gaussian(folder, size):
    names = [f"x{k}" for k in range(1, size + 1)]
    loss = " + ".join(f"{k}*x{k}**2/2" for k in range(1, size + 1))
    (path := folder / "problem.toml").write_text(f'parameters = {names}\nloss = "{loss}"\nbeta = 1\n')
    return path


def test_the_document_is_whole_and_the_tables_show_the_worst(tmp_path):
    path, saved, page = gaussian(tmp_path, 30), tmp_path / "saved.pfem", tmp_path / "page.html"
    found = run("solve", path, "--eta", 0.02, "--seed", 4, "--json", "--save", saved).document
    assert (found["method"], found["seed"], len(found["coefficients"])) == ("polynomial", 4, 60)
    assert abs(found["spectral_gap"] - 1) <= found["spectral_gap_error"] < 1e-6
    for k, name in enumerate(found["parameters"], 1):
        sd, wider = k**-0.5, (k * (1 - 0.01 * k)) ** -0.5
        assert found["coefficients"][f"{name}**2"] == pytest.approx([1 / k, 1 / 2, k / 4], rel=1e-4)
        assert found["density"]["intervals"][name]["ends"][1] == pytest.approx(1.959964 * wider)
        for entries, bias in (found, sd * k / 4), (found["density"], wider - sd):
            entry = entries["by_parameter"][name]
            for key, exact in {"mean": 0, "sd": sd, "mean_bias": 0, "sd_bias": bias}.items():
                assert abs(entry[key] - exact) <= entry[f"{key}_error"] < 1e-4
    assert pf.load(saved).to_document()["coefficients"] == found["coefficients"]

    text = run("solve", path, "--eta", 0.02, "--report", page).out
    rows = [line.split()[0] for line in text.splitlines() if "±" in line and line.rstrip().endswith("%")]
    assert rows == [f"x{k}" for k in range(30, 18, -1)]
    assert "the other 18" in text and page.read_text().count("<img") == 2


def test_a_baseline_passes_with_another_seed_or_method_and_fails_with_another_beta(tmp_path):
    path, baseline = gaussian(tmp_path, 2), tmp_path / "baseline.json"
    options = "--method", "polynomial", "--observe", "cos(x1)", "--observe", "x2**2", "--eta", 0.1, "--json"
    baseline.write_text(run("solve", path, *options).out)
    exact = np.exp(-0.5 / 0.95)
    density = json.loads(baseline.read_text())["density"]
    assert abs(density["mean"]["cos(x1)"] - exact) <= density["mean_errors"]["cos(x1)"] < 0.02
    again = "solve", path, "--baseline", baseline
    reseeded = run(*again, "--seed", 1, "--json")
    assert (reseeded.code, reseeded.document["method"]) == (0, "polynomial")
    assert run(*again, "--method", "mesh").code == 0
    assert run(*again, "--beta", 1.1).code == 1


def test_chain_lengths_are_of_the_widest_parameters_unless_others_are_named(tmp_path):
    """The mean of x_k has σ² = 2/k², for the diffusion and at any step."""
    command = "solve", gaussian(tmp_path, 14), "--precision", 0.01, "--eta", 0.05
    ran = run(*command, "--json")
    assert list(ran.document["poisson"]) == [f"x{k}" for k in range(1, 13)] and "with --observe" in ran.err
    for k, entry in enumerate(ran.document["poisson"].values(), 1):
        assert entry["asymptotic_variance"] == pytest.approx(2 / k**2)
        assert entry["steps"] == pytest.approx(2 / k**2 / 0.05 / 0.01**2, rel=1e-3)
    (baseline := tmp_path / "baseline.json").write_text(ran.out)
    again = run(*command[:2], "--baseline", baseline, "--json")
    assert again.code == 0 and list(again.document["poisson"]) == list(ran.document["poisson"])
    assert "0.01020408" in run(*command, "--observe", "x14").out


def test_order_zero_has_no_biases(tmp_path):
    ran = run("solve", gaussian(tmp_path, 4), "--order", 0, "--report", tmp_path / "page.html")
    assert ran.code == 0 and "sd under ρ" in ran.out and "bias in" not in ran.out


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["solve", "--method", "mesh"], "--method polynomial"),
        (["solve", "--degree", 3], "Leave it out."),
        (["solve", "--out", "fields.vtu"], "Take the report"),
        (["solve", "--eta", 0.6], "stability limit of 0.5"),
        (["mesh-study"], "poisson-fem solve"),
        (["transient", "--eta", 0.1, "--start", 0], "poisson-fem solve"),
        (["generalize"], "poisson-fem solve"),
        (["poisson", "--right-side", "x1"], "asymptotic variances with poisson-fem solve"),
    ],
)
def test_refusals_name_a_remedy_of_that_command(arguments, words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ran = run(arguments[0], gaussian(tmp_path, 4), *arguments[1:])
    assert (ran.code, ran.out) == (2, "") and words in " ".join(ran.err.split())
    assert "--method" not in ran.err or "--method" in arguments
