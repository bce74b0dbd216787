"""Lagrange elements of any degree, as scikit-fem elements and as tables for our own assembly.

The elements do not orient edges or faces. Neighbouring cells must agree on them instead: simplices
by ascending vertex numbers, boxes by the direction and order of their axes. `read_mesh` sees to that.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from skfem.element import ElementH1

from poisson_fem.arrays import Flags, Floats, Integers
from poisson_fem.fem.elements.quadrature import Rule

# Gauss points per axis beyond the degree: the weight exp(−U) is far from constant in a cell.
EXTRA_POINTS = 3


class LagrangeElement(ElementH1, ABC):
    """Tables list the nodes in lattice order; scikit-fem sees them by vertex, edge, face and interior."""

    nodal_dofs = 1

    def __init__(self, refdom: Any, degree: int, nodes: Floats, supports: Flags) -> None:
        """`supports[i, v]` says whether vertex v belongs to the smallest face that holds node i."""
        self.refdom = refdom
        self.degree = degree
        self.dimension: int = nodes.shape[1]
        self.nodes = nodes
        self.supports = supports
        vertices = list(range(refdom.nnodes))
        edges = refdom.edges if self.dimension == 3 else []
        facets = refdom.facets if self.dimension > 1 else []
        kinds = [[vertex] for vertex in vertices], edges, facets, [vertices]
        inside = [(kind, self._nodes_inside(each)) for kind, group in enumerate(kinds) for each in group]
        self.by_entity: Integers = np.concatenate([own for _, own in inside])
        # For each node: its entity, that one's kind, and its place among that one's nodes.
        rows = [
            (entity, kind, place) for entity, (kind, own) in enumerate(inside) for place in range(len(own))
        ]
        self.node_entities: Integers = np.array(rows)[np.argsort(self.by_entity)].T.copy()
        self.entity_sizes = [len(self._nodes_inside(group[0])) if group else 0 for group in kinds]
        _, self.edge_dofs, self.facet_dofs, self.interior_dofs = self.entity_sizes
        self.dofnames = ["u"] * (1 + self.edge_dofs + self.facet_dofs + self.interior_dofs)
        self.doflocs = nodes[self.by_entity]
        self.maxdeg = degree * (1 if refdom.nnodes == self.dimension + 1 else self.dimension)

    def _nodes_inside(self, vertices: list[int]) -> Integers:
        return np.flatnonzero((self.supports == np.isin(np.arange(self.refdom.nnodes), vertices)).all(axis=1))

    @cached_property
    def facet_nodes(self) -> Integers:
        """The nodes on each of the reference cell's facets."""
        elsewhere = [np.delete(self.supports, facet, axis=1).any(axis=1) for facet in self.refdom.facets]
        return np.array([np.flatnonzero(~flags) for flags in elsewhere])

    @abstractmethod
    def values(self, points: Floats) -> Floats:
        """Each basis function at reference points: (m, nodes)."""

    @abstractmethod
    def gradients(self, points: Floats) -> Floats:
        """Their reference gradients: (d, m, nodes)."""

    @abstractmethod
    def composite_rule(self, count: int, pieces: int) -> Rule:
        """A rule with `count` points in each of `pieces` parts of every axis."""

    def lbasis(self, X: Floats, i: int) -> tuple[Floats, Floats]:
        points, node = X.reshape(self.dimension, -1).T, self.by_entity[i]
        value, gradient = self.values(points)[:, node], self.gradients(points)[:, :, node]
        return value.reshape(X.shape[1:]), gradient.reshape(X.shape)

    @cached_property
    def rule(self) -> Rule:
        return self.composite_rule(self.degree + EXTRA_POINTS, 1)

    @cached_property
    def value_table(self) -> Floats:
        return self.values(self.rule.points)

    @cached_property
    def gradient_table(self) -> Floats:
        return self.gradients(self.rule.points)

    @cached_property
    def differentiation(self) -> Floats:
        """Nodal values → nodal values of the derivative along each reference axis."""
        return self.gradients(self.nodes)

    def at_rule(self, nodal: Floats) -> Floats:
        """Nodal values (cells, nodes) → values at the quadrature points."""
        return nodal @ self.value_table.T

    def raising(self, other: "LagrangeElement") -> Callable[[Floats], Floats]:
        """The map from nodal values to those at another element's nodes."""
        table = self.values(other.nodes).T
        return lambda nodal: nodal @ table

    def gradient_at_rule(self, nodal: Floats) -> Floats:
        """Nodal values → the reference gradient at the quadrature points: (d, cells, points)."""
        return nodal @ self.gradient_table.transpose(0, 2, 1)

    def tested(self, values: Floats) -> Floats:
        """Σ values·φ_i over the quadrature points: (cells, nodes)."""
        return values @ self.value_table

    def tested_by_gradients(self, flux: Floats) -> Floats:
        """Σ flux·∇φ_i, in reference coordinates."""
        return (flux @ self.gradient_table).sum(axis=0)

    def slopes(self, nodal: Floats) -> Floats:
        """Nodal values (cells, nodes) → those of the derivative along each reference axis."""
        return nodal @ self.differentiation.transpose(0, 2, 1)

    def energy_roots(self, stiffness: Floats, mass: Floats | None, inverses: Floats) -> Floats:
        """For each cell a matrix R, with RᵀR = ∫ stiffness ∇φ_i·∇φ_j + mass φ_i φ_j.

        The weights are given at the quadrature points, and `inverses` are the cells' inverse Jacobians.
        """
        count, size = self.gradient_table.shape[1:]
        roots = inverses.transpose(0, 2, 1) @ self.gradient_table.reshape(self.dimension, -1)
        roots = roots.reshape(len(stiffness), self.dimension, count, size)
        roots *= np.sqrt(stiffness)[:, None, :, None]
        if mass is not None:
            roots = np.concatenate([roots, np.sqrt(mass)[:, None, :, None] * self.value_table], axis=1)
        return roots.reshape(len(stiffness), -1, size)

    def matrices(self, stiffness: Floats, mass: Floats | None, inverses: Floats) -> tuple[Floats, Integers]:
        """Each cell's RᵀR as a row of entries, and the layout: entry (i, j) is at `layout[i, j]` in it."""
        roots = self.energy_roots(stiffness, mass, inverses)
        layout = np.arange(len(self.nodes) ** 2, dtype=np.uint32).reshape(len(self.nodes), -1)
        return (roots.transpose(0, 2, 1) @ roots).reshape(len(roots), -1), layout
