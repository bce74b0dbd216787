"""The wells that hold mass, each with its Laplace approximation: a mass of exp(−U)·Π widths."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from poisson_fem.arrays import Flags, Floats
from poisson_fem.errors import LossError
from poisson_fem.landscape.bulk import DRAWS, normals
from poisson_fem.landscape.noise import Guarded
from poisson_fem.landscape.potential import Frame, Potential
from poisson_fem.landscape.samples import Samples
from poisson_fem.landscape.search.scatter import RiseBound, highest_level, require_rise
from poisson_fem.landscape.widths import frame_at, principal_axes
from poisson_fem.samplers.metric import Metric

MOST_WELLS = 64
_FLAT = 0.01  # curvature × width², which is 1 in a parabola
_LEAST_MASS = 1e-12


@dataclass(frozen=True, eq=False)
class Well:
    """`curvatures` are U's along the frame's axes, and `pool` holds points that are typical of the well.

    `minimum` is its lowest point. That is the frame's origin, unless the well's mass lies far from it; and
    if U falls without end into a neck that holds no mass, the origin stands in for it. `has_hessian` says
    that it is a true minimum, which its Hessian describes as it would not a kink or a flat floor.

    The heaviest well lists those that are too `faint` to matter to ρ. A long step can make them heavy.
    """

    frame: Frame
    mass: float
    curvatures: Floats
    pool: Floats
    minimum: Samples
    has_hessian: bool
    is_at_minimum: bool = True
    faint: tuple["Well", ...] = ()

    @property
    def is_curved(self) -> Flags:
        return self.curvatures * self.frame.widths**2 > _FLAT

    @property
    def is_parabolic(self) -> bool:
        """Whether this is Laplace's approximation at a true minimum."""
        return self.is_at_minimum and self.has_hessian

    def in_metric(self, metric: Metric) -> "Well":
        if (frame := self.frame.in_metric(metric)) is self.frame:
            return self
        return replace(self, frame=frame, curvatures=self.curvatures @ (self.frame.dual.T @ frame.axes) ** 2)


def wells_around(potential: Guarded, minima: Samples, bound: RiseBound | None = None) -> list[Well]:
    """Heaviest first, from `minima` lowest first."""
    frames = {0: frame_at(potential, minima[:1])}
    require_rise(potential, frames[0], minima.values[0], bound)
    for k in np.flatnonzero(minima.values < minima.values[0] + highest_level(minima.dimension))[1:MOST_WELLS]:
        with suppress(LossError):  # a higher point of rest that has no width is no well
            frames[k] = frame_at(potential, minima[[k]])
    minima, found = minima[list(frames)], list(frames.values())
    weights = np.array([np.log(frame.widths).sum() for frame in found]) - minima.values
    masses = np.exp(weights - weights.max())
    wells, faint = list[Well](), list[Well]()
    for k in np.argsort(-masses, kind="stable"):
        is_faint = masses[k] <= _LEAST_MASS
        pool = minima.points[[k]] if is_faint else _pool(potential, found[k], minima.values[k])
        (faint if is_faint else wells).append(_well(found[k], masses[k] / masses.sum(), pool, minima[[k]]))
    return [replace(wells[0], faint=tuple(faint)), *wells[1:]]


def gaussian_well(potential: Potential, minimum: Samples) -> Well | None:
    """The well, if U is a parabola out to five widths along all axes at once. That takes four values."""
    curvatures, axes = principal_axes(minimum.hessians[0])
    if not curvatures.min() > 0:
        return None
    frame, draws = Frame(minimum.points[0].copy(), axes, curvatures**-0.5), normals(minimum.dimension)
    corners = 5 * np.sign(draws[:4])
    rises = potential(frame.to_user(corners * frame.widths)) - minimum.values[0]
    if not np.abs(rises.reshape(2, 2).mean(axis=1) - 12.5 * minimum.dimension).max() < 1:
        return None
    return _well(frame, 1.0, frame.to_user(draws * frame.widths), minimum)


def bulk_well(potential: Potential, bulk: Frame, at_minimum: Well | None) -> Well:
    centre = Samples.of(potential, bulk.origin[None])
    minimum, has_hessian = (at_minimum.minimum, at_minimum.has_hessian) if at_minimum else (centre, False)
    pool = _pool(potential, bulk, centre.values[0])
    return Well(bulk, 1.0, bulk.widths**-2, pool, minimum, has_hessian, is_at_minimum=False)


def _well(frame: Frame, mass: float, pool: Floats, minimum: Samples) -> Well:
    curvatures = (frame.axes * (minimum.hessians[0] @ frame.axes)).sum(axis=0)
    slopes = minimum.gradients[0] @ frame.axes * frame.widths
    has_hessian = np.abs(slopes).max() < 0.05 and (curvatures * frame.widths**2).min() > _FLAT
    return Well(frame, float(mass), curvatures, pool, minimum, bool(has_hessian))


def _pool(potential: Potential, frame: Frame, floor: float) -> Floats:
    """Draws of the Laplace approximation, pulled in where the well is steeper than that, or undefined."""
    draws = normals(len(frame.origin))
    ceilings = floor + (draws**2).sum(axis=1) + 1
    points, high = frame.to_user(draws * frame.widths), np.arange(DRAWS)
    for _ in range(40):
        high = high[~(potential(points[high]) < ceilings[high])]
        if not len(high):
            break
        points[high] = frame.origin + 0.7 * (points[high] - frame.origin)
    return points
