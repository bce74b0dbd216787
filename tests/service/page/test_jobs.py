"""Groups of jobs, the list of them, and a server that stops or wants a token."""

import re
from urllib.parse import urlsplit

from tests.service.cases import ENDLESS
from tests.service.live import serving
from tests.service.page.browsing import (
    GAUSSIAN,
    begin,
    choose_step,
    companion,
    downloaded,
    expect,
    group,
    started,
    visit,
)


def test_chains_stay_with_their_solve(page, server):
    first, second = (server.submit("solve", GAUSSIAN | {"beta": 7}, order=order) for order in (1, 3))
    visit(page, server, first)
    for name, text in {"eta": "0.25", "chains": "64", "steps": "2,000"}.items():
        page.fill(f"#sample-{name}", text)
    page.get_by_role("button", name="Run chains", exact=True).click()
    expect(page.locator("#moments")).to_contain_text("chains ± s.e.")
    page.click(f"#recent a[href*='{second}']")
    expect(page.locator("#moments")).to_contain_text("π³")
    expect(page.locator("#sample table, #step.with-chains")).to_have_count(0)

    # An address of the older form leads from a companion to its group, and may list jobs of that problem.
    own, stranger = (server.submit(task, GAUSSIAN | {"beta": b}) for task, b in (("advise", 7), ("study", 2)))
    server.cancel(stranger)
    page.goto(f"{server.url}/jobs/{group(server, first)[1]['id']}?terms=0&advise={own}&study={stranger}")
    expect(page.locator("#advise .headline")).to_be_visible()
    expect(page.locator("#study .message")).to_be_empty()
    expect(page.locator("#sample .facts")).to_contain_text("64 chains of 2,000 steps")
    expect(page.locator("#terms")).to_have_value("0")


def test_ticked_tasks_run_although_the_page_is_gone(page, server):
    blockers = [server.submit("sample", GAUSSIAN, **ENDLESS) for _ in range(2)]
    try:
        begin(page, server, "loss", ("advise", "solve", "sample"), parameters="x", loss="x**2/2", beta="3")
        job = started(page)
        page.reload()
        expect(page.locator("#sample .progress")).to_contain_text("Queued behind 2 jobs")
        page.goto("about:blank")
    finally:
        for each in blockers:
            server.cancel(each)
    ended = {each["task"]: server.finished(each["id"])["status"] for each in group(server, job)}
    assert ended == dict.fromkeys(["advise", "solve", "sample"], "done")


def test_the_list_is_searched_and_its_jobs_are_cancelled_and_deleted(page, server):
    data = server.upload("z\n-1\n1\n", "Wells 2024.csv")
    lead = server.submit("solve", GAUSSIAN | {"loss": "(x - z)**2", "data": data}, order=0)
    blocker = companion(server, lead, "sample", **ENDLESS)
    try:
        for k in range(9):
            server.cancel(server.submit("solve", GAUSSIAN | {"loss": f"x**2 + {k}"}))
        page.goto(server.url)
        entry = page.locator("#recent > li", has_text="Wells 2024.csv")
        expect(entry).to_contain_text("Chains: running")
        assert page.locator("#recent > li").count() >= 10
        page.fill("#search", "2024 wells")
        expect(page.locator("#recent > li")).to_have_count(1)
        entry.get_by_label("Cancel Chains").click()
        expect(entry).to_contain_text("Chains: cancelled")
    finally:
        assert server.cancel(blocker)["status"] == "cancelled"
    page.once("dialog", lambda dialog: dialog.accept())
    entry.get_by_role("button", name="Delete").click()
    expect(page.locator("#recent")).to_have_text("No job matches.")
    assert [server.client.get(f"/v1/jobs/{each}").status_code for each in (lead, blocker)] == [404, 404]


def test_a_corrected_step_takes_its_message_away(page, server):
    visit(page, server, server.submit("solve", GAUSSIAN, order=1))
    expect(page.locator("#verdict")).to_contain_text("Trusted.")
    for eta, words in (3, "unstable|stability"), ("1e400", "too large"):
        choose_step(page, eta)
        expect(page.locator("#verdict .refusal")).to_contain_text(re.compile(words))
    choose_step(page, 0.01)
    expect(page.locator("#verdict")).to_contain_text("Trusted.")

    for name, text in {"eta": "3", "chains": "64", "steps": "1e9"}.items():
        page.fill(f"#sample-{name}", text)
    page.press("#sample-eta", "Enter")
    expect(page.locator("#sample .refusal")).to_be_visible()
    page.fill("#sample-eta", "0.1")
    expect(page.locator("#results .refusal")).to_have_count(0)
    page.press("#sample-eta", "Enter")
    page.locator("#sample").get_by_role("button", name="Cancel").click()
    expect(page.locator("#sample .message")).to_have_text("Cancelled.")


def test_a_token_is_asked_for_and_a_restart_leaves_no_message(page, tmp_path):
    page.expected += ["status of 401", "net::ERR_"]
    token = "a-long-enough-secret-token"
    arguments = "--token", token, "--workers", 1
    with serving(tmp_path / "store", *arguments) as server:
        server.client.headers["authorization"] = f"Bearer {token}"
        visit(page, server, server.submit("sample", GAUSSIAN, **ENDLESS))
        for typed in "wrong", token:
            page.fill("#token", typed)
            page.press("#token", "Enter")
            if typed != token:
                expect(page.locator("#token-error")).to_contain_text("did not accept")
        expect(page.locator("#sample .progress")).to_be_visible()
    expect(page.locator("#offline")).to_be_visible()
    page.locator("#sample").get_by_role("button", name="Run chains").click()
    expect(page.locator("#sample .refusal")).to_contain_text("not sent")

    with serving(tmp_path / "store", *arguments, "--port", urlsplit(server.url).port):
        expect(page.locator("#offline")).to_be_hidden()
        expect(page.locator(".refusal, .mistake:not(:empty)").filter(visible=True)).to_have_count(0)
        page.locator("#sample").get_by_role("button", name="Cancel").click()
        expect(page.locator("#sample .message")).to_have_text("Cancelled.")
        page.get_by_role("button", name="Solve", exact=True).click()
        assert b"<VTKFile" in downloaded(page, "#step", "VTU")
        assert token not in page.url + page.content()


def test_only_the_page_s_own_files_are_served(server):
    assert server.client.get("/static/main.js").headers["content-type"].startswith("text/javascript")
    for name in ("missing.js", "..%2Fpage.py", "..%2Fexamples.toml", "styles"):
        assert server.client.get(f"/static/{name}").status_code == 404
