"""Chains that have no stationary law: foreseen at a mode, caught running away, or lost to NaN."""

import math
from weakref import WeakKeyDictionary

import numpy as np

from poisson_fem.arrays import Floats
from poisson_fem.errors import Error, LossError, StabilityError
from poisson_fem.landscape.refusals import undefined
from poisson_fem.problem.problem import Problem
from poisson_fem.validation.chain_wells import Well, place_of
from poisson_fem.validation.linearized import amplification, batch_variance_factor
from sgld_kernels.chain.ensemble import Diverged
from sgld_kernels.schemes import SCHEMES

_MOST_HESSIAN_VALUES = 10**7

_noise_limits: WeakKeyDictionary[Problem, float] = WeakKeyDictionary()


def _remedy(problem: Problem) -> str:
    return "Use a smaller step" + (", or a larger batch" if problem.is_noisy else "")


def refuse_unstable(problem: Problem, eta: float, wells: list[Well]) -> None:
    """Refuse a step past the limit at a heavy well. Just past it, growth is too slow for a run to show."""
    for well in (well for well in wells if well.mass > 0.01):
        frame, axis = well.frame, well.curvatures.argmax()
        curvature, noise = well.curvatures[axis], math.sqrt(2 * eta / problem.beta)
        change = amplification(problem.scheme, np.array([-eta * curvature]))[0][0]
        if curvature > 0 and change * (2 + change) >= 0:
            # The tip of a rounded kink is narrower than the noise, and does no harm.
            losses = problem.mean_loss(frame.origin + np.outer([-noise, 0, noise], frame.axes[:, axis]))
            if np.diff(losses, 2)[0] > curvature * noise**2 / 2:
                raise StabilityError(
                    f"η = {eta:g} is past the stability limit of {2 / curvature:.4g}: the chains diverge "
                    f"from the mode at {place_of(problem, frame.origin)}, where the curvature is "
                    f"{curvature:.4g}. Use a step well below that limit.",
                    "eta",
                )
    if problem not in _noise_limits:
        _noise_limits[problem] = _mean_square_limit(problem, wells[0])
    if eta >= _noise_limits[problem]:
        raise StabilityError(
            f"η = {eta:g} is past the stability limit of {_noise_limits[problem]:.4g}, at which the batches' "
            f"random curvatures make the chains' variance diverge. {_remedy(problem)}.",
            "eta",
        )


def _mean_square_limit(problem: Problem, well: Well) -> float:
    """Where M ↦ E (I − ηH_ζ) M (I − ηH_ζ) expands, if each row's loss is quadratic, and else infinity.

    That is 1 over the largest eigenvalue of E H_ζ M H_ζ relative to HM + MH, found by power iteration.
    """
    frame, factor, d = well.frame, batch_variance_factor(problem), problem.dimension
    if not factor or problem.rows * d * d > _MOST_HESSIAN_VALUES or well.curvatures.min() <= 0:
        return math.inf
    moves = (frame.axes * frame.widths).T
    centre, near, far = problem.row_gradients(frame.origin + np.outer([0, 1, -300], moves.sum(axis=0)))
    if not np.abs(300 * (near - centre) + far - centre).max() < 1e-3 * np.abs(far - centre).max():
        return math.inf
    slopes = (problem.row_gradients(frame.origin + moves) - centre) @ frame.axes
    hessians = np.ascontiguousarray((slopes / frame.widths[:, None, None]).transpose(1, 0, 2))
    sums, products = (each.outer(well.curvatures, well.curvatures) for each in (np.add, np.multiply))
    moments, rate = np.eye(d), 0.0
    for _ in range(50):
        mean = hessians.reshape(-1, d).T @ (moments @ hessians).reshape(-1, d) / problem.rows
        image = factor * mean + (1 - factor) * products * moments
        rate, previous = (moments * image).sum() / (moments * sums * moments).sum(), rate
        if rate < previous * (1 + 1e-5):
            break
        moments = image / sums / rate
    return 1 / rate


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
