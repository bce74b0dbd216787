"""Boxes that are halved one by one, so that a face may meet several smaller ones."""

import numpy as np

from poisson_fem.arrays import Flags
from poisson_fem.fem.mesh.cells import Cells, halved_boxes


class NestedCells(Cells):
    """The leaves of trees on a conforming `base`, generation by generation.

    `splits[g]` marks the cells of generation g whose 2^d parts, in turn, make up the next one. Each
    generation is conforming in itself. A copy or a saved file has the leaves only, which is enough to
    evaluate a function but not to solve for one.
    """

    def __init__(self, base: Cells, splits: list[Flags] | None = None) -> None:
        self.generations, self.splits = [base], [split for split in splits or [] if split.any()]
        for split in self.splits:
            parents = self.generations[-1].kept(split)
            self.generations.append(halved_boxes(parents, np.ones(parents.origins.shape, bool)))
        self.splits.append(np.zeros(len(self.generations[-1]), bool))
        pairs = zip(self.generations, self.splits, strict=True)
        corners = np.concatenate([cells.vertices[cells.corners[~split]] for cells, split in pairs])
        vertices, numbers = np.unique(corners.reshape(-1, base.dimension), axis=0, return_inverse=True)
        super().__init__(vertices, numbers.reshape(corners.shape[:2]))

    @property
    def conforming(self) -> Cells:
        return self.generations[0]

    def halved(self, marked: Flags) -> "NestedCells":
        """With these leaves halved along every axis."""
        splits, is_old = [], np.ones(len(self.conforming), bool)
        ends = np.cumsum([np.count_nonzero(~split) for split in self.splits])
        for split, marks in zip(self.splits, np.split(marked, ends[:-1]), strict=True):
            was_split, now = np.zeros((2, len(is_old)), bool)
            was_split[is_old] = now[is_old] = split
            now[is_old & ~was_split] = marks
            splits.append(now)
            is_old = was_split[now].repeat(2**self.dimension)
        return NestedCells(self.conforming, splits)
