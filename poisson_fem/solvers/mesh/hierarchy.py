"""The hierarchy ∫ρ ∇μ_k·∇v = ∫ρ J_k·∇v, with J_k = Σ_l Σ_α B_{l,α} ∂^α μ_{k−l}.

The tables B are those for h = η/β, so each μ_k is divided by β^k at the end.
"""

from typing import NamedTuple

import numpy as np

from poisson_fem.arrays import Floats
from poisson_fem.expansion.coefficients import Coefficients
from poisson_fem.expansion.indices import multi_indices
from poisson_fem.fem.elements.measure import Levels
from poisson_fem.fem.elements.space import Field
from poisson_fem.fem.linear.laplacian import Laplacian


class Hierarchy(NamedTuple):
    fields: list[Field]  # μ_1..μ_N
    curvatures: Floats  # the eigenvalues of ρ's mean of ∇²F, which is that of β ∇F ∇Fᵀ


def solve_hierarchy(
    laplacian: Laplacian, coefficients: Coefficients, levels: Levels, beta: float
) -> Hierarchy:
    space, masses = laplacian.space, laplacian.measure.masses
    dimension = space.cells.dimension
    gradient, terms = coefficients.flux(space.points)

    def checked(values: Floats) -> Floats:
        if not np.isfinite(values.sum()):
            # Far up a wall the coefficients may overflow, where ρ is zero anyway.
            broken = ~np.isfinite(values).all(axis=0)
            if masses.ravel()[broken].any():
                raise levels.undefined_at(space.points[np.argmax(broken * masses.ravel())])
            values[:, broken] = 0
        return values

    fields = []
    with np.errstate(over="ignore", invalid="ignore"):
        roots = checked(gradient)
        roots *= np.sqrt(masses.ravel())
        curvatures = np.linalg.eigvalsh(roots @ roots.T) / beta
        # The last table is needed only once, so J_N can gather in it.
        fluxes = [table[0].copy() if k < len(terms) - 1 else table[0] for k, table in enumerate(terms)]
        while fluxes:
            fields.append(laplacian.solve(checked(fluxes.pop(0)).reshape(dimension, *masses.shape)))
            if fluxes:
                indices = multi_indices(dimension, len(fluxes))
                derivatives = fields[-1].derivatives(indices).reshape(-1, masses.size)
                for table, flux in zip(terms, fluxes, strict=False):
                    flux += np.einsum("aim,am->im", table, derivatives[: len(table)])
                del derivatives
    return Hierarchy([field.times(beta**-k) for k, field in enumerate(fields, 1)], curvatures)
