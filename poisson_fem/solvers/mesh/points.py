"""A solved function at users' points. An error in L¹(ρ) says nothing of points with next to no mass.

There the two degrees must agree, and the point must lie below the layer in which the natural boundary
condition bends the solution, by about exp(U − U_boundary). Other points get a solve on a wider domain.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from poisson_fem.arrays import Flags, Floats
from poisson_fem.errors import LARGER, Error, InputError, setting
from poisson_fem.fem.adaptivity.adapt import MOST_RELIEF
from poisson_fem.fem.elements.space import fields_at
from poisson_fem.solvers.mesh.approximation import Approximation
from poisson_fem.solvers.mesh.settings import HIGHEST_CUT

LAYER = 5 + MOST_RELIEF  # in βF
_HEADROOM = 10.0  # beyond the layer, which serves later points too


@dataclass(frozen=True, eq=False)
class PointValues:
    """Field `index`, of that natural `size`. `solved_up_to(cut)` resolves it all the way to that level."""

    approximation: Approximation
    index: int
    name: str
    size: float
    layer: float
    solved_up_to: Callable[[float], Approximation]

    def __call__(self, points: Floats, outside: float | None) -> Floats:
        """With `outside`, points beyond the domain get that value, and nothing is solved again."""
        values = self._known(self.approximation, points)
        far = np.isnan(values)
        if outside is not None:
            return np.where(far, outside, values)
        if far.any() and (wider := self._reaching(points[far])):
            values[far] = self._known(wider, points[far])
        if np.isnan(values).any():
            levels = self.approximation.levels
            local = levels.frame.to_local(points[np.isnan(values).argmax()])
            raise InputError(
                f"{self.name} is not known at {levels.describe(local)}, where βF is "
                f"{levels(local, strict=False):.3g} above its minimum: that is outside the part of the "
                "domain that the solve resolves.",
                "points",
                [
                    "ask for points nearer a mode",
                    setting("pass {} to skip such points", outside=np.nan),
                    setting("solve with a larger {}", cut=LARGER),
                    setting("solve on a larger {}", mesh=LARGER),
                ],
            )
        return values

    def sources(self, points: Floats, outside: float | None) -> list[tuple[Approximation, Flags]]:
        """The solves from which the same call takes its values, each with the points that it serves."""
        known = ~np.isnan(self._known(self.approximation, points))
        if outside is not None or known.all():
            return [(self.approximation, known)]
        self(points[~known], None)
        return [(self.approximation, known), (vars(self.approximation)["wider"], ~known)]

    def _known(self, approximation: Approximation, points: Floats) -> Floats:
        """NaN where it is not known."""
        rho, values, known = approximation.at(points, slice(self.index, self.index + 1))
        if approximation.check is not None:
            fields, accuracy = approximation.check.fields, np.sqrt(approximation.tol)
            share = rho * approximation.normalizer
            known &= share >= np.exp(self.layer - approximation.boundary_level)
            light = np.flatnonzero(known & (share < accuracy))
            places = approximation.cells.locate(approximation.frame.to_local(points[light]))
            (finer,) = fields_at([fields[self.index]], *places)
            known[light] = abs(values[1, light] - finer) <= accuracy * (abs(finer) + self.size)
        return np.where(known, values[1], np.nan)

    def _reaching(self, points: Floats) -> Approximation | None:
        approximation, kept = self.approximation, vars(self.approximation)
        level = approximation.levels(approximation.frame.to_local(points), strict=False).max()
        cut = level + max(self.layer, LAYER) + 2
        is_short = "wider" not in kept or kept["wider"].cut < cut
        if approximation.check is not None and is_short and cut + _HEADROOM < HIGHEST_CUT:
            with suppress(Error):
                kept["wider"] = self.solved_up_to(cut + _HEADROOM)
        return kept.get("wider")
