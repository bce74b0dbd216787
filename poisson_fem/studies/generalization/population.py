"""Where data sets come from: a table's rows, drawn independently, or a user's sampler.

F is the population's mean of the f that a data set of n rows has, with that n in its prior. A short table
gives F exactly. Otherwise each data set gets fresh test rows, whose noise is part of the sets' scatter.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from poisson_fem.arrays import Floats, Integers
from poisson_fem.errors import Error, InputError
from poisson_fem.problem.arguments import shown
from poisson_fem.problem.data.rows import as_table
from poisson_fem.problem.language import algebra, documents
from poisson_fem.problem.problem import Problem
from sgld_kernels.expression import graph

Sampler = Callable[[np.random.Generator, int], Any]

_MOST_WHOLE = {1: 4096, 2: 256, 3: 256}  # distinct rows of a table that is summed whole, by dimension
_TEST_ROWS = 256
_SAMPLED_ROWS = 20_000  # that stand in for a sampler where a table is needed
_REPEATS, _MOST_REPEATED_ROWS = 200, 2_000_000
# The draws of one size are picked from so many candidates. If those hold too many rows, each has only a few.
_CANDIDATES, _CANDIDATE_ROWS, _FEW_CANDIDATES = 3000, 200_000, 8


class Tests(NamedTuple):
    """Test set t is `rows[picks[t]]`, weighted by `shares`. It is a random sample, unless it `is_whole`."""

    rows: Floats
    picks: Integers
    shares: Floats
    is_whole: bool


class Draws(NamedTuple):
    """The distinct data sets with their tests, and for each draw the indices of its data and test sets.

    Means over the draws take their `weights`. `guesses` are those of `importance`, less the candidates' mean.
    """

    tables: list[Floats]
    tests: list[Tests]
    which: Integers
    weights: Floats
    guesses: Floats


@dataclass(frozen=True, eq=False)
class Population:
    """`table` is the problem's, or a large sample from the `sampler`."""

    problem: Problem
    sampler: Sampler | None
    table: Floats
    whole: Tests | None

    @classmethod
    def of(cls, problem: Problem, sampler: Any, rng: np.random.Generator) -> "Population":
        if not problem.column_names:
            raise InputError(
                "The loss uses no data, so there is no gap to measure. Give data, and use its columns in the "
                "loss; with a sampler, one row will do.",
                "data",
            )
        if sampler is not None:
            if not callable(sampler):
                raise InputError(
                    f"sampler must be a function (rng, n) -> columns, not {shown(sampler)}.", "sampler"
                )
            return cls(problem, sampler, _sampled(problem, sampler, rng, _SAMPLED_ROWS), None)
        rows, counts = np.unique(problem.table, axis=0, return_counts=True)
        whole = Tests(rows, np.arange(len(rows))[None], counts / counts.sum(), True)
        return cls(
            problem, None, problem.table, whole if len(rows) <= _MOST_WHOLE[problem.dimension] else None
        )

    def rows(self, rng: np.random.Generator, count: int) -> Floats:
        if self.sampler is None:
            return self.table[rng.integers(len(self.table), size=count)]
        return _sampled(self.problem, self.sampler, rng, count)

    def _tables(self, rng: np.random.Generator, count: int, size: int) -> Floats:
        # A sampler is asked for one data set at a time, since it may order or balance its rows.
        if self.sampler is None:
            return self.rows(rng, count * size).reshape(count, size, -1)
        return np.array([self.rows(rng, size) for _ in range(count)])

    def probes(self, rng: np.random.Generator) -> Floats:
        """Rows over which to take a supremum."""
        return self.whole.rows if self.whole else np.unique(self.rows(rng, _TEST_ROWS), axis=0)

    def affordable(self, rng: np.random.Generator, size: int, solves: int) -> int:
        """A number of draws that needs about so many solves: far more, if a trial shows that they repeat."""
        if 2 * len({in_order(self.rows(rng, size)).tobytes() for _ in range(solves)}) > solves:
            return solves
        rows = size + (0 if self.whole else _TEST_ROWS)
        return max(solves, min(_REPEATS * solves, _MOST_REPEATED_ROWS // rows))

    def draws(
        self,
        rng: np.random.Generator,
        size: int,
        count: int,
        importance: Callable[[Floats], tuple[Floats, Floats]],
    ) -> Draws:
        """Each draw is one of several candidates, picked in proportion to their `importance`."""
        candidates = min(_CANDIDATES // count, max(_CANDIDATE_ROWS // (count * size), _FEW_CANDIDATES))
        places: dict[bytes, int] = {}
        tables: list[Floats] = []
        held_out: list[list[Floats]] = []
        which, weights = np.zeros((count, 2), int), np.ones(count)
        guesses = np.zeros((count, 2))
        for draw in range(count):
            if candidates > 1:
                offered = self._tables(rng, candidates, size)
                chances, guessed = importance(offered)
                pick = rng.choice(candidates, p=chances / chances.sum())
                table, weights[draw] = in_order(offered[pick]), chances.mean() / chances[pick]
                guesses[draw] = guessed[pick], guessed.mean()
            else:
                table = in_order(self.rows(rng, size))
            which[draw, 0] = place = places.setdefault(table.tobytes(), len(places))
            if place == len(tables):
                tables.append(table)
                held_out.append([])
            if not self.whole:
                which[draw, 1] = len(held_out[place])
                held_out[place].append(self.rows(rng, _TEST_ROWS))
        tests = [self.whole or _pooled(each) for each in held_out]
        return Draws(tables, tests, which, weights, guesses[:, 0] - guesses[:, 1].mean())


def in_order(table: Floats) -> Floats:
    """The rows sorted, since their order does not matter to the chain's law."""
    return table[np.lexsort(table.T)]


def at_size(problem: Problem, table: Floats, size: int) -> Problem:
    """The problem on all of `table`, with the prior and the β that a data set of `size` rows has."""
    # What is taken from the mode must come from the whole table, and not from the one row.
    tuned = {"control_variates": problem.control_variates, "preconditioner": problem.preconditioner}
    document = problem.changed(batch_size=None, **dict.fromkeys(tuned)).with_table(table[:1]).to_document()
    root = documents.decode(document["nodes"], problem.dimension, problem.column_names)
    sampler = problem.sampler
    is_drawn = sampler.dynamics.accepts_noise and not sampler.estimator.exhausts(size)
    document["tuned"] = {}
    document["settings"] |= {
        **tuned,
        "beta": size if problem.beta_follows_rows else problem.beta,
        "batch_size": sampler.estimator.size if is_drawn else None,
        "replace": True,
    }
    nodes = documents.encode(algebra.substitute(root, graph.ROWS, algebra.number(size)))
    return Problem.from_document(document | {"nodes": nodes, "rows": len(table), "data": table})


def _pooled(tables: list[Floats]) -> Tests:
    rows = np.concatenate(tables)
    # Each row as one item, which sorts far faster than axis=0 does.
    items = rows.view(f"V{rows.strides[0]}").ravel() if rows.shape[1] > 1 else rows.ravel()
    _, firsts, picks = np.unique(items, return_index=True, return_inverse=True)
    return Tests(rows[firsts], picks.reshape(len(tables), -1), np.full(_TEST_ROWS, 1 / _TEST_ROWS), False)


def _sampled(problem: Problem, sampler: Sampler, rng: np.random.Generator, count: int) -> Floats:
    try:
        columns = sampler(rng, count)
    except Exception as error:
        raise InputError(
            f"sampler(rng, {count}) raised {type(error).__name__}: {error}. It must take a NumPy "
            "Generator and a number of rows, and return named columns.",
            "sampler",
        ) from error
    try:
        table = as_table(columns, problem.column_names, problem.labels)
    except Error as error:
        raise InputError(f"sampler(rng, {count}) gave unusable columns. {error}", "sampler") from None
    if len(table) != count:
        raise InputError(f"sampler(rng, {count}) gave {len(table):,} rows. It must give {count}.", "sampler")
    return table
