"""Bends of the loss that are narrow beside ρ, as smoothed kinks are."""

import math
from typing import NamedTuple

import numpy as np

from poisson_fem.analysis import wells_of
from poisson_fem.errors import Remedy, setting
from poisson_fem.problem.problem import Problem

_PROBES, _SHARP = 16, 12.0  # boxes of one of ρ's widths, and the widths of a bend that they must span


class SharpBends(NamedTuple):
    """ρ is about `span` of them wide. They `are_oblique` if no grid runs along all, as with a hinge a row."""

    span: float
    are_oblique: bool


def widening(problem: Problem, times: float) -> Remedy:
    """By that factor at least."""

    def rounded_up(value: float) -> float:
        unit = 10.0 ** math.floor(math.log10(value))
        return float(f"{math.ceil(value / unit) * unit:.1g}")

    if problem.smoothing:
        return setting("use {}", "problem", smoothing=rounded_up(times * problem.smoothing))
    return Remedy(f"make any smoothed kink {rounded_up(times):,.0f} times as wide")


def sharp_bends(problem: Problem) -> SharpBends | None:
    """Those in the heaviest well that at least double its curvature. On a line they do no harm."""
    if (d := problem.dimension) == 1 or not problem.bends:
        return None
    frame = wells_of(problem, problem.chain_starts)[0].frame
    centres = frame.to_user(np.random.default_rng(0).standard_normal((_PROBES, d)) * frame.widths)
    edges = np.tile((frame.axes * frame.widths).T, (_PROBES, 1, 1))
    effects, heights, _, slopes = problem.bends(centres, edges, np.ones((_PROBES, d)), _SHARP, 1)
    if not (is_felt := effects.max(axis=1) > 1).any():
        return None
    normals = slopes[is_felt] / (np.linalg.norm(slopes[is_felt], axis=1, keepdims=True) + 1e-300)
    is_repeated = np.tril(abs(normals @ normals.T) > 1 - 1e-6, -1).any(axis=1)
    spans = np.sqrt(effects[is_felt].max(axis=1) / heights[is_felt])
    return SharpBends(float(np.median(spans)), bool((~is_repeated).sum() > d))
