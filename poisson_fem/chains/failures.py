"""Chains that fail as they run: caught running away, or lost to NaN."""

import math

import numpy as np

from poisson_fem.arrays import Floats
from poisson_fem.errors import Error, InputError, LossError, StabilityError, noted
from poisson_fem.landscape.refusals import undefined
from poisson_fem.landscape.wells import Well
from poisson_fem.problem.arguments import shown
from poisson_fem.problem.problem import Problem
from poisson_fem.stability.power_tails import POWER_TAILS, PowerTails
from sgld_kernels.chain.ensemble import Diverged


def _remedy(problem: Problem) -> str:
    return "Use a smaller step" + (", or a larger batch" if problem.is_noisy else "")


def refuse_runaway(problem: Problem, eta: float, wells: list[Well], starts: Floats, path: Floats) -> None:
    """Refuse a path (times, d, chains) that is absurdly far out."""
    centre = wells[0].frame.origin
    unit = math.sqrt(np.diag(problem.preconditioner_matrix).max())
    reach = unit * math.sqrt(2 * eta / problem.beta) + np.abs(starts - centre).max()
    reach += max(np.abs(well.frame.origin - centre).max() + unit * well.frame.widths.max() for well in wells)
    if (farthest := np.abs(path[-1] - centre[:, None]).max()) > 1e12 * reach:
        raise StabilityError(
            f"With η = {eta:g} the chains diverge: they are running away from the mode, and have come as far "
            f"as {farthest:.3g} from it. {_remedy(problem)}.",
            "eta",
        )


def not_finite(eta: float, label: str, tails: PowerTails | None) -> InputError:
    cause = f"The observable {shown(label)} is undefined or overflows at points that the chains visit"
    remedy = "Observe one that is finite for all values of the parameters, or use a smaller step."
    if tails:
        slower = "observe a function that grows more slowly and is defined everywhere"
        remedy = noted(f"At this step, {POWER_TAILS}", *tails.remedies, slower)
    return InputError(f"{cause} with η = {eta:g}. {remedy}", "observe")


def translated(problem: Problem, eta: float, lost: Diverged) -> Error:
    """Why a chain became NaN or infinite, judged from the last point at which it was finite."""
    point = lost.position[None]
    where = f"step {lost.step:,}, from {problem.parameter_space.describe(lost.position)}"
    loss, slope = problem.mean_loss(point)[0], problem.mean_gradient(point)
    is_huge = np.abs(point).max() > 1e15 or np.isinf(loss)
    if lost.step == 1 and not np.isfinite(slope).all():
        return LossError(
            f"The chains with η = {eta:g} cannot take {where}: the loss or its gradient is not finite there. "
            "Give another start.",
            "start",
        )
    if np.isnan(loss) and not is_huge:
        advice = undefined(problem.parameter_space, lost.position)
        return LossError(
            f"With η = {eta:g} a chain left the loss's domain before step {lost.step:,}. {advice} "
            "A smaller step makes such a move rarer."
        )
    if problem.sampler.dynamics.is_implicit and not is_huge:
        return StabilityError(
            f"With η = {eta:g} the implicit equation could not be solved at {where}. It has one smooth "
            "solution only if the loss has no kink and η·curvature stays above −1. Use a smaller step, or "
            "the euler scheme.",
            "eta",
        )
    return StabilityError(
        f"With η = {eta:g} a chain diverged: it became infinite or undefined at {where}. {_remedy(problem)}, "
        "or a start nearer to the mode, and check that the loss grows in every direction.",
        "eta",
    )
