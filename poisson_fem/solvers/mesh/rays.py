"""ρ along rays from the mode, which reach the shelves and tails that a mesh leaves out."""

from math import gamma, pi
from typing import NamedTuple

import numpy as np

from poisson_fem.arrays import Floats, product_grid
from poisson_fem.fem.elements.measure import Levels
from poisson_fem.solvers.mesh.settings import HIGHEST_CUT

_LOG_RADII = np.geomspace(0.1, 340, 200)  # in widths, and short of where their squares overflow


class Rays(NamedTuple):
    """Local points, their levels, and the logarithms of the volumes that they stand for."""

    points: Floats
    levels: Floats
    log_volumes: Floats

    @classmethod
    def of(cls, levels: Levels, nearest: float = 0.0) -> "Rays":
        """From `nearest` widths on, each until ρ underflows."""
        widths = levels.frame.widths
        d = len(widths)
        rays = product_grid([np.linspace(-1, 1, 5)] * d)
        rays = rays[abs(rays).max(axis=1) == 1]
        rays = rays / np.linalg.norm(rays, axis=1, keepdims=True) * widths
        sector = np.log(2 * pi ** (d / 2) / gamma(d / 2) / len(rays)) + np.log(widths).sum()
        found = [(np.empty((0, d)), np.empty(0), np.empty(0))]
        shells = np.column_stack([np.exp(_LOG_RADII), d * _LOG_RADII + np.log(np.gradient(_LOG_RADII))])
        for radius, shell in shells[shells[:, 0] >= nearest]:
            with np.errstate(all="ignore"):
                own = levels(radius * rays, strict=False).clip(min=0)
            rays, own = rays[own < HIGHEST_CUT], own[own < HIGHEST_CUT]
            if not len(rays):
                break
            found.append((radius * rays, own, np.full(len(own), sector + shell)))
        return cls(*map(np.concatenate, zip(*found, strict=True)))
