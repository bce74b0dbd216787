"""Continuous piecewise polynomials on a mesh, and the functions in that space."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import skfem

from poisson_fem.arrays import Floats, Integers
from poisson_fem.fem.elements.element import LagrangeElement
from poisson_fem.fem.elements.hanging import NestedTrunk
from poisson_fem.fem.elements.trunk import Trunk
from poisson_fem.fem.mesh.cells import Cells
from poisson_fem.fem.mesh.nested import NestedCells
from sgld_kernels.threads import map_threaded

Result = TypeVar("Result")

# The solve that checks another has a degree this much higher. A symmetry can make one more add nothing.
CHECK_DEGREES = 2
# Entries of a table of basis values that are held at once.
_TABLE_ENTRIES = 200_000
_BATCH_POINTS = 32_000
_LEAST_BATCHES = 4  # that are worth threads


@dataclass(frozen=True, eq=False)
class Space:
    """Arrays at quadrature points have shape (cells, points), and vector fields (d, cells, points).

    With `degrees`, one for each box and axis and none above `degree`, only that `Trunk` of it is solved for.
    """

    cells: Cells
    degree: int
    degrees: Integers | None = None

    @cached_property
    def _trunk(self) -> Trunk | None:
        if self.degrees is None:
            return None
        if isinstance(self.cells, NestedCells):
            return NestedTrunk(self.cells, self.degree, self.degrees)
        return Trunk(self.cells, self.degree, self.degrees)

    @property
    def unknowns(self) -> "Space | Trunk":
        return self._trunk or self

    @property
    def free(self) -> int:
        """How many unknowns are solved for."""
        return self.unknowns.size - len(self.unknowns.idle)

    @cached_property
    def checking(self) -> "Space":
        degrees = None if self.degrees is None else self.degrees + CHECK_DEGREES
        return Space(self.cells, self.degree + CHECK_DEGREES, degrees)

    @property
    def element(self) -> LagrangeElement:
        return self.cells.element(self.degree)

    @cached_property
    def dofs(self) -> Integers:
        return self.cells.dofs(self.degree)

    @cached_property
    def size(self) -> int:
        return int(self.dofs.max()) + 1

    @cached_property
    def points(self) -> Floats:
        """The quadrature points, flattened to (cells·points, d)."""
        reference, dimension = self.element.rule.points, self.cells.dimension
        points = self.filled(lambda part: self.cells.mapped(reference, part).reshape(-1, reference.size))
        return points.reshape(-1, dimension)

    @property
    def volumes(self) -> Floats:
        return np.outer(self.cells.determinants, self.element.rule.weights)

    @cached_property
    def _batches(self) -> list[slice]:
        size = _BATCH_POINTS // len(self.element.rule.weights) + 1
        return [slice(first, first + size) for first in range(0, len(self.cells), size)]

    def in_batches(self, work: Callable[[slice], Result]) -> list[Result]:
        """`work` of each run of cells whose values at the quadrature points stay in cache, on threads."""
        batches = self._batches
        return list(map(work, batches)) if len(batches) < _LEAST_BATCHES else map_threaded(work, batches)

    def filled(self, work: Callable[[slice], Floats]) -> Floats:
        """The same for work that gives arrays (..., cells, n), which are joined."""
        first = work(self._batches[0])
        if len(self._batches) == 1:
            return first
        whole = np.empty((*first.shape[:-2], len(self.cells), first.shape[-1]))
        self.in_batches(lambda part: np.copyto(whole[..., part, :], work(part) if part.start else first))
        return whole

    def basis(self) -> Any:
        """The same space and quadrature as a scikit-fem `Basis`."""
        rule = self.element.rule
        return skfem.Basis(self.cells.mesh, self.element, quadrature=(rule.points.T, rule.weights))

    def tested(self, flux: Floats, part: slice) -> Floats:
        """Σ flux·∇φ_i over the quadrature points of these cells: (cells, nodes)."""
        return self.element.tested_by_gradients(_transformed(self.cells.inverses[part], flux))

    def loads(self, nodal_loads: Floats) -> Floats:
        """On the functions of its element, from those on the Lagrange nodes."""
        return nodal_loads

    def assembled(self, local: Floats) -> Floats:
        return np.bincount(self.dofs.ravel(), local.ravel(), self.size)

    @property
    def idle(self) -> Integers:
        return np.empty(0, np.int64)

    @property
    def tree(self) -> Integers:
        return self.cells.tree

    @property
    def links(self) -> Integers:
        """For each cell, numbers that it shares with those that it touches."""
        return self.cells.corners

    def ones(self, cells: Integers) -> Integers:
        """The unknowns that are 1 in a function that is 1 on these cells."""
        return self.dofs[cells]

    def nearest(self, cells: Integers, points: Integers) -> Integers:
        """In each of these cells, the unknown that is the value nearest to that quadrature point."""
        return self.dofs[cells, self.element.value_table[points].argmax(axis=1)]

    def field(self, vector: Floats) -> "Field":
        """The function with these values of the `unknowns`."""
        if (trunk := self._trunk) is None:
            return Field.from_vector(self, vector)
        coefficients, offset = trunk.coefficients(vector), np.empty(len(self.cells))

        def variation(part: slice) -> Floats:
            offset[part], rest = trunk.element.parted(coefficients[part])
            return rest

        return Field(self, offset, self.filled(variation))


def _transformed(matrices: Floats, vectors: Floats) -> Floats:
    """Each cell's matrix times its vectors, of shape (d, cells, n)."""
    products = np.empty(vectors.shape)
    np.matmul(matrices, vectors.swapaxes(0, 1), out=products.swapaxes(0, 1))
    return products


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
        variation = self.space.filled(lambda part: self.variation[part] + factor * other.variation[part])
        return Field(self.space, self.offset + factor * other.offset, variation)

    def times(self, factor: float) -> "Field":
        return Field(self.space, factor * self.offset, factor * self.variation)

    def raised(self, space: Space) -> "Field":
        """The same function in a space of higher degree on the same cells."""
        raised = self.space.element.raising(space.element)
        return Field(space, self.offset, space.filled(lambda part: raised(self.variation[part])))

    @cached_property
    def values(self) -> Floats:
        """At the quadrature points."""
        return self.space.filled(self.values_in)

    def values_in(self, part: slice) -> Floats:
        values = self.space.element.at_rule(self.variation[part])
        values += self.offset[part, None]
        return values

    def reference_gradient(self, part: slice) -> Floats:
        return self.space.element.gradient_at_rule(self.variation[part])

    def gradient(self) -> Floats:
        return self.space.filled(self.gradient_in)

    def gradient_in(self, part: slice) -> Floats:
        return _transformed(self.space.cells.inverses[part].swapaxes(1, 2), self.reference_gradient(part))

    def partials(self) -> list["Field"]:
        """Its derivative along each coordinate, which jumps between cells."""
        nodal = _transformed(
            self.space.cells.inverses.swapaxes(1, 2), self.space.element.slopes(self.variation)
        )
        return [Field(self.space, 0 * self.offset, each) for each in nodal]

    def derivatives(self, indices: Sequence[tuple[int, ...]], part: slice = slice(None)) -> Floats:
        """∂^α at the quadrature points, cell by cell, for graded multi-indices α that start with zero."""
        element, inverses = self.space.element, self.space.cells.inverses[part].swapaxes(1, 2)
        result = np.empty((len(indices), len(inverses), len(element.rule.weights)))
        result[0] = self.values_in(part)
        nodal, partials = {indices[0]: self.variation[part]}, {}
        for position, index in enumerate(indices[1:], 1):
            axis = next(axis for axis, count in enumerate(index) if count)
            lower = tuple(count - (other == axis) for other, count in enumerate(index))
            if lower not in partials:
                partials[lower] = _transformed(inverses, element.slopes(nodal[lower]))
            nodal[index] = partials[lower][axis]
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
