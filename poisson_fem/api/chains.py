"""A run of chains as users hold it."""

from typing import Any, Self

from poisson_fem.api.shown import Shown, returning
from poisson_fem.chains import run as chain_run
from poisson_fem.chains import sample as chains
from poisson_fem.distribution import Distribution
from poisson_fem.errors import Error, InputError
from poisson_fem.problem.arguments import listed, shown
from poisson_fem.problem.problem import Problem
from poisson_fem.rendering.description import Report


class NotObservedError(InputError, KeyError):
    __str__ = InputError.__str__


class ByObservable(dict):
    """Values by label. The function that was observed is a key too."""

    problem: Problem

    def __missing__(self, key: Any) -> Any:
        label = self.problem.observable(key).label if callable(key) else None
        # Functions of one name get numbered labels, and could then be mistaken for each other.
        if label in self and not any(other.startswith(f"{label} (") for other in self):
            return self[label]
        raise NotObservedError(
            f"The run has no estimate under {shown(label or key)}. It has {listed(list(self))}. "
            "For another, sample again with it in observe.",
            "observe",
        )


class Run(Shown, chain_run.Run):
    """`mean`, `stderr`, `r_hat` and `ess` by observable. Unless `mixed`, `stderr` is infinite."""

    @classmethod
    def of(cls, result: Any) -> Self:
        run = super().of(result)
        for name in ("mean", "stderr", "r_hat", "ess", "chain_means"):
            values = vars(run)[name] = ByObservable(vars(run)[name])
            values.problem = run.problem
        return run

    def describe(self) -> Report:
        from poisson_fem.studies.sample.report import describe

        return describe(self, self._predictions)

    def _predictions(self) -> list[Distribution]:
        """ρ and π², for a problem that the solver takes."""
        from poisson_fem.laws.density import Density
        from poisson_fem.solvers.mesh.solve import solve

        for order in (2, 0):
            try:
                solution = solve(self.problem, order)
            except Error:
                continue
            return [Density(solution, self.eta, each) for each in sorted({0, order})]
        return []


sample = returning(Run, chains.sample)
