"""The root B of a constant preconditioner, which maps a move in w to one in x = Bw, and a gradient back."""

from dataclasses import dataclass

from sgld_kernels.simd.lanes import Lanes, Memory
from sgld_kernels.simd.matrices import multiply


@dataclass
class DenseRoot:
    lanes: Lanes
    entries: Memory
    dimension: int

    def push(self, move: Memory, result: Memory, base: Memory | None) -> None:
        """result = base + B·move."""
        d = self.dimension
        multiply(self.lanes, self.entries, (d, d), (d, 1), move, result, base)

    def pull(self, gradient: Memory, result: Memory) -> None:
        """result = Bᵀ·gradient."""
        d = self.dimension
        multiply(self.lanes, self.entries, (d, d), (1, d), gradient, result)


class DiagonalRoot(DenseRoot):
    """Its `entries` are the diagonal's. It rounds as the whole matrix would."""

    def push(self, move: Memory, result: Memory, base: Memory | None) -> None:
        for i in self.lanes.each(self.dimension):
            product = (self.entries[i] * move[i]).rounded
            result[i] = product + base[i] if base else product

    def pull(self, gradient: Memory, result: Memory) -> None:
        self.push(gradient, result, None)
