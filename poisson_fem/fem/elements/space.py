"""Continuous piecewise polynomials on a mesh, and the functions in that space."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import skfem
from skfem.assembly import Dofs

from poisson_fem.arrays import Floats, Integers
from poisson_fem.fem.elements.element import LagrangeElement
from poisson_fem.fem.mesh.cells import Cells

# Entries of a table of basis values that are held at once.
_TABLE_ENTRIES = 200_000


@dataclass(frozen=True, eq=False)
class Space:
    """Arrays at quadrature points have shape (cells, points), and vector fields (d, cells, points)."""

    cells: Cells
    degree: int

    @property
    def element(self) -> LagrangeElement:
        return self.cells.element(self.degree)

    @cached_property
    def dofs(self) -> Integers:
        """scikit-fem's number for each cell's nodes, in lattice order."""
        dofs = np.empty((len(self.cells), len(self.element.nodes)), np.int64)
        dofs[:, self.element.by_entity] = Dofs(self.cells.mesh, self.element).element_dofs.T
        return dofs

    @cached_property
    def size(self) -> int:
        return int(self.dofs.max()) + 1

    @cached_property
    def points(self) -> Floats:
        """The quadrature points, flattened to (cells·points, d)."""
        return self.cells.mapped(self.element.rule.points).reshape(-1, self.cells.dimension)

    @property
    def volumes(self) -> Floats:
        return np.outer(self.cells.determinants, self.element.rule.weights)

    def basis(self) -> Any:
        """The same space and quadrature as a scikit-fem `Basis`."""
        rule = self.element.rule
        return skfem.Basis(self.cells.mesh, self.element, quadrature=(rule.points.T, rule.weights))

    def tested(self, flux: Floats) -> Floats:
        """Σ flux·∇φ_i over each cell's quadrature points: (cells, nodes)."""
        reference = np.einsum("caj,jcm->acm", self.cells.inverses, flux)
        return (reference @ self.element.gradient_table).sum(axis=0)

    def assembled(self, local: Floats) -> Floats:
        return np.bincount(self.dofs.ravel(), local.ravel(), self.size)


@dataclass(frozen=True, eq=False)
class Field:
    """A function in a space: in each cell a constant `offset` plus nodal values `variation`.

    Behind a barrier the offset can be e^100 times the variation, which one sum would round away.
    """

    space: Space
    offset: Floats
    variation: Floats

    @classmethod
    def from_vector(cls, space: Space, vector: Floats) -> "Field":
        nodal = vector[space.dofs]
        # The middle node, because the values in a corner of negligible weight can be wild.
        offset = nodal[:, nodal.shape[1] // 2]
        return cls(space, offset, nodal - offset[:, None])

    def nodal(self) -> Floats:
        """At each cell's nodes."""
        return self.offset[:, None] + self.variation

    def vector(self) -> Floats:
        """The coefficients in `space.basis()`."""
        vector = np.empty(self.space.size)
        vector[self.space.dofs] = self.nodal()
        return vector

    def plus(self, other: "Field", factor: float = 1.0) -> "Field":
        return Field(
            self.space, self.offset + factor * other.offset, self.variation + factor * other.variation
        )

    def times(self, factor: float) -> "Field":
        return Field(self.space, factor * self.offset, factor * self.variation)

    def raised(self, space: Space) -> "Field":
        """The same function in a space of higher degree on the same cells."""
        return Field(space, self.offset, self.variation @ self.space.element.values(space.element.nodes).T)

    @cached_property
    def values(self) -> Floats:
        """At the quadrature points."""
        return self.offset[:, None] + self.space.element.at_rule(self.variation)

    def reference_gradient(self) -> Floats:
        return self.variation @ self.space.element.gradient_table.transpose(0, 2, 1)

    def gradient(self) -> Floats:
        return np.einsum("caj,acm->jcm", self.space.cells.inverses, self.reference_gradient())

    def partials(self) -> list["Field"]:
        """Its derivative along each coordinate, which jumps between cells."""
        slopes = self.space.element.slopes(self.variation)
        nodal = np.einsum("caj,acn->jcn", self.space.cells.inverses, slopes)
        return [Field(self.space, 0 * self.offset, each) for each in nodal]

    def derivatives(self, indices: Sequence[tuple[int, ...]]) -> Floats:
        """∂^α at the quadrature points, cell by cell, for graded multi-indices α that start with zero."""
        element, inverses = self.space.element, self.space.cells.inverses
        result = np.empty((len(indices), *self.values.shape))
        result[0] = self.values
        nodal, slopes = {indices[0]: self.variation}, {}
        for position, index in enumerate(indices[1:], 1):
            axis = next(axis for axis, count in enumerate(index) if count)
            lower = tuple(count - (other == axis) for other, count in enumerate(index))
            if lower not in slopes:
                slopes[lower] = element.slopes(nodal[lower])
            nodal[index] = np.einsum("ca,acn->cn", inverses[:, :, axis], slopes[lower])
            result[position] = element.at_rule(nodal[index])
        return result


def fields_at(fields: Sequence[Field], cells: Integers, reference: Floats) -> Floats:
    """Fields of one space at points that `Cells.locate` has placed: (fields, m)."""
    result = np.empty((len(fields), len(cells)))
    if fields:
        element = fields[0].space.element
        chunk = _TABLE_ENTRIES // len(element.nodes) + 1
        for start in range(0, len(cells), chunk):
            part = slice(start, start + chunk)
            table = element.values(reference[part])
            for row, field in zip(result, fields, strict=True):
                row[part] = field.offset[cells[part]] + np.einsum(
                    "mn,mn->m", table, field.variation[cells[part]]
                )
    return result


def fields_in_cells(fields: Sequence[Field], reference: Floats, which: Any = slice(None)) -> Floats:
    """Fields of one space at the same reference points in each chosen cell: (fields, cells, m)."""
    element = fields[0].space.element
    variations = np.stack([field.variation[which] for field in fields])
    chunk = _TABLE_ENTRIES // len(element.nodes) + 1
    parts = [variations @ element.values(reference[i : i + chunk]).T for i in range(0, len(reference), chunk)]
    return np.concatenate(parts, axis=2) + np.stack([field.offset[which] for field in fields])[:, :, None]
