"""The mesh study: the error of each μ_k against cell size, against degree, and against truncation level."""

from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any

import numpy as np

from poisson_fem.arrays import Floats
from poisson_fem.errors import Error, InputError, with_own_remedies
from poisson_fem.execution.checkpoint import Place
from poisson_fem.execution.executors import checked_executor, running
from poisson_fem.options import MEMORY_LIMIT, MeshStudyOptions
from poisson_fem.problem.arguments import shown, whole
from poisson_fem.problem.observable import Observable
from poisson_fem.problem.problem import Problem
from poisson_fem.progress import progress_shown
from poisson_fem.result import Result
from poisson_fem.solvers.choice import tabulating_solver
from poisson_fem.solvers.mesh import settings
from poisson_fem.solvers.wells import solvable
from poisson_fem.studies.mesh.errors import NORMS
from poisson_fem.studies.mesh.orders import Sweep, predicted_orders
from poisson_fem.studies.mesh.plan import SweepPlan
from poisson_fem.studies.mesh.sweeps import Sweeper


@dataclass(frozen=True, eq=False)
class MeshStudy(Result, report="mesh.report", task="mesh-study"):
    """Tables by norm ("L1", "L2", "H1") hold one entry for each k = 0..order, and NaN or "" for k = 0.

    Errors are relative to `scales`. `exact[k]` is the label of the answer that was given for μ_k, or None
    where the reference is a solve of `reference_degree`. `doubted` lists the given answers that a fine
    solve contradicts. `by_size.values` are relative to the first mesh's cells.
    """

    problem: Problem
    order: int
    degree: int
    cell_type: str
    exact: tuple[str | None, ...]
    doubted: tuple[int, ...]
    reference_degree: int
    boundary_level: float
    scales: dict[str, Floats]
    by_size: Sweep
    by_degree: Sweep
    by_level: Sweep

    @property
    def rates(self) -> dict[str, Floats]:
        """The fitted orders in the cell size: NaN where fewer than three errors are above their floor."""
        return self._table(lambda norm, k: self.by_size.fit(norm, k).slope)

    @property
    def predicted(self) -> dict[str, Floats]:
        return predicted_orders(self.problem, self.order, self.degree)

    @property
    def verdicts(self) -> dict[str, list[str]]:
        return {
            norm: ["", *(self.by_size.verdict(norm, k, orders[k]) for k in range(1, self.order + 1))]
            for norm, orders in self.predicted.items()
        }

    @property
    def degree_gains(self) -> dict[str, Floats]:
        """The factor by which one more degree divides the error."""
        sizes = np.exp(-self.by_degree.values)
        return self._table(lambda norm, k: np.exp(self.by_degree.fit(norm, k, sizes).slope))

    @property
    def level_rates(self) -> dict[str, Floats]:
        """c in error ∝ exp(−c·level). With light tails it rises towards 1 in L¹, and ½ in L² and H¹."""
        return self._table(lambda norm, k: self.by_level.fit(norm, k, np.exp(-self.by_level.values)).slope)

    def _table(self, entry: Callable[[str, int], float]) -> dict[str, Floats]:
        return {norm: np.array([np.nan, *(entry(norm, k + 1) for k in range(self.order))]) for norm in NORMS}


@progress_shown()
@with_own_remedies
def mesh_study(
    problem: Problem,
    order: int = MeshStudyOptions.order.default,
    degree: int = MeshStudyOptions.degree.default,
    *,
    mesh: Any = None,
    exact: Any = None,
    meshes: int | None = None,
    tol: float | None = None,
    cut: float | None = None,
    memory_limit: float = MEMORY_LIMIT,
    executor: Executor | None = None,
    checkpoint: Place = None,
) -> MeshStudy:
    """Measure the finite elements' orders of convergence, as each edge is cut into 1, 2, 3, 4, … pieces.

    Parameters:
        problem, order, tol, cut, memory_limit: As for `solve`. Here `tol` and `cut` only set the domain.
        degree: The elements' degree as the cells shrink.
        mesh: The first mesh, less its cells far above the mass. By default, the solver's own.
        exact: Formulas or NumPy-style functions for some μ_k, up to their constants, as a dict by k or a list
            from μ_1 on. The other terms are held against a solve of high degree.
        meshes: How many, from 3 to 16. By default, until the orders are plain or a budget is spent.
        executor, checkpoint: As for `step_size_study`.

    Returns:
        `rates`, `predicted` and `verdicts` by norm and k, and the errors behind them.

    >>> study = pf.mesh_study(pf.Problem(["x"], "x**4/4", beta=1), order=1, degree=2)
    >>> study.rates["L2"][1:].round()
    array([3.])
    """
    checked_executor(executor)
    dimension = solvable(tabulating_solver(problem).problem).dimension
    order = settings.checked_order(whole(order, "order", 1), dimension)
    answers = checked_exact(exact, problem, order)
    plan = SweepPlan(problem, order, degree, meshes, mesh=mesh, tol=tol, cut=cut, memory_limit=memory_limit)
    with running(executor, checkpoint) as run:
        sweeper = Sweeper(plan, answers, run)
        return MeshStudy(
            problem,
            order,
            plan.degree,
            plan.cell_type,
            (None, *(answer.label if answer else None for answer in answers)),
            sweeper.doubted,
            plan.reference.degree,
            plan.boundary_level,
            {norm: np.append(np.nan, row) for norm, row in zip(NORMS, sweeper.scales, strict=True)},
            sweeper.by_size(),
            sweeper.by_degree(),
            sweeper.by_level(),
        )


def checked_exact(exact: Any, problem: Problem, order: int) -> tuple[Observable | None, ...]:
    if not isinstance(exact, Mapping):
        exact = dict(enumerate(exact if isinstance(exact, list | tuple) else [exact], 1))
    answers: list[Observable | None] = [None] * order
    for key, spec in exact.items():
        if str(key) not in map(str, range(1, order + 1)):
            raise InputError(
                f"exact has an entry for k = {shown(key)}, but the study has μ_1 to μ_{order}. "
                "Number them from 1, or raise the order.",
                "exact",
            )
        spec = str(spec) if type(spec) in (int, float) else spec  # a term that vanishes is given as 0
        try:
            answers[int(key) - 1] = None if spec is None else problem.observable(spec)
        except Error as error:
            raise error.after(f"In the exact μ_{key}:", "exact") from None
    return tuple(answers)
