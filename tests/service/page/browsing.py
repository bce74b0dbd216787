"""What a user does on the page, and what they read off it.

Closed forms: Euler's chain on x²/2 at β = 1 has the variance 1/(1 − η/2), and is unstable past η = 2.
"""

import base64
import json
from urllib.parse import parse_qs, urlsplit

import pytest

from tests.service.live import PATIENCE

expect = pytest.importorskip("playwright.sync_api").expect
expect.set_options(timeout=1000 * PATIENCE / 2)

GAUSSIAN = {"parameters": ["x"], "loss": "x**2/2", "beta": 1}
ADVISED = 2 * (1 - 1.05**-2)


def begin(page, server, form, tasks=(), order=None, **fields):
    """An empty form, and then these fields."""
    page.goto(server.url)
    expect(page.locator("#understood")).to_contain_text("rows")
    page.select_option("#example", "draft")
    page.locator(f"label:has([name=form][value={form}])").click()
    for box in page.locator("[name=task]").all():
        box.set_checked(box.get_attribute("value") in tasks)
    for name, text in fields.items():
        page.fill(f"#{name}", text)
    if order:
        page.click("#solver summary")
        page.fill("#option-order", order)


def job_of(page):
    return parse_qs(urlsplit(page.url).query).get("job", [None])[0]


def started(page, press=None):
    """The id of the group that `press()` starts, by default with the form's button."""
    before = job_of(page)
    press() if press else page.click("#run")
    page.wait_for_url(lambda _: job_of(page) != before)
    return job_of(page)


def visit(page, server, job):
    page.goto(f"{server.url}/?job={job}")
    return job


def companion(server, lead, task, **options):
    response = server.client.post(f"/v1/jobs/{lead}/group", json={"task": task, "options": options})
    return response.raise_for_status().json()["id"]


def group(server, job):
    return server.client.get(f"/v1/jobs/{job}/group").json()["jobs"]


def request_of(server, job):
    return json.loads(server.download(job, "request"))


def cells(page, caption, heading):
    row = page.get_by_role("table", name=caption).get_by_role("row")
    row = row.filter(has=page.get_by_role("rowheader", name=heading, exact=True))
    expect(row).to_be_visible()
    return row.get_by_role("cell").all_text_contents()


def holds(cell, exact, largest_bar, bars=1.05):
    value, bar = map(float, cell.split("±"))
    return abs(value - exact) <= bars * bar + 1e-9 and bar <= largest_bar


def drawing(image):
    """The SVG that an image shows. Matplotlib notes each label in a comment."""
    expect(image).to_be_visible()
    source = image.evaluate("async (image) => (await image.decode(), image.currentSrc)")
    return base64.b64decode(source.partition(",")[2]).decode()


def downloaded(page, section, label):
    with page.expect_download() as download:
        page.locator(section).get_by_label(f"Download {label}").click()
    return download.value.path().read_bytes()


def choose_step(page, eta):
    page.fill("#step-eta", str(eta))
    page.press("#step-eta", "Enter")


def file_of(name, text):
    return {
        "name": name,
        "mimeType": "text/csv",
        "buffer": text if isinstance(text, bytes) else text.encode(),
    }
