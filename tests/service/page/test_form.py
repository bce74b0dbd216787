"""The form: its draft, its numbers, its mistakes and its table."""

from tests.service.page.browsing import (
    GAUSSIAN,
    begin,
    cells,
    expect,
    file_of,
    group,
    holds,
    request_of,
    started,
    visit,
)


def csv_file(*values):
    return file_of("z.csv", "\n".join(["z", *map(str, values)]))


def test_the_draft_comes_back_after_a_job_a_reload_and_an_example(page, server):
    other = server.submit("solve", GAUSSIAN | {"loss": "x**2/7"}, order=0)
    begin(page, server, "log_likelihood", ("sample",), parameters="m", log_likelihood="normal(z, m, 1)")
    page.set_input_files("#data", file_of("my rows.csv", "z\n1\n2\n6"))

    def is_back():
        expect(page.locator("#log_likelihood")).to_have_value("normal(z, m, 1)")
        expect(page.locator("#data-chosen")).to_contain_text("my rows.csv, 7 bytes")
        expect(page.locator("#understood")).to_contain_text("3 rows")
        expect(page.locator("[name=task]:checked")).to_have_value("sample")

    is_back()
    page.click(f"#recent a[href*='{other}']")
    expect(page.locator("#loss")).to_have_value("x**2/7")
    page.go_back()
    is_back()
    page.reload()
    is_back()
    page.press("#example", "ArrowDown")
    expect(page.locator("#understood")).to_contain_text("200 rows")
    page.press("#example", "ArrowUp")
    is_back()

    # What is typed beside a job outlasts a reload there.
    visit(page, server, other)
    expect(page.locator("#loss")).to_have_value("x**2/7")
    page.fill("#loss", "x**4")
    page.reload()
    expect(page.locator("#loss")).to_have_value("x**4")


def test_numbers_are_read_as_people_type_them_and_all_mistakes_show_at_once(page, server):
    begin(page, server, "loss", ("advise", "solve"), parameters="x", loss="sinn(x) + z*x", beta="10,000")
    page.set_input_files("#data", csv_file(-1, 1))
    page.get_by_text("Order, observables and mesh").click()
    typed = {
        "batch_size": "1.000",
        "option-order": "2.5",
        "option-tol": "1e400",
        "option-degree": "5%",
        "option-sd_tolerance": "five",
    }
    for name, text in typed.items():
        page.fill(f"#{name}", text)
    page.get_by_text("Order, observables and mesh").click()
    page.click("#run")
    for name, words in {
        "loss": "sinn",
        "beta": "10,000 could be 10 or 10000",
        "batch_size": "1.000 could be 1 or 1000",
        "option-order": "whole number",
        "option-tol": "too large",
        "option-degree": "without %",
        "option-sd_tolerance": "not a number",
    }.items():
        expect(page.locator(f"#{name}-mistake")).to_contain_text(words)
        expect(page.locator(f"#{name}-mistake")).to_be_visible()
    expect(page.locator("#mistakes button")).to_have_count(7)
    expect(page.locator("#mistakes")).to_be_in_viewport()

    typed = {
        "beta": "0,5",
        "batch_size": "10,000",
        "option-order": "1",
        "option-tol": "0,001",
        "option-degree": "",
        "option-sd_tolerance": "5 %",
    }
    for name, text in (typed | {"loss": "x**2 + z*x"}).items():
        page.fill(f"#{name}", text)
    request = request_of(server, job := started(page))
    for each in group(server, job):
        server.cancel(each["id"])
    assert (request["problem"]["beta"], request["problem"]["batch_size"]) == (0.5, 10_000)
    assert request["options"] == {"sd_tolerance": 0.05}
    expect(page.locator("#form .mistake")).to_have_count(0)


def test_a_new_formula_does_not_inherit_an_example_s_table_or_another_form_s_beta(page, server):
    page.goto(server.url)
    page.select_option("#example", label="Double well, minibatches")
    page.press("#loss", "Control+End")
    page.keyboard.type(" + x")
    expect(page.locator("#understood")).to_contain_text("6 rows · β = 4")
    page.get_by_text("Likelihood", exact=True).click()
    page.fill("#log_likelihood", "-(x - 1)**2/2")
    expect(page.locator("#understood")).to_contain_text("no data · β = 1 · exact gradient")

    page.select_option("#example", label="Welling–Teh mixture (2-D)")
    expect(page.locator("#understood")).to_contain_text("100 rows")
    page.fill("#log_likelihood", "-(z - s - t)**2/2")
    expect(page.locator("#log_likelihood-mistake")).to_contain_text("z")


def test_users_text_stays_text(page, server):
    """The rows have the mean 3 and the variance 14/3, and the chain's variance is (2 + 14η/3)/(2 − η)."""
    markup = "<img src=x onerror=alert(1)>"
    begin(page, server, "loss", ("solve",), parameters="x", loss=f"(x - `{markup}`)**2/2", beta="1")
    page.set_input_files("#data", file_of("<b>rows.csv", f"{markup},other\n1,a\n2,b\n6,c\n"))
    page.fill("#batch_size", "1")
    expect(page.locator("#data-chosen li")).to_have_text([markup, "other"])
    job = started(page)
    under_rho, first, _ = cells(page, "Coefficients", "x**2")
    assert holds(under_rho, 10, 1e-4) and holds(first, 1 / 2 + 7 / 3, 1e-4)
    page.evaluate("sessionStorage.clear()")
    visit(page, server, job)
    expect(page.locator("#data-chosen .used")).to_have_text(markup)
    for place in "#data-chosen", "#recent [aria-current]":
        expect(page.locator(place)).to_contain_text("<b>rows.csv")
    expect(page.locator("#subject")).to_contain_text(markup)
    assert page.locator(".columns img:not(picture img), .columns b").count() == 0


def test_what_is_sent_is_the_table_that_is_shown(page, server):
    begin(page, server, "loss", ("solve",), parameters="x", loss="(x - z)**2/2", beta="1", order="0")
    page.get_by_text("Or paste a table").click()

    def run():
        page.press("#data-pasted", "Control+Enter")

    def mean_of(job):
        """Under (x − z)²/2 the mean of x is that of z."""
        return round(server.finished(job)["result"]["coefficients"]["x"][0], 4)

    page.fill("#data-pasted", "z\n1\n2\n3")
    expect(page.locator("#understood")).to_contain_text("3 rows")
    page.keyboard.type("0")
    assert mean_of(started(page, run)) == 11
    page.get_by_label("Remove the data").click()
    run()
    expect(page.locator("#loss")).to_be_focused()
    expect(page.locator("#data-pasted")).to_have_value("")
    page.fill("#data-pasted", "z\n1.2\n2.9\n4.4\n6.5\n15")
    expect(page.locator("#data-mistake")).to_contain_text("pasted.csv, line 6")

    # Run waits for a slow upload, but not for one whose file has been replaced.
    held = []
    page.route("**/v1/uploads?name=z.csv", lambda route: held.append(route))
    for value, expected, go_on in (
        (40, 40, lambda: held.pop().continue_()),
        (50, 9, lambda: page.fill("#data-pasted", "z\n9")),
    ):
        page.set_input_files("#data", csv_file(value))
        expect(page.locator("#data-pasted")).to_have_value("")
        page.click("#run")
        while not held:
            page.wait_for_timeout(20)
        assert mean_of(started(page, go_on)) == expected

    # Nor is a press lost while the last job is still being submitted.
    held.clear()
    page.route("**/v1/jobs", lambda route: held.append(route), times=1)
    run()
    while not held:
        page.wait_for_timeout(20)
    page.fill("#data-pasted", "z\n13")
    run()
    held.pop().continue_()
    expect(page.get_by_role("table", name="Coefficients").get_by_role("cell").first).to_contain_text("13 ±")
