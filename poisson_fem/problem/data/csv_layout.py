"""The separator and the header of a CSV file, chosen as those that best explain its first rows."""

import csv
import io
import re
from bisect import bisect
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

from poisson_fem.errors import InputError
from poisson_fem.problem.data.table import is_missing
from poisson_fem.problem.text import plain

NUMBER = re.compile(r"\s*[-+−]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][-+]?[0-9]+)?\s*")
SEPARATORS = ",;\t| "

SAMPLE_ROWS = 100


class Layout(NamedTuple):
    separator: str
    header: int  # how many records are above it
    names: list[str]  # one for each cell of a row; row names have ""
    sample: list[list[str]]  # the first rows of data


def records(lines: Iterable[str], separator: str, padded: bool = True, strict: bool = False) -> Any:
    return csv.reader(lines, delimiter=separator, skipinitialspace=padded, strict=strict)


def is_blank(cells: list[str]) -> bool:
    return not "".join(cells).strip()


def find_layout(start: str, mentioned: set[str], separators: str = SEPARATORS) -> Layout:
    """`start` is the beginning of the file. A row with `mentioned` names in it is more likely the header."""
    met = [each for each in separators if each in start or each in (";", separators)]
    options = [option for separator in met for option in _options(start, separator, mentioned)]
    if not options:
        raise InputError(
            "it has no header above its first numbers. Put a row of column names there, "
            "and delete any title that holds a number"
        )
    return max(options, key=lambda option: option[0])[1]


def _options(start: str, separator: str, mentioned: set[str]) -> Iterator[tuple[tuple, Layout]]:
    """Each row of words above the table's numbers, as the header, with a score."""
    numbered = enumerate(records(io.StringIO(start, newline=""), separator))
    try:
        rows = dict(islice(((place, row) for place, row in numbered if not is_blank(row)), SAMPLE_ROWS))
    except csv.Error:
        return
    numeric = {
        place: tuple(i for i, cell in enumerate(row) if NUMBER.fullmatch(cell)) for place, row in rows.items()
    }
    patterns = Counter(pattern for pattern in reversed(numeric.values()) if pattern)
    usual = patterns.most_common(1)[0][0] if patterns else ()
    data = {
        place: row
        for place, row in rows.items()
        if numeric[place] and all(i in numeric[place] or is_missing(row[i]) for i in usual if i < len(row))
    }
    first, most = min(data, default=len(start)), -1
    full = [place for place in data if set(usual) <= set(numeric[place])]
    for place, row in rows.items():
        if place in data:
            continue
        names = [cell.strip() for cell in row]
        named = len(mentioned.intersection(map(plain, names)))
        # A title may hold a number, such as a year. Then it has gaps, or is one row with a blank one below.
        if place > first and (named <= most or bisect(full, place) > (place - 1 not in rows)):
            continue
        most = max(most, named)
        sample = [cells for below, cells in data.items() if below > place]
        is_comment = names[0].startswith("#")
        if is_comment and names[0] not in mentioned:  # NumPy writes its header as a comment
            names[0] = names[0].lstrip("# ")
            names = names[1:] if separator == " " and not names[0] else names
        if is_blank(names):
            continue
        if _has_row_names(start, separator, len(names), sample):
            names.insert(0, "")
        while not names[-1]:
            names.pop()
        fitting = sum(len(cells) >= len(names) and is_blank(cells[len(names) :]) for cells in sample)
        fits = 2 * fitting > len(sample)
        if fits or separator != " ":
            words = [name for name in names if not is_missing(name) and not NUMBER.fullmatch(name)]
            named = len(mentioned.intersection(map(plain, words)))
            score = (named, fits, len(words), not is_comment, place + 1 in rows)
            yield score, Layout(separator, place, names, sample)


def _has_row_names(start: str, separator: str, width: int, sample: list[list[str]]) -> bool:
    """R writes each row's name first, and leaves it out of the header."""
    if not sample or any(len(cells) != width + 1 for cells in sample[:-1] or sample):
        return False
    if not any(cells[-1].strip() for cells in sample):
        return False
    if f'\n"{sample[0][0]}"{separator}' in start:
        return True
    # Without quotes they must count the rows or be distinct words. An extra comma may be a decimal one.
    firsts = [cells[0] for cells in sample]
    are_words = len(set(firsts)) == len(firsts) and not any(map(NUMBER.fullmatch, firsts))
    counts = firsts == [str(k + 1) for k in range(len(firsts))]
    return separator != "," and len(firsts) > 1 and (are_words or counts)
