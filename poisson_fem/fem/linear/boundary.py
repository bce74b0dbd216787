"""The weighted Poisson problem with given values: find u with u = g at the held unknowns, and

    ∫ ρ ∇u·∇v = ∫ ρ source·v    for all v that vanish there.

Behind a barrier B from the held unknowns, the matrix has the condition e^B. They count as one more well, the
deepest, so every basin that they do not drain gets its indicator, and no digit is lost.
"""

import numpy as np

from poisson_fem.arrays import Floats, Integers
from poisson_fem.fem.elements.measure import Measure
from poisson_fem.fem.elements.space import Field
from poisson_fem.fem.linear.laplacian import Laplacian
from poisson_fem.fem.linear.wells import pins_and_indicators

_MOST_CORRECTIONS = 6
_SETTLED = 1e-13


class BoundaryLaplacian(Laplacian):
    """If nothing is `held` it `floats`: sources are centred, and so are solutions."""

    def __init__(self, measure: Measure, held: Integers) -> None:
        self.floats = not len(held)
        self._held = pins_and_indicators(measure)[0][:1] if self.floats else held
        super().__init__(measure, held=self._held)

    def solve(self, flux: Floats | None = None, source: Floats | None = None) -> Field:
        """With the value zero at the held unknowns."""
        assert flux is None and source is not None
        return self.with_values(source, np.zeros(len(self._held)))[0]

    def with_values(self, source: Floats, values: Floats) -> tuple[Field, Field]:
        """The solution, and its last correction, which shows what rounding leaves at each point."""
        if not self.floats:
            return self.drained(source, values)
        # Less one of its own values, a constant gives exactly zero.
        source = source - source.flat[self.measure.masses.argmax()]
        solution, correction = self.drained(source - self.measure.mean(source), 0.0)
        return self.measure.centred(solution), correction

    def drained(self, source: Floats, values: Floats | float) -> tuple[Field, Field]:
        """The same with nothing centred. If it floats, an unknown in the deepest well takes the source."""
        vector = np.zeros(self.space.size)
        vector[self._held] = values
        solution, load = Field.from_vector(self.space, vector), self.measure.masses * source
        change = np.inf
        for count in range(1 + _MOST_CORRECTIONS):
            correction = self._solve_once(None, load, solution)
            solution = solution.plus(correction)
            sizes = abs(solution.nodal()).max(axis=1) + 1e-300
            previous, change = change, float((abs(correction.nodal()).max(axis=1) / sizes).max())
            if count and (change < _SETTLED or (count > 1 and change > previous / 2)):
                break
        return solution, correction
