"""How far rounding can move a computed loss.

Each operation rounds its value v by up to ε|v|, and the loss f answers with the adjoint ∂f/∂v. So to first
order its error is at most ε Σ_v |v ∂f/∂v| (Wilkinson's running error bound).
"""

import numpy as np

from poisson_fem.arrays import EPSILON, Floats
from poisson_fem.problem.evaluation import Evaluator
from poisson_fem.problem.problem import Problem

# Terms cancel because of the formula's form, which a few rows show as well as all.
_ROWS = 16


class RoundingBound(Evaluator):
    def __init__(self, problem: Problem) -> None:
        table = problem.table[:: -(-problem.rows // _ROWS)]
        super().__init__(problem.root, problem.dimension, problem.column_names, table)

    def __call__(self, points: Floats) -> Floats:
        """For F at points (m, d)."""
        sums = np.zeros((len(points), len(self.table)))
        with np.errstate(all="ignore"):
            for some, rows, values in self._blocks(points):
                block = sums[some, rows]
                for node, adjoint in self._adjoints(values):
                    if node.args:
                        block += np.fmax(np.abs(adjoint * values[node]), 0.0)  # 0·∞ counts as 0
            return EPSILON / 2 * sums.mean(axis=1)
