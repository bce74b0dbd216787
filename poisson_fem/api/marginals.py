"""The calls for marginals, quantiles and intervals, which a density and an exact law share."""

from functools import cached_property
from typing import Any

from poisson_fem.api.shown import Shown
from poisson_fem.laws.quantiles import Quantiles, SourcedMarginal, Sources, central_levels
from poisson_fem.rendering.description import Report
from poisson_fem.studies.solve.density_report import describe_marginal


class Marginal(Shown, SourcedMarginal):
    """One parameter's stationary law: its density when called, `cdf`, `quantile`, `source` and `error`."""

    def describe(self) -> Report:
        return describe_marginal(self)


class WithMarginals:
    """They are those of the chain's stationary law, and never come from a π^N that is outside its range."""

    def marginal(self, name: str) -> Marginal:
        """The chain's law of the parameter `name`, with a `cdf`, a `quantile`, a `source` and an `error`.

        >>> pf.solve(pf.Problem(["x"], "x**2/2", beta=1)).density(eta=0.01).marginal("x").source
        'series'
        """
        return Marginal.of(self._sources.marginal(name))

    def quantile(self, name: str, levels: Any) -> Quantiles:
        """The chain's quantiles of the parameter `name`: an array like `levels`, with `.source` and `.error`.

        >>> pf.exact_law(pf.Problem(["x"], "x**2/2", beta=1), 0.72).quantile("x", [0.9]).round(3).tolist()
        [1.602]
        """
        return self._sources.quantile(name, levels)

    def interval(self, name: str, probability: float = 0.95) -> Quantiles:
        """The ends of the central interval in which the chain has the parameter `name` with `probability`.

        >>> pf.exact_law(pf.Problem(["x"], "x**2/2", beta=1), 0.72).interval("x").round(2).tolist()
        [-2.45, 2.45]
        """
        return self.quantile(name, central_levels(probability))

    @cached_property
    def _sources(self: Any) -> Sources:
        return Sources(self)
