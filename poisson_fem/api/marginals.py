"""The calls for marginals, quantiles and intervals, which a density and an exact law share."""

from functools import cached_property
from typing import Any

from poisson_fem.api.shown import Shown
from poisson_fem.report.density import describe_marginal
from poisson_fem.report.description import Report
from poisson_fem.studies.quantiles import Quantiles, SourcedMarginal, Sources, central_levels


class Marginal(Shown, SourcedMarginal):
    """One parameter's stationary law: its density when called, `cdf`, `quantile`, `source` and `error`."""

    def describe(self) -> Report:
        return describe_marginal(self)


class WithMarginals:
    """They are those of the chain's stationary law, and never come from a π^N that is outside its range."""

    def marginal(self, name: str) -> Marginal:
        """The law of one parameter, from the series, the exact law or a stretch of ρ, as `.source` says."""
        return Marginal.of(self._sources.marginal(name))

    def quantile(self, name: str, levels: Any) -> Quantiles:
        """An array with the shape of `levels`, which also has `.source` and each entry's `.error`."""
        return self._sources.quantile(name, levels)

    def interval(self, name: str, probability: float = 0.95) -> Quantiles:
        """The ends of the central interval with this probability."""
        return self.quantile(name, central_levels(probability))

    @cached_property
    def _sources(self: Any) -> Sources:
        return Sources(self)
