"""ρ as the polynomial solver knows it: many draws for its means, and a few of them to stretch."""

import math
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from poisson_fem.analysis import wells_of
from poisson_fem.arrays import EPSILON, Floats
from poisson_fem.chains.importance import weighted_points
from poisson_fem.chains.wells import starting_points
from poisson_fem.errors import ROUNDER, AccuracyError, Error
from poisson_fem.landscape.potential import Frame
from poisson_fem.landscape.wells import Well
from poisson_fem.problem.bounds.degrees import is_quadratic, polynomial_degree
from poisson_fem.problem.cloud_sums import cloud_sums
from poisson_fem.problem.observable import Observable
from poisson_fem.problem.problem import Problem
from poisson_fem.solvers.polynomial.chains.draws import Aims, continued, groups_for, mixed
from poisson_fem.solvers.polynomial.chains.hamiltonian import Hamiltonian, Tuning
from poisson_fem.solvers.polynomial.cloud import Bar, Cloud
from poisson_fem.solvers.polynomial.cubics import LocalDraws, SteinControls
from poisson_fem.solvers.polynomial.equations import Stationarity
from poisson_fem.solvers.polynomial.stretch import Stretch

WORK = 4e11  # in the chains' units: some ten seconds of one core
EXACT = 1e-11  # the residual to which a stretch is solved where it is the exact answer
_CHEAP, _DEAR = 3e5, 1e7  # the work of one full gradient
_FEWEST, _PLENTY, _TRIFLE = 1024, 32768, 8e9  # draws at first, and the work up to which there are more
_LIGHT = 1e-7  # a well's mass, times its squared distance in widths, that moves no moment
_UNSEEN = 0.5  # twice the share of a variance that may lie beyond the draws
_FAR = 1.3  # times the distance of the furthest draw
_MOST_SCORE = 7.0  # standard errors, which chance exceeds in one of 1e9 equations


@dataclass(frozen=True, eq=False)
class Gibbs:
    """`base` is stationary at η = 0, and its frame has ρ's principal axes in the chain's metric.

    `far_points` lie well beyond all the draws, and `far_masses` are their shares of ρ.
    """

    cloud: Cloud
    base: Stretch
    far_points: Floats
    far_masses: Floats
    tuning: Tuning
    controls: SteinControls | None = None

    @classmethod
    def drawn(cls, problem: Problem, tol: float, seed: int, effort: float) -> Self:
        """With each parameter's standard deviation to the relative error `tol`, if the work allows."""
        wells, d, cost = heavy_wells(problem), problem.dimension, cloud_sums(problem).cost
        groups = groups_for(d)
        chains = groups * 2 ** sum(cost < most for most in (_CHEAP / 10, _CHEAP / 3, _CHEAP, _DEAR))
        walker = Hamiltonian(
            problem, starting_points(wells, chains), Tuning(wells[0].frame, 1, 1, chains), groups, seed
        )
        walker.warm_up()
        size = math.ceil(max(16, 8 * d / groups) if cost < _DEAR else max(4, 4 * d / groups))
        count = math.ceil(max(size * groups, np.clip(_TRIFLE / walker.cost, _FEWEST, _PLENTY)) / chains)
        work = walker.spent + max(WORK * effort, 3 * count * walker.cost * chains)
        cloud, time = mixed(walker, wells, max(count, 8), walker.moves, work)
        walker.thin *= max(int(time), 1)
        if not is_quadratic(problem):
            aims = dict.fromkeys(_standard_moments(problem, cloud), 2 * tol)
            cloud = continued(walker, cloud, aims, walker.spent + WORK * effort / 4, keeps_points=True)
        _require_balance(problem, cloud)
        base = _base(problem, cloud.points[:, :: cloud.points.shape[1] // size][:, :size])
        gibbs = cls(cloud, base, *_beyond(base.equations, wells, cloud), walker.tuning)
        for phi in gibbs.standard_moments[d:]:
            if not gibbs.is_linear and not (
                math.isfinite(cloud.mean(phi).error) and gibbs.unseen(phi, 1.0) < _UNSEEN
            ):
                raise AccuracyError(
                    f"Much of {phi.label} lies in a heavy tail or a wide part of ρ, which few draws reach.",
                    None,
                    [
                        "strengthen the prior, or give it lighter tails",
                        "use a transform that compresses the tail",
                    ],
                )
        return gibbs

    def controlled(self, aims: Aims) -> Self:
        """With controls of degree three, if these means need more than the draws give without them."""
        if self.controls or not (self.takes_cubics and self._unmet(aims)):
            return self
        controls = SteinControls(self.draws)
        return self._with(cloud=controls(self.cloud), controls=controls)

    def sharpened(self, aims: Aims, seed: int, effort: float) -> Self:
        """With those controls, and then with more draws, if these means need them."""
        if (other := self.controlled(aims)) is not self:
            return other.sharpened(aims, seed, effort)
        if not (aims := self._unmet(aims)):
            return self
        groups, _, d = self.cloud.points.shape
        each = self.tuning.chains // groups
        starts = self.cloud.points[:, :: -(self.cloud.points.shape[1] // each)][:, :each].reshape(-1, d)
        walker = Hamiltonian(self.problem, starts, self.tuning, groups, seed)
        walker.controlled = self.controls or walker.controlled
        return self._with(cloud=continued(walker, self.cloud, aims, WORK * effort), tuning=walker.tuning)

    def _unmet(self, aims: Aims) -> Aims:
        return {
            phi: aim for phi, aim in aims.items() if self.mean(phi).error > aim and not self.is_exact(phi)
        }

    @property
    def takes_cubics(self) -> bool:
        return self.draws.is_enough and not self.is_linear

    @property
    def work(self) -> float:
        """That its draws have taken."""
        return self.cloud.count * self.tuning.cost(self.problem)

    def _with(self, **changes: Any) -> Self:
        other = copy(self)  # which keeps what is known of the base
        vars(other).update(changes)
        return other

    @property
    def draws(self) -> LocalDraws:
        return LocalDraws.of(self.cloud, self.tuning.frame, self.base.equations)

    @property
    def problem(self) -> Problem:
        return self.base.equations.problem

    @cached_property
    def standard_moments(self) -> list[Observable]:
        return _standard_moments(self.problem, self.base.cloud)

    def is_exact(self, phi: Observable) -> bool:
        """Whether ρ's equations close, and give φ's mean."""
        return self.is_linear and polynomial_degree(phi.root) <= 2

    def is_exact_at_steps(self, phi: Observable) -> bool:
        return self.is_exact(phi) and self._has_closed_moments

    @cached_property
    def _has_closed_moments(self) -> bool:
        return self.problem.has_closed_moments

    def mean(self, phi: Observable) -> Bar:
        if self.is_exact(phi):
            return exact_mean(self.base, phi)
        value, error = self.cloud.mean(phi)
        return Bar(value, error + self.unseen(phi, value))

    def unseen(self, phi: Observable, mean: float) -> float:
        """Twice what the regions that no draw has reached add to φ's mean."""
        with np.errstate(all="ignore"):
            return 2 * float(np.nansum(self.far_masses * abs(phi.on_columns(self.far_points) - mean)))

    @cached_property
    def noise(self) -> Floats:
        """The mean of K."""
        d, problem = self.problem.dimension, self.problem
        if not problem.is_noisy:
            return np.zeros((d, d))
        return self.base.equations.drifts_and_noise(self.base.local.reshape(1, -1, d))[1][0]

    @cached_property
    def stiffness(self) -> Floats:
        """The mean of ∇²F along each axis."""
        return self.base.equations.rates * (self.base.residuals.forces**2).mean(axis=(0, 1))

    @cached_property
    def heating(self) -> Floats:
        """The share by which the variance along each axis grows, for each unit of Euler's η."""
        return (self.stiffness + np.diag(self.noise) / self.base.equations.rates) / 2

    @cached_property
    def bending(self) -> Floats:
        """For each axis, the root mean square of the force that is not linear, beside 1 for that which is."""
        return np.sqrt((self.base.bends**2).mean(axis=0))

    @cached_property
    def is_plain(self) -> bool:
        """Whether ρ has one well and no kink, without which polynomials cannot vouch for themselves."""
        try:
            self.problem.require_smooth()  # which also sees a norm's cone, as `has_kinks` does not
        except Error:
            return False
        return len(heavy_wells(self.problem)) == 1

    def step_for(self, heat: float) -> float:
        """About the step at which independent batches raise the hottest axis's variance by this share."""
        return self.problem.sampler.dynamics.step_like(heat / self.heating.max())

    def for_sampler_of(self, problem: Problem) -> Self:
        """The same draws, for a problem that differs only in its sampler."""
        if problem.sampler.metric.key != self.problem.sampler.metric.key:
            # On finitely many points, ρ's equations in one metric are not quite those in another.
            return replace(self, base=_base(problem, self.base.points))
        return replace(self, base=replace(self.base, equations=replace(self.base.equations, problem=problem)))

    @cached_property
    def is_linear(self) -> bool:
        return is_quadratic(self.problem)


def exact_mean(stretch: Stretch, phi: Observable) -> Bar:
    """Of a quadratic φ under a linear gradient. Near the stability limit, the equations magnify residuals."""
    values, frame = np.asarray(phi.on_columns(stretch.points)), stretch.equations.frame
    rounding = 100 * EPSILON * (1 + frame.metric.size(frame.origin) + frame.widths.max()) / frame.widths.min()
    doubt = (30 * stretch.leftover + rounding) * np.linalg.norm(stretch.covariance, np.inf)
    return Bar(float(values.mean()), float(doubt * values.std() + 64 * EPSILON * abs(values).max()))


def heavy_wells(problem: Problem) -> list[Well]:
    main, *others = wells_of(problem, problem.chain_starts)
    distances = [
        np.linalg.norm(main.frame.to_local(each.frame.origin) / main.frame.widths) for each in others
    ]
    return [
        main,
        *(well for well, far in zip(others, distances, strict=True) if well.mass * (1 + far**2) > _LIGHT),
    ]


def _standard_moments(problem: Problem, cloud: Cloud) -> list[Observable]:
    """y and then y² for each of the chain's coordinates, where y has about the mean 0 and the variance 1."""
    some = cloud.points[:, :64].reshape(-1, problem.dimension)
    pairs = zip(problem.parameter_space.coordinates(), some.mean(axis=0), some.std(axis=0), strict=True)
    return [
        each
        for kind in zip(*(phi.standardized(*units) for phi, *units in pairs), strict=True)
        for each in kind
    ]


def _require_balance(problem: Problem, cloud: Cloud) -> None:
    """ρ's own equations fail on draws that have missed a neck, or end at an edge of the loss's domain."""
    residuals = np.hstack([cloud.shifts, np.diagonal(cloud.widenings, axis1=1, axis2=2)])
    scores = abs(residuals.mean(axis=0)) / residuals.std(axis=0, ddof=1) * math.sqrt(len(residuals))
    if not scores.max() < _MOST_SCORE:
        name = problem.parameter_space.labels[np.nan_to_num(scores, nan=np.inf).argmax() % problem.dimension]
        raise AccuracyError(
            f"Draws of ρ miss a narrow part of it, or end at an edge: the forces on {name} do not balance.",
            None,
            [ROUNDER, 'declare a parameter\'s bounds, as in "sigma > 0"'],
        )


def _base(problem: Problem, points: Floats) -> Stretch:
    """The points, stretched until ρ's equations hold, and in the frame that they then have."""

    def standardized(points: Floats, leftover: float = 0.0) -> Stretch:
        flat, d = points.reshape(-1, points.shape[2]), points.shape[2]
        root = np.linalg.qr(flat - flat.mean(axis=0)).R.T / math.sqrt(len(flat))
        equations = Stationarity(problem, Frame.principal(flat.mean(axis=0), root, problem.sampler.metric))
        return Stretch(equations, equations.to_local(points), np.zeros(d), np.eye(d), leftover)

    first = standardized(points)
    try:
        stretch = Stretch.solved(first.equations, first, EXACT if is_quadratic(problem) else 1e-7)
    except AccuracyError:
        return replace(first, leftover=math.inf)
    return standardized(stretch.points, stretch.leftover)


def _beyond(equations: Stationarity, wells: list[Well], cloud: Cloud) -> tuple[Floats, Floats]:
    frame = wells[0].frame
    with np.errstate(all="ignore"):
        local, masses = weighted_points(equations.problem, [well.frame for well in wells])
    points = frame.to_user(local * frame.widths)
    reach = np.linalg.norm(equations.to_local(cloud.points), axis=2).max()
    is_far = np.linalg.norm(equations.to_local(points), axis=1) > _FAR * reach
    return points[is_far], masses[is_far]
