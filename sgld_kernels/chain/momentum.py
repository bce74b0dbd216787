"""One step of SGHMC, whose update reads the old state in both lines:

    X' = X + ηBp,        p' = (1 − ηγ) p − ηβ Bᵀ∇F_ζ(X) + sqrt(2γη) ξ.

The `momenta` are p' without its noise, which the next update adds. A fresh momentum is then zero with noise
of scale 1, and every update takes d normals.
"""

from dataclasses import dataclass

from sgld_kernels.chain.step import StepEmitter
from sgld_kernels.simd.lanes import Memory, Variable
from sgld_kernels.simd.vector import Vector

_STRETCH = 64  # steps


@dataclass
class CarriedMomentum(StepEmitter):
    """A step is one update, and only the first has a fresh momentum."""

    momenta: Memory
    decay: Vector  # 1 − ηγ
    kick: Vector  # ηβ
    updates: Vector

    def _move(self, number: Vector) -> None:
        self._add_noise(number, number.equals(0))
        self._store(slope := self.lanes.array(self.program.dimension), parameter=self.position)
        self._drift()
        self._push(slope)

    def _add_noise(self, update: Vector, is_fresh: Vector) -> None:
        scale = is_fresh.choose(1.0, self.noise_scale)
        for i in self.lanes.each(self.program.dimension):
            self.momenta[i] += scale * self.normals.of(update, i)

    def _drift(self) -> None:
        move = self.lanes.array(self.program.dimension) if self.root else self.position
        for i in self.lanes.each(self.program.dimension):
            move[i] = self._origin(i) + self.eta * self.momenta[i]
        self._mapped(move, self.position, self.position)

    def _push(self, slope: Memory) -> None:
        for i in self.lanes.each(self.program.dimension):
            self.momenta[i] = (self.decay * self.momenta[i]).rounded - self.kick * slope[i]


class RefreshedMomentum(CarriedMomentum):
    """A step is so many `updates` on one batch, from a fresh momentum. The last needs no gradient."""

    def begin_stretch(self, now: Vector, stop: Vector) -> Vector:
        """A step may need more normals than there is room for, so the updates make them."""
        self._first, end = now, stop.at_most(now + _STRETCH)
        self.batches.draw_ahead(end - now, _STRETCH)
        self._made, self._needed = Variable(now * self.updates), end * self.updates
        return end

    def _move(self, number: Vector) -> None:
        lanes, d = self.lanes, self.program.dimension
        slope = lanes.zeros(d)
        for i in lanes.each(d):
            self.momenta[i] = 0.0
        for k in lanes.range(0, self.updates):
            update = number * self.updates + k
            with lanes.when(update.equals(self._made.value)):
                self._made.value = (update + self.normals.steps).at_most(self._needed)
                self.normals.make(update, self._made.value)
            self._push(slope)
            self._add_noise(update, k.equals(0))
            with lanes.when(k + 1 < self.updates):
                self.batches.is_repeated = k > 0
                self._store(slope, parameter=self.position)
            self._drift()
