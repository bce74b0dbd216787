"""The wells that hold mass, each with its Laplace approximation: a mass of exp(−U)·Π widths."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from poisson_fem.arrays import Floats
from poisson_fem.errors import LossError
from poisson_fem.landscape.bulk import DRAWS, bulk_of, normals
from poisson_fem.landscape.noise import Guarded
from poisson_fem.landscape.potential import Frame, Potential
from poisson_fem.landscape.samples import Samples
from poisson_fem.landscape.search.scatter import HIGHEST_LEVEL, require_rise
from poisson_fem.landscape.widths import frame_at

_MOST_WELLS = 64
_LEAST_MASS = 1e-12


@dataclass(frozen=True, eq=False)
class Well:
    """`curvatures` are U's along the frame's axes, and `pool` holds points that are typical of the well.

    `minimum` is its lowest point. That is the frame's origin, unless the well's mass lies far from it.
    """

    frame: Frame
    mass: float
    curvatures: Floats
    pool: Floats
    minimum: Samples

    @property
    def is_at_minimum(self) -> bool:
        return bool((self.frame.origin == self.minimum.points[0]).all())

    @property
    def is_parabolic(self) -> bool:
        """Whether the Hessian at the minimum describes the well, as it does not at a kink or a flat floor."""
        widths = self.frame.widths
        slopes = self.minimum.gradients[0] @ self.frame.axes * widths
        return (
            self.is_at_minimum and np.abs(slopes).max() < 0.05 and (self.curvatures * widths**2).min() > 0.01
        )


def wells_around(
    potential: Guarded, minima: Samples, gradient: Callable[[Floats], Floats] | None
) -> list[Well]:
    """Heaviest first, from `minima` lowest first. With U's `gradient`, a lone well may move to its bulk."""
    frames = {0: frame_at(potential, minima[:1])}
    require_rise(potential, frames[0], minima.values[0])
    for k in np.flatnonzero(minima.values < minima.values[0] + HIGHEST_LEVEL)[1:_MOST_WELLS]:
        with suppress(LossError):  # a higher point of rest that has no width is no well
            frames[k] = frame_at(potential, minima[[k]])
    minima, found = minima[list(frames)], list(frames.values())
    if gradient and len(found) == 1 and (bulk := bulk_of(potential, gradient, minima, found[0])):
        pool = _pool(potential, bulk, potential(bulk.origin[None])[0])
        return [Well(bulk, 1.0, bulk.widths**-2, pool, minima)]
    weights = np.array([np.log(frame.widths).sum() for frame in found]) - minima.values
    masses = np.exp(weights - weights.max())
    return [
        Well(
            found[k],
            float(masses[k] / masses.sum()),
            (found[k].axes * (minima.hessians[k] @ found[k].axes)).sum(axis=0),
            _pool(potential, found[k], minima.values[k]),
            minima[[k]],
        )
        for k in np.argsort(-masses, kind="stable")
        if masses[k] > _LEAST_MASS
    ]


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
