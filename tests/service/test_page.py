"""The page in a real browser, against the real server.

Closed forms: Euler's chain on x²/2 at β = 1 has the variance 1/(1 − η/2), and is unstable past η = 2.
"""

import json
import math
import os
import re
import shutil
from urllib.parse import urlsplit

import pytest

from poisson_fem.service.page import examples
from tests.service.cases import FIVE
from tests.service.live import PATIENCE, serving

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
expect.set_options(timeout=1000 * PATIENCE / 2)

GAUSSIAN = {"parameters": ["x"], "loss": "x**2/2", "beta": 1}
QUIET = [f"--disable-{name}" for name in ("background-networking", "component-update", "sync", "quic")]


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        (pytest.fail if "CI" in os.environ else pytest.skip)("chromium is not installed")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=[*QUIET, "--no-first-run"])


@pytest.fixture
def page(browser):
    """It must log no error but the statuses in `page.refusals`, and ask only the server that it came from."""
    page, errors, addresses = browser.new_page(), [], []
    page.set_default_timeout(1000 * PATIENCE / 2)
    page.refusals = []
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    page.on("pageerror", lambda error: errors.append(str(error)))
    page.on("request", lambda request: addresses.append(request.url))
    yield page
    page.close()
    assert [each for each in errors if not any(f"status of {code}" in each for code in page.refusals)] == []
    assert {urlsplit(each).netloc for each in addresses if each.startswith("http")} == {
        urlsplit(addresses[0]).netloc
    }


def type_in(page, server, also=(), **fields):
    page.goto(server.url)
    expect(page.locator("#understood")).to_contain_text("6 rows")
    page.select_option("#example", label="Your own problem")
    for name, text in fields.items():
        page.fill(f"#{name}", text)
    for task in ("sample", "study", "advise"):
        page.set_checked(f"[name=also][value={task}]", task in also)


def cells(page, caption, heading):
    row = page.get_by_role("table", name=caption).get_by_role("row")
    row = row.filter(has=page.get_by_role("rowheader", name=heading, exact=True))
    expect(row).to_be_visible()
    return row.get_by_role("cell").all_inner_texts()


def holds(cell, exact, largest_bar, bars=1):
    value, bar = map(float, cell.split("±"))
    return abs(value - exact) <= bars * bar and bar <= largest_bar


def curve(page, title, look):
    """A drawn line's points, read off the figure's labelled ticks."""
    figure = page.locator("figure").filter(has=page.get_by_text(title, exact=True)).first
    path = figure.locator(f".sheet path.line.{look}").get_attribute("d")
    pixels = [float(each) for each in re.findall(r"-?[\d.]+", path)]

    def values(anchor, attribute, offset, places):
        (a, low), *_, (b, high) = [
            (float(tick.get_attribute(attribute)) - offset, float(tick.text_content().replace("−", "-")))
            for tick in figure.locator(f"text[text-anchor={anchor}]:not(.name)").all()
        ]
        return [low + (high - low) * (place - a) / (b - a) for place in places]

    return list(zip(values("middle", "x", 0, pixels[::2]), values("end", "y", 4, pixels[1::2]), strict=True))


def normal(x, mean, variance):
    return math.exp(-((x - mean) ** 2) / (2 * variance)) / math.sqrt(2 * math.pi * variance)


def test_from_a_typed_loss_to_plots_rates_advice_and_a_link(page, server):
    type_in(page, server, ("sample", "study", "advise"), loss="x**2/2", order="3")
    page.press("#loss", "Control+Enter")
    for k, cell in enumerate(cells(page, "series in η", "x**2")):
        assert holds(cell, 2**-k, 1e-5)
    assert max(abs(y - (x**2 - 1) / 4) for x, y in curve(page, "μ₁", "order-1")) < 0.01

    expect(page.locator("#verdict")).to_contain_text("Trusted.")
    expect(page.locator("#densities .sheet .histogram")).to_be_visible()
    eta = float(page.input_value("#eta"))
    variance = 1 / (1 - eta / 2)
    _, series, _, chains = cells(page, "Means at", "x**2")
    assert holds(series, variance, 0.02) and holds(chains, variance, 0.01, bars=5)
    drawn = curve(page, "Density of x", "series")
    assert max(abs(y - normal(x, 0, variance)) for x, y in drawn) < 2e-3
    assert max(abs(y - normal(x, 0, 1)) for x, y in drawn) > 1e-2

    for order, name in enumerate(["ρ", "π¹", "π²", "π³"]):
        assert float(cells(page, "Rates in η", name)[0]) == pytest.approx(order + 1, abs=0.2)
    advised = 2 * (1 - 1.05**-2)
    step = cells(page, "other libraries", "Welling–Teh")[0]
    assert float(step.removeprefix("ε = ")) == pytest.approx(2 * advised, rel=0.01)
    with page.expect_download() as download:
        page.locator("#solution").get_by_label("Download JSON").click()
    assert json.loads(download.value.path().read_text())["coefficients"]["x**2"][1] == pytest.approx(0.5)

    assert re.search(r"/jobs/\w{32}\?sample=\w{32}&study=\w{32}&advise=\w{32}", page.url)
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(page.url)
    expect(page.locator("#densities .sheet .histogram")).to_be_visible()
    expect(page.locator("#rates .sheet svg").first).to_be_visible()
    assert cells(page, "other libraries", "Welling–Teh")[0] == step
    assert [page.input_value(f"#{name}") for name in ("loss", "order", "eta")] == ["x**2/2", "3", str(eta)]
    assert page.evaluate("() => document.documentElement.scrollWidth") <= 360
    expect(page.locator("#recent [aria-current]")).to_contain_text("x**2/2")

    submitted = server.client.get("/v1/jobs").json()["jobs"]
    page.press("#slider", "End")
    expect(page.locator("#verdict")).to_contain_text("Not trusted")
    expect(page.locator("#densities .legend").first).to_contain_text("π³, not trusted")
    expect(page.locator("#densities .histogram")).to_have_count(0)
    assert 1.9 < float(page.input_value("#eta")) < 2
    page.get_by_role("button", name="Back to the chains").click()
    expect(page.locator("#verdict")).to_contain_text("Trusted.")
    page.refusals = [422]
    page.fill("#eta", "3")
    page.press("#eta", "Enter")
    refusal = server.client.post(f"/v1{urlsplit(page.url).path}/evaluate", json={"eta": 3}).json()
    expect(page.locator("#verdict")).to_have_text(refusal["error"])
    assert server.client.get("/v1/jobs").json()["jobs"][0] == submitted[0]


def test_mistakes_refusals_and_uploads(page, server):
    page.refusals = [422]
    type_in(page, server, loss="x**2 + sinn(x)")
    refusal = server.post("solve", GAUSSIAN | {"loss": "x**2 + sinn(x)"}).json()["error"]
    expect(page.locator("#loss")).to_have_attribute("aria-invalid", "true")
    assert page.text_content("#loss-mistake") == refusal

    page.fill("#loss", "abs(x) + x**2")
    page.click("#solve")
    expect(page.locator("#solution .refusal")).to_be_visible()
    failed = server.job(urlsplit(page.url).path.split("/")[-1])
    in_the_pages_terms = (
        f"{failed['cause']} W{failed['remedies'][0]['text'][1:]}, or press “Run chains at this η”."
    )
    assert page.text_content("#solution .refusal") == in_the_pages_terms

    markup = "<img src=x onerror=alert(1)>"
    table = f"{markup},other\n1,a\n2,b\n6,c\n".encode()
    page.set_input_files("#data", {"name": "<b>rows.csv", "mimeType": "text/csv", "buffer": table})
    expect(page.locator("#data-chosen li")).to_have_text([markup, "other"])
    page.fill("#loss", f"(x - `{markup}`)**2/2")
    page.fill("#batch_size", "0")
    expect(page.locator("#batch_size")).to_have_attribute("aria-invalid", "true")
    expect(page.locator("#loss-mistake")).to_be_empty()
    page.fill("#batch_size", "1")
    page.click("#solve")
    # The rows have the mean 3 and the variance 14/3, and the chain's variance is (2 + 14η/3)/(2 − η).
    under_rho, first, _ = cells(page, "series in η", "x**2")
    assert holds(under_rho, 10, 1e-4) and holds(first, 1 / 2 + 7 / 3, 1e-4)
    page.goto(page.url)
    expect(page.locator("#data-chosen .used")).to_have_text(markup)
    expect(page.locator("#recent [aria-current]")).to_contain_text(markup)
    expect(page.locator("#subject")).to_contain_text(markup)
    assert page.locator(".columns img, .columns b").count() == 0

    # A posterior must not inherit the loss's β.
    page.get_by_text("Likelihood and prior").click()
    page.fill("#log_likelihood", "-(x - y)**2/2")
    page.get_by_text("Or paste a table").click()
    page.fill("#pasted", "y\n1\n2\n3\n4")
    page.press("#pasted", "Tab")
    expect(page.locator("#understood")).to_contain_text("4 rows · β = 4")


def test_a_thin_distant_ridge_has_its_exact_marginals(page, server):
    loss = "(a - 50)**2/2 + 1e6*(b - 2*a)**2/2"
    job = server.submit("solve", {"parameters": ["a", "b"], "loss": loss, "beta": 1}, order=1)
    page.goto(f"{server.url}/jobs/{job}")
    for title, mean, variance in ("Density of a", 50, 1), ("Density of b", 100, 4):
        assert max(abs(y - normal(x, mean, variance)) for x, y in curve(page, title, "order-0")) < 2e-3
    expect(page.locator("#solution .colour-bar")).to_have_count(2)
    expect(page.locator("#solution figure").first).to_contain_text("b − 2 a")


def test_a_job_can_be_cancelled_and_a_stranger_is_not_drawn_beside_it(page, server):
    stranger = server.submit("advise", GAUSSIAN | {"beta": 2})
    server.client.post(f"/v1/jobs/{stranger}/cancel")
    job = server.submit("sample", GAUSSIAN, eta=0.1, steps=10**8, chains=64)
    try:
        page.goto(f"{server.url}/jobs/{job}?advise={stranger}")
        page.locator("#step").get_by_role("button", name="Cancel").click()
        expect(page.locator("#step .job")).to_have_text("Cancelled.")
        assert server.job(job)["status"] == "cancelled"
    finally:
        server.client.post(f"/v1/jobs/{job}/cancel")
    expect(page.locator("#advice .refusal")).to_contain_text("another problem")


def test_the_token_is_asked_for_and_stays_out_of_links(page, tmp_path):
    page.refusals, token = [401], "a-long-enough-secret-token"
    with serving(tmp_path / "store", "--token", token, "--workers", 1) as server:
        page.goto(server.url)
        page.fill("#token", "wrong")
        page.press("#token", "Enter")
        expect(page.locator("#token-error")).to_contain_text("did not accept")
        page.fill("#token", token)
        page.press("#token", "Enter")
        for box in page.locator("[name=also]").all():
            box.uncheck()
        page.click("#solve")
        expect(page.locator("#moments table")).to_be_visible()
        with page.expect_download() as download:
            page.get_by_label("Download VTU").click()
        assert b"<VTKFile" in download.value.path().read_bytes()
        assert "/jobs/" in page.url and token not in page.url + page.content()


@pytest.mark.parametrize("example", examples()["examples"], ids=lambda example: example["title"])
def test_each_example_is_a_valid_solve(server, example):
    body = {"task": "solve", "problem": example["problem"], "options": example["options"]}
    assert server.client.post("/v1/validate", json=body).status_code == 200


def test_only_the_page_s_own_files_are_served(server):
    assert server.client.get("/static/main.js").headers["content-type"].startswith("text/javascript")
    for name in ("missing.js", "..%2Fpage.py", "..%2Fexamples.toml", "styles"):
        assert server.client.get(f"/static/{name}").status_code == 404


def solved_mean(page, press):
    """ρ's mean of x, in the job that `press()` starts."""
    before = page.url
    press()
    page.wait_for_url(lambda url: urlsplit(url).path != urlsplit(before).path)
    return float(cells(page, "series in η", "x")[0].split("±")[0])


def csv_file(*values):
    return {"name": "z.csv", "mimeType": "text/csv", "buffer": "\n".join(["z", *map(str, values)]).encode()}


def test_what_is_solved_is_the_table_that_is_shown(page, server):
    """Under (x − z)²/2 the mean of x is that of z."""
    page.refusals = [422]
    type_in(page, server, loss="(x - z)**2/2", order="1")
    page.get_by_text("Or paste a table").click()

    def solve():
        page.press("#pasted", "Control+Enter")

    def has_no_data():
        solve()
        expect(page.locator("#loss")).to_be_focused()
        expect(page.locator("#loss-mistake")).to_contain_text("z")
        expect(page.locator("#data-chosen")).to_be_empty()
        expect(page.locator("#pasted")).to_have_value("")

    page.fill("#pasted", "z\n1\n2\n3")
    expect(page.locator("#understood")).to_contain_text("3 rows")
    page.keyboard.type("0")
    assert solved_mean(page, solve) == 11
    page.get_by_label("Remove the data").click()
    has_no_data()
    page.fill("#pasted", "z\n5")
    expect(page.locator("#understood")).to_contain_text("1 row")
    page.fill("#pasted", "")
    has_no_data()
    page.fill("#pasted", "z\n5")
    page.set_input_files("#data", csv_file(6, 8))
    expect(page.locator("#pasted")).to_have_value("")
    assert solved_mean(page, solve) == 7

    page.fill("#pasted", "z\n1.2\n2.9\n4.4\n6.5\n15")
    expect(page.locator("#data-mistake")).to_contain_text("pasted.csv, line 6")

    # Solve waits for a slow upload, but not for one whose file has been replaced.
    held = []
    page.route("**/v1/uploads?name=z.csv", lambda route: held.append(route))
    for value, expected, go_on in (
        (40, 40, lambda: held.pop().continue_()),
        (50, 9, lambda: page.fill("#pasted", "z\n9")),
    ):
        page.set_input_files("#data", csv_file(value))
        page.click("#solve")
        while not held:
            page.wait_for_timeout(20)
        assert solved_mean(page, go_on) == expected

    # Nor is a press lost while the last job is still being submitted.
    held.clear()
    page.route("**/v1/jobs", lambda route: held.append(route), times=1)
    solve()
    while not held:
        page.wait_for_timeout(20)
    page.fill("#pasted", "z\n13")
    solve()
    held.pop().continue_()
    expect(page.get_by_role("table", name="series in η").get_by_role("cell").first).to_contain_text("13 ±")


def test_a_new_formula_does_not_inherit_an_example_s_table_and_counts_are_not_guessed(page, server):
    page.refusals = [422]
    page.goto(server.url)
    expect(page.locator("#understood")).to_contain_text("6 rows")
    page.fill("#batch_size", "1.000")
    expect(page.locator("#batch_size-mistake")).to_contain_text("1.000")
    page.fill("#batch_size", "2")
    page.press("#loss", "Control+End")
    page.keyboard.type(" + x")
    expect(page.locator("#understood")).to_contain_text("6 rows")
    page.get_by_text("Likelihood and prior").click()
    page.fill("#log_likelihood", "-(x - 1)**2/2")
    expect(page.locator("#understood")).to_contain_text("no data · β = 1 · exact gradient")

    page.select_option("#example", label="Welling–Teh mixture (2-D)")
    expect(page.locator("#understood")).to_contain_text("100 rows")
    page.fill("#log_likelihood", "-(z - s - t)**2/2")
    expect(page.locator("#log_likelihood-mistake")).to_contain_text("z")


def test_chains_stay_with_their_solve_and_downloads_with_the_step(page, server):
    def run_chains(eta):
        page.fill("#eta", str(eta))
        page.fill("[name=steps]", "200")
        page.fill("#step [name=chains]", "64")
        page.get_by_role("button", name="Run chains").click()
        expect(page.locator("#moments")).to_contain_text("64 chains")

    def downloaded():
        with page.expect_download() as download:
            page.locator("#step").get_by_role("button", name="Download JSON").click()
        return json.loads(download.value.path().read_text())

    first, second = (server.submit("solve", GAUSSIAN | {"beta": 7}, order=order) for order in (1, 3))
    page.goto(f"{server.url}/jobs/{first}")
    expect(page.locator("#moments table")).to_be_visible()
    run_chains(0.25)
    assert downloaded()["eta"] == 0.25
    page.fill("#eta", "0.5")
    page.press("#eta", "Enter")
    expect(page.locator("#moments")).to_contain_text("η = 0.5")
    assert downloaded()["density"]["eta"] == 0.5

    expect(page.locator(f"#recent a[href*='{first}?sample=']")).to_be_visible()
    page.click(f"#recent a[href*='{second}']")
    expect(page.locator("#moments")).to_contain_text("π³")
    assert "sample" not in page.url and page.input_value("#eta") != "0.25"
    expect(page.locator("#moments")).not_to_contain_text("chains")


def test_no_number_is_cut_and_a_note_is_printed_once(page, server):
    job = server.submit("solve", GAUSSIAN | {"loss": "7*(x - 55)**2"}, order=6)

    def with_a_note(route):
        answer = route.fetch().json()
        if answer.get("result"):
            answer["result"]["notes"] = ["A note."]
        route.fulfill(json=answer)

    page.route(re.compile(rf"/v1/jobs/{job}(\?.*)?$"), with_a_note)
    page.goto(f"{server.url}/jobs/{job}")
    expect(page.get_by_text("A note.")).to_have_text("A note.")
    expect(page.locator("#moments table")).to_be_visible()
    for width in 1280, 900, 360:
        page.set_viewport_size({"width": width, "height": 800})
        page.wait_for_function(
            """() => [...document.querySelectorAll("td")].every((cell) => {
                const [own, frame] = [cell, cell.closest(".table")].map((e) => e.getBoundingClientRect());
                return own.right <= Math.min(frame.right + 1, innerWidth);
            })"""
        )


def test_remedies_name_the_pages_controls(page, server):
    page.goto(f"{server.url}/jobs/{server.submit('solve', GAUSSIAN, tol=1e-16)}")
    expect(page.locator("#solution .refusal")).to_contain_text("Raise “Tolerance”")
    page.goto(f"{server.url}/jobs/{server.submit('sample', GAUSSIAN, eta=0.01, chains=2, steps=100)}")
    expect(page.locator("#step")).to_contain_text(re.compile(r"Set “(steps|burn-in)” to \d+"))


def test_five_parameters_get_their_coefficients_chains_rates_and_advice(page, server):
    type_in(page, server, ("sample", "study", "advise"), parameters="a, b, c, d, e", loss=FIVE["loss"])
    page.press("#loss", "Control+Enter")
    for k, cell in enumerate(cells(page, "series in η", "e**2")):
        assert holds(cell, 2**-k, 1e-4)
    expect(page.locator("#solution")).to_contain_text("no densities to draw")
    expect(page.locator("#advice .headline")).to_contain_text("η = 0.18")  # 2(1 − 1.05⁻²)
    assert cells(page, "Rates in η", "π¹")[1:] == ["2", "as expected"]
    (chains,) = cells(page, "Means at", "e**2")
    assert holds(chains, 1 / (1 - float(page.input_value("#eta")) / 2), 0.01, bars=5)
    assert not re.search("undefined|NaN", page.inner_text("#results"))
    expect(page.locator("#results .refusal, [aria-label='Download VTU']")).to_have_count(0)
