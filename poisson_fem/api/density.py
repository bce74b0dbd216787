"""π^N as users hold it."""

from poisson_fem.api.marginals import WithMarginals
from poisson_fem.api.shown import Shown
from poisson_fem.laws import density
from poisson_fem.laws.quantiles import in_range
from poisson_fem.rendering.description import Report
from poisson_fem.rendering.text import first_moments
from poisson_fem.studies.solve import density_report as report


class Density(Shown, WithMarginals, density.Density):
    """π^N = ρ (1 + η μ_1 + … + η^N μ_N). Call it at points (m, d) for its values, which may be negative."""

    @property
    def in_range(self) -> bool:
        """Whether it is close enough to give quantiles. Its moments reach further: see `expect_error`."""
        return in_range(self)

    def describe(self) -> Report:
        return report.describe(self, first_moments(self.problem))
