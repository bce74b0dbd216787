"""From a table or a formula to the step size, the comparison of samplers and the mesh solver's plots."""

import gzip
import json
import re

import numpy as np
import pytest

from poisson_fem.service.page import examples
from tests.service.page.browsing import (
    ADVISED,
    GAUSSIAN,
    begin,
    cells,
    downloaded,
    drawing,
    expect,
    file_of,
    group,
    holds,
    request_of,
    started,
    visit,
)


def test_from_a_table_and_a_regression_to_the_step_the_samplers_and_their_code(
    page, server, tmp_path, monkeypatch
):
    """With a flat prior on log λ, the posterior of λ is Gamma(Σy, n), so log λ has the sd 1/sqrt(Σy)."""
    counts = np.random.default_rng(0).poisson(5, 400)
    table, name = gzip.compress("\n".join(["visits", *map(str, counts)]).encode()), "mes données (2).csv.gz"
    begin(page, server, "regression", ("advise", "compare"), regression="visits ~ 1", batch_size="20")
    page.set_input_files("#data", file_of(name, table))
    page.select_option("#family", label="poisson")
    page.fill("#option-sd_tolerance", "10%")
    expect(page.locator("#understood")).to_have_text("1 parameter · 400 rows · β = 400 · noisy gradient")
    expect(page.locator("#data-chosen")).to_contain_text(name)
    started(page)

    sd, _, share, *_ = cells(page, "Bias at η", "sd of Intercept")
    assert float(sd) == pytest.approx(counts.sum() ** -0.5, rel=1e-3)
    assert float(share.removesuffix("%")) == pytest.approx(10, abs=0.3)
    expect(page.locator("#advise .headline")).to_contain_text("The largest step is η =")

    assert "(recommended)" in drawing(page.locator("#compare img"))
    result = json.loads(downloaded(page, "#compare", "JSON"))
    expect(page.locator("#compare .lead")).to_have_text(result["summary"])
    expect(page.get_by_role("table", name="Samplers").locator("tbody tr")).to_have_count(len(result["rows"]))
    code = page.text_content("#compare pre")
    assert code.endswith(result["code"]) and "blackjax." in result["code"]
    (tmp_path / name).write_bytes(table)
    monkeypatch.chdir(tmp_path)
    exec(code.removesuffix(result["code"]), made := {})
    assert (made["problem"].rows, made["problem"].batch_size) == (400, 20)
    expect(page.locator("#recent [aria-current]")).to_contain_text(name)


def test_vectors_and_bounds_are_read_by_the_server_and_momenta_have_no_series(page, server):
    declared = "W[2,3] theta[8], 0 < p < 1"
    begin(page, server, "loss", ("solve", "study"), parameters=declared, beta="1")
    page.fill("#loss", "sum(W**2)/2 + sum(theta**2)/2 + p")
    expect(page.locator("#understood")).to_contain_text("15 parameters")

    page.select_option("#scheme", label="SGHMC")
    page.fill("#friction", "1,5")
    page.fill("#refresh", "10")
    page.select_option("#preconditioner", label="diagonal")
    expect(page.locator("[name=task][value=solve]")).to_be_disabled()
    page.check("[name=task][value=sample]")
    server.cancel(job := started(page))
    assert [each["task"] for each in group(server, job)] == ["sample"]
    keys = {"parameters": declared, "scheme": "sghmc", "friction": 1.5, "refresh": 10}
    assert request_of(server, job)["problem"].items() > (keys | {"preconditioner": "diagonal"}).items()
    expect(page.locator("#advise")).to_be_visible()
    expect(page.locator("#solve, #study")).to_have_count(0)


def test_five_parameters_get_their_step_coefficients_and_chains(page, server):
    begin(
        page, server, "loss", ("advise", "solve", "sample"), parameters="w[5]", loss="sum(w**2)/2", beta="1"
    )
    started(page)
    step = cells(page, "other libraries", "Welling–Teh")[0]
    assert float(step.removeprefix("ε = ")) == pytest.approx(2 * ADVISED, rel=0.01)
    for k, cell in enumerate(cells(page, "Coefficients", "w[4]**2")):
        assert holds(cell, 2**-k, 1e-4)
    assert holds(cells(page, "Means", "w[4]**2")[0], 1 / (1 - 0.18 / 2), 0.01, bars=5)
    expect(page.locator("#sample .facts")).to_contain_text("η = 0.18")
    assert not re.search("undefined|NaN|null|false", page.inner_text("#results"))
    expect(page.locator("#step")).to_be_hidden()
    expect(page.locator("#results .refusal")).to_have_count(0)


def test_the_mesh_solver_s_plots_follow_and_the_slider_solves_nothing(page, server):
    begin(page, server, "loss", ("solve",), parameters="x", loss="x**2/2", beta="1", order="3")
    job = started(page, lambda: page.press("#loss", "Control+Enter"))
    for k, cell in enumerate(cells(page, "Coefficients", "x**2")):
        assert holds(cell, 2**-k, 1e-5)
    expect(page.locator("#verdict")).to_contain_text("Trusted.")
    assert holds(
        cells(page, "Moments at", "x**2")[1], 1 / (1 - float(page.input_value("#step-eta")) / 2), 0.02
    )

    # The page's plot is the report's own drawing.
    terms = page.locator("#solve img")
    assert "μ₃" in drawing(terms)
    assert terms.get_attribute("src").encode() in downloaded(page, "#solve", "Report")

    page.press("#slider", "End")
    expect(page.locator("#verdict")).to_contain_text("Not trusted")
    eta = page.input_value("#step-eta")
    assert 1.9 < float(eta) < 2
    assert "not to be trusted" in drawing(page.get_by_alt_text(f"π³ at η = {eta}"))
    page.wait_for_url(re.compile(f"eta={eta}"))
    page.reload()
    expect(page.locator("#step-eta")).to_have_value(eta)
    assert len(group(server, job)) == 1

    page.uncheck("#study-chains")
    page.fill("#study-order", "1")
    page.get_by_role("button", name="Measure the rates").click()
    for order, name in enumerate(["ρ", "π¹"]):
        assert float(cells(page, "Rates in total variation", name)[0]) == pytest.approx(order + 1, abs=0.2)


def test_any_other_task_runs_from_its_own_schema(page, server):
    visit(page, server, server.submit("check", GAUSSIAN))
    page.select_option("#other", "debias")
    page.locator("#debias").get_by_role("button", name="Run").click()
    expect(page.locator("#debias-draws-mistake")).to_have_text("This needs a file.")
    expect(page.locator("#debias-step-mistake")).to_have_text("This needs a value.")
    draws = np.random.default_rng(0).normal(0, (1 - 0.2 / 2) ** -0.5, 500)
    page.set_input_files("#debias-draws", file_of("draws.csv", "\n".join(["x", *map(str, draws)])))
    page.fill("#debias-step", "0.2")
    page.locator("#debias").get_by_role("button", name="Run").click()
    expect(page.locator("#debias table").first).to_contain_text("x**2")
    expect(page.locator("#check table").first).to_be_visible()


@pytest.mark.parametrize("example", examples()["examples"], ids=lambda example: example["title"])
def test_each_example_is_a_valid_solve(server, example):
    body = {"task": "solve", "problem": example["problem"], "options": example.get("options")}
    assert server.client.post("/v1/validate", json=body).status_code == 200
