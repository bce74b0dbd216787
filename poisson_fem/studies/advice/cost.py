"""What a run costs in a library, in units of one row's gradient: steps × (overhead + rows).

The `OVERHEAD` of `options.py` is the work of an update that no batch size changes: its keys, its normals and
the loop.
"""

from poisson_fem.problem.problem import Problem


def step_cost(problem: Problem, overhead: float) -> float:
    """A dense preconditioner's two products cost about as much as d rows."""
    sampler = problem.sampler
    fixed = overhead + problem.dimension * (sampler.preconditioning == "dense")
    return sampler.gradients_per_step + fixed * sampler.dynamics.stages
