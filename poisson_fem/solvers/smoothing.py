"""How far smoothing its kinks has moved ρ.

The kinked law is the smoothed one times exp(D), with D = β(F_smooth − F). That weight has the kinks, on which
two Gauss rules can agree by luck. So both laws are weighed on the same random points, in independent groups,
and the errors are the jackknife's. A kink whose band few points have met adds what those may have missed.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from poisson_fem.arrays import EPSILON, Floats
from poisson_fem.problem.problem import Problem
from poisson_fem.problem.settings import SAMPLER_DEFAULTS

# Points (groups, m, d) on the chain's scale, and the logarithms of their masses under the smoothed ρ.
Scatter = Callable[[int], tuple[Floats, Floats]]

_STANDARD_ERRORS = 5.5  # with 32 groups, chance exceeds them in five bars of a million
_FEWEST, _MOST, _WORK = 2**12, 2**17, 2e7  # points, and their product with the rows or kinks
_HITS = 200  # points within the kinks' bands, from which on their scatter shows the error
_UNSEEN = 12.0  # so many are due, and none comes, in six bars of a million
_WIDENING = 30.0
_FEWEST_EFFECTIVE = 100  # points that carry the kinked law


@dataclass(frozen=True)
class Shift:
    """Under the smoothed ρ, less under the kinked one."""

    mean: float
    mean_error: float
    sd: float
    sd_error: float


@dataclass(frozen=True)
class SmoothingShift:
    """The total variation between the smoothed ρ and the kinked one, and each parameter's `shifts`.

    `largest_shift` is that of a mean or standard deviation, as a share of that standard deviation.
    """

    width: float
    total_variation: float
    total_variation_error: float
    largest_shift: float
    largest_shift_error: float
    shifts: dict[str, Shift]


def smoothing_shift(
    problem: Problem, scatter: Scatter, has_variance: Callable[[int], bool]
) -> SmoothingShift:
    width = problem.smoothing
    assert width is not None
    if problem.root is _with_width(problem, None).root:  # it has no kink
        return SmoothingShift(width, 0, 0, 0, 0, dict.fromkeys(problem.parameters, Shift(0, 0, 0, 0)))
    count = np.clip(_WORK / (problem.rows + problem.dimension), _FEWEST, _MOST)
    points, logs = scatter(2 ** int(math.log2(count)))
    flat = points.reshape(-1, problem.dimension)

    def potential(other: float | None) -> Floats:
        return problem.beta * _with_width(problem, other).mean_loss(flat).reshape(logs.shape)

    kinked = potential(None)
    smooth = _normalized(logs := np.where(np.isfinite(kinked), logs, -np.inf))

    def excess(factor: float) -> Floats:
        return np.where(smooth > 0, potential(factor * width) - np.where(smooth > 0, kinked, 0), 0.0)

    rough = _normalized(logs + (own := excess(1.0)))
    values = np.where(
        smooth[..., None] > 0, problem.parameter_space.constrain(flat).reshape(points.shape), 0.0
    )
    values -= np.tensordot(smooth, values, 2)
    units = np.sqrt(np.tensordot(smooth, values**2, 2))
    values /= units

    (means, deviations), (before, spreads) = (_moments(each, values) for each in (smooth, rough))
    found = np.column_stack([_distances(smooth, rough), means - before, deviations - spreads])
    groups, d = len(smooth), problem.dimension
    errors = _STANDARD_ERRORS * math.sqrt(groups - 1) * found[1:].std(axis=0)
    errors += (groups - 1) * abs(found[1:].mean(axis=0) - found[0])
    rounding = 100 * EPSILON * (1 + smooth[smooth > 0] @ abs(kinked[smooth > 0]))
    missed = _missed(own, excess, smooth) + rounding
    # Mass that moves by four standard deviations, beyond which there is little to move.
    errors += missed * np.repeat([1, 4, 8], [1, d, d])
    if 1 / (rough**2).sum() < _FEWEST_EFFECTIVE:
        errors[:] = math.inf
    errors[1:][np.tile([not has_variance(i) for i in range(d)], 2)] = math.inf
    sizes, doubts = abs(found[0, 1:]), errors[1:]
    largest = sizes.max()
    shifts, bars = (each.reshape(2, d) * units for each in (found[0, 1:], doubts))
    return SmoothingShift(
        width,
        float(found[0, 0]),
        float(min(errors[0], 1.0)),
        float(largest),
        float(max((sizes + doubts).max() - largest, largest - (sizes - doubts).max())),
        {
            name: Shift(*map(float, row))
            for name, row in zip(
                problem.parameters, np.array([shifts[0], bars[0], shifts[1], bars[1]]).T, strict=True
            )
        },
    )


def _with_width(problem: Problem, width: float | None) -> Problem:
    """With the plainest sampler, which needs no search for the mode."""
    return problem.changed(**SAMPLER_DEFAULTS, smoothing=width)


def _normalized(logs: Floats) -> Floats:
    masses = np.exp(logs - logs.max())
    return masses / masses.sum()


def _with_each_left_out(sums: Floats) -> Floats:
    """The total over the groups, and then that without each."""
    return sums.sum(axis=0) - np.concatenate([0 * sums[:1], sums])


def _moments(masses: Floats, values: Floats) -> tuple[Floats, Floats]:
    total = _with_each_left_out(masses.sum(axis=1))[:, None]
    first, second = (_with_each_left_out(np.einsum("gm,gmd->gd", masses, values**k)) / total for k in (1, 2))
    return first, np.sqrt(abs(second - first**2))


def _distances(first: Floats, second: Floats) -> Floats:
    totals = zip(*(_with_each_left_out(each.sum(axis=1)) for each in (first, second)), strict=True)
    by_group = (abs(first / a - second / b).sum(axis=1) / 2 for a, b in totals)
    return np.array([_with_each_left_out(sums)[k] for k, sums in enumerate(by_group)])


def _missed(own: Floats, excess: Callable[[float], Floats], masses: Floats) -> float:
    """The mass that unmet bands may move. Their height grows with the width, and so wider ones show it."""
    factor = 1.0
    for _ in range(8):
        sizes = abs(own - np.median(own[masses > 0])) * masses
        if sizes.sum() ** 2 > _HITS * (sizes**2).sum() and abs(own).max() > 1e-9:
            break
        own = excess(factor := factor * _WIDENING)
    return 0.0 if factor == 1 else _UNSEEN * float(sizes.max()) / factor
