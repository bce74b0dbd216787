"""A run of chains as users hold it."""

from poisson_fem.api.shown import Shown, returning
from poisson_fem.errors import Error
from poisson_fem.report.description import Report
from poisson_fem.solution.distribution import Distribution
from poisson_fem.validation import chain_run, chains


class Run(Shown, chain_run.Run):
    """`mean`, `stderr`, `r_hat` and `ess` by observable. Unless `mixed`, a mean may be off by more."""

    def describe(self) -> Report:
        from poisson_fem.report.chains import describe

        return describe(self, self._predictions)

    def _predictions(self) -> list[Distribution]:
        """ρ and π², for a problem that the solver takes."""
        from poisson_fem.solution.density import Density
        from poisson_fem.solution.solve import solve

        for order in (2, 0):
            try:
                solution = solve(self.problem, order)
            except Error:
                continue
            return [Density(solution, self.eta, each) for each in sorted({0, order})]
        return []


sample = returning(Run, chains.sample)
