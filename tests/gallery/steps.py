"""The steps at which a case is judged. The product has no say in them, so a seed always means the same."""

from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from tests.gallery.cases import Observable
from tests.gallery.truth.batches import batches, far_curvatures, tail_index
from tests.gallery.truth.line import solve_on_a_line
from tests.gallery.truth.moments import linear_mean
from tests.gallery.truth.one_step import row_potentials, slopes

TOLERANCE = 0.05  # on a standard deviation: the default of `advise`
LEAST, MOST = 0.1, 30.0  # multiples of the advised step


class Outline(NamedTuple):
    """Of a case on a line, in its own units."""

    points: np.ndarray
    weights: np.ndarray
    curvature: float  # ρ's mean of U''
    short: float  # the h below which a step is short for every batch, where ρ has all but 1e-6 of its mass
    advised: float  # the h at which the first-order bias of the standard deviation reaches the tolerance


@lru_cache(maxsize=8)
def outline(line):
    points, weights, mu, _ = solve_on_a_line(replace(line, order=1), np.empty((0, 1)), 12, 60)
    u, weights, first = points[:, 0].astype(float), weights.astype(float), mu[1].astype(float)
    curvature, squares = float(weights @ slopes(line, u)[1]), (u - weights @ u) ** 2
    bulk = np.abs(np.cumsum(weights) - 0.5) < 0.5 - 5e-7
    terms = row_potentials(line, u[bulk, None], 0, 4).terms[2:] @ batches(line)[0].T
    second, third = np.abs(terms).max(axis=(1, 2)) * [2, 6]
    # Its drift is far from overshooting, and its noise is within the length over which U'' changes.
    short = 0.5 / max(second, (third / second) ** 2)
    bias = abs(weights @ (squares * first)) / (2 * weights @ squares)
    # The first order can vanish by chance. A Gaussian's is a quarter of its curvature.
    return Outline(u, weights, curvature, float(short), TOLERANCE / max(bias, curvature / 20))


def mean_curvature(line):
    return outline(line).curvature


def advised_step(case):
    if case.lines:
        return min(outline(line).advised / line.rate for line in case.lines)
    # A linear gradient: the variances' slopes, from their closed equations at two small steps.
    small = 1e-3 / _linear_curvature(case)
    before, after = (
        np.array([_variance(case, eta, axis) for axis in range(2)]) for eta in (small / 1e3, small)
    )
    return TOLERANCE * small / np.abs(np.sqrt(after / before) - 1).max()


def trial_steps(rng, case, count):
    """One in each of `count` bands, from LEAST times the advised step to MOST times it or instability."""
    advised, most = advised_step(case), MOST
    while most > 2 * LEAST and not _may_be_stable(case, most * advised):
        most /= 1.2
    return advised * LEAST * (most / LEAST) ** ((np.arange(count) + rng.random(count)) / count)


def is_gentle(case, eta):
    """Whether a series in η must be of use: at most the advised step, and a short one for every batch."""
    short = min((outline(line).short / line.rate for line in case.lines), default=0.0)
    return eta <= min(advised_step(case), short)


def _may_be_stable(case, eta):
    if not case.lines:
        return np.isfinite(_variance(case, eta, 0))
    return all(_holds(line, eta * line.rate) for line in case.lines)


def _holds(line, h):
    if far_curvatures(line) is not None:
        return tail_index(line, h) > 1.5
    # No step from the edge of the bulk may be longer than the bulk is wide.
    points, weights, *_ = outline(line)
    ends = points[np.searchsorted(np.cumsum(weights), [1e-11, 1 - 1e-11])]
    return h * np.abs(slopes(line, ends)[0]).max() < np.ptp(ends)


def _linear_curvature(case):
    terms = [row_potentials(case, np.zeros((1, 2)), axis, 3).terms[2, 0] @ case.shares for axis in range(2)]
    return 2 * case.rate * np.dot(terms, (case.scales[0] / case.scales) ** 2)


def _variance(case, eta, axis):
    first, second = (
        linear_mean(case, eta, Observable("", lambda *u, k=k: u[axis] ** k, k)).value for k in (1, 2)
    )
    return second - first**2 if np.isfinite(second) else np.inf
