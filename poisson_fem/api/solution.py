"""A solution as users hold it."""

import os
from typing import TYPE_CHECKING, Any, Self

from poisson_fem.api.shown import Shown, returning
from poisson_fem.problem.arguments import positive
from poisson_fem.rendering.description import Report
from poisson_fem.solvers.files import storage
from poisson_fem.solvers.mesh import solution
from poisson_fem.solvers.mesh import solve as solver
from poisson_fem.studies.solve import report

if TYPE_CHECKING:
    from poisson_fem.api.density import Density
    from poisson_fem.api.marginals import Marginal
    from poisson_fem.laws.quantiles import Quantiles


class Solution(Shown, solution.Solution):
    """μ_1..μ_N for one problem, from `solve` or `load`. Arrays indexed by k run over k = 0..order."""

    def density(self, eta: float, order: int | None = None) -> "Density":
        """π^N at the step `eta`, with all the terms or those up to `order`. An unstable step is refused.

        >>> solution = pf.solve(pf.Problem(["x"], "x**2/2", beta=1))
        >>> round(solution.density(eta=0.2, order=1).expect("x**2"), 6)
        1.1
        """
        from poisson_fem.api.density import Density
        from poisson_fem.stability.limit import require_stable

        eta = positive(eta, "eta")
        order = self.order if order is None else self.checked_term(order, "order")
        require_stable(self.problem, eta)
        return Density(self, eta, order)

    def marginal(self, name: str) -> "Marginal":
        """The law of the parameter `name` under ρ, the posterior itself. A density's marginal is the chain's.

        >>> print(f"{pf.solve(pf.Problem(['x'], 'x**2/2', beta=1)).marginal('x').cdf(1.0):.4f}")
        0.8413
        """
        from poisson_fem.api.marginals import Marginal
        from poisson_fem.laws.quantiles import gibbs_marginal

        return Marginal.of(gibbs_marginal(self, name))

    def quantile(self, name: str, levels: Any) -> "Quantiles":
        """The quantiles of the parameter `name` under ρ: an array like `levels`, which also has an `.error`.

        >>> pf.solve(pf.Problem(["x"], "x**2/2", beta=1)).quantile("x", [0.9]).round(3).tolist()
        [1.282]
        """
        return self.marginal(name).quantile(levels)

    def interval(self, name: str, probability: float = 0.95) -> "Quantiles":
        """The ends of the central interval that holds the parameter `name` with this `probability` under ρ.

        >>> pf.solve(pf.Problem(["x"], "x**2/2", beta=1)).interval("x").round(2).tolist()
        [-1.96, 1.96]
        """
        from poisson_fem.laws.quantiles import central_levels

        return self.quantile(name, central_levels(probability))

    def save(self, path: str | os.PathLike) -> None:
        """Write the whole solution to `path`, with its problem and data, for `load`.

        >>> pf.solve(pf.Problem(["x"], "x**2/2", beta=1)).save("normal.pfem")
        """
        storage.save(self, path)

    def export(self, path: str | os.PathLike, eta: float | None = None) -> None:
        """Write ρ, each μ_k and, given `eta`, π^N to `path`: .vtu or .vtk for ParaView, or .msh for Gmsh.

        >>> pf.solve(pf.Problem(["x"], "x**2/2", beta=1)).export("fields.vtu", eta=0.1)
        """
        from poisson_fem.solvers.files.export import export

        export(self, path, None if eta is None else self.density(eta))

    def describe(self) -> Report:
        return report.describe(self)


class WithSolution(Shown):
    """A result whose `solution` is one that users can hold."""

    @classmethod
    def of(cls, result: Any) -> Self:
        shown = super().of(result)
        if not isinstance(result.solution, Solution):
            vars(shown)["solution"] = Solution.of(result.solution)
        return shown


solve = returning(Solution, solver.solve)
load = returning(Solution, storage.load)
