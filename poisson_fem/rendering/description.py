"""What there is to say of a result, apart from how it is shown. Every string is plain text, never markup."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any


@dataclass(frozen=True)
class Table:
    """The first column names the rows. The others are aligned as numbers."""

    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    caption: str = ""


@dataclass(frozen=True)
class Note:
    """A warning stands above the tables, and any other note below them."""

    text: str
    warning: bool = False


@dataclass(frozen=True)
class Plot:
    """`draw` fills a Matplotlib figure or subfigure, and runs only when the picture is wanted."""

    title: str
    draw: Callable[[Any], object]
    caption: str = ""
    size: tuple[float, float] = (9.0, 3.4)  # inches


@dataclass(frozen=True)
class Report:
    """`lead` is a sentence under the title, and `code` is Python that follows the notes.

    `sequels` come last, and leave their plots to this one.
    """

    title: str
    facts: Sequence[tuple[str, str]] = ()
    tables: Sequence[Table] = ()
    notes: Sequence[Note] = ()
    plots: Sequence[Plot] = ()
    lead: str = ""
    sequels: Sequence["Report"] = ()
    code: str = ""

    def __add__(self, other: "Report") -> "Report":
        """This report followed by the parts of another, without repeating a fact or a note."""
        return Report(
            self.title,
            list(dict.fromkeys([*self.facts, *other.facts])),
            [*self.tables, *other.tables],
            list(dict.fromkeys([*self.notes, *other.notes])),
            [*self.plots, *other.plots],
            self.lead,
            [*self.sequels, *other.sequels],
            self.code + other.code,
        )

    def then(self, other: "Report") -> "Report":
        """This report, and another under its own title."""
        sequels = [*self.sequels, replace(other, plots=())]
        return replace(self, plots=[*self.plots, *other.plots], sequels=sequels)
