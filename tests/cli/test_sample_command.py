import numpy as np
from pytest import approx

from tests.cli.running import EXAMPLES, run


def test_chains_have_the_gaussians_variance(tmp_path):
    file, page = tmp_path / "p.toml", tmp_path / "r.html"
    file.write_text('parameters = ["x"]\nloss = "x**2/2"\nbeta = 2\n')
    ran = run("sample", file, "--eta", 0.2, "--chains", 256, "--steps", "2e3", "--json", "--report", page)
    document = ran.document
    assert (document["mixed"], document["steps"]) == (True, 2000)
    assert abs(document["mean"]["x**2"] - 1 / (2 * 0.9)) < 4 * document["stderr"]["x**2"] < 0.02
    histogram = document["histograms"]["x"]
    assert np.diff(histogram["edges"]) @ histogram["density"] == approx(1, abs=1e-3)
    assert "data:image/png" in page.read_text(encoding="utf-8")


def test_a_run_that_has_not_mixed_says_so():
    flags = ["--eta", 1e-3, "--chains", 32, "--steps", 50, "--burn-in", 0]
    assert "NOT mixed" in run("sample", EXAMPLES / "double_well.toml", *flags).out
    ran = run("sample", EXAMPLES / "double_well.toml", *flags, "--json")
    assert ran.document["mixed"] is False and ran.document["notes"][0][:100] in ran.err


def test_the_step_is_required():
    ran = run("sample", EXAMPLES / "double_well.toml")
    assert ran.code == 2 and "eta is required" in ran.err
