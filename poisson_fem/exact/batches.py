"""Every different batch with its chance, where there are few. Rows that are equal count as one."""

import itertools
import math
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln, softmax

from poisson_fem.arrays import Floats
from poisson_fem.problem.evaluation import Evaluator
from poisson_fem.problem.problem import Problem

# By dimension. On a line, a grid for the batch's sum is quicker than a longer list.
MOST_BATCHES = {1: 128, 2: 5000}
_NEVER = 1e-60


class Batches(NamedTuple):
    """`rows` has the different rows, and `shares` says how much of each batch each of them makes up."""

    rows: Evaluator
    shares: Floats
    chances: Floats


def listed_batches(problem: Problem) -> Batches | None:
    """Of a problem whose batch gradient is random."""
    size, most = problem.batch_size or 1, MOST_BATCHES[problem.dimension]
    if len(np.unique(problem.table[:, 0])) > most:
        return None
    rows, copies = np.unique(problem.table, axis=0, return_counts=True)
    # A large batch without replacement is known by the rows that it leaves out.
    drawn, kinds = size if problem.replace else min(size, problem.rows - size), len(rows)
    ranges = np.minimum(drawn, drawn if problem.replace else copies) + np.ones(kinds, int)
    if kinds <= 4 and np.prod(ranges[order := np.argsort(copies)][:-1], dtype=float) < 1e5:
        counts = np.zeros((np.prod(ranges[order[:-1]]), kinds), int)
        counts[:, order[:-1]] = np.indices(ranges[order[:-1]].tolist()).reshape(kinds - 1, -1).T
        counts[:, order[-1]] = drawn - counts.sum(axis=1)
        counts = counts[counts.min(axis=1) >= 0]
    elif min(drawn, kinds - 1) <= 20 and math.comb(kinds + drawn - 1, drawn) <= most:
        batches = itertools.combinations_with_replacement(range(kinds), drawn)
        counts = np.array([np.bincount(batch, minlength=kinds) for batch in batches])
    else:
        return None
    if problem.replace:
        logs = counts * np.log(copies) - gammaln(counts + 1)
    else:
        counts = counts[(counts <= copies).all(axis=1)]
        logs = -gammaln(counts + 1) - gammaln(copies - counts + 1)
    chances = softmax(logs.sum(axis=1))
    counts, chances = counts[chances > _NEVER], chances[chances > _NEVER]
    shares = (counts if drawn == size else copies - counts) / size
    evaluator = Evaluator(problem.root, problem.dimension, problem.column_names, rows)
    return Batches(evaluator, shares, chances) if len(chances) <= most else None
