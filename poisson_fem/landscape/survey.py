"""The landscape of a potential in up to three dimensions: its wells, their merging and their reach."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from poisson_fem.arrays import Floats
from poisson_fem.landscape import refusals
from poisson_fem.landscape.extent import enclose
from poisson_fem.landscape.noise import Guarded
from poisson_fem.landscape.potential import Frame, Potential
from poisson_fem.landscape.profiles import Bounds
from poisson_fem.landscape.saddles import merges
from poisson_fem.landscape.samples import Samples
from poisson_fem.landscape.search.modes import NO_MASS
from poisson_fem.landscape.search.probing import Hints, Search
from poisson_fem.landscape.shelves import Shelves, find_shelves
from poisson_fem.samplers.metric import Metric

# Probes around one centre: for a potential that is cheap to evaluate.
THOROUGH = 1200
# How far `extent` follows a heavy tail, in widths.
FARTHEST_TAIL = 1e60
# No mesh reaches noise that begins above this level.
OUT_OF_REACH = 2000.0


@dataclass(frozen=True, eq=False)
class Mode:
    """A local minimum. Levels are values of U above the lowest mode.

    Its well merges with a deeper one at `saddle_point`, at `saddle_level`. For the lowest mode, and where
    no pass was found, those are None and infinity. `hessian` is in the metric of the landscape's frame.
    """

    point: Floats
    level: float
    hessian: Floats
    saddle_level: float
    saddle_point: Floats | None

    @cached_property
    def curvatures(self) -> list[float]:
        """The sizes of the Hessian's eigenvalues, none of them zero."""
        return (np.abs(np.linalg.eigvalsh(self.hessian)) + 1e-300).tolist()


@dataclass(frozen=True, eq=False)
class Landscape:
    """`modes` are lowest first. `minimum` is U at the lowest, and `frame` is centred there."""

    minimum: float
    modes: tuple[Mode, ...]
    frame: Frame
    blur_level: float
    """The lowest level at which a valley runs into rounding noise, at `blur_point`. Infinite if none does."""
    blur_point: Floats | None
    _potential: Guarded = field(repr=False)
    _minima: Samples = field(repr=False)
    _seen: Samples = field(repr=False)

    def in_metric(self, metric: Metric) -> "Landscape":
        """From the survey's own, as the chain with this preconditioner sees it."""
        if metric.root is None:
            return self
        modes = tuple(replace(mode, hessian=metric.hessians(mode.hessian)) for mode in self.modes)
        return replace(self, modes=modes, frame=self.frame.in_metric(metric))

    def extent(self, level: float, frame: Frame | None = None) -> tuple[Floats, Floats]:
        """Corners of a box around all of {U − minimum < level}, in local coordinates. It is tight to 2%."""
        bounds = Bounds(self.minimum, self.minimum + level, FARTHEST_TAIL)
        with np.errstate(all="ignore"):
            box = enclose(self._potential, self._minima, self._seen, frame or self.frame, bounds)
        return box.low, box.high

    def shelves(self, level: float, rate: float) -> Shelves:
        """Points above `level` that the diffusion in U leaves more slowly than `rate`, lowest first."""
        with np.errstate(all="ignore"):
            return find_shelves(self._potential, self._seen, self.minimum, level, rate, self.frame.metric)

    def guarded(self, local: Potential) -> Potential:
        """The same potential in the frame's coordinates, with any noise walled off."""
        if self.blur_level > OUT_OF_REACH:
            return local
        return Guarded(local, lambda points: self._potential.rounding(self.frame.to_user(points)), True)

    def require_sharp(self, level: float) -> None:
        """Refuse if U is noise somewhere below `level`."""
        if self.blur_point is not None and self.blur_level < level:
            raise refusals.blurred(self._potential.coordinates, self.blur_point, self.blur_level)


def survey(
    potential: Guarded, starts: Floats, effort: int = THOROUGH, hints: Hints | None = None
) -> Landscape:
    """Search from `starts`, (k, d), and globally, with about twice `effort` probes and any `hints`.

    Raises a LossError unless exp(−U) is integrable, and defined wherever it has mass.
    """
    starts = np.reshape(starts, (-1, potential.coordinates.dimension))
    with np.errstate(all="ignore"):
        search = Search(potential, starts, hints, effort)
        found = search.minima
        # Far above the mass, a point of rest that does not curve up is where rounding stopped a descent.
        sound = found.isolated | (found.samples.values < found.floor + NO_MASS)
        minima = found.samples[sound]
        passes = merges(potential, minima, found.metric())
        # Points of one ring or one flat bottom are a single mode, as nothing stands between them.
        real = passes.values - minima.values > np.where(found.isolated[sound], 0.0, 0.05)
    minimum = float(minima.values[0])
    modes = tuple(
        Mode(
            minima.points[row].copy(),
            max(float(minima.values[row]) - minimum, 0.0),
            minima.hessians[row].copy(),
            float(passes.values[row]) - minimum,
            passes.points[row].copy() if passes.values[row] < np.inf else None,
        )
        for row in np.flatnonzero(real)
    )
    blur = search.blur.lowest(1)
    blur_level, blur_point = (
        (float(blur.values[0]) - minimum, blur.points[0]) if len(blur) else (np.inf, None)
    )
    return Landscape(
        minimum, modes, found.frame, blur_level, blur_point, potential, minima[real], search.seen + minima
    )
