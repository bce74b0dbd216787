import numpy as np
import pytest
from scipy.signal import lfilter

from tests.cli.running import run


@pytest.fixture
def gaussian(tmp_path):
    """Its stationary variance is 2/(2 − η), over β."""
    (path := tmp_path / "gaussian.toml").write_text('parameters = ["x"]\nloss = "x**2/2"\nbeta = 4\n')
    return path


def test_advise_with_a_step_and_a_map(gaussian, tmp_path):
    page = tmp_path / "advice.html"
    options = ["--step", "0.1", "--units", "sgmcmcjax", "--etas", "0.1,1.8,3", "--report", page, "--json"]
    document = run("advise", gaussian, *options).document
    assert document["eta"] == pytest.approx(2 - 2 / 1.05**2, rel=1e-3)
    assert document["libraries"]["welling-teh"]["step"] == pytest.approx(document["eta"] / 2)
    assert document["step"]["biases"]["sd of x"]["relative"] == pytest.approx(np.sqrt(2 / 1.6) - 1, rel=1e-4)
    excess = [pytest.approx((np.sqrt(2 / (2 - eta)) - 1) / 0.05, rel=1e-4) for eta in (0.1, 1.8)]
    assert document["map"]["excess"] == [[*excess, None]]
    assert document["map"]["stable"] == [[True, True, False]]
    assert page.read_text().count("<img") == 3


@pytest.mark.parametrize("option", [("--units", "blackjax"), ("--sd-precision", "0.001")])
def test_units_and_a_precision_need_a_step(gaussian, option):
    result = run("advise", gaussian, *option)
    assert (result.code, "Give step too" in result.err) == (2, True)


def test_a_precision_past_the_finest_is_refused(gaussian):
    result = run("advise", gaussian, "--step", "0.1", "--sd-precision", "1e-5")
    assert (result.code, "--sd-precision 0.0001 or more" in result.err) == (2, True)


def test_batch_sizes_need_data(gaussian):
    for flags in ("advise", "--batch-size"), ("advise", "--batch-sizes"), ("compare", "--batch-sizes"):
        result = run(flags[0], gaussian, flags[1], "4")
        assert (result.code, "needs data" in result.err) == (2, True)


def test_debias_a_file(gaussian, tmp_path):
    noise = np.sqrt(2 * 0.2 / 4) * np.random.default_rng(0).standard_normal((2, 20_100))
    rows = [f"{chain},{x}" for chain, xs in enumerate(lfilter([1], [1, -0.8], noise)) for x in xs[100:]]
    (path := tmp_path / "draws.csv").write_text("\n".join(["chain,x", *rows]))
    options = ["--draws", path, "--step", "0.05", "--units", "sgmcmcjax", "--observe", "x**2"]
    page = tmp_path / "debias.html"
    document = run("debias", gaussian, *options, "--cost", "--report", page, "--json").document
    assert document["bias"]["x**2"] == pytest.approx(0.11 / 4, rel=1e-6)
    assert abs(document["mean"]["x**2"] - 0.25) < 3 * document["stderr"]["x**2"] < 0.015
    assert np.shape(document["cost"]["x**2"]["steps"]) == (3, 5)
    assert page.read_text().count("<img") == 2

    path.write_text("chain,x\n0,1.5\n0,oops\n")
    result = run("debias", gaussian, *options)
    assert (result.code, "oops" in result.err) == (2, True)
