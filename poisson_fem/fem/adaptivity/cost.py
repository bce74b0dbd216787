"""What a round will take, from the counts of its quadrature points and the plan of its factorization."""

from typing import NamedTuple

import numpy as np

from poisson_fem.fem.elements.space import Space
from poisson_fem.fem.linear.fronts import plan_fronts

# Measured: a round spends as long on each point of its check as a factorization does on so many operations.
_WORK_OF_POINT = 7e4
_BOTH_FACTORS = 1.3  # over the check's alone
# The work that this much memory allows. It takes one core about a minute.
_USUAL_MEMORY, _USUAL_WORK = 4e9, 1.7e12


class Cost(NamedTuple):
    memory: float  # in bytes
    work: float  # in floating-point operations


def _cost_of_points(space: Space, arrays: int, effort: float) -> Cost:
    points = len(space.cells) * len(space.element.rule.weights)
    return Cost(8.0 * points * arrays, _WORK_OF_POINT * effort * points)


def cost_of(space: Space, arrays: int, limit: float, effort: float = 1.0) -> Cost:
    """With so many `arrays` at each point. Far from the memory `limit`, it may leave the factor out."""
    memory, work = _cost_of_points(space, arrays, effort)
    matrices = 8.0 * len(space.cells) * len(space.element.nodes) ** 2
    if memory > limit or (space.degrees is None and 30 * (memory + matrices) < limit):
        return Cost(memory, work)
    fronts = plan_fronts(space.unknowns, np.empty(0, int))
    sizes = np.diff(fronts.starts).astype(float)
    # The updates are gone before most of the arrays are made.
    memory = 8.0 * fronts.panels[-1] + max(memory, memory / 3 + 8.0 * fronts.updates[-1])
    return Cost(memory, work + _BOTH_FACTORS * (sizes**3 - (sizes - fronts.pivots) ** 3).sum() / 3)


def memory_allowing(work: float) -> float:
    """The limit under which so much work is done. A large factor's grows as the power 3/2 of its size."""
    share = work / _USUAL_WORK
    return _USUAL_MEMORY * min(share, share ** (2 / 3))


def most_cells(space: Space, arrays: int, limit: float, *, is_trunk: bool) -> float:
    """Like those of `space`, since each costs more in a larger mesh. A trunk's factor is left out."""
    memory = _cost_of_points(space, arrays, 1.0).memory
    return len(space.cells) * limit / (memory if is_trunk else cost_of(space, arrays, memory).memory)
