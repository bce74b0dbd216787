"""The exact stationary law as referee: its means, and its total variation from each π^N, at one step size."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from poisson_fem.arrays import Floats
from poisson_fem.errors import AccuracyError, LimitError
from poisson_fem.exact.law import ExactLaw, exact_law
from poisson_fem.laws.density import Density
from poisson_fem.problem.observable import Observable
from poisson_fem.studies.step_size.series import PredictedTerms, Solves
from poisson_fem.validation.distances import total_variation


@dataclass(frozen=True, eq=False)
class Measurement:
    """A referee's findings at one step: the distance from each π^N, and each observable's mean.

    `floor` and `mean_errors` are the referee's own errors. What it could not measure is NaN.
    """

    eta: float
    distances: Floats
    floor: float
    means: Floats
    mean_errors: Floats
    by_chains: bool = False
    """Whether the polynomials needed their own chains."""


class _Recalling:
    """A law on a line that keeps its values, which are dear, since all the π^N have the same points."""

    def __init__(self, law: ExactLaw) -> None:
        self.problem, self.quadrature, self._law = law.problem, cache(law.quadrature), law
        self._values: dict[float, float] = {}

    def unconstrained(self, points: Floats) -> Floats:
        places = points[:, 0].tolist()
        if new := [place for place in places if place not in self._values]:
            self._values.update(zip(new, self._law.unconstrained(np.array(new)[:, None]), strict=True))
        return np.array([self._values[place] for place in places])


def measure_law(
    solves: Solves, series: PredictedTerms, observed: dict[str, Observable], whole: bool, eta: float
) -> Measurement | str:
    """The findings, or why the exact law is refused. Unless `whole`, the means alone."""
    try:
        law = exact_law(solves.problem, eta)
        distances = np.full(series.order + 1, np.nan)
        if whole:
            solution = solves(*series.request)
            own: Any = _Recalling(law) if law.problem.dimension == 1 else law
            distances[:] = [total_variation(own, Density(solution, eta, n)) for n in range(series.order + 1)]
    except (AccuracyError, LimitError) as refusal:
        return str(refusal)
    return Measurement(eta, distances, law.truncation_error, *law_means(law, observed))


def law_means(law: ExactLaw, observed: dict[str, Observable]) -> Floats:
    """The means, and their errors."""
    means = np.full((2, len(observed)), np.nan)
    for place, observable in enumerate(observed.values()):
        with suppress(AccuracyError):
            means[:, place] = law.mean_and_error(observable)
    return means
