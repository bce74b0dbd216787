"""An implicit stage: Y + a∇F(Y) = target, by Newton's method with conjugate gradients.

A Newton step is halved until it shrinks the residual. Each lane stops by its own test, so its result does
not depend on its neighbours. It gets NaN if it does not converge, or meets a point where I + a∇²F is not
positive: there the stage has several solutions, and the scheme no meaning.
"""

import math
from collections.abc import Callable

from sgld_kernels.simd.lanes import Lanes, Memory, Variable
from sgld_kernels.simd.vector import FLAG, Vector

Product = Callable[[Memory, Memory], None]

_MOST_TRIALS = 400
# Convergence is quadratic, so a step this small beside the noise leaves only rounding.
_LAST_STEP = 1e-8
_ROUNDING = 1e-14


def _dot(lanes: Lanes, a: Memory, b: Memory, dimension: int) -> Vector:
    total = Variable(lanes.constant(0.0))
    for i in lanes.each(dimension):
        total.value += a[i] * b[i]
    return total.value


def _newton_step(
    lanes: Lanes, dimension: int, curvature: Product, weight: Vector, residual: Memory, wanted: Vector
) -> tuple[Memory, Vector]:
    """(I + weight·∇²F)⁻¹ residual, and whether it was reached. The residual is used up."""
    step, direction, image = (lanes.array(dimension) for _ in range(3))
    for i in lanes.each(dimension):
        step[i], direction[i] = 0.0, residual[i]
    square = Variable(_dot(lanes, residual, residual, dimension))
    goal = square.value * 1e-20
    active, count = Variable(wanted & (square.value > goal)), Variable(lanes.word(0))
    with lanes.repeating(lambda: active.value.any() & (count.value < 20 + 10 * dimension)):
        curvature(direction, image)
        for i in lanes.each(dimension):
            image[i] = direction[i] + weight * image[i]
        energy = _dot(lanes, direction, image, dimension)
        length = (energy > 0).choose(square.value / energy, math.nan)
        for i in lanes.each(dimension):
            step[i] = active.value.choose(step[i] + length * direction[i], step[i])
            residual[i] -= length * image[i]
        shrunk = _dot(lanes, residual, residual, dimension)
        ratio = shrunk / square.value
        for i in lanes.each(dimension):
            direction[i] = residual[i] + ratio * direction[i]
        square.value, count.value = shrunk, count.value + 1
        active.value &= shrunk > goal
    return step, ~active.value


def solve_stage(
    lanes: Lanes,
    dimension: int,
    gradient: Product,
    curvature: Product,
    weight: Vector,
    noise_scale: Vector,
    target: Memory,
    point: Memory,
) -> None:
    """Move `point` from a first guess to the solution. `curvature` multiplies by the Hessian at `point`."""
    base, step, residual = (lanes.array(dimension) for _ in range(3))
    for i in lanes.each(dimension):
        base[i], step[i] = point[i], math.nan
    best, fraction = Variable(lanes.constant(math.inf)), Variable(lanes.constant(1.0))
    active, count = Variable(lanes.constant(1, FLAG)), Variable(lanes.word(0))
    with lanes.repeating(lambda: active.value.any() & (count.value < _MOST_TRIALS)):
        gradient(point, residual)
        for i in lanes.each(dimension):
            residual[i] = point[i] - target[i] + weight * residual[i]
        square = _dot(lanes, residual, residual, dimension)
        is_better = active.value & (square <= best.value * (1 - 0.5 * fraction.value))
        newton, is_exact = _newton_step(lanes, dimension, curvature, weight, residual, is_better)
        best.value = is_better.choose(square, best.value)
        fraction.value = is_better.choose(1.0, fraction.value * 0.5)
        for i in lanes.each(dimension):
            base[i] = is_better.choose(point[i], base[i])
            step[i] = is_better.choose(newton[i], step[i])
            point[i] = active.value.choose(base[i] - fraction.value * step[i], point[i])
        length, size = (_dot(lanes, each, each, dimension).call("sqrt") for each in (step, point))
        is_done = is_better & is_exact & (length <= _LAST_STEP * noise_scale + _ROUNDING * size)
        active.value &= ~is_done & (size < math.inf)
        count.value += 1
    for i in lanes.each(dimension):
        point[i] = active.value.choose(math.nan, point[i])
