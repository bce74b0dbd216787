"""Which well each chain starts in, and which it is in later.

Chains that all start in one well look mixed whether or not they ever leave it. So every well that could
move a mean gets some, in proportion to its mass exp(−U)·Π widths.
"""

import math

import numpy as np

from poisson_fem.analysis import PlainPotential
from poisson_fem.arrays import Flags, Floats, Integers
from poisson_fem.landscape.samples import Samples
from poisson_fem.landscape.search.scatter import drain
from poisson_fem.landscape.wells import Well
from poisson_fem.problem.bounds.shapes import is_convex
from poisson_fem.problem.problem import Problem
from poisson_fem.samplers.metric import PLAIN

GOLDEN = (math.sqrt(5) - 1) / 2


def is_stranded(problem: Problem, well: Well, path: Floats) -> bool:
    """Whether positions (times, d, chains) are too far from a well for its mass, and do not drain into it.

    Such chains are held in a well too high to be listed, which a convex loss does not have.
    """
    frame, potential = well.frame.in_metric(PLAIN), PlainPotential(problem)
    local = frame.axes.T @ (path[..., :256] - frame.origin[:, None])
    spread = local.std(axis=(0, 2))
    if not (well.mass * local.mean(axis=(0, 2)) ** 2 > 4 * spread**2).any() or is_convex(problem):
        return False
    ends = drain(potential, Samples.of(potential, path[-1, :, :4].T), float(spread.max())).ends
    return bool((np.abs(frame.to_local(ends.points)) > 3 * frame.widths).any())


def hold_chains(problem: Problem, eta: float, wells: list[Well]) -> Flags:
    """A step throws chains out of a well that it overshoots, unless it overshoots the others too."""
    longest = problem.sampler.dynamics.longest_step
    holds = np.array([eta < longest(well.frame.widths**-2 / problem.beta) for well in wells])
    return holds if holds.any() else ~holds


def starting_points(wells: list[Well], chains: int) -> Floats:
    """A chain's start depends on its index alone, and not on how many chains there are."""
    index = np.arange(chains)
    homes = np.searchsorted(np.cumsum([well.mass for well in wells])[:-1], index * GOLDEN % 1)
    # A light well gets one chain as soon as there are enough for its share of the variance to show.
    main, place = wells[0].frame, 0
    for k, well in enumerate(wells[1:], 1):
        leverage = 1 + ((main.to_local(well.frame.origin) / main.widths) ** 2).sum()
        place = max(place + 1, math.ceil(0.01 / (well.mass * leverage)))
        homes[place : place + 1] = k
    return np.stack([well.pool for well in wells])[homes, index % len(wells[0].pool)]


def nearest_well(wells: list[Well], points: Floats) -> Integers:
    """For points (..., d, m), the well whose Gaussian, without its mass, is highest at each."""
    small = np.min_scalar_type(len(wells)).type
    least, nearest = np.inf, np.zeros(points[..., 0, :].shape, small)
    for k, well in enumerate(wells):
        frame = well.frame
        turn, offsets = (frame.dual / frame.widths).T, points - frame.origin[:, None]
        scaled = turn @ offsets if len(turn) > 1 else turn[0, 0] * offsets  # NumPy is slow at 1 × 1
        score = np.einsum("...dm,...dm->...m", scaled, scaled) + 2 * np.log(frame.widths).sum()
        np.maximum(nearest, (score < least) * small(k), out=nearest)
        least = np.minimum(least, score)
    return nearest
