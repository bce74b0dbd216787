"""The jobs of a mesh study: one solve each, and its errors in L¹(ρ), L²(ρ) and H¹(ρ).

    ‖e‖_L1 = ∫ρ|e|,    ‖e‖_L2 = (∫ρ e²)^½,    ‖e‖_H1 = (∫ρ|∇e|²)^½

μ_k is known up to a constant, and so is u unless the boundary has values. Then the mean of e is taken out.
Arrays of norms have shape (3, order). Each job builds its own data sums, so that none depends on another.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from poisson_fem.analysis import landscape_of
from poisson_fem.arrays import Flags, Floats, Integers
from poisson_fem.errors import MeshError
from poisson_fem.fem.elements.measure import Measure
from poisson_fem.fem.elements.space import Field, Space
from poisson_fem.fem.elements.subcells import subdivided
from poisson_fem.fem.mesh.cells import Cells
from poisson_fem.problem.observable import Observable
from poisson_fem.problem.problem import Problem
from poisson_fem.solvers.mesh import domain
from poisson_fem.solvers.mesh.approximation import Approximation
from poisson_fem.solvers.mesh.norms import Jet, exact_jet, norms_of
from poisson_fem.solvers.mesh.solve import HierarchySolver
from poisson_fem.solvers.poisson import bounded, equation
from poisson_fem.solvers.poisson.boundary import Boundary

_TOL = 1e-7  # which has the sums over data rows interpolated to rounding
_TABLE_ENTRIES = 200_000

_MOST_APART = 0.25  # the share of ρ on a mesh that may lie outside the reference's


class TrialSpace(NamedTuple):
    """A space: one of the study's meshes with each edge in `pieces`, and a degree."""

    pieces: int
    degree: int
    mesh: int = 0


class Reference(NamedTuple):
    """A solve, as plain arrays that can be sent to a worker."""

    trial: TrialSpace
    offsets: Floats
    variations: Floats


class Measured(NamedTuple):
    """Norms of the errors and of the true μ_k.

    `outer_norms` are those of its part near the boundary, and `lifted_norms` those under the weight that the
    solver adds to ρ in a steep cell.
    """

    errors: Floats
    norms: Floats
    outer_norms: Floats
    lifted_norms: Floats
    cells: int
    unknowns: int


@dataclass(frozen=True, eq=False)
class Setting:
    """`exact` has one entry for each of μ_1..μ_order, or with a `right_side` one for u.

    `meshes` are vertices and corners in the solve's frame. On a bounded domain each has one of `boundaries`.
    """

    problem: Problem
    exact: tuple[Observable | None, ...]
    meshes: tuple[tuple[Floats, Integers], ...]
    boundary_level: float
    right_side: Observable | None
    boundaries: tuple[Boundary, ...]

    @property
    def is_centred(self) -> bool:
        return not (self.boundaries and self.boundaries[0].values)

    def cells(self, trial: TrialSpace) -> Cells:
        return subdivided(Cells(*self.meshes[trial.mesh]), trial.pieces)

    def solved(self, trial: TrialSpace, cells: Cells | None = None) -> Approximation:
        """On the trial's cells, or on those of them that are given."""
        problem, space = self.problem, Space(cells or self.cells(trial), trial.degree)
        if self.right_side and self.boundaries:
            return bounded.solved_on(space, problem, self.right_side, self.boundaries[trial.mesh], _TOL)
        region = domain.region_around(problem, landscape_of(problem).modes[:1], 1.0, _TOL)
        if self.right_side:
            return equation.solved_on(space, problem, self.right_side, region, _TOL)
        return HierarchySolver(problem, len(self.exact), _TOL, region).once(space).approximation

    def fields(self, reference: Reference) -> list[Field]:
        space = Space(self.cells(reference.trial), reference.trial.degree)
        return [Field(space, *parts) for parts in zip(reference.offsets, reference.variations, strict=True)]


def reference_on(setting: Setting, trial: TrialSpace) -> Reference:
    fields = setting.solved(trial).main.fields
    return Reference(
        trial, np.array([each.offset for each in fields]), np.array([each.variation for each in fields])
    )


def errors_on(setting: Setting, reference: Reference | None, trial: TrialSpace) -> Measured:
    """Against the exact μ_k where it is given, and against the reference otherwise."""
    approximation = setting.solved(trial)
    measure, fields = approximation.main
    jets = list(_transferred(setting.fields(reference), measure.space)) if reference else []
    weights = measure.masses, measure.outer_masses(setting.boundary_level), measure.stiffness - measure.masses
    norms = []
    for index, (field, exact) in enumerate(zip(fields, setting.exact, strict=True)):
        values, gradient = exact_jet(exact, approximation) if exact else jets[index]
        # Meshes of a curved domain differ along its boundary, and count only where they overlap.
        is_shared = ~np.isnan(values)
        masses, values, gradient = measure.masses * is_shared, np.nan_to_num(values), np.nan_to_num(gradient)
        if masses.sum() < 1 - _MOST_APART:
            raise MeshError(
                f"{1 - masses.sum():.0%} of ρ on one mesh is outside the finest. Give meshes of one domain.",
                "mesh",
            )
        own = field.values
        if setting.is_centred:
            own, values = (each - np.vdot(masses, each) / masses.sum() for each in (own, values))
        errors = norms_of(masses, own - values, field.gradient() - gradient)
        norms.append([errors, *(norms_of(each, values, gradient) for each in weights)])
    found = np.moveaxis(np.array(norms), 0, 2)
    return Measured(found[0], found[1], found[2], found[3], len(measure.space.cells), measure.space.size)


def errors_within(setting: Setting, reference: Reference, keep: Flags) -> Floats:
    """Of a solve on some of the reference's cells, taken as zero on the rest. Only the domain differs."""
    wholes = setting.fields(reference)
    space = wholes[0].space
    approximation = setting.solved(reference.trial, space.cells.kept(keep))
    masses = Measure(space, approximation.levels(space.points)).masses
    norms = []
    for whole, part in zip(wholes, approximation.main.fields, strict=True):
        values, gradient = whole.values.copy(), whole.gradient()
        values[keep] -= part.values
        gradient[:, keep] -= part.gradient()
        norms.append(norms_of(masses, values, gradient))
    return np.transpose(norms)


def _transferred(fields: list[Field], space: Space) -> Iterator[Jet]:
    """Fields on another mesh, at the quadrature points of `space`. They are NaN outside their own."""
    cells, element = fields[0].space.cells, fields[0].space.element
    variations = np.array([field.variation for field in fields])
    slopes = np.einsum(
        "caj,kacn->kjcn", cells.inverses, variations[:, None] @ element.differentiation.swapaxes(1, 2)
    )
    nodal = np.concatenate([variations[:, None], slopes], axis=1).transpose(2, 3, 0, 1)
    nodal = nodal.reshape(len(cells), len(element.nodes), -1)
    owners, reference = cells.locate(space.points)
    result = np.empty((len(owners), nodal.shape[2]))
    chunks = len(owners) * len(element.nodes) // _TABLE_ENTRIES + 1
    for which in np.array_split(np.argsort(owners, kind="stable"), chunks):
        table = element.values(reference[which])
        cuts = np.flatnonzero(np.diff(owners[which])) + 1
        for part, rows in zip(np.split(which, cuts), np.split(table, cuts), strict=True):
            result[part] = rows @ nodal[owners[part[0]]]
    result[owners < 0] = np.nan
    jets = result.T.reshape(len(fields), 1 + cells.dimension, len(space.cells), -1)
    for field, jet in zip(fields, jets, strict=True):
        yield jet[0] + field.offset[owners].reshape(jet[0].shape), jet[1:]
