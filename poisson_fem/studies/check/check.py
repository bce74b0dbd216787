"""What decides whether SGLD can work on a problem: its wells, how slowly it mixes, and the largest step."""

from dataclasses import dataclass, field

import numpy as np

from poisson_fem.analysis import landscape_of
from poisson_fem.arrays import Floats
from poisson_fem.errors import AccuracyError, LimitError, with_own_remedies
from poisson_fem.problem.problem import Problem
from poisson_fem.progress import report
from poisson_fem.result import Result
from poisson_fem.solvers.poisson.gap import spectral_gap
from poisson_fem.solvers.wells import solvable
from poisson_fem.stability.limit import stability_limit
from poisson_fem.studies.check.constants import Constants, paper_constants
from poisson_fem.studies.check.masses import well_masses


@dataclass(frozen=True, eq=False)
class Check(Result, report="check.report", task="check"):
    """A problem's modes, barriers, spectral gap and stability limit, and the paper's constants."""

    problem: Problem = field(repr=False)
    modes: Floats
    """(k, d), lowest first."""
    levels: Floats
    """βF at each mode, above the lowest."""
    masses: Floats
    """Each well's share of ρ."""
    curvatures: Floats
    """(k, d): the eigenvalues of ∇²F at each mode, ascending."""
    barriers: Floats
    """For each mode but the lowest, the climb in βF to a deeper well. Infinite if no pass was found."""
    saddles: Floats
    """(k − 1, d): where those passes are."""
    spectral_gap: float | None
    """None if it is refused, and `notes` then says why."""
    stability_limit: float
    stability_reason: str
    constants: Constants
    """Of the paper's assumptions, local to the domain."""
    far_constants: Constants
    """The same, sampled far beyond the domain."""
    notes: tuple[str, ...]


@with_own_remedies
def check(problem: Problem) -> Check:
    """Find a problem's modes, barriers, spectral gap and stability limit, and the paper's constants.

    Parameters:
        problem: A `Problem` with one to three parameters.

    Returns:
        `modes`, `masses`, `barriers`, `spectral_gap`, `stability_limit` and `constants`.

    >>> found = pf.check(pf.Problem(["x"], "(x - 3)**2/2", beta=1))
    >>> found.modes.round(3), round(found.stability_limit, 3)
    (array([[3.]]), 2.0)
    """
    modes = landscape_of(solvable(problem)).modes
    notes = []
    report("Solving for the spectral gap")
    try:
        gap: float | None = float(spectral_gap(problem))
    except (AccuracyError, LimitError) as refusal:
        gap = None
        notes.append(f"No spectral gap is given. {refusal}")
    limit, nowhere = stability_limit(problem), np.full(problem.dimension, np.nan)
    saddles = [nowhere if mode.saddle_point is None else mode.saddle_point for mode in modes[1:]]
    local, far = paper_constants(problem)
    return Check(
        problem=problem,
        modes=np.array([mode.point for mode in modes]),
        levels=np.array([mode.level for mode in modes]),
        masses=well_masses(problem),
        curvatures=np.linalg.eigvalsh(np.array([mode.hessian for mode in modes])) / problem.beta,
        barriers=np.array([mode.saddle_level - mode.level for mode in modes[1:]]),
        saddles=np.reshape(saddles, (-1, problem.dimension)),
        spectral_gap=gap,
        stability_limit=float(limit.eta),
        stability_reason=limit.reason,
        constants=local,
        far_constants=far,
        notes=tuple(notes),
    )
