"""Grids on a line: a smooth grading towards narrow features, and Chebyshev panels that follow it."""

from functools import cache
from typing import NamedTuple

import numpy as np

from tests.gallery.truth.one_step import box, potential

NODES = 24


class Grading(NamedTuple):
    """t(u) = base·u + strength·Σ asinh((u − centre)/width). Nodes lie at equal steps in t.

    Each of `peaks` adds height·atan((u − centre)/width), whose nodes all stay near its centre.
    """

    base: float
    strength: float
    features: tuple
    peaks: tuple = ()

    def __call__(self, u):
        graded = sum(np.arcsinh((u - at) / width) for at, width in self.features)
        peaked = sum(height * np.arctan((u - at) / width) for at, width, height in self.peaks)
        return self.base * u + self.strength * graded + peaked

    def finer(self, factor):
        peaks = tuple((at, width, height * factor) for at, width, height in self.peaks)
        return Grading(self.base * factor, self.strength * factor, self.features, peaks)

    def density(self, u):
        graded = sum(1 / np.hypot(u - at, width) for at, width in self.features)
        peaked = sum(height * width / ((u - at) ** 2 + width**2) for at, width, height in self.peaks)
        return np.full_like(u, self.base) + self.strength * graded + peaked

    def inverse(self, t, low, high):
        tables = [
            at + width * np.sinh(np.linspace(-40, 40, 1600))
            for at, width, *_ in (*self.features, *self.peaks)
        ]
        table = np.unique(np.clip(np.concatenate([[low, high], *tables]), low, high))
        u = np.interp(t, self(table), table)
        for _ in range(4):
            u -= (self(u) - t) / self.density(u)
        return u


def scan(case, low, high, count):
    """Points that see every feature."""
    grading = Grading(20 / (high - low), 1.0, case.features)
    return grading.inverse(np.linspace(grading(low), grading(high), count), low, high)


class Panels:
    """`count` panels over {U − min U < cut}, shared between length and U's rise. Features add more."""

    def __init__(self, case, count, cut, dtype):
        (low,), (high,) = box(case, cut)
        u = scan(case, low, high, 1000)
        rise = np.append(0, np.cumsum(np.abs(np.diff(potential(case, u[:, None]).astype(float)))))
        need = Grading(16 / (high - low), 0.7, case.features)(u) + 16 * rise / rise[-1]
        levels = np.linspace(need[0], need[-1], round(count * (need[-1] - need[0]) / 32) + 1)
        self.edges = np.interp(levels, need, u).astype(dtype)
        self.halves = np.diff(self.edges)[:, None] / 2
        nodes, self.series, self.running, self.whole = (each.astype(dtype) for each in _chebyshev())
        self.points = (self.edges[:-1, None] + self.halves * (1 + nodes)).ravel()
        self.widths = (self.halves * self.whole).ravel()

    def integral(self, values, edge):
        """The running integral from the edge with this index."""
        slopes = self.halves * values.reshape(-1, NODES)
        gains = slopes @ self.whole
        offsets = np.concatenate([-np.cumsum(gains[:edge][::-1])[::-1], [0], np.cumsum(gains[edge:])])
        return (offsets[:-1, None] + slopes @ self.running.T).ravel()

    def interpolated(self, fields, points):
        panel = np.clip(np.searchsorted(self.edges, points) - 1, 0, len(self.halves) - 1)
        pieces = (fields.reshape(len(fields), -1, NODES) @ self.series.T)[:, panel]
        offsets = (points - self.edges[panel]) / self.halves[panel, 0] - 1
        return (pieces * np.polynomial.chebyshev.chebvander(offsets, NODES - 1)).sum(axis=2)


@cache
def _chebyshev():
    """Nodes on (−1, 1), and maps from values there to coefficients, running integrals and the integral."""
    pi = np.arccos(np.longdouble(-1))
    angles = pi * (np.arange(NODES)[::-1] + 0.5) / NODES
    series = 2 * np.cos(np.arange(NODES)[:, None] * angles) / NODES
    series[0] /= 2
    integrals = np.polynomial.chebyshev.chebint(series, lbnd=-1)
    running = np.polynomial.chebyshev.chebval(np.append(np.cos(angles), 1), integrals).T
    return np.cos(angles), series, running[:-1], running[-1]
