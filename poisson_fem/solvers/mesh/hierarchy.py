"""The hierarchy ∫ρ ∇μ_k·∇v = ∫ρ J_k·∇v, with J_k = Σ_l Σ_α B_{l,α} ∂^α μ_{k−l}.

The tables B are those for h = η/β, so each μ_k is divided by β^k at the end.
"""

from functools import partial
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
    gradient, *terms = (each.reshape(*each.shape[:-1], *masses.shape) for each in (gradient, *terms))

    def checked(values: Floats, part: slice) -> Floats:
        if not np.isfinite(values.sum()):
            # Far up a wall the coefficients may overflow, where ρ is zero anyway.
            broken = ~np.isfinite(values).all(axis=0)
            if masses[part][broken].any():
                points = space.points.reshape(*masses.shape, -1)[part][broken]
                raise levels.undefined_at(points[masses[part][broken].argmax()])
            values[:, broken] = 0
        return values

    def products(part: slice) -> Floats:
        roots = (checked(gradient[:, part], part) * np.sqrt(masses[part])).reshape(dimension, -1)
        return roots @ roots.T

    def pass_on(part: slice) -> None:
        """Add the last μ's share to the fluxes that are still to come, which completes the first of them."""
        if fields:
            derivatives = fields[-1].derivatives(multi_indices(dimension, len(fluxes)), part)
            for table, flux in zip(terms, fluxes, strict=False):
                flux[:, part] += np.einsum("aicm,acm->icm", table[:, :, part], derivatives[: len(table)])
        checked(fluxes[0][:, part], part)

    fields: list[Field] = []
    with np.errstate(over="ignore", invalid="ignore"):
        curvatures = np.linalg.eigvalsh(sum(space.in_batches(products))) / beta
        # The last table is needed only once, so J_N can gather in it.
        fluxes = [space.filled(partial(_part_of, table[0])) for table in terms[:-1]]
        fluxes += [table[0] for table in terms[-1:]]
        while fluxes:
            space.in_batches(pass_on)
            fields.append(laplacian.solve(fluxes.pop(0)))
    return Hierarchy([field.times(beta**-k) for k, field in enumerate(fields, 1)], curvatures)


def _part_of(flux: Floats, cells: slice) -> Floats:
    return flux[:, cells].copy()
