"""The mesh study: the error of each μ_k against cell size, against degree, and against truncation level."""

from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any

import numpy as np

from poisson_fem.arrays import Floats
from poisson_fem.errors import LARGER, Error, InputError, Remedy, blaming, setting, with_own_remedies
from poisson_fem.execution.checkpoint import Place
from poisson_fem.execution.executors import checked_executor, running
from poisson_fem.fem.elements.space import CHECK_DEGREES
from poisson_fem.options import MEMORY_LIMIT, MeshStudyOptions
from poisson_fem.problem.arguments import checked, shown, whole
from poisson_fem.problem.observable import Observable
from poisson_fem.problem.problem import Problem
from poisson_fem.progress import progress_shown
from poisson_fem.result import Result
from poisson_fem.solvers.choice import tabulating_solver
from poisson_fem.solvers.mesh import settings
from poisson_fem.solvers.mesh.norms import NORMS
from poisson_fem.studies.mesh.orders import Sweep
from poisson_fem.studies.mesh.plan import SweepPlan
from poisson_fem.studies.mesh.subject import of_right_side, of_terms
from poisson_fem.studies.mesh.sweeps import Sweeper


@dataclass(frozen=True, eq=False)
class MeshStudy(Result, report="mesh.report", task="mesh-study"):
    """Tables by norm ("L1", "L2", "H1") hold one entry for each k = 0..order, and NaN or "" for k = 0.

    Errors are relative to `scales`. `exact[k]` is the label of the answer that was given for μ_k, or None
    where the reference is a solve of `reference_degree`. `doubted` lists the given answers that a fine
    solve contradicts. `by_size.values` are relative to the first mesh's cells. With a `right_side`,
    u takes the place of μ_1, and `boundary` has the formula on each part, if there is a boundary.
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
    right_side: str | None
    boundary: dict[str, str] | None
    predicted: dict[str, Floats]

    @property
    def rates(self) -> dict[str, Floats]:
        """The fitted orders in the cell size: NaN where fewer than three errors are above their floor."""
        return self._table(lambda norm, k: self.by_size.fit(norm, k).slope)

    @property
    def verdicts(self) -> dict[str, list[str]]:
        return {
            norm: ["", *(self.by_size.verdict(norm, k, orders[k]) for k in range(1, self.order + 1))]
            for norm, orders in self.predicted.items()
        }

    @property
    def missed_orders(self) -> list[str]:
        """A sentence for each order that is missed or unresolved, and for each doubted answer."""
        names = ["", *(["u"] if self.right_side else [f"μ_{k}" for k in range(1, self.order + 1)])]
        return [
            f"The exact {names[k]} that was given is far from a converged solve." for k in self.doubted
        ] + [
            f"The order of {names[k]} in {norm} {shortfall}."
            for k in range(1, self.order + 1)
            for norm, orders in self.predicted.items()
            if (shortfall := self.by_size.shortfall(norm, k, orders[k]))
        ]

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
    right_side: Any = None,
    boundary: Mapping[str, Any] | None = None,
    exact: Any = None,
    meshes: Any = None,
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
        mesh: The first mesh, less its cells far above the mass. By default, the solver's own. A list of
            three or more meshes of one domain is taken as it is, and none is cut.
        right_side, boundary: As the observable and `boundary` of `solve_poisson`, to study its u and no μ_k.
        exact: Formulas or NumPy-style functions for some μ_k, up to their constants, as a dict by k or a list
            from μ_1 on; or the one for u. The other terms are held against a solve of high degree.
        meshes: How many, from 3 to 16. By default, until the orders are plain or a budget is spent. Or
            the list of your own.
        executor, checkpoint: As for `step_size_study`.

    Returns:
        `rates`, `predicted` and `verdicts` by norm and k, the errors behind them, and `missed_orders`.

    >>> study = pf.mesh_study(pf.Problem(["x"], "x**4/4", beta=1), order=1, degree=2)
    >>> study.rates["L2"][1:].round()
    array([3.])
    """
    checked_executor(executor)
    dimension = tabulating_solver(problem).problem.dimension
    given, count = checked_meshes(mesh, meshes)
    degree = whole(degree, "degree", 1, settings.MOST_DEGREE[dimension] - CHECK_DEGREES)
    options = {"tol": tol, "cut": cut, "memory_limit": memory_limit}
    if (phi := checked_right_side(right_side, boundary, problem)) is not None:
        subject = of_right_side(problem, phi, boundary, checked_exact(exact, problem, None), given, options)
    else:
        order = settings.checked_order(whole(order, "order", 1), dimension)
        subject = of_terms(problem, checked_exact(exact, problem, order), given, options)
    plan = SweepPlan(subject, degree, count, memory_limit)
    with running(executor, checkpoint) as run:
        sweeper = Sweeper(plan, run)
        values = subject.boundaries[0].values if subject.boundaries else None
        return MeshStudy(
            problem,
            subject.order,
            plan.degree,
            plan.cell_type,
            (None, *(answer.label if answer else None for answer in subject.exact)),
            sweeper.doubted,
            plan.reference.degree,
            subject.boundary_level,
            {norm: np.append(np.nan, row) for norm, row in zip(NORMS, sweeper.scales, strict=True)},
            sweeper.by_size(),
            sweeper.by_degree(),
            sweeper.by_level(),
            phi.label if phi else None,
            None if values is None else {name: value.label for name, value in values.items()},
            subject.predicted(degree),
        )


def checked_meshes(mesh: Any, meshes: Any) -> tuple[list[Any], int | None]:
    """The user's meshes, of which there may be none, and how many to make of a single one."""
    if isinstance(meshes, list | tuple) and mesh is None:
        mesh, meshes = meshes, None
    given = list(mesh) if isinstance(mesh, list | tuple) else [mesh] * (mesh is not None)
    least, most = MeshStudyOptions.meshes.least, MeshStudyOptions.meshes.most
    if len(given) > 1 and len(given) not in range(least or 0, most + 1):
        raise InputError(
            f"There are {len(given)} meshes, and an order is fitted to between {least} and {most}. Give so "
            "many, or one to be cut finer.",
            "mesh",
        )
    if len(given) > 1 and meshes not in (None, len(given)):
        raise InputError(
            "meshes says how many to make of one mesh, and you gave several. Leave it out.", "meshes"
        )
    return given, checked(MeshStudyOptions.meshes, meshes)


def checked_right_side(right_side: Any, boundary: Any, problem: Problem) -> Observable | None:
    if right_side is None and boundary is not None:
        remedies = [setting("give a {}", right_side=LARGER), Remedy("leave the boundary out")]
        raise InputError("A boundary belongs to a right side: the μ_k have none.", "boundary", remedies)
    with blaming("right_side"):
        return None if right_side is None else problem.observable(right_side)


def checked_exact(exact: Any, problem: Problem, order: int | None) -> tuple[Observable | None, ...]:
    """For μ_1 to μ_order, or with no order for u."""
    if not isinstance(exact, Mapping):
        exact = dict(enumerate(exact if isinstance(exact, list | tuple) else [exact], 1))
    if order is None and list(map(str, exact)) not in ([], ["1"]):
        raise InputError("With a right side, exact is the one formula of u. Give it alone.", "exact")
    answers: list[Observable | None] = [None] * (order or 1)
    for key, spec in exact.items():
        if str(key) not in map(str, range(1, len(answers) + 1)):
            raise InputError(
                f"exact has an entry for k = {shown(key)}, but the study has μ_1 to μ_{order}. "
                "Number them from 1, or raise the order.",
                "exact",
            )
        try:
            answers[int(key) - 1] = None if spec is None else problem.observable(spec)
        except Error as error:
            raise error.after(f"In the exact μ_{key}:" if order else "In the exact u:", "exact") from None
    return tuple(answers)
