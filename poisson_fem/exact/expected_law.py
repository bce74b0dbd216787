"""Where the chain's law is expected to lie: ρ, widened as the chain linearized at its modes is.

The expected law only proposes lattices. What is solved on them is checked, and they grow where it was wrong.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.linalg import sqrtm

from poisson_fem.analysis import landscape_of
from poisson_fem.arrays import EPSILON, Floats
from poisson_fem.exact.collocation import Stationary
from poisson_fem.exact.lattice import Lattice
from poisson_fem.exact.long_tables import is_long
from poisson_fem.exact.step import Step
from poisson_fem.expansion.potential import LossPotential
from poisson_fem.stability.linearized import Linearized, linearized_modes

_MOST_BOX_POINTS = 2**21


@dataclass(frozen=True, eq=False)
class LatticePlan:
    """A lattice on the set where the expected law's level is below `cut`."""

    lattice: Lattice
    levels: Floats
    cut: float

    def outer_mass(self, masses: Floats) -> float:
        return abs(float(masses[self.lattice.rim | (self.levels > 0.93 * self.cut)].sum()))

    def cut_for(self, outer_mass: float, target: float) -> float:
        """The cut at which an outer mass should fall to `target`."""
        if outer_mass <= target:
            return self.cut
        return self.cut * min(2.0, 1.02 * math.log(target) / math.log(min(outer_mass, 0.5)))


def _extrapolated_levels(law: Stationary, box: Lattice) -> Floats:
    """−log of a law, from its peak, continued linearly from where it sinks into noise; zero before that."""
    from scipy.ndimage import distance_transform_edt, map_coordinates

    noise = max(-10 * law.masses.min(), 1e-9 * law.masses.max())
    places = (box.points - law.lattice.low) / law.lattice.spacing
    is_known = map_coordinates(law.lattice.on_box(law.masses), places.T, order=1).reshape(box.shape) > noise
    if noise > 1e-4 * law.masses.max():
        return np.zeros(len(places))
    distances = distance_transform_edt(~is_known).ravel() / distance_transform_edt(is_known).max()
    return np.where(distances > 0, math.log(law.masses.max() / noise) * (1 + distances), 0.0)


class ExpectedLaw:
    """Wells that hold less than `negligible` of the mass are left out.

    That and the `blur` of rounding put a `floor` under the error on any lattice.
    """

    def __init__(self, step: Step, negligible: float) -> None:
        self.step = step
        problem, frame = step.problem, step.frame
        landscape, linear = landscape_of(problem), linearized_modes(problem, step.eta)
        self.minimum = landscape.minimum
        self._interpolated = LossPotential(problem, frame, negligible / 1000) if is_long(step) else None
        lowest = np.linalg.eigvalsh(linear[0].widening(step.eta))

        kept, left_out, barrier, highest = [linear[0]], 0.0, 0.0, 0.0
        masses = [1.0]
        for mode, well in zip(landscape.modes[1:], linear[1:], strict=True):
            saddle = mode.saddle_level
            if math.isinf(saddle):
                path = np.linspace(mode.point, landscape.modes[0].point, 257)
                saddle = float(np.nan_to_num(self._potential(path), nan=np.inf).max())
            depth = mode.level - np.log(linear[0].curvatures / well.curvatures).sum() / 2
            # The step changes how fast the pass is climbed: to first order in the noise, and else to second.
            if problem.is_noisy:
                summit = Linearized.at(
                    problem, mode.point if mode.saddle_point is None else mode.saddle_point, mode.hessian
                )
                hottest = max(lowest[-1], 1 + step.eta * problem.beta * np.trace(summit.noise) / 2)
                depth -= min(saddle, 1e300) * (1 - 1 / hottest)
            else:
                depth -= min(saddle, 1e300) * min(1.0, (step.eta * linear[0].curvatures[-1] / 2) ** 2)
            # Laplace's mass, with a margin of 10.
            if (mass := 10 * math.exp(-max(depth, 0))) < negligible:
                left_out += mass
            else:
                kept.append(well)
                masses.append(min(mass, 1.0))
                barrier, highest = max(barrier, saddle - mode.level), max(highest, saddle)

        self.masses = np.array(masses)
        widenings = [well.widening(step.eta) for well in kept]
        spreads = np.concatenate([np.linalg.eigvalsh(widening) for widening in widenings])
        self.temperature = float(spreads.max())
        self.barrier = barrier / max(1.0, float(spreads.min()))
        self.highest_saddle = highest / self.temperature
        self.shrink = np.eye(problem.dimension)

        # Each well's standard deviations, as columns in local coordinates.
        laplace = [frame.dual.T @ well.axes / np.sqrt(problem.beta * well.curvatures) for well in kept]
        positions = frame.to_local(np.array([well.point for well in kept]))
        if len(landscape.modes) == 1 and self._is_nearly_gaussian(laplace[0]):
            self.temperature = 1.0
            self.shrink = laplace[0] @ np.linalg.inv(sqrtm(widenings[0])) @ np.linalg.inv(laplace[0])
        deviations = step.jacobian(positions) @ [
            columns @ sqrtm(widening) for columns, widening in zip(laplace, widenings, strict=True)
        ]
        self.centres = step.state(positions)
        self.extents = np.linalg.norm(deviations, axis=2)
        self.finest = (1 / np.linalg.norm(np.linalg.inv(deviations), axis=1)).min(axis=0)
        # The loss is evaluated at points that are rounded in the user's coordinates.
        self.blur = float(EPSILON * (np.abs(frame.origin) @ np.abs(frame.dual) / self.finest).max())
        if step.has_stages:
            # The moves of the quadrature cancel from the order of sqrt(η) to that of η.
            self.blur += float(EPSILON * self.extents.max() / step.deviation / 4)
        self.floor = left_out + self.blur

    def __getstate__(self) -> dict:
        return vars(self) | {"_interpolated": None}

    def _potential(self, points: Floats) -> Floats:
        if self._interpolated:
            return self._interpolated(self.step.frame.to_local(points)) - self.minimum
        return self.step.problem.beta * self.step.problem.mean_loss(points) - self.minimum

    def _is_nearly_gaussian(self, deviations: Floats) -> bool:
        probes = 5 * np.concatenate([deviations.T, -deviations.T])
        return bool((np.abs(self._potential(self.step.frame.to_user(probes)) / 12.5 - 1) < 0.5).all())

    def levels(self, states: Floats) -> Floats:
        """A guess at −log of the density, from its highest point."""
        points = self.step.frame.to_user(self.step.position(states) @ self.shrink.T)
        return self._potential(points) / self.temperature

    def local_levels(self, local: Floats) -> Floats:
        """The same at positions, in an array of any shape, and without turning them."""
        points = self.step.frame.to_user(local.reshape(-1, local.shape[-1]))
        hottest = self.temperature / np.linalg.norm(self.shrink, -2) ** 2
        return self._potential(points).reshape(local.shape[:-1]) / max(hottest, 1.0)

    def plan(
        self, cut: float, spacing: Floats, near: Lattice | None = None, rough: Stationary | None = None
    ) -> LatticePlan | None:
        """The lattice on the kept wells, or None if their box is too large.

        `near` suggests the box, and a `rough` law may show that the expected law is too wide.
        """
        from scipy.ndimage import label

        if near is None:
            reach = 1.1 * math.sqrt(2 * cut) * self.extents
            low, high = (self.centres - reach).min(axis=0), (self.centres + reach).max(axis=0)
        else:
            low, high = near.low - 0.08 * (near.high - near.low), near.high + 0.08 * (near.high - near.low)
        while np.prod((high - low) / spacing) <= _MOST_BOX_POINTS:
            box = Lattice.covering(low, high, spacing)
            levels = self.levels(box.points)
            # One temperature for all directions is far too hot for some of them.
            if rough is not None and self.temperature > 1.5 and self.barrier < 5:
                levels = np.maximum(levels, _extrapolated_levels(rough, box))
            parts = label((levels < cut).reshape(box.shape), np.ones((3,) * len(low)))[0]
            wells = parts[tuple(np.rint((self.centres - low) / spacing).astype(int).T)]
            keep = np.isin(parts.ravel(), wells[wells > 0])
            if not keep.any():
                spacing = spacing / 2
                continue
            below = box.indices[keep].min(axis=0) == 0
            above = box.indices[keep].max(axis=0) == np.array(box.shape) - 1
            if not (below.any() or above.any()):
                return LatticePlan(box.restricted(keep), levels[keep], cut)
            low, high = low - 0.4 * below * (high - low), high + 0.4 * above * (high - low)
        return None

    def first_plan(self, target: float, most_points: float, coarsest: float = math.inf) -> LatticePlan | None:
        """A plan that resolves the expected law itself to `target`."""
        cut = self.highest_saddle + 2 - math.log(target)
        spacing = np.minimum(0.9 * np.pi * self.finest / math.sqrt(-2 * math.log(target)), coarsest)
        # A large βF is rounded, and no lattice resolves that noise. The solve itself needs only gradients.
        resolvable = max(target, EPSILON * abs(self.minimum) / self.temperature)
        plan = self.plan(cut, spacing)
        if self._interpolated:
            resolvable = max(resolvable, self._interpolated.relative_error / 10 / self.temperature)
        while plan is not None and len(plan.levels) <= most_points:
            masses = np.exp(-plan.levels)
            masses /= masses.sum()
            outer, top = plan.outer_mass(masses), plan.lattice.top_modes(masses).max()
            if outer <= 10 * target and top <= 10 * resolvable:
                return plan
            spacing = np.minimum(plan.lattice.spacing_for(masses, resolvable), plan.lattice.spacing)
            plan = self.plan(plan.cut_for(outer, target), spacing, plan.lattice)
        return None
