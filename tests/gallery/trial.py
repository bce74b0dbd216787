"""The solver against the gallery. `python -m tests.gallery.trial` runs all of it and prints the figures."""

import sys
from typing import NamedTuple

import numpy as np

import poisson_fem as pf
from tests.gallery.answers import answer
from tests.gallery.cases import SIZE, case

# Of the natural size of a quantity. Sums of a million terms are seldom better.
ROUNDING = 1e-13


class Bar(NamedTuple):
    name: str
    bar: float
    error: float
    doubt: float  # the independent answer's own accuracy
    size: float

    @property
    def holds(self):
        return self.error <= self.bar + self.doubt

    @property
    def slack(self):
        return self.bar / max(self.error, ROUNDING * self.size)

    @property
    def is_measured(self):
        return self.doubt <= max(self.error, ROUNDING * self.size)


def bars(index, known=None):
    """The bars of μ_1..μ_N, and those of the coefficients."""
    loss = case(index)
    known = known or answer(loss)
    solution = pf.solve(pf.Problem(**loss.arguments), loss.order)
    sizes = solution.sizes
    fields = [
        Bar(
            f"{loss.name}: μ_{k}",
            solution.error_estimate[k] * sizes[k],
            known.weights @ abs(solution.approximation.at(known.points)[1][k] - known.mu[k]),
            known.mu_accuracy[k],
            sizes[k],
        )
        for k in range(1, loss.order + 1)
    ]
    coefficients = []
    for formula in loss.observables:
        errors = abs(solution.coefficients(formula) - known.coefficients[formula])
        size = known.weights @ abs(solution.problem.observable(formula)(known.points))
        rows = zip(
            solution.coefficient_errors(formula), errors, known.accuracy[formula], size * sizes, strict=True
        )
        coefficients += [Bar(f"{loss.name}: {formula}, k = {k}", *row) for k, row in enumerate(rows)]
    return fields, coefficients


def median_slack(found):
    return np.median([bar.slack for bar in found if bar.is_measured])


def main():
    fields, coefficients, refused = [], [], 0
    for index in range(SIZE):
        try:
            new = bars(index)
        except pf.Error as error:
            refused += 1
            print(f"{case(index).name}: {error}")
            continue
        fields += new[0]
        coefficients += new[1]
    print(f"{SIZE} losses, {refused} refused")
    for name, found in (("μ_k", fields), ("coefficients", coefficients)):
        broken = [bar for bar in found if not bar.holds]
        print(
            f"{name}: {len(found)} bars, {len(broken)} exceeded, median bar/error {median_slack(found):.1f}",
            *broken,
            sep="\n",
        )
    return refused > 0.02 * SIZE or not all(bar.holds for bar in fields + coefficients)


if __name__ == "__main__":
    sys.exit(int(main()))
