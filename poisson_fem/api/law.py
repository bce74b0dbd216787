"""The chain's exact law as users hold it."""

from poisson_fem.api.marginals import WithMarginals
from poisson_fem.api.shown import Shown, returning
from poisson_fem.exact import law as laws
from poisson_fem.rendering.description import Report
from poisson_fem.rendering.text import first_moments
from poisson_fem.studies.solve.density_report import describe_law
from poisson_fem.validation.distances import total_variation

__all__ = ["ExactLaw", "exact_law", "total_variation"]


class ExactLaw(Shown, WithMarginals, laws.ExactLaw):
    """The density that one step of the chain leaves unchanged. It answers the same calls as π^N."""

    def describe(self) -> Report:
        return describe_law(self, first_moments(self.problem))


exact_law = returning(ExactLaw, laws.exact_law)
