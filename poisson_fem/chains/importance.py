"""Weighted points that stand for ρ, far tails included, in any dimension.

They are drawn from a mixture q of Gaussians, and weighted by exp(−U)/q. The mixture holds the wells, the main
well at every scale, and the quadratic approximations of U at far points. Those find a wide component, a heavy
tail or the mouth of a funnel, whichever way it points.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from poisson_fem.arrays import Floats
from poisson_fem.landscape.potential import Frame
from poisson_fem.problem.problem import Problem

_SCALES = (1, 1, 1.2, 1.5, 2, 3, 4, 6, 9, 16, 32, 100, 300, 1000, 10_000)
_MOST_WELLS = 8
_PROBES = 16
# In products of a row and a parameter: for the losses at all the points, and for a round of Hessians.
_LOSS_WORK, _HESSIAN_WORK = 4e6, 1e8


class _Gaussian(NamedTuple):
    """In units of the main well. Its `axes` are None if it is round."""

    centre: Floats
    axes: Floats | None
    widths: Floats

    def draw(self, normals: Floats) -> Floats:
        return self.centre + (
            normals * self.widths if self.axes is None else normals * self.widths @ self.axes.T
        )

    def log_density(self, points: Floats) -> Floats:
        offsets = points - self.centre if self.axes is None else (points - self.centre) @ self.axes
        return -(offsets**2 @ self.widths**-2) / 2 - np.log(self.widths).sum()


def weighted_points(problem: Problem, frames: list[Frame], rounds: int = 1) -> tuple[Floats, Floats]:
    """Points on the first frame's axes and in units of its widths, and their weights, whose sum is one.

    Further `rounds` add as many points each, from the same mixture.
    """
    frame, d, generator = frames[0], problem.dimension, np.random.default_rng(0)
    basis = frame.axes * frame.widths
    each = int(np.clip(_LOSS_WORK / (48 * d * (problem.rows + d)), 6, 64))
    probes = min(_PROBES, int(_HESSIAN_WORK / (d * d * (problem.rows + 10 * d))))
    parts: list[_Gaussian] = []
    points, levels = np.empty((0, d)), np.empty(0)

    def add(new: list[_Gaussian]) -> Floats:
        parts.extend(new)
        return draw(new, each)

    def draw(some: list[_Gaussian], count: int) -> Floats:
        """Gives the logarithms of all the weights."""
        nonlocal points, levels
        drawn = np.vstack([points[:0], *(part.draw(generator.standard_normal((count, d))) for part in some)])
        points = np.vstack([points, drawn])
        levels = np.append(levels, problem.beta * problem.mean_loss(frame.origin + drawn @ basis.T))
        logs = -levels - logsumexp([part.log_density(points) for part in parts], axis=0)
        return np.where(np.isfinite(logs), logs, -np.inf)

    def quadratics(places: Floats) -> list[_Gaussian]:
        there = frame.origin + places @ basis.T
        slopes = problem.beta * problem.mean_gradient(there) @ basis
        hessians = problem.beta * basis.T @ problem.mean_hessian(there) @ basis
        usable = np.isfinite(hessians).all(axis=(1, 2)) & np.isfinite(slopes).all(axis=1)
        return [
            _quadratic(*found) for found in zip(places[usable], slopes[usable], hessians[usable], strict=True)
        ]

    first = [_Gaussian(np.zeros(d), None, np.full(d, float(scale))) for scale in _SCALES]
    for other in frames[1:_MOST_WELLS]:
        axes, widths, _ = np.linalg.svd((frame.dual / frame.widths).T @ (other.axes * other.widths))
        first.append(_Gaussian(frame.to_local(other.origin) / frame.widths, axes, widths))
    far = generator.standard_normal((probes, d)) * np.geomspace(4, 400, probes)[:, None]
    logs = add(first + (quadratics(far) if probes else []))
    if probes:
        # Again where the points are far out for their weight.
        scores = logs / 2 + np.log1p((points**2).sum(axis=1)) * 2 + generator.gumbel(size=len(logs))
        logs = add(quadratics(points[np.argsort(-scores)[:probes]]))
    if rounds > 1:
        logs = draw(parts, (rounds - 1) * each)
    weights = np.exp(logs - logsumexp(logs))
    return points[weights > 0], weights[weights > 0]


def _quadratic(place: Floats, slope: Floats, hessian: Floats) -> _Gaussian:
    """Centred one Newton step away, along the axes on which U curves up enough to end that step nearby."""
    curvatures, axes = np.linalg.eigh(hessian)
    reach = 1 + np.linalg.norm(place)
    moves = np.where(curvatures > 0, slope @ axes / curvatures, np.inf)
    is_trusted = np.abs(moves) < 10 * reach
    widths = np.minimum(np.abs(curvatures) ** -0.5, np.where(is_trusted, 1e3, 1.0) * reach)
    return _Gaussian(place - axes @ np.where(is_trusted, moves, 0.0), axes, widths * (1 + 0.5 / len(place)))
