"""The factor L of K_ij = ∫ stiffness ∇φ_i·∇φ_j + mass φ_i φ_j, without the pinned unknowns.

Cholesky is used where it is safe. Forming K squares the condition number, so on very thin cells, or
after a pivot that is not positive, the same L comes from QR on the square roots of the energy.
"""

import numpy as np
from scipy.linalg import lapack

from poisson_fem.arrays import Floats, Integers
from poisson_fem.fem.elements.hanging import NestedTrunk
from poisson_fem.fem.elements.space import Space
from poisson_fem.fem.elements.trunk import Trunk
from poisson_fem.fem.linear.elimination import Elimination
from poisson_fem.fem.linear.fronts import plan_fronts

_THINNEST = 2e4  # the aspect ratio of cells up to which Cholesky is tried
_STEEP = 1e-9  # cells whose weights span more than this are shifted,
_SHIFT = 2e-14  # by this share of their diagonal, which iterative refinement takes out again


class Factorization:
    """The weights are given at the quadrature points, and include their volumes."""

    def __init__(
        self, space: Space | Trunk, pinned: Integers, stiffness: Floats, mass: Floats | None
    ) -> None:
        self._space = space
        self._fronts = plan_fronts(space, pinned)
        self._elimination = Elimination(self._fronts)
        self._free = self._fronts.pivots.sum()
        aspect = space.cells.aspect
        steep = stiffness.min(axis=1) < _STEEP * stiffness.max(axis=1)
        is_factored = aspect < _THINNEST and self._by_cholesky(stiffness, mass, _SHIFT * steep)
        if not is_factored:
            self._by_qr(stiffness, mass)
        # Whether a solve needs iterative refinement to keep ten digits.
        self.is_delicate = not is_factored or aspect > 30

    def solve(self, load: Floats) -> Floats:
        """K⁻¹ load, and zero at the pinned unknowns."""
        ordered = np.empty_like(load)
        ordered[self._fronts.ranks] = load
        ordered[self._free :] = 0
        self._elimination.solve(ordered)
        return ordered[self._fronts.ranks]

    def _of_cells(
        self, part: slice | Integers, stiffness: Floats, mass: Floats | None
    ) -> tuple[Floats, Floats | None, Floats]:
        return stiffness[part], None if mass is None else mass[part], self._space.cells.inverses[part]

    def _by_cholesky(self, stiffness: Floats, mass: Floats | None, shifts: Floats) -> bool:
        space = self._space

        def matrices(cells: Integers) -> tuple[Floats, Integers]:
            own = space.element.matrices(*self._of_cells(cells, stiffness, mass))
            return space.tied(cells, *own) if isinstance(space, NestedTrunk) else own

        return self._elimination.by_cholesky(matrices, shifts)

    def _by_qr(self, stiffness: Floats, mass: Floats | None) -> None:
        fronts, element, cells = self._fronts, self._space.element, self._space.cells
        remainders: dict[int, Floats] = {}
        for node, pivots in enumerate(fronts.pivots):
            size = fronts.starts[node + 1] - fronts.starts[node]
            if node < len(cells):
                root = element.energy_roots(*self._of_cells(slice(node, node + 1), stiffness, mass))[0]
                if isinstance(self._space, NestedTrunk):
                    root = root @ self._space.of_cell(node)
                root = root[:, fronts.nodes[node, :size]]
            else:
                blocks, sides = [], fronts.sides[fronts.starts[node] : fronts.starts[node + 1]]
                for side, child in enumerate(fronts.children[node - len(cells)], 1):
                    remainder = remainders.pop(child)
                    blocks.append(np.zeros((len(remainder), size)))
                    blocks[-1][:, sides & side > 0] = remainder
                root = np.vstack(blocks)
            if size:
                # Householder QR keeps the light rows accurate only if the heavy ones come first.
                root = root[np.argsort(-abs(root).max(axis=1))]
                root = np.triu(lapack.dgeqrt(min(32, *root.shape), root)[0][:size])
            is_kept = np.arange(size) >= fronts.packed[node] * np.arange(pivots)[:, None]
            self._elimination.factor[fronts.panels[node] : fronts.panels[node + 1]] = root[:pivots][is_kept]
            remainders[node] = root[pivots:size, pivots:]
