"""Results: their remedies, the chains' noise, downloads, and how they look at each width."""

import json
import re

import numpy as np
import pytest
from scipy.stats import norm

from tests.service.page.browsing import (
    GAUSSIAN,
    cells,
    choose_step,
    companion,
    downloaded,
    drawing,
    expect,
    group,
    request_of,
    started,
    visit,
)

NUMBERS_ARE_WHOLE = """() => document.documentElement.scrollWidth <= innerWidth
    && [...document.querySelectorAll(".table")].every((frame) => frame.scrollWidth <= frame.clientWidth)
    && [...document.querySelectorAll("#results .number")].every((number) => {
        const pieces = [...number.getClientRects()];
        return pieces.length <= 1 && pieces.every(({ right }) => right <= innerWidth);
    })"""


def width_of(svg):
    return float(re.search(r'width="([\d.]+)pt"', svg)[1])


def test_each_remedy_is_a_button_that_does_it(page, server):
    def remedy(section, words):
        return page.locator(f"{section} .remedies").get_by_role("button", name=re.compile(words)).first

    # A direction leads to its field, and a value is applied.
    job = visit(page, server, server.submit("solve", GAUSSIAN, tol=1e-16))
    remedy("#solve", "Raise “Solver's tolerance”").click()
    expect(page.locator("#solve-tol")).to_be_focused()
    companion(server, job, "sample", eta=0.01, chains=2, steps=100)
    page.reload()
    remedy("#sample", r"“(Steps|Burn-in|Chains)” = \d+").click()
    expect(page.locator("#sample .facts")).not_to_contain_text("2 chains of 100 steps")
    assert [each["task"] for each in group(server, job)] == ["solve", "sample", "sample"]

    # Another task starts here, and a key of the problem starts a new group.
    kinked = visit(page, server, server.submit("solve", GAUSSIAN | {"loss": "abs(x) + x**2"}, order=0))
    remedy("#solve", "Run chains with “Chains”").click()
    expect(page.locator("#sample table")).to_be_visible()
    assert not re.search(r'pf\.|--\w|"\w+":', page.inner_text("#results"))
    smoothed = started(page, remedy("#solve", "“Smoothing of kinks” = ").click)
    assert request_of(server, smoothed)["problem"]["smoothing"] > 0 and smoothed != kinked
    expect(page.get_by_role("table", name="Coefficients")).to_be_visible()


def test_every_option_of_every_task_has_a_control(page, server):
    """So no remedy that a task offers can lack one."""
    visit(page, server, server.submit("solve", GAUSSIAN, order=0))
    expect(page.locator("#study")).to_be_visible()
    for option in page.locator("#other option[value]:not([value=''])").all():
        page.select_option("#other", option.get_attribute("value"))
    ids = page.eval_on_selector_all("[id]", "(all) => all.map(({ id }) => id)")
    assert len(ids) == len(set(ids))
    controls = set(page.eval_on_selector_all("input, select, textarea", "(all) => all.map(({ id }) => id)"))
    for task in server.client.get("/v1/tasks").json()["tasks"]:
        assert {f"{task['name']}-{name}" for name in task["options"]["properties"]} <= controls
    submission = server.client.get("/openapi.json").json()["paths"]["/v1/jobs"]["post"]["requestBody"]
    problem = submission["content"]["application/json"]["schema"]["oneOf"][0]["properties"]["problem"]
    assert set(problem["properties"]) <= controls


def test_chains_see_their_bias_within_drawn_noise_and_take_a_new_seed(page, server):
    """y is twenty times as wide as x, so chains of a fixed length would show only noise there."""
    problem = {"parameters": ["x", "y"], "loss": "(x**2 + y**2/400)/2", "beta": 1}
    visit(page, server, server.submit("solve", problem))
    page.get_by_role("button", name="Run chains", exact=True).click()
    expect(page.locator("#moments")).to_contain_text("chains ± s.e.")
    expect(page.locator("#verdict")).to_contain_text("Trusted.")
    expect(page.locator("#step-picture")).to_contain_text("bars of ±2 standard errors")
    assert "LineCollection" in drawing(page.locator("#step-picture img"))

    first = json.loads(downloaded(page, "#sample", "JSON"))
    edges, density, errors = (
        np.array(first["histograms"]["x"][key]) for key in ("edges", "density", "errors")
    )
    rho, law = (
        np.diff(norm.cdf(edges, 0, sd)) / np.diff(edges) for sd in (1, (1 - first["eta"] / 2) ** -0.5)
    )
    bulk = rho > 0.01
    assert np.sqrt(np.mean((density - law)[bulk] ** 2 / errors[bulk] ** 2)) == pytest.approx(1, abs=0.6)
    assert abs(law - rho).max() > 6 * errors.max()

    page.get_by_role("button", name="Again with a new seed").click()
    expect(page.locator("#sample .facts")).to_contain_text("seed 1")
    second = json.loads(downloaded(page, "#sample", "JSON"))
    assert second["eta"] == first["eta"] and second["mean"] != first["mean"]


def test_downloads_hold_the_step_and_the_order_that_are_shown(page, server):
    visit(page, server, job := server.submit("solve", GAUSSIAN, order=3))
    companion(server, job, "sample", eta=0.25, chains=64, steps=2000)
    page.reload()
    expect(page.locator("#moments")).to_contain_text("chains ± s.e.")
    assert json.loads(downloaded(page, "#step", "JSON"))["chains"]["eta"] == 0.25

    choose_step(page, "0,5")
    page.select_option("#terms", "1")
    shown = json.loads(downloaded(page, "#step", "JSON"))
    assert "chains" not in shown and shown["density"]["mean"]["x**2"] == pytest.approx(1 + 0.5 / 2)
    assert cells(page, "Moments at η = 0.5", "x**2")[1].startswith("1.25 ±")
    fields = downloaded(page, "#step", "VTU")
    assert b'"pi_1"' in fields and b'"pi_3"' not in fields
    page.get_by_role("button", name="Back to the chains at η = 0.25").click()
    expect(page.locator("#moments")).to_contain_text("chains ± s.e.")


def test_no_number_is_cut_in_either_theme_at_any_width(page, server):
    job = server.submit("solve", GAUSSIAN | {"loss": "7*(x - 55)**2"}, order=4)
    companion(server, job, "advise")
    page.emulate_media(color_scheme="dark")
    visit(page, server, job)
    for part in "#moments table", "#advise img", "#solve img":
        expect(page.locator(part).first).to_be_visible()
    wide = drawing(page.locator("#solve img"))
    for width in 1280, 1000, 390:
        page.set_viewport_size({"width": width, "height": 800})
        page.wait_for_function(NUMBERS_ARE_WHOLE)
    page.wait_for_function("(image) => image.currentSrc !== image.src", arg=page.query_selector("#solve img"))
    assert width_of(drawing(page.locator("#solve img"))) < width_of(wide) / 2

    # No table scrolls, and the slider leaves the page where it is.
    page.focus("#slider")
    page.locator("#moments").scroll_into_view_if_needed()
    place, before = page.evaluate("scrollY"), page.inner_text("#moments caption")
    page.keyboard.press("ArrowLeft")
    expect(page.locator("#moments caption")).not_to_have_text(before)
    page.wait_for_function(NUMBERS_ARE_WHOLE)
    assert page.evaluate("scrollY") == pytest.approx(place, abs=30)

    root = page.locator("html")
    expect(root).to_have_css("background-color", "rgb(20, 24, 29)")
    expect(page.locator("#solve img")).to_have_css("filter", re.compile("invert"))
    page.get_by_role("button", name="Light theme").click()
    page.reload()
    expect(root).to_have_css("background-color", "rgb(255, 255, 255)")


def test_a_note_is_printed_once(page, server):
    """The banana's spectral gap comes with a note."""
    banana = {"parameters": ["x", "y"], "loss": "x**2/2 + (y - x**2/2)**2/2", "beta": 2}
    job = visit(page, server, server.submit("solve", banana, order=1))
    (note,) = server.finished(job)["result"]["notes"]
    expect(page.locator("#solve .note")).to_have_count(1)
    assert page.inner_text("#solve").count(note[:40]) == 1
    assert note.startswith(page.text_content("#solve .note p"))
