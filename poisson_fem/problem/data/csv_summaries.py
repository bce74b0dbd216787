"""Rows that hold a sum, a mean or a spread of the rows beside them, known by their arithmetic.

A row is a summary if the odds on that exceed 1:

    odds = prior(statistic, place) × apart(label, blank row) × Π_columns P(cell | statistic)/P(cell | data).

P(cell | data) is the spacing of the column's values times their density at the cell. So 3 below 1 and 2 says
little, and 7.25 below 0.5, 1.5, 2.25 and 3 says much. On data the product's mean is at most about 1, and by
Markov's inequality the priors bound the rate of false refusals.
"""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from poisson_fem.arrays import Floats
from poisson_fem.problem.arguments import shown
from poisson_fem.problem.data.csv_layout import NUMBER
from poisson_fem.problem.data.csv_numbers import ColumnReader
from poisson_fem.problem.data.table import is_missing

MOST_COLUMNS = 12

_TOTAL = re.compile(r"\s*(grand )?totals?\s*:?\s*", re.IGNORECASE)
_NOT_DATA = "Delete it and any other summary rows. If it is data, move it in among the other rows"

# The prior odds on each statistic in the last row, and in a row that follows a summary.
_PRIORS = {
    "sum": (5e-3, 0.1),
    "mean": (5e-4, 0.2),
    "standard deviation": (5e-5, 0.3),
    "population standard deviation": (2e-5, 0.05),
    "standard error": (1e-5, 0.05),
    "variance": (1e-5, 0.05),
    "grand total": (1e-4, 0.05),
    "median": (1e-4, 0.05),
    "minimum": (2e-5, 0.05),
    "maximum": (2e-5, 0.05),
    "count": (2e-5, 0.05),
}
_FIRST, _FOLLOWING = np.array(list(_PRIORS.values())).T
_ON_TOP, _INSIDE = 0.2, 0.05  # times the prior of a last row
_ASIDE = 0.02  # the chance that a summary's cell holds something else, such as a year or a ratio
_APART = 300.0  # the odds from a blank row, or a blank or a word where the other rows have none
_BLOCK = 8  # summaries in a row
_GROUPS = 4  # subtotals that are followed
_NEAR = 200  # rows that show what data are like
_PRECISION = 2e-7  # a summary may have been computed in single precision


class Summary(NamedTuple):
    """`row` holds the `statistic` of so many `rows`, which are on the `side` "above" or "below"."""

    row: int
    statistic: str
    rows: int
    side: str


def summary_fault(
    numbers: Floats, kept: Mapping[int, list[str]], unused: Sequence[int], gaps: set[int]
) -> tuple[int, str] | None:
    """A summary's row, and what to say of it. `kept` has the first and last rows as text, in order."""
    if len(kept) == len(numbers) and numbers.shape[1] < MOST_COLUMNS:
        # The columns that the loss leaves out are evidence too.
        columns = ([cells[place] for cells in kept.values()] for place in unused[: 2 * MOST_COLUMNS])
        others = (ColumnReader().read(cells, 0) for cells in columns)
        numbers = np.column_stack([numbers, *(each for each in others if np.isfinite(each).mean() > 0.5)])
    if found := find_summary(numbers, kept, gaps - {len(numbers)}):
        rows = f"{found.rows:,} row{'s' * (found.rows > 1)}"
        cause = f"holds the {found.statistic} of the {rows} {found.side} it"
        return found.row, f"{cause}, like a summary. {_NOT_DATA}"
    # A total of a few small counts, or one that is out of date, shows only in its label.
    *earlier, last = kept.values()
    for place, cell in enumerate(last if earlier else ()):
        if _TOTAL.fullmatch(cell) and not any(_TOTAL.fullmatch(cells[place]) for cells in earlier):
            return len(numbers) - 1, f"is labelled {shown(cell)}, like a summary. {_NOT_DATA}"
    return None


def find_summary(numbers: Floats, cells: Mapping[int, list[str]], gaps: Collection[int]) -> Summary | None:
    """`numbers` may hold NaN. `cells` are some rows as text, and `gaps` the rows that follow a blank one."""
    if (last := len(numbers) - 1) < 2 or not numbers.size:
        return None
    with np.errstate(all="ignore"):
        columns = _distinct(numbers[:, : np.clip(2**20 // last, 2, MOST_COLUMNS)].T)
        down = _Reading(columns, cells.get, lambda row: (row in gaps) / max(len(gaps), 1))
        up = _Reading(
            columns[:, ::-1], lambda row: cells.get(last - row), lambda row: down.gap(last + 1 - row)
        )
        odds, row, statistic = down.likeliest()
        top_odds, top_row, top_statistic = up.likeliest()
    if odds > max(1, _ON_TOP * top_odds):
        return Summary(row, statistic, row, "above")
    return Summary(last - top_row, top_statistic, top_row, "below") if _ON_TOP * top_odds > 1 else None


def _distinct(columns: Floats) -> Floats:
    """A column that restates an earlier one in other units is no further evidence."""
    alike = abs(np.atleast_2d(np.corrcoef(columns[:, :_NEAR]))) > 0.9999
    return np.ascontiguousarray(columns[~np.tril(alike, -1).any(axis=1)])


class _Reading(NamedTuple):
    """The table as (columns, rows) in one direction, in which a summary comes after its rows."""

    columns: Floats
    cells: Callable[[int], list[str] | None]
    gap: Callable[[int], float]

    def likeliest(self) -> tuple[float, int, str]:
        count = self.columns.shape[1]
        found = []
        for row in {*range(max(count - _BLOCK, 2), count), *self._subtotals(0)}:
            body = _Body(self.columns[:, :row])
            ratios = body.odds(self._ending(row))
            if ratios.max() < 0.5:
                continue
            each = _FIRST * ratios
            odds, after = each.sum() * self._apart(0, row), count - 1 - row
            if after:
                # Each later summary of the same rows, or of the next group, bears this one out.
                below = [_FOLLOWING @ body.odds(self._ending(k)) for k in range(row + 1, count)[:_BLOCK]]
                block = np.prod(np.maximum(below, _INSIDE)) if after < _BLOCK else 0.0
                groups = self._further(row + 1, int(each.argmax()), _GROUPS)
                odds *= max(block, _INSIDE / row * max(groups, np.prod(below[:1]), 1.0))
            found.append((odds, row, list(_PRIORS)[each.argmax()]))
        return max(found, default=(0.0, 0, ""))

    def _ending(self, row: int) -> Floats:
        return self.columns[:, [row - 2, row - 1, row]].T

    def _subtotals(self, start: int) -> list[int]:
        """The rows that are nearest to the running sum, and to the running mean, of those from `start` on."""
        columns = self.columns[:, start:]
        columns = np.nan_to_num(columns) if np.isnan(columns).any() else columns
        if columns.shape[1] < 2:
            return []
        values, sums, counts = columns[:, 1:], columns[:, :-1].cumsum(axis=1), np.arange(1, columns.shape[1])
        first = columns[:, :_NEAR]
        unit = np.median(np.minimum(_units(first), 1.0), axis=1, keepdims=True)
        scale = (
            abs(values - np.median(first, axis=1, keepdims=True)) + first.std(axis=1, keepdims=True) + unit
        )
        rows = []
        for running in (sums, sums / counts):
            misses = counts * np.minimum((abs(values - running) + unit / 4) / scale, 1.0).prod(axis=0)
            rows += np.argpartition(misses, min(1, len(misses) - 1))[:2].tolist()
        return [start + 1 + row for row in set(rows)]

    def _further(self, start: int, statistic: int, groups: int) -> float:
        """The odds that the rows from `start` on are more groups, each closed by the same statistic."""
        odds, end = 0.0, start
        for row in self._subtotals(start) if groups and statistic < 2 else ():
            own = _Body(self.columns[:, start:row]).odds(self._ending(row))[statistic]
            odds, end = max((odds, end), (own * self._apart(start, row) / (2 * (row - start) + 2), row))
        return odds * max(1.0, self._further(end + 1, statistic, groups - 1)) if odds > 1 else odds

    def _apart(self, start: int, row: int) -> float:
        """The odds from a row's look, beside that of the rows from `start` to it."""
        odds = max(1.0, _APART * self.gap(row) ** 2)
        others = [cells for place in range(max(start, row - 30), row) if (cells := self.cells(place))]
        if len(others) < 2 or not (own := self.cells(row)):
            return odds
        for cell, *column in list(zip(own, *others, strict=False))[: 4 * MOST_COLUMNS]:
            for look, worth in ((_kind, _APART), (_shape, min(2.0 * len(column) ** 2, _APART / 3))):
                if look(cell) != look(column[0]) and all(look(each) == look(column[0]) for each in column):
                    odds = max(odds, worth)
            if _kind(cell) == "text" and cell not in column and 2 * len(set(column)) <= len(column):
                odds = max(odds, len(column))
        return odds


def _kind(cell: str) -> str:
    return "missing" if is_missing(cell) else "number" if NUMBER.fullmatch(cell) else "text"


def _shape(cell: str) -> Any:
    """Codes and dates share one, and so do labels of one length."""
    return _kind(cell) == "text" and (any(map(str.isdigit, cell)) or (len(cell.strip()), cell.isascii()))


def _units(values: Floats) -> Floats:
    """The place of each value's last digit, as far as it shows: 0.01 for 2.25, 1 for 200, and inf for 0."""
    decades = 10 ** np.floor(np.log10(abs(values)))
    scaled = (values / decades)[..., None] * 10.0 ** np.arange(13)
    digits = (abs(scaled - scaled.round()) > 1e-14 * abs(scaled)).sum(axis=-1)
    units = np.minimum(decades / 10.0**digits, np.maximum(decades / 100, 1.0))
    return np.where(units > 0, units, np.inf)


class _Body:
    """Rows that may have been summarized, as (columns, rows). Blank cells count as in a spreadsheet."""

    def __init__(self, columns: Floats) -> None:
        self.near = columns[:, -_NEAR:]
        self.units = _units(self.near)
        self.unit = self.units.min(axis=1)
        count, total = np.full(len(columns), columns.shape[1]), columns.sum(axis=1)
        if has_blanks := np.isnan(total).any():
            count, total = np.isfinite(columns).sum(axis=1), np.nansum(columns, axis=1)
        centred = columns - (total / count)[:, None]
        centred = np.nan_to_num(centred) if has_blanks else centred
        variance = np.einsum("ij,ij->i", centred, centred) / (count - 1)
        spreads = np.sqrt([variance, variance * (count - 1) / count, variance / count])
        median = np.full(len(count), np.nan)
        if columns.shape[1] <= 100 * _NEAR:
            middle = np.transpose([(count - 1) // 2, count // 2])
            median = np.take_along_axis(np.sort(columns), middle, axis=1).mean(axis=1)
        ends = np.fmin.reduce(columns, axis=1), np.fmax.reduce(columns, axis=1)
        self.statistics = np.array(
            [total, total / count, *spreads, variance, total / 2, median, *ends, count]
        )
        if columns.shape[1] == 1:
            self.statistics[2:] = np.nan
        # A sheet sums the digits that it hides, too.
        self.blur = np.zeros_like(self.statistics)
        self.blur[:4] = self.unit / np.sqrt(12) * np.sqrt([count, *[1 / count] * 3])
        self.is_signed = bool(((ends[0] < 0) & (ends[1] > 0)).all())

    def odds(self, rows: Floats) -> Floats:
        """P(row | statistic)/P(row | data) for each statistic, of the last of three successive rows."""
        row = rows[-1]
        own = np.where(row == 0, np.minimum(self.unit, 1.0), _units(row))
        step, misses = np.minimum(own, self.unit), abs(row - self.statistics)
        noise = _PRECISION * abs(row) + 1e-13 * np.nan_to_num(self.statistics[2])
        spread = np.hypot(self.blur, step / np.sqrt(12))
        # A summary is seldom shown more coarsely than its column, or than half of its spread.
        is_fine = misses <= np.where(2 * step < self.statistics[2], step / 2, 0.0) + noise
        exact = np.where(is_fine, 0.8, 0.1 * (misses <= own / 2 + noise))
        blurred = 0.15 * step * np.exp(-((misses / spread) ** 2) / 2) / (np.sqrt(2 * np.pi) * spread)
        ratios = np.nan_to_num((exact + np.nan_to_num(blurred)) / self._chances(rows, own, step, noise))
        # One row may hold sums in some columns and means in others.
        ratios += _ASIDE * (1 + ratios[0] + ratios[1])
        odds = ratios[:, np.isfinite(row)].prod(axis=1)
        # A sum of values of both signs looks like one of them, and is seldom wanted.
        odds[0] *= 0.2 if self.is_signed else 1.0
        return np.minimum(odds, 1e30)

    def _chances(self, rows: Floats, own: Floats, step: Floats, noise: Floats) -> Floats:
        """P(cell | data)."""
        (before, last, row), near, count = rows, self.near, self.near.shape[1]
        whole = np.nan_to_num(np.column_stack([near, row]) / step[:, None]).round().clip(-(2**62), 2**62)
        spacing = np.maximum(step * np.gcd.reduce(whole.astype(int), axis=1), 2 * noise)
        spacing = np.maximum(spacing, own * (self.units >= own[:, None]).mean(axis=1))
        distances = abs(near - row[:, None])
        # The density is that out to the second nearest value, and falls faster beyond the values' range.
        reach = np.sort(distances)[:, min(1, count - 1)]
        width = np.fmax.reduce(near, axis=1) - np.fmin.reduce(near, axis=1) + spacing
        chances = spacing / ((count + 1) * reach) * np.minimum(1.0, (1 + 8 / count**2) * width / reach)
        chances /= np.where(step < self.unit, count + 1, 1)
        # However unlike its column, a value of few digits is no great coincidence.
        chances = np.fmax(chances, own / abs(row) / (4 * count + 4))
        # Values that recur, such as codes and zeros, may go together, so their chance is taken jointly.
        same = distances <= noise[:, None]
        if (usual := same.any(axis=1) | (abs(row) <= noise)).any():
            each = np.log((same[usual].sum(axis=1) + 1) / (count + 2))
            joint = np.log((same[usual].all(axis=0).sum() + 1) / (count + 2))
            chances[usual] = np.exp(each * min(1.0, joint / each.sum()))
        # Grids, dilutions and replicates follow from the rows before.
        expected = np.array([last, 2 * last - before, last**2 / before])
        rounding = np.outer([0, 1, 1], 1.5 * step * (20 * step < abs(last - before)))
        is_regular = (abs(row - expected) <= noise + rounding).any(axis=0)
        return np.where(is_regular, np.maximum(chances, 0.5), chances).clip(1e-12, 1.0)
