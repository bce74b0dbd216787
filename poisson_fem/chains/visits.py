"""The wells that a run visits too seldom to weigh, and what the chain's law may give them."""

import math
from typing import NamedTuple

import numpy as np

from poisson_fem.chains.statistics import Statistics
from poisson_fem.chains.wells import hold_chains, nearest_well
from poisson_fem.landscape.wells import Well
from poisson_fem.problem.problem import Problem

_ENOUGH_STAYS = 12  # they give a well's weight to about 1/sqrt(12), or 30%
_UNMET_STAYS = 5  # a run that is due more than these has one, 99 times in 100
_LIGHT = 0.01  # a heavier well is missed at ρ's own mass, and has chains from the start


class Unvisited(NamedTuple):
    """It has this `share` of the run's positions."""

    well: Well
    share: float
    highest_mass: float


def unvisited_wells(problem: Problem, eta: float, wells: list[Well], kept: Statistics) -> list[Unvisited]:
    wells = wells + [each.in_metric(problem.sampler.metric) for each in wells[0].faint]
    if len(wells) == 1:
        return []
    homes, found = nearest_well(wells, kept.record.snapshots[:, : problem.dimension]), []
    for k in np.flatnonzero(hold_chains(problem, eta, wells)):
        well, inside = wells[k], homes == k
        if np.count_nonzero(inside[0]) + np.count_nonzero(inside[1:] > inside[:-1]) < _ENOUGH_STAYS:
            most = well.mass
            if k and well.mass < _LIGHT:
                unmet = _UNMET_STAYS * _stay(problem, eta, wells[0], well) / (kept.chains * kept.steps)
                most = min(highest_mass(problem, eta, wells[0], well), unmet) if unmet > most else most
            found.append(Unvisited(well, float(inside.mean()), most))
    return found


def _stay(problem: Problem, eta: float, main: Well, well: Well) -> float:
    """Kramers's time in steps, over the barrier on the straight way back. A step only hastens the escape."""
    way = main.frame.origin - well.frame.origin
    levels = problem.beta * problem.mean_loss(well.frame.origin + np.outer(np.linspace(0, 1, 129), way))
    relaxation = problem.beta * well.frame.widths.max() ** 2 / problem.sampler.dynamics.euler_step(eta)
    return max(2 * math.pi * relaxation, 1) * math.exp(np.fmin(levels.max() - levels[0], 300))


def highest_mass(problem: Problem, eta: float, main: Well, well: Well) -> float:
    """What a light well may hold in the chain's law, which no run shows unless it crosses to there.

    On the way, batch noise of ν times the Gaussian's variance divides the slope of U by 1 + ν. That is the
    first order in η. The second is within the barrier times (ηλ/2 + ν)², and at ηλ = 1 can level the wells.
    """
    way, h = well.frame.origin - main.frame.origin, problem.sampler.dynamics.euler_step(eta)
    points = main.frame.origin + np.outer(np.linspace(0, 1, 33), way)
    rises = np.nan_to_num(np.diff(problem.beta * problem.mean_loss(points)), posinf=0, neginf=0)
    length = np.linalg.norm(main.frame.to_local(points[-1:]))
    noise = problem.gradient_noise(points[2::4], way[:, None] / length)[:, 0]
    heats = np.nan_to_num(h * problem.beta * noise / 2).repeat(4)
    stiffness = max(((way @ each.frame.dual / each.frame.widths) ** 2).sum() for each in (main, well))
    second = min(h * stiffness / (2 * problem.beta * length**2) + heats.max(), 1) ** 2
    gain = rises @ (heats / (1 + heats)) + second * rises.clip(0).sum()
    return max(well.mass, math.exp(min(math.log(well.mass) + gain, -math.log(2))))
