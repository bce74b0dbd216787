"""What decides whether SGLD can work on a problem: its wells, how slowly it mixes, and the largest step."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from poisson_fem.analysis import MOST_PARAMETERS, landscape_of, wells_lowest_first
from poisson_fem.arrays import Floats
from poisson_fem.errors import AccuracyError, LimitError, LossError, with_own_remedies
from poisson_fem.problem.bounds.shapes import is_convex
from poisson_fem.problem.problem import Problem
from poisson_fem.progress import progress_shown, report
from poisson_fem.result import Result
from poisson_fem.solvers.choice import solver_for
from poisson_fem.solvers.wells import solvable
from poisson_fem.stability.limit import stability_limit
from poisson_fem.stability.linearized import Linearized, linearized_modes
from poisson_fem.studies.check.constants import Constants, paper_constants
from poisson_fem.studies.check.masses import well_masses


@dataclass(frozen=True, eq=False)
class Check(Result, report="check.report", task="check"):
    """A problem's modes, barriers, spectral gap and stability limit, and the paper's constants.

    Where one is None, `notes` says why. With bounds, the landscape is the chain's, Jacobian included. Its
    points are given on the parameters' own scale, and its curvatures and directions on the chain's.
    With a preconditioner P, the curvatures are the eigenvalues of P∇²F, and the gap, the condition number and
    the constants are the preconditioned chain's.
    """

    problem: Problem = field(repr=False)
    modes: Floats
    """(k, d), lowest first."""
    levels: Floats
    """βF at each mode, above the lowest."""
    masses: Floats
    """Each well's share of ρ. Past three parameters it is Laplace's estimate."""
    curvatures: Floats
    """(k, d): the eigenvalues of ∇²F at each mode, ascending."""
    barriers: Floats | None
    """For each mode but the lowest, the climb in βF to a deeper well. Infinite if no pass was found."""
    saddles: Floats | None
    """(k − 1, d): where those passes are."""
    spectral_gap: float | None
    spectral_gap_error: float | None
    """Its bar, past three parameters. Up to three, the mesh finds it to a fixed tolerance."""
    stability_limit: float
    stability_reason: str
    constants: Constants | None
    """Of the paper's assumptions, local to the domain."""
    far_constants: Constants | None
    """The same, sampled far beyond the domain."""
    centre: Floats
    """Of the Gaussian that stands for the heaviest well: its mode, unless the mass lies far from that."""
    deviations: Floats
    """Each parameter's standard deviation in that Gaussian. A bounded one's is to first order."""
    condition_number: float
    """Its largest curvature over its smallest."""
    stiffest: Floats
    """The unit vector of the largest, which limits the step."""
    softest: Floats
    """The unit vector of the smallest, which sets the length of a run."""
    notes: tuple[str, ...]


@progress_shown()
@with_own_remedies
def check(problem: Problem) -> Check:
    """Find a problem's modes, barriers, spectral gap and stability limit, and the paper's constants.

    Parameters:
        problem: A `Problem`.

    Returns:
        `modes`, `masses`, `barriers`, `condition_number`, `spectral_gap`, `stability_limit` and `constants`.

    >>> found = pf.check(pf.Problem(["x"], "(x - 3)**2/2", beta=1))
    >>> found.modes.round(3), round(found.stability_limit, 3)
    (array([[3.]]), 2.0)
    """
    notes: list[str] = []
    is_many = isinstance(problem, Problem) and problem.dimension > MOST_PARAMETERS
    found = _searched(problem, notes) if is_many else _surveyed(solvable(problem))
    report("Solving for the spectral gap")
    try:
        solver = solver_for(problem)
        gap: float | None = float(solver.spectral_gap())
        gap_error = solver.spectral_gap_error()
    except (AccuracyError, LimitError, LossError) as refusal:
        gap = gap_error = None
        notes.append(f"No spectral gap is given. {refusal}")
    limit, main = stability_limit(problem), main_mode(problem, found["masses"])
    stiffest, softest = main.direction(-1), main.direction(0)
    space = problem.parameter_space
    found |= {key: space.constrain(found[key]) for key in ("modes", "saddles") if found[key] is not None}
    return Check(
        problem=problem,
        spectral_gap=gap,
        spectral_gap_error=gap_error,
        stability_limit=float(limit.eta),
        stability_reason=limit.reason,
        centre=space.constrain(main.point).copy(),
        deviations=abs(space.slopes(main.point)) * deviations_at(main),
        condition_number=float(main.curvatures[-1] / main.curvatures[0]),
        stiffest=stiffest,
        softest=softest,
        notes=tuple(notes),
        **found,
    )


def main_mode(problem: Problem, masses: Floats) -> Linearized:
    """Of wells that are about equally heavy, the lowest."""
    return linearized_modes(problem)[int(np.argmax(masses > 0.99 * masses.max()))]


def deviations_at(mode: Linearized) -> Floats:
    """Of the chain's coordinates, in the mode's Gaussian."""
    return np.sqrt(mode.axes**2 @ (1 / (mode.problem.beta * mode.curvatures)))


def _surveyed(problem: Problem) -> dict[str, Any]:
    modes, nowhere = landscape_of(problem).modes, np.full(problem.dimension, np.nan)
    saddles = [nowhere if mode.saddle_point is None else mode.saddle_point for mode in modes[1:]]
    local, far = paper_constants(problem)
    return {
        "modes": np.array([mode.point for mode in modes]),
        "levels": np.array([mode.level for mode in modes]),
        "masses": well_masses(problem),
        "curvatures": np.linalg.eigvalsh(np.array([mode.hessian for mode in modes])) / problem.beta,
        "barriers": np.array([mode.saddle_level - mode.level for mode in modes[1:]]),
        "saddles": np.reshape(saddles, (-1, problem.dimension)),
        "constants": local,
        "far_constants": far,
    }


def _searched(problem: Problem, notes: list[str]) -> dict[str, Any]:
    wells, metric = wells_lowest_first(problem), problem.sampler.metric
    # Without a smooth minimum, the well's Gaussian stands in for it.
    modes = np.array([well.minimum.points[0] if well.has_hessian else well.frame.origin for well in wells])
    curvatures = [
        np.linalg.eigvalsh(metric.hessians(well.minimum.hessians[0]))
        if well.has_hessian
        else np.sort(well.frame.in_metric(metric).widths ** -2)
        for well in wells
    ]
    levels = np.array([well.minimum.values[0] - wells[0].minimum.values[0] for well in wells])
    if not all(well.has_hessian for well in wells):
        notes.append(
            "A well has no minimum that a parabola describes: it has a kink or a flat floor, or falls into a "
            "neck that holds no mass. Its mode and curvatures are those of a Gaussian fitted to it."
        )
    elif not wells[0].is_at_minimum:
        notes.append(
            "The mass lies away from the mode. The centre, the sds and the directions describe the mass."
        )
    if not (is_lone := len(wells) == 1):
        climb = _straight_climb(problem, modes)
        notes.append(
            "No barriers are given, since passes are searched for in up to three dimensions. On straight "
            f"ways to a deeper well, βF climbs by up to {climb:.3g}, and the barriers are no higher."
        )
    if not is_convex(problem):
        notes.append(
            "No search in so many dimensions finds every well. List any that you know under `start`."
        )
    notes.append(
        "The paper's constants are not given: they are extremes over a domain, which sampled points cannot "
        "cover in more than three dimensions."
    )
    return {
        "modes": modes,
        "levels": levels,
        "masses": np.array([well.mass for well in wells]),
        "curvatures": np.array(curvatures) / problem.beta,
        "barriers": np.empty(0) if is_lone else None,
        "saddles": np.empty((0, problem.dimension)) if is_lone else None,
        "constants": None,
        "far_constants": None,
    }


def _straight_climb(problem: Problem, modes: Floats) -> float:
    """The highest, over the modes, on the straight way to the nearest earlier one."""
    climbs, along = [], np.linspace(0, 1, 65)[:, None]
    for k, mode in enumerate(modes[1:], 1):
        offsets = modes[:k] - mode
        heights = problem.mean_loss(mode + along * offsets[np.linalg.norm(offsets, axis=1).argmin()])
        climbs.append(np.nan_to_num(heights, nan=np.inf).max() - heights[0])
    return float(problem.beta * max(climbs))
