"""Every different batch with its chance, where there are few. Rows that are equal count as one."""

from typing import NamedTuple

import numpy as np

from poisson_fem.arrays import Floats
from poisson_fem.problem.evaluation import Evaluator
from poisson_fem.problem.problem import Problem

# By dimension. On a line, a grid for the batch's sum is quicker than a longer list.
MOST_BATCHES = {1: 128, 2: 5000}


class ListedBatches(NamedTuple):
    """`rows` has the different rows, and `shares` says how much of each batch each of them makes up."""

    rows: Evaluator
    shares: Floats
    chances: Floats


def listed_batches(problem: Problem) -> ListedBatches | None:
    """Every different batch of a noisy gradient, or None if there are too many to list."""
    most = MOST_BATCHES[problem.dimension]
    if len(np.unique(problem.table[:, 0])) > most:
        return None
    rows, copies = np.unique(problem.table, axis=0, return_counts=True)
    found = problem.sampler.estimator.batches(copies, most)
    return found and ListedBatches(
        Evaluator(problem.root, problem.dimension, problem.column_names, rows), *found
    )
