"""Chains that have no stationary law: foreseen at a mode, caught running away, or lost to NaN."""

import math

import numpy as np

from poisson_fem.arrays import Floats
from poisson_fem.errors import Error, LossError, StabilityError
from poisson_fem.landscape.refusals import undefined
from poisson_fem.problem.problem import Problem
from poisson_fem.validation.chain_wells import Well, place_of
from poisson_fem.validation.linearized import amplification, batch_variance_factor
from sgld_kernels.ensemble import Diverged
from sgld_kernels.schemes import SCHEMES


def _remedy(problem: Problem) -> str:
    return "Use a smaller step" + (", or a larger batch" if problem.is_noisy else "")


def _row_curvatures(problem: Problem, well: Well, axis: int, length: float) -> Floats:
    """Second differences of each row's loss along an axis."""
    offset = length * well.frame.axes[:, axis]
    losses = problem.row_losses(well.frame.origin + np.outer([-1, 0, 1], offset))
    return np.array([1.0, -2.0, 1.0]) @ losses / length**2


def refuse_unstable(problem: Problem, eta: float, wells: list[Well]) -> None:
    """Refuse a step that does not shrink the mean square along a heavy well's stiffest axis.

    Just past that limit, growth is too slow for a run to show it.
    """

    def grows(curvature: float, variance: float = 0.0) -> bool:
        change = amplification(problem.scheme, np.array([-eta * curvature]))[0][0]
        return curvature > 0 and change * (2 + change) + eta**2 * variance >= 0

    for well in (well for well in wells if well.mass > 0.01):
        axis = int(well.curvatures.argmax())
        curvature, variance = float(well.curvatures[axis]), 0.0
        noise = math.sqrt(2 * eta / problem.beta)
        # The tip of a rounded kink is narrower than the noise, and does no harm.
        if grows(curvature) and not _row_curvatures(problem, well, axis, noise).mean() > curvature / 2:
            continue
        factor = batch_variance_factor(problem)
        if factor and eta * curvature * (1 + factor * problem.rows) >= 2:
            near, far = (_row_curvatures(problem, well, axis, k * well.frame.widths[axis]) for k in (3, 300))
            if np.abs(near - far).mean() < 0.01 * np.abs(near).mean():  # the rows are quadratic
                variance = factor * float(far.var())
        if grows(curvature, variance):
            limit = 2 * curvature / (curvature**2 + variance)
            raise StabilityError(
                f"η = {eta:g} is past the stability limit: the chains diverge from the mode at "
                f"{place_of(problem, well.frame.origin)}, where the curvature is "
                f"{curvature:.4g}{' and varies between batches' if variance else ''}. "
                f"{_remedy(problem)}: η must stay well below {limit:.4g}.",
                "eta",
            )


def refuse_runaway(problem: Problem, eta: float, wells: list[Well], starts: Floats, path: Floats) -> None:
    """Refuse a path (times, d, chains) that is absurdly far out, or far out and leaving exponentially."""
    centre = wells[0].frame.origin
    reach = math.sqrt(2 * eta / problem.beta) + np.abs(starts - centre).max()
    reach += max(np.abs(well.frame.origin - centre).max() + well.frame.widths.max() for well in wells)
    middle, last = (np.abs(path[k] - centre[:, None]).max(axis=0) / reach for k in (len(path) // 2, -1))
    if last.max() > 1e12 or (len(last) >= 16 and np.mean(last > np.maximum(100, 8 * middle)) > 0.5):
        raise StabilityError(
            f"With η = {eta:g} the chains diverge: they are running away from the mode, and have come as far "
            f"as {last.max() * reach:.3g} from it. {_remedy(problem)}.",
            "eta",
        )


def translated(problem: Problem, eta: float, lost: Diverged) -> Error:
    """Why a chain became NaN or infinite, judged from the last point at which it was finite."""
    point = lost.position[None]
    where = f"step {lost.step:,}, from {place_of(problem, lost.position)}"
    loss, slope = problem.mean_loss(point)[0], problem.mean_gradient(point)
    is_huge = np.abs(point).max() > 1e15 or np.isinf(loss)
    if lost.step == 1 and not np.isfinite(slope).all():
        return LossError(
            f"The chains with η = {eta:g} cannot take {where}: the loss or its gradient is not finite there. "
            "Give another start.",
            "start",
        )
    if np.isnan(loss) and not is_huge:
        advice = undefined(problem.parameters[:6], lost.position[:6])
        return LossError(
            f"With η = {eta:g} a chain left the loss's domain before step {lost.step:,}. {advice} "
            "A smaller step makes such a move rarer."
        )
    if SCHEMES[problem.scheme].is_implicit and not is_huge:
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
