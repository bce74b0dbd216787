"""The jobs of a mesh study: one solve each, and its errors in L¹(ρ), L²(ρ) and H¹(ρ).

    ‖e‖_L1 = ∫ρ|e|,    ‖e‖_L2 = (∫ρ e²)^½,    ‖e‖_H1 = (∫ρ|∇e|²)^½

μ_k is known up to a constant, so the mean of e is taken out, and the last is then a norm. Arrays of norms
have shape (3, order). Each job builds its own data sums, so that none depends on those that ran before it.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from poisson_fem.analysis import landscape_of
from poisson_fem.arrays import Flags, Floats, Integers
from poisson_fem.errors import InputError
from poisson_fem.fem.elements.measure import Measure
from poisson_fem.fem.elements.space import Field, Space
from poisson_fem.fem.elements.subcells import subdivided
from poisson_fem.fem.mesh.cells import Cells
from poisson_fem.problem.observable import Observable
from poisson_fem.problem.problem import Problem
from poisson_fem.solvers.mesh import domain
from poisson_fem.solvers.mesh.approximation import Approximation
from poisson_fem.solvers.mesh.solve import HierarchySolver

NORMS = ("L1", "L2", "H1")

_TOL = 1e-7  # which has the sums over data rows interpolated to rounding
_TABLE_ENTRIES = 200_000

# A function's values (cells, points) and its gradient (d, cells, points).
Jet = tuple[Floats, Floats]


class TrialSpace(NamedTuple):
    """A space: the first mesh with each edge in `pieces`, and a degree."""

    pieces: int
    degree: int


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
    """The first mesh is in the landscape's frame. `exact` has one entry for each of μ_1..μ_order."""

    problem: Problem
    exact: tuple[Observable | None, ...]
    vertices: Floats
    corners: Integers
    boundary_level: float

    def cells(self, pieces: int) -> Cells:
        return subdivided(Cells(self.vertices, self.corners), pieces)

    def solved(self, cells: Cells, degree: int) -> Approximation:
        region = domain.region_around(self.problem, landscape_of(self.problem).modes[:1], 1.0, _TOL)
        return (
            HierarchySolver(self.problem, len(self.exact), _TOL, region)
            .once(Space(cells, degree))
            .approximation
        )

    def fields(self, reference: Reference) -> list[Field]:
        space = Space(self.cells(reference.trial.pieces), reference.trial.degree)
        return [Field(space, *parts) for parts in zip(reference.offsets, reference.variations, strict=True)]


def reference_on(setting: Setting, trial: TrialSpace) -> Reference:
    fields = setting.solved(setting.cells(trial.pieces), trial.degree).main.fields
    return Reference(
        trial, np.array([each.offset for each in fields]), np.array([each.variation for each in fields])
    )


def errors_on(setting: Setting, reference: Reference | None, trial: TrialSpace) -> Measured:
    """Against the exact μ_k where it is given, and against the reference otherwise."""
    approximation = setting.solved(setting.cells(trial.pieces), trial.degree)
    measure, fields = approximation.main
    jets = list(_transferred(setting.fields(reference), measure.space)) if reference else []
    weights = measure.masses, measure.outer_masses(setting.boundary_level), measure.stiffness - measure.masses
    norms = []
    for index, (field, exact) in enumerate(zip(fields, setting.exact, strict=True)):
        values, gradient = _exact_jet(exact, approximation) if exact else jets[index]
        values = values - measure.mean(values)
        errors = _norms(measure.masses, field.values - values, field.gradient() - gradient)
        norms.append([errors, *(_norms(each, values, gradient) for each in weights)])
    found = np.moveaxis(np.array(norms), 0, 2)
    return Measured(found[0], found[1], found[2], found[3], len(measure.space.cells), measure.space.size)


def errors_within(setting: Setting, reference: Reference, keep: Flags) -> Floats:
    """Of a solve on some of the reference's cells, taken as zero on the rest. Only the domain differs."""
    wholes = setting.fields(reference)
    space = wholes[0].space
    approximation = setting.solved(space.cells.kept(keep), space.degree)
    masses = Measure(space, approximation.levels(space.points)).masses
    norms = []
    for whole, part in zip(wholes, approximation.main.fields, strict=True):
        values, gradient = whole.values.copy(), whole.gradient()
        values[keep] -= part.values
        gradient[:, keep] -= part.gradient()
        norms.append(_norms(masses, values, gradient))
    return np.transpose(norms)


def _norms(masses: Floats, values: Floats, gradient: Floats) -> list[float]:
    squares = [np.vdot(masses, values**2), np.vdot(masses, (gradient**2).sum(axis=0))]
    return [np.vdot(masses, abs(values)), *np.sqrt(squares)]


def _exact_jet(exact: Observable, approximation: Approximation) -> Jet:
    measure, frame = approximation.main.measure, approximation.frame
    points = frame.to_user(measure.space.points)
    with np.errstate(all="ignore"):
        jet = np.vstack([exact(points), (exact.gradient(points) @ frame.axes).T])
    jet[:, measure.masses.ravel() == 0] = 0
    if not (abs(jet) < 1e150).all():
        where = approximation.levels.describe(measure.space.points[(abs(jet) < 1e150).all(axis=0).argmin()])
        raise InputError(
            f"{exact.label} or its gradient is not finite at {where}, so it is not a μ_k. Correct it.",
            "exact",
        )
    jet = jet.reshape(-1, *measure.masses.shape)
    return jet[0], jet[1:]


def _transferred(fields: list[Field], space: Space) -> Iterator[Jet]:
    """Fields on another mesh of the same domain, at the quadrature points of `space`."""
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
    jets = result.T.reshape(len(fields), 1 + cells.dimension, len(space.cells), -1)
    for field, jet in zip(fields, jets, strict=True):
        yield jet[0] + field.offset[owners].reshape(jet[0].shape), jet[1:]
