"""A solved function and its gradient at points, each with the bar that the checking solve gives it."""

from typing import NamedTuple, Self

import numpy as np

from poisson_fem.arrays import Flags, Floats
from poisson_fem.fem.elements.space import Field, fields_at
from poisson_fem.solvers.mesh.approximation import Approximation


class ValuesAndSlopes(NamedTuple):
    """NaN where u is not known. `slopes` are (m, d) on the chain's scale, or (m, 0) if not asked for."""

    values: Floats
    errors: Floats
    slopes: Floats
    slope_errors: Floats

    @classmethod
    def unknown(cls, points: Floats, with_slopes: bool) -> Self:
        count, dimension = points.shape
        return cls(*np.full((2, count), np.nan), *np.full((2, count, dimension * with_slopes), np.nan))

    def on_own_scale(self, stretch: Floats) -> Self:
        """With slopes in the parameters themselves, whose own in the chain's coordinates are `stretch`."""
        return self._replace(slopes=self.slopes / stretch, slope_errors=self.slope_errors / abs(stretch))

    def filled(self, which: Flags, others: "ValuesAndSlopes") -> Self:
        for own, other in zip(self, others, strict=True):
            own[which] = other
        return self


def sampled(
    approximation: Approximation, local: Floats, with_slopes: bool, rise: float, factor: float
) -> ValuesAndSlopes:
    """At local points in the mesh. Without a check the bars are NaN.

    The two solves cross here and there, so a bar is `factor` times their largest difference in the point's
    cell, up to this `rise` above the cell's lowest level.
    """
    places, (field,) = approximation.cells.locate(local), approximation.main.fields

    def jet(function: Field) -> list[Field]:
        if not with_slopes:
            return [function]
        partials = np.tensordot(approximation.frame.dual, [each.variation for each in function.partials()], 1)
        return [function, *(Field(function.space, 0 * function.offset, each) for each in partials)]

    values = fields_at(jet(field), *places)
    errors = np.full(values.shape, np.nan)
    if approximation.check is not None:
        measure, (finer,) = approximation.check
        differences = jet(finer.plus(field.raised(measure.space), -1))
        is_near = measure.levels <= measure.levels.min(axis=1, keepdims=True) + rise
        largest = np.array([np.where(is_near, abs(each.values), 0).max(axis=1) for each in differences])
        errors = factor * np.maximum(largest[:, places[0]], abs(fields_at(differences, *places)))
    return ValuesAndSlopes(values[0], errors[0], values[1:].T, errors[1:].T)
