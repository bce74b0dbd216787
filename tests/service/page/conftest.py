"""A real browser, for the page's tests against the real server."""

import os
import shutil
from urllib.parse import urlsplit

import pytest

from tests.service.live import PATIENCE

QUIET = [f"--disable-{name}" for name in ("background-networking", "component-update", "sync", "quic")]
# Without a graphics card, frames are cheapest with no process for one.
FRUGAL = ["--disable-gpu", "--disable-software-rasterizer", "--in-process-gpu"]


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        (pytest.fail if "CI" in os.environ else pytest.skip)("chromium is not installed")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as driver:
        launched = driver.chromium.launch(executable_path=chromium, args=[*QUIET, *FRUGAL, "--no-first-run"])
        context = launched.new_context()
        context.new_page()  # keeps the window, which costs more than any test's tab
        yield context
        launched.close()


@pytest.fixture
def page(browser):
    """It must log no error but those that hold one of `page.expected`, and ask only its own server."""
    page, errors, addresses = browser.new_page(), [], []
    page.set_default_timeout(1000 * PATIENCE / 2)
    page.expected = ["status of 422"]
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    page.on("pageerror", lambda error: errors.append(str(error)))
    page.on("request", lambda request: addresses.append(request.url))
    yield page
    if page.url.startswith("http"):
        page.evaluate("localStorage.clear()")
    page.close()
    assert [each for each in errors if not any(text in each for text in page.expected)] == []
    assert len({urlsplit(each).netloc for each in addresses if each.startswith("http")}) == 1
