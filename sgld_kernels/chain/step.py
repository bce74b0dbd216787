"""One step of a scheme, from its tableau, with W = sqrt(2η/β) ξ:

Y_i = X − η Σ_j stages[i][j] ∇F(Y_j) + noise[i] W,        X' = X − η Σ_i weights[i] ∇F(Y_i) + W.

With a root B of a preconditioner, the scheme runs from v = 0 on F(X + Bv), whose gradient is Bᵀ∇F.
"""

from dataclasses import dataclass
from fractions import Fraction

from sgld_kernels.chain.batches import Batches
from sgld_kernels.chain.evaluation import evaluated
from sgld_kernels.chain.implicit import solve_stage
from sgld_kernels.chain.program import ChainProgram
from sgld_kernels.chain.roots import DenseRoot
from sgld_kernels.schemes import SCHEMES, Row, Scheme
from sgld_kernels.simd.lanes import Lanes, Memory, Place
from sgld_kernels.simd.normals import Normals
from sgld_kernels.simd.vector import Vector


@dataclass
class StepEmitter:
    lanes: Lanes
    program: ChainProgram
    scheme: Scheme
    batches: Batches
    eta: Vector
    noise_scale: Vector
    position: Memory
    normals: Normals
    root: DenseRoot | None

    def begin_stretch(self, now: Vector, stop: Vector) -> Vector:
        """Draw the random numbers for some steps from `now` on. Gives the stretch's end, at most `stop`."""
        most = self.normals.steps
        self._first, end = now, stop.at_most(now + most - now % most)
        self.batches.draw_ahead(end - now, most)
        self.normals.make(now, end)
        return end

    def write(self, number: Vector) -> None:
        """The step that follows `number` earlier ones."""
        self.batches.begin_step(number - self._first)
        self._move(number)

    def _move(self, number: Vector) -> None:
        if self.scheme == SCHEMES["euler"] and self.program.gradient_parts and not self.root:
            self._short_euler(number)
        else:
            self._by_stages(number)

    def _short_euler(self, number: Vector) -> None:
        """X' = (X + W − η·rest) − (η·factor)·latest, so that one operation waits for the latest part."""
        roots = [root for parts in self.program.gradient_parts for root in parts]
        values = evaluated(self.lanes, self.program, roots, {"parameter": self.position}, self.batches)
        for i in range(self.program.dimension):
            rest, factor, latest = values[3 * i : 3 * i + 3]
            early = -self.eta * rest + self.noise_scale * self.normals.of(number, i)
            self.position[i] = self.position[i] + early + -self.eta * factor * latest

    def _by_stages(self, number: Vector) -> None:
        slopes: list[Memory] = []
        for i, (row, noise) in enumerate(zip(self.scheme.stages, self.scheme.noise, strict=True)):
            if any(row[i + 1 :]):
                raise NotImplementedError("A stage may depend only on itself and on earlier ones.")
            stage, slope = self.position, self.lanes.array(self.program.dimension)
            if row[i]:
                self._implicit_slope(
                    self.eta * float(row[i]), self._sum(number, row[:i], slopes, noise), slope
                )
            else:
                if noise or any(row):
                    stage = self._mapped(self._sum(number, row[:i], slopes, noise), self.position)
                self._store(slope, parameter=stage)
            slopes.append(slope)
        if self.root:
            self._mapped(self._sum(number, self.scheme.weights, slopes, 1), self.position, self.position)
        else:
            self._sum(number, self.scheme.weights, slopes, 1, self.position)

    def _origin(self, i: Place) -> Vector:
        return self.lanes.constant(0.0) if self.root else self.position[i]

    def _sum(
        self,
        number: Vector,
        weights: Row,
        slopes: list[Memory],
        noise: Fraction | int,
        result: Memory | None = None,
    ) -> Memory:
        result = result or self.lanes.array(self.program.dimension)
        for i in self.lanes.each(self.program.dimension):
            total = self._origin(i)
            if noise:
                total += self.noise_scale * float(noise) * self.normals.of(number, i)
            for weight, slope in zip(weights, slopes, strict=True):
                if weight:
                    total += self.eta * -float(weight) * slope[i]
            result[i] = total
        return result

    def _mapped(self, move: Memory, base: Memory | None = None, result: Memory | None = None) -> Memory:
        """base + B·move, or the move itself without a root."""
        if not self.root:
            return move
        self.root.push(move, result := result or self.lanes.array(self.program.dimension), base)
        return result

    def _store(self, result: Memory, **leaves: Memory) -> None:
        """The gradient or, given a direction, its tangent, in the scheme's coordinates."""
        d = self.program.dimension
        plain = self.lanes.array(d) if self.root else result
        if self.program.looped:
            self.program.looped.write(self.lanes, self.batches, leaves, plain)
        else:
            roots = self.program.hessian_product if "direction" in leaves else self.program.gradient
            for i, value in enumerate(evaluated(self.lanes, self.program, roots, leaves, self.batches)):
                plain[i] = value
        if self.root:
            self.root.pull(plain, result)

    def _implicit_slope(self, weight: Vector, target: Memory, slope: Memory) -> None:
        lanes, d = self.lanes, self.program.dimension
        point = lanes.array(d)
        for i in lanes.each(d):
            point[i] = self._origin(i)
        placed = lanes.array(d) if self.root else point

        def gradient(at: Memory, result: Memory) -> None:
            self._store(result, parameter=self._mapped(at, self.position, placed))

        def curvature(direction: Memory, result: Memory) -> None:
            self._store(result, parameter=placed, direction=self._mapped(direction))

        solve_stage(lanes, d, gradient, curvature, weight, self.noise_scale, target, point)
        for i in lanes.each(d):
            slope[i] = (target[i] - point[i]) / weight  # ∇F(point) would magnify the point's rounding
