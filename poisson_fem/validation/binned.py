"""Total variation between a distribution and chains, over the bins of their histogram.

With the mass outside as one more bin, it is ½ Σ|mass − share|. Chains that follow the distribution exactly
still give about ½ Σ sqrt(2/π) s, where s is a share's standard error among independent groups of chains.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.polynomial.legendre import leggauss

from poisson_fem.arrays import Floats
from poisson_fem.errors import AccuracyError, InputError
from poisson_fem.solution.distribution import Distribution
from poisson_fem.validation.chain_run import Histogram, Run
from poisson_fem.validation.marginals import Marginal

_MOST_POINTS = 2**22


@dataclass(frozen=True)
class BinnedDistance:
    value: float
    noise_floor: float
    """The value that sampling noise alone would give on average. Infinite with one group of chains."""
    parameters: tuple[str, ...]

    @property
    def is_resolved(self) -> bool:
        """Whether the chains can tell that they do not follow the distribution."""
        return self.value > 3 * self.noise_floor


def distance_to_run(distribution: Distribution, run: Run) -> BinnedDistance:
    """Over the joint histogram where there is one, and otherwise the largest over the marginals."""
    if run.joint is not None:
        return binned_total_variation(distribution, run.joint, run.problem.parameters)
    distances = [binned_total_variation(distribution, bins, [name]) for name, bins in run.marginals.items()]
    return max(distances, key=lambda distance: distance.value)


def binned_total_variation(
    distribution: Distribution, histogram: Histogram, parameters: Sequence[str]
) -> BinnedDistance:
    """`histogram` is over one of the distribution's parameters, or over both of two."""
    parameters, groups = tuple(parameters), len(histogram.counts)
    counts = np.column_stack([histogram.counts.reshape(groups, -1), histogram.outside])
    totals = counts.sum(axis=1, keepdims=True)
    shares = counts.sum(axis=0) / totals.sum()
    floor = math.inf
    if (groups := int(np.count_nonzero(totals))) > 1:
        errors = np.sqrt(((counts - totals * shares) ** 2).sum(axis=0) * groups / (groups - 1)) / totals.sum()
        floor = float(errors.sum() / math.sqrt(2 * math.pi))
    if len(histogram.edges) == len(parameters) == 1:
        masses = np.diff(Marginal.of(distribution, parameters[0]).cdf(histogram.edges[0]))
    elif len(histogram.edges) == 2 and parameters == distribution.problem.parameters:
        masses = _joint_masses(distribution, histogram.edges, tol=min(floor / 10, 1e-3))
    else:
        raise InputError("The histogram must be over one parameter, or both of two in order.", "parameters")
    value = np.abs(np.append(masses, 1 - masses.sum()) - shares).sum() / 2
    return BinnedDistance(float(value), floor, parameters)


def _joint_masses(distribution: Distribution, edges: tuple[Floats, ...], tol: float) -> Floats:
    """Each bin's mass by Gauss rules of growing size. A thin ridge needs a large one."""
    corners = np.stack(np.meshgrid(edges[0][:-1], edges[1][:-1], indexing="ij"), axis=-1).reshape(-1, 2)
    sides = np.array([axis[1] - axis[0] for axis in edges])
    # The distribution's own rule finds the bins that hold mass, however thin it is beside them.
    points, volumes, values = distribution.quadrature(1)
    found = np.histogramdd(points, edges, weights=volumes * np.abs(values))[0].ravel()
    masses, unsettled, size = np.zeros(len(corners)), np.ones(len(corners), bool), 2
    while unsettled.any():
        if unsettled.sum() * size**2 > _MOST_POINTS:
            raise AccuracyError(
                "The density is too thin a ridge for the bins of the joint histogram. Compare the marginals."
            )
        nodes, weights = leggauss(size)
        offsets = sides * (1 + np.stack(np.meshgrid(nodes, nodes), axis=-1).reshape(-1, 2)) / 2
        density = distribution((corners[unsettled, None] + offsets).reshape(-1, 2)).reshape(-1, size**2)
        better = density @ np.outer(weights, weights).ravel() * sides.prod() / 4
        is_missed = (np.abs(better) < 1e-3 * found[unsettled]) & (found[unsettled] > tol)
        has_moved = np.abs(better - masses[unsettled]) > tol * np.maximum(np.abs(better), 1 / len(masses))
        masses[unsettled] = better
        unsettled[unsettled] = is_missed | has_moved
        size += (size + 1) // 2
    return masses
