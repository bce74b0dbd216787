"""A report as text, through Rich. Strings are wrapped in `Text`, so none is read as markup."""

import io
import re

from rich import box
from rich.console import Console, Group, RenderableType
from rich.table import Table as Grid
from rich.text import Text

from poisson_fem.rendering.description import Report, Table

_WIDE = 10_000


def literal(text: str, style: str = "") -> Text:
    """Text that can neither style nor command the terminal."""
    return Text(re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "\ufffd", text), style)


def _grid(table: Table) -> Grid:
    grid = Grid(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, name in enumerate(table.columns):
        grid.add_column(literal(name), justify="right" if index else "left", overflow="fold")
    for row in table.rows:
        grid.add_row(*map(literal, row))
    return grid


def show(report: Report, console: Console) -> None:
    """Prose wraps at the console's width. Tables do not, since half a number reads as another number."""
    facts = Grid.grid(padding=(0, 2))
    facts.add_column(style="dim", no_wrap=True)
    facts.add_column(overflow="fold")
    for fact in report.facts:
        facts.add_row(*map(literal, fact))
    head: list[RenderableType] = [literal(report.title, "bold")]
    head += [literal(report.lead)] if report.lead else []
    head += [facts] if report.facts else []
    head += [literal(f"\nWARNING: {note.text}", "bold red") for note in report.notes if note.warning]
    console.print(Group(*head))
    for table in report.tables:
        console.print(literal(f"\n{table.title}", "bold"))
        for line in console.render_lines(_grid(table), console.options.update(width=_WIDE), pad=False):
            console.print(Text.assemble(*((part.text, part.style or "") for part in line)), soft_wrap=True)
        if table.caption:
            console.print(literal(table.caption, "dim"))
    for note in report.notes:
        if not note.warning:
            console.print(literal(f"\n{note.text}"))
    if report.code:
        console.print(literal(f"\n{report.code}"), soft_wrap=True, end="")
    for sequel in report.sequels:
        console.print()
        show(sequel, console)


def plain_text(report: Report) -> str:
    buffer = io.StringIO()
    show(report, Console(file=buffer, width=100, color_system=None, force_jupyter=False))
    return "\n".join(line.rstrip() for line in buffer.getvalue().splitlines())
