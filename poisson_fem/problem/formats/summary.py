"""What print(problem) shows."""

from typing import TYPE_CHECKING

from poisson_fem.problem.arguments import listed
from poisson_fem.problem.data.variables import described

if TYPE_CHECKING:
    from poisson_fem.problem.problem import Problem


def summary(problem: "Problem") -> str:
    lines = [f"parameters: {listed(map(str, problem.parameter_space.declarations))}"]
    lines += [
        f"{key}: {text if len(text) <= 200 else text[:197] + '...'}" for key, text in problem.sources.items()
    ]
    if problem.table.shape != (1, 0):
        lines.append(f"data: {problem.rows:,} rows of {listed(problem.column_names) or 'no used column'}")
    lines += [f"groups of {name}: {described(levels)}" for name, levels in problem.labels.items()]
    lines.append(f"beta: {problem.beta:g}{' (the number of rows)' if problem.beta_follows_rows else ''}")
    lines += [f"smoothing: {problem.smoothing}"] * bool(problem.smoothing)
    lines.append(f"sampler: {problem.sampler}")
    return "\n  ".join(["Problem", *lines])
