"""`solve` and `solve_poisson`, which hand a problem and its options to the solver that takes them."""

from collections.abc import Mapping
from typing import Any

from poisson_fem.errors import InputError, Remedy, setting, with_own_remedies
from poisson_fem.options import MEMORY_LIMIT, ORDER, SEED, SolveOptions
from poisson_fem.problem.arguments import checked, whole
from poisson_fem.problem.problem import Problem, require_problem
from poisson_fem.progress import progress_shown
from poisson_fem.solvers.choice import solver_for, tabulating_solver
from poisson_fem.solvers.protocol import Solver


@progress_shown()
def solve(
    problem: Problem,
    order: int = ORDER.default,
    *,
    method: str = SolveOptions.method.default,
    tol: float | None = None,
    mesh: Any = None,
    degree: int | None = None,
    adapt: bool = SolveOptions.adapt.default,
    refinement: str = SolveOptions.refinement.default,
    cut: float | None = None,
    memory_limit: float = MEMORY_LIMIT,
    seed: int = SEED.default,
    effort: float = SolveOptions.effort.default,
) -> Any:
    """Solve for the terms of π^N = ρ (1 + η μ_1 + … + η^N μ_N), which SGLD with the step η nearly samples.

    Parameters:
        problem: A `Problem` with a smooth loss.
        order: N, up to 8, 5 and 3 on a mesh in one, two and three dimensions, and 2 with polynomials.
        method: "mesh", "polynomial", or "auto": a mesh for up to three parameters.
        tol: On a mesh, the relative L¹(ρ) error allowed in each μ_k: by default 1e-6, 1e-4 and 1e-2, by
            dimension, and past 1-D up to 0.1 if memory runs out. With polynomials, the relative error aimed
            at in each standard deviation: by default 0.01.
        mesh: A file, or a scikit-fem or meshio mesh, to start from. By default the solver makes its own.
            Its axes are the chain's, such as log(tau) for a bounded tau.
        degree: The elements' degree. By default it follows from `tol`.
        adapt: If false there is one solve, on exactly that mesh, and no error estimate.
        refinement: "local" or "uniform".
        cut: The domain reaches at least as far as βF is within this of its minimum.
        memory_limit: For the mesh, in GB.
        seed, effort: For the polynomials' draws: their seed, and a multiplier of the work that they may take.

    Returns:
        A `Solution` on a mesh, and otherwise a `PolynomialSolution`.

    >>> solution = pf.solve(pf.Problem(["x"], "x**2/2", beta=1), order=3)
    >>> solution.coefficients("x**2").round(6)  # the series of 1/(1 − η/2)
    array([1.   , 0.5  , 0.25 , 0.125])
    """
    space = {"mesh": mesh, "degree": degree, "adapt": adapt, "refinement": refinement, "cut": cut}
    solver: Any = solver_to_order(problem, order, method, space)
    draws = {"seed": checked(SEED, seed), "effort": checked(SolveOptions.effort, effort)}
    if solver.method == "mesh":
        return solver.solve(order, tol=tol, memory_limit=memory_limit, **space)
    return solver.solve(order, tol=tol, **draws)


@progress_shown()
@with_own_remedies
def solve_poisson(
    problem: Problem,
    observable: Any,
    *,
    method: str = SolveOptions.method.default,
    tol: float | None = None,
    mesh: Any = None,
    boundary: Mapping[str, Any] | None = None,
    degree: int | None = None,
    adapt: bool = SolveOptions.adapt.default,
    cut: float | None = None,
    memory_limit: float = MEMORY_LIMIT,
    seed: int = SEED.default,
    effort: float = SolveOptions.effort.default,
) -> Any:
    """Solve the Poisson equation L u = φ − ρ(φ), which gives the variance of φ's time averages.

    Parameters:
        observable: φ, as a formula in the parameters or a NumPy-style function of x.
        boundary: Numbers or formulas for u, by the names of parts of `mesh`, which is then the whole domain.
            The rest of its boundary reflects, the loss need not confine, and L u = φ as it stands. With
            `{}` all of it reflects, and φ is centred.
        problem, method, tol, mesh, degree, adapt, cut, memory_limit, seed, effort: As for `solve`.

    Returns:
        A `PoissonSolution` on a mesh, which with `boundary` is a `BoundedPoissonSolution`, and otherwise a
        `PolynomialPoissonSolution`.

    >>> u = pf.solve_poisson(pf.Problem(["x"], "x**2/2", beta=1), "x")
    >>> round(u.asymptotic_variance, 6)
    2.0
    >>> import skfem
    >>> free = pf.Problem(["x"], "0", beta=1)
    >>> line = skfem.MeshLine().with_boundaries({"right": lambda x: x[0] == 1})
    >>> pf.solve_poisson(free, "-1", mesh=line, boundary={"right": 0})([0.0]).round(6)  # the mean time to 1
    array([0.5])
    """
    space = {"mesh": mesh, "degree": degree, "adapt": checked(SolveOptions.adapt, adapt), "cut": cut}
    if boundary is not None:
        from poisson_fem.solvers.poisson.bounded import solve_bounded

        if checked(SolveOptions.method, method) == "polynomial":
            raise InputError(
                "The polynomials have no boundary.", "boundary", [setting("use {}", method="mesh")]
            )
        problem = tabulating_solver(problem).problem
        return solve_bounded(problem, observable, boundary, tol=tol, memory_limit=memory_limit, **space)
    solver: Any = _checked_solver(problem, method, space)
    draws = {"seed": checked(SEED, seed), "effort": checked(SolveOptions.effort, effort)}
    if solver.method == "mesh":
        return solver.poisson(observable, tol, memory_limit=memory_limit, **space)
    return solver.poisson(observable, tol=tol, **draws)


def solver_to_order(problem: Problem, order: Any, method: Any, space: Mapping[str, Any]) -> Solver:
    """Only the polynomials take a sampler that has no series, and at order 0."""
    require_problem(problem)
    if not problem.sampler.has_expansion:
        # These come first, since the other refusals would offer a mesh or an order that is refused in turn.
        if checked(SolveOptions.method, method) == "mesh" or _given(space):
            problem.require_expansion("A solution on a mesh")
        if whole(order, "order", 0):
            problem.require_expansion("A series in η")
        method = "polynomial"
    return _checked_solver(problem, method, space)


def _checked_solver(problem: Problem, method: Any, space: Mapping[str, Any]) -> Solver:
    """The solver for `method`. One with no mesh refuses any of the mesh's options, `space`, that is set."""
    solver = solver_for(problem, checked(SolveOptions.method, method))
    if solver.method != "mesh" and (name := _given(space)):
        fits = solver_for(problem).method == "mesh"
        remedies = [Remedy("leave it out"), *[setting("use {}", method="mesh")] * fits]
        raise InputError(f"{name} is an option of the mesh, and the polynomials have none.", name, remedies)
    return solver


def _given(space: Mapping[str, Any]) -> str | None:
    """The first of these options that is not at its default."""
    for name, value in space.items():
        default = getattr(SolveOptions, name).default
        if value is not default and (default is None or value != default):
            return name
    return None
