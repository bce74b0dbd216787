"""One step of a scheme, from its tableau, with W = sqrt(2η/β) ξ:

Y_i = X − η Σ_j stages[i][j] ∇F(Y_j) + noise[i] W,        X' = X − η Σ_i weights[i] ∇F(Y_i) + W.
"""

from dataclasses import dataclass
from fractions import Fraction

from sgld_kernels.batches import Batches
from sgld_kernels.evaluation import evaluated
from sgld_kernels.implicit import solve_stage
from sgld_kernels.lanes import Lanes, Memory
from sgld_kernels.program import Program
from sgld_kernels.schemes import Row, Scheme
from sgld_kernels.vector import Vector


@dataclass
class Step:
    """Normals come in pairs, so in an odd dimension `normals` keeps a spare one after its first d."""

    lanes: Lanes
    program: Program
    scheme: Scheme
    batches: Batches
    eta: Vector
    noise_scale: Vector
    position: Memory
    normals: Memory

    def write(self, number: Vector) -> None:
        """The step that follows `number` earlier ones."""
        self._draw(number)
        slopes: list[Memory] = []
        for i, (row, noise) in enumerate(zip(self.scheme.stages, self.scheme.noise, strict=True)):
            if any(row[i + 1 :]):
                raise NotImplementedError("A stage may depend only on itself and on earlier ones.")
            stage, slope = self.position, self.lanes.array(self.program.dimension)
            if noise or any(row):
                stage = self.lanes.array(self.program.dimension)
                self._combine(row[:i], slopes, noise, stage)
            if row[i]:
                self._implicit_slope(self.eta * float(row[i]), stage, slope)
            else:
                self._gradient(stage, slope)
            slopes.append(slope)
        self._combine(self.scheme.weights, slopes, 1, self.position)

    def _draw(self, number: Vector) -> None:
        lanes, normals, d = self.lanes, self.normals, self.program.dimension
        for pair in lanes.each(d // 2):
            normals[2 * pair], normals[2 * pair + 1] = self.batches.stream.normals()
        if d % 2:
            normals[d - 1] = normals[d]
            with lanes.when((number & 1).equals(0)):
                normals[d - 1], normals[d] = self.batches.stream.normals()

    def _combine(self, weights: Row, slopes: list[Memory], noise: Fraction | int, result: Memory) -> None:
        for i in self.lanes.each(self.program.dimension):
            total = self.position[i]
            if noise:
                total += self.noise_scale * float(noise) * self.normals[i]
            for weight, slope in zip(weights, slopes, strict=True):
                if weight:
                    total += self.eta * -float(weight) * slope[i]
            result[i] = total

    def _store(self, roots: list[int], result: Memory, **leaves: Memory) -> None:
        for i, value in enumerate(evaluated(self.lanes, self.program, roots, leaves, self.batches)):
            result[i] = value

    def _gradient(self, point: Memory, result: Memory) -> None:
        self._store(self.program.gradient, result, parameter=point)

    def _implicit_slope(self, weight: Vector, target: Memory, slope: Memory) -> None:
        lanes, d = self.lanes, self.program.dimension
        point = lanes.array(d)
        lanes.copy(self.position, point, d)

        def curvature(direction: Memory, result: Memory) -> None:
            self._store(self.program.hessian_product, result, parameter=point, direction=direction)

        solve_stage(lanes, d, self._gradient, curvature, weight, self.noise_scale, target, point)
        for i in lanes.each(d):
            slope[i] = (target[i] - point[i]) / weight  # ∇F(point) would magnify the point's rounding
