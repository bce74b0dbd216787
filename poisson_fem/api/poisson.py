"""The solution of a Poisson equation as users hold it."""

from poisson_fem.api.shown import Shown, returning
from poisson_fem.rendering.description import Report
from poisson_fem.solvers.poisson import equation as poisson
from poisson_fem.studies.solve.report import describe_poisson


class PoissonSolution(Shown, poisson.PoissonSolution):
    """u with L u = φ − ρ(φ) and ∫ u dρ = 0. Call it at points (m, d) for its values."""

    def chain_length(self, stderr: float, eta: float) -> int:
        """The steps of size `eta`, over all chains and after burn-in, that give φ's mean this `stderr`.

        They count the batch noise and the step's own effect, which `asymptotic_variance` does not.

        >>> u = pf.solve_poisson(pf.Problem(["x"], "x**2/2", beta=1), "x")
        >>> round(u.chain_length(stderr=0.01, eta=0.1), -4)
        200000
        """
        from poisson_fem.laws.chain_variance import chain_length  # which brings in the chains

        return chain_length(self, stderr, eta)

    def describe(self) -> Report:
        return describe_poisson(self)


solve_poisson = returning(PoissonSolution, poisson.solve_poisson)
