"""The step at which the mean square of a linear chain with random slopes begins to grow.

A step multiplies by I − ηA_ζ, the mean of a batch's Hessians A_z. With A = E A_z and the batch's variance
factor c, the map M ↦ E (I − ηA_ζ) M (I − ηA_ζ) expands once 1/η is below the largest eigenvalue of

    M ↦ A M A + c E (A_z − A) M (A_z − A),        relative to  M ↦ A M + M A.

A row's loss is a link of a few linear predictors J_z x, so A_z is J_zᵀ C_z J_z plus what all rows share.
No d × d matrix is formed for a row.
"""

import math
from collections.abc import Iterator

import numpy as np
from scipy.sparse.linalg import LinearOperator, eigsh

from poisson_fem.arrays import Floats
from poisson_fem.problem.problem import Problem
from sgld_kernels.blas import one_blas_thread
from sgld_kernels.expression import derivatives
from sgld_kernels.expression.arrays import compute, features_of, tabulate
from sgld_kernels.expression.graph import ZERO, walk
from sgld_kernels.expression.predictors import linked

# A table with more values of J and C than this, or more products for one image, is thinned.
_MOST_VALUES, _MOST_PRODUCTS = 5e6, 1e9
_FEWEST_ROWS = 500
_BLOCK = 2**20


@one_blas_thread
def mean_square_limit(
    problem: Problem, curvatures: Floats, axes: Floats, point: Floats, step: Floats
) -> float:
    """A has these `curvatures` and `axes`. The rows' slopes are differences over `step` around `point`."""
    kept = curvatures > 1e-14 * curvatures.max()
    curvatures, axes, d = curvatures[kept], axes[:, kept], int(kept.sum())
    if not d:
        return math.inf
    designs, links, weights = map(np.concatenate, zip(*_rows(problem, point, step), strict=True))
    designs = (designs.reshape(-1, len(axes)) @ axes).reshape(len(designs), -1, d)
    flat, weights = designs.reshape(-1, d), weights[:, None, None] / weights.sum()
    own = flat.T @ (weights * links @ designs).reshape(-1, d)
    factor, roots = problem.sampler.estimator.variance_factor, np.sqrt(np.add.outer(curvatures, curvatures))

    def image(scaled: Floats) -> Floats:
        moments = scaled.reshape(d, d) / roots
        inner = np.einsum("rkd,rld->rkl", (flat @ moments).reshape(designs.shape), designs)
        squares = flat.T @ (weights * links @ inner @ links @ designs).reshape(-1, d)
        noise = squares - own @ moments @ own
        return ((factor * noise + np.outer(curvatures, curvatures) * moments) / roots).ravel()

    if d == 1:
        return float(1 / image(np.ones(1))[0])
    operator, start = LinearOperator((d * d, d * d), image, dtype=float), roots * np.eye(d) + 1e-3 * roots
    # An eigenvalue's error is about the square of this tolerance.
    largest = eigsh(
        operator, 1, which="LA", v0=start.ravel(), ncv=min(d * d, 10), tol=1e-9 if d < 8 else 1e-2
    )
    return float(1 / largest[0][0])


def _rows(problem: Problem, point: Floats, step: Floats) -> Iterator[tuple[Floats, Floats, Floats]]:
    """J (rows, k, d), C (rows, k, k) and the rows' weights. Thinning keeps the steep rows more often."""
    leaves, link, _ = linked(problem.sampled_root)
    adjoints = derivatives.adjoints(link, averaged=False)
    used = {each: leaf for each, leaf in leaves.items() if leaf in adjoints} or dict([*leaves.items()][:1])
    slopes, d, k = [adjoints.get(leaf, ZERO) for leaf in used.values()], problem.dimension, len(used)
    features = features_of(*slopes)
    nodes, random = walk(*slopes, known=set(features)), np.random.default_rng(0)
    share = max(min(_MOST_VALUES, _MOST_PRODUCTS / d) / (k * (k + d)), _FEWEST_ROWS) / problem.rows
    for table in np.array_split(problem.table, min(-(-problem.rows * k * (k + d) // _BLOCK), problem.rows)):
        designs, fixed = np.zeros((len(table), k, d)), np.empty((len(features), len(table)))
        for place, predictor in enumerate(used):
            design = np.empty((len(predictor.indices), len(table)))
            tabulate(predictor.coefficients, problem.column_names, table, design)
            designs[:, place, predictor.indices] = design.T
        tabulate(features, problem.column_names, table, fixed)
        lengths = (np.abs(designs) @ step).T + 1e-300
        inputs = (designs @ point).T[:, None] + np.c_[np.eye(k), -np.eye(k)][:, :, None] * lengths[:, None]
        values = dict(zip([*features, *used.values()], [*fixed, *inputs], strict=True))
        compute(nodes, values)
        ends = np.array([np.broadcast_to(values[slope], inputs[0].shape) for slope in slopes])
        links = np.nan_to_num((ends[:, :k] - ends[:, k:]) / (2 * lengths)).transpose(2, 0, 1)
        links, chances = (links + links.swapaxes(1, 2)) / 2, np.ones(len(table))
        if share < 1:
            sizes = np.einsum("rkl,rl->r", np.abs(links), (designs**2).sum(axis=2)) ** 2 + 1e-300
            chances = np.minimum(share * (1 + sizes / sizes.mean()) / 2, 1)
        chosen = random.random(len(table)) < chances
        yield designs[chosen], links[chosen], 1 / chances[chosen]
