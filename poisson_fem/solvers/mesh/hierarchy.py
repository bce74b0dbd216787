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
        fluxes = [table[0].copy() for table in terms]
        for k in range(len(terms)):
            fields.append(laplacian.solve(checked(fluxes[k]).reshape(dimension, *masses.shape)))
            tables = terms[: len(terms) - k - 1]
            if tables:
                derivatives = (
                    fields[-1].derivatives(multi_indices(dimension, len(tables))).reshape(-1, masses.size)
                )
                for table, flux in zip(tables, fluxes[k + 1 :], strict=True):
                    flux += np.einsum("aim,am->im", table, derivatives[: len(table)])
        roots = checked(gradient) * np.sqrt(masses.ravel())
    curvatures = np.linalg.eigvalsh(roots @ roots.T) / beta
    return Hierarchy([field.times(beta**-k) for k, field in enumerate(fields, 1)], curvatures)
