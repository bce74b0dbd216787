import base64
import io
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations
from threading import Event
from xml.etree import ElementTree

import matplotlib
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.colors import to_hex

from poisson_fem.rendering import figures, pages, pictures, stacking, terminal
from poisson_fem.rendering.description import Note, Plot, Report, Table
from poisson_fem.rendering.text import measured

MARKUP = r"[/bold] <script>&amp; {{7*7}} :smile: $\nosuch{$"


def draw(figure):
    axes = figure.subplots()
    axes.semilogy([1, 2], [1, 1000], "C1", label=MARKUP)
    axes.set(title=MARKUP, xlabel=MARKUP, ylabel=MARKUP)
    axes.set_xticks([1], [MARKUP])
    axes.legend()


REPORT = Report(
    MARKUP,
    [(MARKUP, MARKUP)],
    [Table(MARKUP, [MARKUP], [[MARKUP]], MARKUP)],
    [Note(MARKUP), Note(MARKUP + "\x1b[2J", warning=True)],
    [Plot(MARKUP, draw, MARKUP)],
)


def test_users_text_stays_text_in_a_terminal():
    text = terminal.plain_text(REPORT)
    assert text.count(MARKUP) == 9 and "\x1b" not in text


def test_a_wide_table_keeps_its_numbers_whole():
    numbers = [f"{k}.123456789e-10" for k in range(12)]
    assert (
        terminal.plain_text(Report("", tables=[Table("", "abcdefghijkl", [numbers])])).split()[-12:]
        == numbers
    )


@pytest.mark.parametrize("render", [pages.page, pages.fragment])
def test_users_text_stays_text_in_html(render):
    html = render(REPORT)
    assert "<script" not in html and "&lt;script&gt;&amp;amp; {{7*7}}" in html


def test_only_the_axes_numbers_are_mathtext():
    figure = figures.figure_of(REPORT.plots * 2)
    figure.savefig(io.BytesIO(), format="png", dpi=30)
    axes = figure.axes[0]
    assert all(label.get_parse_math() for label in axes.get_yticklabels())
    assert not axes.title.get_parse_math()
    assert to_hex(axes.lines[0].get_color()) == "#d55e00"


@pytest.mark.filterwarnings("error")
def test_stacked_panels_and_their_colour_bars_do_not_overlap():
    def maps(figure):
        for axes in figure.subplots(1, 2):
            figure.colorbar(axes.imshow([[0, 1], [2, -3020]], aspect="auto"), ax=axes)
            axes.set_yticks([0], [MARKUP])
        figure.legend(axes.plot([0, 1]), [MARKUP], loc="outside lower center")

    stacking.stack(figure := figures.figure_of([Plot("", maps)]))
    figure.savefig(io.BytesIO(), format="png", dpi=30)
    assert figure.get_figwidth() == stacking.WIDTH
    assert not any(a.bbox.overlaps(b.bbox) for a, b in combinations(figure.axes, 2))


def test_a_picture_holds_no_markup_of_the_user_s():
    drawn = pictures.picture(REPORT.plots[0])
    for layout in pictures.LAYOUTS:
        elements = ElementTree.fromstring(base64.b64decode(drawn[layout].partition(",")[2])).iter()
        assert not any("script" in each.tag for each in elements)


@given(st.floats(-1e12, 1e12), st.floats(1e-30, 1e12))
def test_a_printed_bar_covers_the_value_to_its_two_digits(value, error):
    shown, bar = map(float, measured(value, error).split(" ± "))
    assert max(abs(shown - value), error) <= 1.05 * bar


def test_two_threads_that_draw_leave_the_users_settings_alone():
    """The second would enter while the first draws, and leave after it, with the first one's style."""
    first_is_in, second_is_in, first_is_out = Event(), Event(), Event()

    def page(entered, awaited):
        def draw_slowly(figure):
            entered.set()
            awaited.wait(0.2)

        return pages.page(Report("", plots=[Plot("", draw_slowly, size=(1, 1))]))

    with matplotlib.rc_context({"font.size": 17}), ThreadPoolExecutor(2) as threads:
        before = matplotlib.rcParams.copy()
        first = threads.submit(page, first_is_in, second_is_in)
        first_is_in.wait(60)
        before["grid.color"] = matplotlib.rcParams["grid.color"] = "red"  # the user's, meanwhile
        second = threads.submit(page, second_is_in, first_is_out)
        first.result(), first_is_out.set(), second.result()
        assert dict.items(matplotlib.rcParams) == dict.items(before)
