"""The chain's stationary law at one step: draws, and the stretch that carries them to that step.

    π(φ) = anchor(φ) + after(φ) − before(φ)

At first the anchor is ρ, and the stretch does all the work. Where its bar is too wide, the anchor is a run of
the chain itself. On a badly scaled ρ no run would mix, so that chain is given faster clocks on the slow axes,
which stay slower and cooler than the fastest by a factor C. The stretch then undoes that change alone, with
1/C of its usual error.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from poisson_fem.arrays import Floats
from poisson_fem.errors import AccuracyError, LossError, StabilityError
from poisson_fem.problem.observable import Observable
from poisson_fem.progress import report
from poisson_fem.solvers.polynomial.chains.coupled import chains_for
from poisson_fem.solvers.polynomial.chains.draws import Aims, continued, filled, mixed
from poisson_fem.solvers.polynomial.chains.sgld import SamplerChains
from poisson_fem.solvers.polynomial.cloud import STANDARD_ERRORS, Bar, Cloud
from poisson_fem.solvers.polynomial.cubics import ChainControls
from poisson_fem.solvers.polynomial.gibbs import EXACT, WORK, Gibbs, exact_mean, heavy_wells
from poisson_fem.solvers.polynomial.stretch import Stretch
from poisson_fem.stability.limit import stability_limit

POLYNOMIALS, CHAINS = "polynomials", "chains"

# The misfit is a first-order figure. It is doubled for the next order, and not used where that is as large.
NEXT_ORDER, _MOST_MISFIT, _MOST_BENDING = 2.0, 0.5, 0.5
_ROUGH = 5.0  # times the aim
_PLENTY = 2**15  # draws, which give the ends of a 95% interval to a tenth of the sd
_LEAST_CONTRAST = 8.0  # C
_VISIBLE, _FAR_BELOW = 0.05, 0.25  # a bias of a standard deviation that chains see well; a share of its step
_TRIFLE = 0.01  # the share of the work below which chains need no shortcut


@dataclass(frozen=True, eq=False)
class Law:
    """`misfit` times ‖r‖ bounds the stretches' error. `slowness` is how many times longer than the axes'
    rates suggest the chains took to forget.

    A law that was `moved` from the step `measured_at` takes what the stretch missed there as linear in η.
    Its errors allow for any `power` of η up to the given one.
    """

    gibbs: Gibbs
    eta: float
    anchor: Cloud
    before: Stretch | None
    after: Stretch | None
    misfit: float
    slowness: float = 1.0
    measured_at: float = 0.0
    power: float = 2.0

    @classmethod
    def stretched(cls, gibbs: Gibbs, eta: float) -> Self:
        """By the polynomials alone. Its errors are infinite where they cannot vouch for themselves."""
        after, misfit = stretch_at(gibbs, eta), math.inf
        if (
            after
            and (gibbs.problem.sampler.has_expansion or (gibbs.is_linear and not gibbs.problem.is_noisy))
            and gibbs.is_plain
            and gibbs.bending.max() < _MOST_BENDING
            and after.equations.euler_step * gibbs.stiffness.max() < 1
        ):
            misfit = after.misfit(gibbs.base)
        return cls(
            gibbs,
            eta,
            gibbs.cloud,
            gibbs.base,
            after,
            NEXT_ORDER * misfit if misfit < _MOST_MISFIT else math.inf,
        )

    @property
    def source(self) -> str:
        return CHAINS if self.measured_at else POLYNOMIALS

    @property
    def is_gaussian(self) -> bool:
        return self.after is not None and self.gibbs.is_linear and not self.gibbs.problem.is_noisy

    def meets(self, aims: Aims) -> bool:
        return all(self.bias(phi).error <= aim for phi, aim in aims.items())

    def is_useful(self, aims: Aims) -> bool:
        return self.meets({phi: _ROUGH * aim for phi, aim in aims.items()})

    def sharpened(
        self,
        aiming: Callable[["Law"], Aims],
        seed: int,
        effort: float,
        part: float = 0.35,
        shaped: bool = True,
    ) -> Self:
        """By chains that run as far as the aims need, which may follow the biases.

        They may take all the work that `effort` allows in order to mix, and a `part` of it to meet the aims.
        If the law is to be `shaped`, they also make draws enough for its quantiles and its tails.
        """
        gibbs, eta, most = self.gibbs, self.eta, 2.5 * WORK * effort
        work = part * most
        if larger := self._quicker(work):
            share = 2 * self._kept_share(eta / larger.eta)
            aims = {phi: aim / share for phi, aim in aiming(self).items()}
            with suppress(AccuracyError, StabilityError, LossError):
                return larger.sharpened(lambda _: aims, seed, effort, part, shaped).moved(eta)
        speeds, misfit = self._speeds(aiming(self), work)
        before = self.after if misfit is None else stretch_at(gibbs, eta, speeds)
        if before is None:
            speeds, misfit = np.ones_like(speeds), None
        equations, start = replace(gibbs.base.equations, eta=eta, speeds=speeds), before or gibbs.base
        walker = chains_for(equations, start, seed)
        walker.require_within(2 * most, effort)
        if gibbs.takes_cubics and ChainControls.serves(equations):
            walker.controls = ChainControls(gibbs.draws, equations, start)
        wells, work = heavy_wells(gibbs.problem), max(work, 3 * walker.least_work)
        cloud, time = mixed(walker, wells, walker.least_draws, walker.burn_in(), max(work, most))
        cloud = filled(walker, cloud, _PLENTY * shaped, work / 20)
        # The largest of many noisy times overstates the slowest by about a quarter.
        slowness = max(0.8 * (time - 0.5) * walker.thin / walker.time, 1.0)
        law = type(self)(gibbs, eta, cloud, before, self.after, misfit or 0.0, slowness, eta)
        walker.draw_oftener()
        return law._continued(walker, aiming, seed, work, part * effort)

    def visible_step(self, most: float) -> float:
        """A step, up to the `most`, at which chains see the bias of a standard deviation well."""
        gibbs, step = self.gibbs, math.inf
        if not gibbs.problem.sampler.dynamics.is_consistent:  # its bias does not fall with the step
            step = gibbs.step_for(2 * _VISIBLE)
        elif self.after:
            old, new = (
                np.linalg.norm(x.equations.basis @ x.matrix, axis=1) for x in (gibbs.base, self.after)
            )
            step = self.eta * _VISIBLE / max(float(abs(new / old - 1).max()), 1e-12)
        return min(step, gibbs.step_for(10 * _VISIBLE), most)

    def _quicker(self, work: float) -> Self | None:
        """Chains at a tiny step take long to show very little. Those at this one can be carried down."""
        gibbs, rates = self.gibbs, self.gibbs.base.equations.rates
        longest = gibbs.problem.sampler.dynamics.longest_step(rates)
        eta = self.visible_step(min(longest / 8, stability_limit(gibbs.problem).eta / 4))
        if self.after is None or self.eta > _FAR_BELOW * eta or self._least_work < work * _TRIFLE:
            return None
        return self.stretched(gibbs, eta)

    @cached_property
    def _least_work(self) -> float:
        """Of chains at this step, with no faster clocks."""
        assert self.after
        return chains_for(self.after.equations, self.after, 0).least_work

    def _kept_share(self, ratio: float) -> float:
        """The most that is left of what the stretch missed, at a step that is smaller by this ratio."""
        return ratio if self.gibbs.problem.sampler.dynamics.is_consistent else 1.0

    def _continued(
        self, walker: SamplerChains, aiming: Callable[["Law"], Aims], seed: int, work: float, spare: float
    ) -> Self:
        """In stages, each aimed by what the last has shown. ρ's draws get the `spare` effort."""
        law = self
        for turn, slack in enumerate((3.0, 1.8, 1.0, 1.0), 1):
            rooms = {phi: slack * max(aim - law._floor(phi), aim / 2) for phi, aim in aiming(law).items()}
            law = replace(law, gibbs=law.gibbs.controlled({phi: room / 2 for phi, room in rooms.items()}))
            gibbs = law.gibbs.sharpened(law._parts_of_gibbs(rooms, walker), seed + turn, spare)
            rests = {
                phi: math.sqrt(max(room**2 - gibbs.mean(phi).error ** 2, room**2 / 3))
                for phi, room in rooms.items()
            }
            cloud = continued(walker, law.anchor, rests, work)
            spare *= 0.5 if gibbs is not law.gibbs and slack == 1 else 1
            law = replace(law, gibbs=gibbs, anchor=cloud)
        return law

    def _parts_of_gibbs(self, rooms: Aims, walker: SamplerChains) -> Aims:
        """Two errors fill a room most cheaply if their squares are in the ratio of error × sqrt(work)."""
        weight, parts = math.sqrt(self.anchor.count * walker.cost / self.gibbs.work), {}
        for phi, room in rooms.items():
            own, other = self.gibbs.cloud.mean(phi).error, weight * self.anchor.mean(phi).error
            share = own / (own + other) if 0 < own + other < math.inf else 0.5
            parts[phi] = room * math.sqrt(np.clip(share, 0.1, 0.6))
        return parts

    def moved(self, eta: float, power: float = 2.0) -> Self:
        if not self.measured_at:
            return self.stretched(self.gibbs, eta)
        if (after := stretch_at(self.gibbs, eta)) is None or self.before is None:
            raise AccuracyError(f"No stretch of ρ is stationary at η = {eta:g}.", "eta")
        return replace(self, eta=eta, after=after, power=power)

    def bias(self, phi: Observable) -> Bar:
        """π(φ) − ρ(φ). Without chains, that is known better than either of the two."""
        gibbs = self.gibbs
        if self.after and gibbs.is_exact_at_steps(phi):
            (value, error), (base, floor) = exact_mean(self.after, phi), gibbs.mean(phi)
            return Bar(value - base, error + floor)
        if not self.measured_at:
            return self._change(phi, self.before, self.after, self.misfit)
        (value, error), (base, floor) = self.anchor.mean(phi), gibbs.cloud.mean(phi)
        bias, error = value - base, math.hypot(error, floor) + gibbs.unseen(phi, base)
        if (ratio := self.eta / self.measured_at) == 1:
            change, doubt = self._change(phi, self.before, self.after, self.misfit)
            return Bar(bias + change, error + doubt)
        # The stretches share their points, so the part of their noise that is linear in η drops out.
        assert self.before and self.after
        bend, doubt = _combined(phi, [(1, self.after), (-ratio, self.before), (ratio - 1, gibbs.base)])
        error += self._untrusted(phi, self.before, self.before, self.misfit)
        missed = bias - self._change(phi, gibbs.base, self.before, 0.0).value
        astray = max(abs(ratio**self.power - ratio), self._kept_share(ratio) - ratio)
        doubt += astray * (abs(missed) + error)
        return Bar(ratio * bias + bend, ratio * error + doubt)

    def missed(self, phi: Observable) -> Bar:
        """The bias, less the stretch's."""
        (bias, error), stretched = self.bias(phi), self._change(phi, self.gibbs.base, self.after, 0.0)
        return Bar(bias - stretched.value, error + (stretched.error if self.measured_at else 0.0))

    def mean(self, phi: Observable) -> Bar:
        (bias, error), (base, floor) = self.bias(phi), self.gibbs.mean(phi)
        # A run's own mean does not need ρ's.
        share = abs(1 - self.eta / self.measured_at) if self.measured_at else 1.0
        return Bar(base + bias, error + share * floor)

    def quantile(self, index: int, level: float) -> Bar:
        """The anchor's, carried along by the change of the parameter's mean and standard deviation."""
        if self.eta < _FAR_BELOW * self.measured_at:
            # The run's shape is that of a far larger step, and only bounds how far ρ's own has changed.
            plain = Law(self.gibbs, self.eta, self.gibbs.cloud, self.gibbs.base, self.after, 0.0)
            (place, error), (other, doubt) = (each._carried(index, level) for each in (plain, self))
            return Bar(
                place,
                error + self._kept_share(self.eta / self.measured_at) * (abs(other - place) + doubt + error),
            )
        return self._carried(index, level)

    def _carried(self, index: int, level: float) -> Bar:
        (place, error), density = self.anchor.quantile(index, level)
        if self.before is self.after:
            return Bar(place, error)
        if self.before is None or self.after is None:
            return Bar(place, math.inf)
        old, new = (each.points[:, :, index] for each in (self.before, self.after))
        ratio, z = new.std() / old.std(), (place - old.mean()) / old.std()
        first, second = self.gibbs.standard_moments[index :: self.gibbs.problem.dimension]
        doubts = [self._change(phi, self.before, self.after, 0.0).error for phi in (first, second)]
        # The misfit bounds the change of any probability, and so that of the shape.
        error += self.misfit * math.sqrt(level * (1 - level)) / density + old.std() * (
            doubts[0] + abs(z) * doubts[1] / 2
        )
        return Bar(float(new.mean() + z * new.std()), float(ratio * error))

    @cached_property
    def relaxation_steps(self) -> float:
        return self.slowness * replace(self.gibbs.base.equations, eta=self.eta).relaxation_steps

    def step_variance(self, phi: Observable) -> float:
        """A mean of φ over k steps has this variance, over k."""
        base = self.gibbs.base
        stretch = self.after or replace(base, equations=replace(base.equations, eta=self.eta))
        if self.gibbs.is_exact_at_steps(phi):
            return stretch.step_variance(phi, is_quadratic=True)
        # The anchor's many points know φ's variance better than the stretch's few.
        few = (self.before or base).cloud.seen(phi).variance
        return (
            self.slowness * stretch.step_variance(phi) * (self.anchor.seen(phi).variance / few if few else 1)
        )

    def _floor(self, phi: Observable) -> float:
        """The part of a measured bias's error that more draws do not lessen."""
        unseen = self.gibbs.unseen(phi, self.gibbs.cloud.mean(phi).value)
        return self._change(phi, self.before, self.after, self.misfit).error + unseen

    def _change(self, phi: Observable, before: Stretch | None, after: Stretch | None, misfit: float) -> Bar:
        if before is after or not phi.support:
            return Bar(0.0, 0.0)
        if before is None or after is None:
            return Bar(0.0, math.inf)
        value, error = _combined(phi, [(1, after), (-1, before)])
        return Bar(value, error + self._untrusted(phi, before, after, misfit))

    def _untrusted(self, phi: Observable, before: Stretch, after: Stretch, misfit: float) -> float:
        """misfit·‖r‖. The few points of a stretch may miss the tails of a φ that the anchor's many see."""
        if not (misfit and phi.support):
            return 0.0
        tails = math.sqrt(self.anchor.seen(phi).variance) - 1.5 * math.sqrt(before.cloud.seen(phi).variance)
        error = misfit * (_residual_norm(after, phi) + max(tails, 0))
        return error if error >= 0 else math.inf

    def _speeds(self, aims: Aims, work: float) -> tuple[Floats, float | None]:
        """The least contrast C that leaves the stretch a quarter of each aim, or the most that can be run."""
        gibbs, after = self.gibbs, self.after
        spans = np.minimum(gibbs.stiffness.max() / gibbs.stiffness, gibbs.heating.max() / gibbs.heating)
        if after is None or spans.max() < 2 * _LEAST_CONTRAST or self._least_work < work * _TRIFLE:
            return np.ones_like(spans), None
        # Each slow axis gains 1/C of the greatest heat, and 1/C of the share in a fast axis's relaxation.
        heat = after.equations.euler_step * gibbs.heating.max() * float(np.linalg.norm(gibbs.bending))
        misfit = NEXT_ORDER * (min(after.misfit(gibbs.base), 1.0) + heat)
        wanted = max(
            (
                4 * misfit * _residual_norm(after, phi) / aim
                for phi, aim in aims.items()
                if not gibbs.is_exact_at_steps(phi)
            ),
            default=0.0,
        )
        contrast = max(min(wanted, spans.max() * work / (8 * self._least_work)), _LEAST_CONTRAST)
        if spans.max() < 2 * contrast:
            return np.ones_like(spans), None
        # Axes that swing trade energy at any contrast, so none may be sped up to that.
        calm = gibbs.problem.sampler.dynamics.softest_swinging / gibbs.base.equations.rates
        return np.maximum(np.minimum(spans / contrast, calm), 1.0), misfit / contrast


def stretch_at(gibbs: Gibbs, eta: float, speeds: Floats | float = 1.0, share: float = 1e-4) -> Stretch | None:
    """To this `share` of the greatest change in a variance. None if there is no stationary one."""
    report(f"Stretching ρ to η = {eta:.3g}")
    heat = gibbs.problem.sampler.dynamics.euler_step(eta) * gibbs.heating.max()
    tol = EXACT if gibbs.is_linear else max(share * min(heat, 1), EXACT)
    if math.isfinite(gibbs.base.leftover):
        with suppress(AccuracyError, StabilityError, np.linalg.LinAlgError):
            return gibbs.base.towards(eta, speeds, gibbs.noise, tol)
    return None


def _combined(phi: Observable, terms: list[tuple[float, Stretch]]) -> Bar:
    """A weighted sum of φ's means over stretches, with the error from their points and their iterations."""
    if not phi.support:
        return Bar(0.0, 0.0)
    weights, seen = np.array([weight for weight, _ in terms]), [each.cloud.seen(phi) for _, each in terms]
    groups = weights @ np.array([each.leftovers for each in seen])
    error = STANDARD_ERRORS * groups.std(ddof=1) / math.sqrt(len(groups))
    error += 10 * abs(weights) @ [each.leftover for _, each in terms] * math.sqrt(seen[0].variance)
    error += abs(weights).sum() / 2 * seen[0].grain
    value = float(weights @ [each.means.mean() for each in seen])
    return Bar(value, float(error) if error >= 0 and seen[0].variance > 0 else math.inf)


def _residual_norm(stretch: Stretch, phi: Observable) -> float:
    """‖r‖, from the scatter of the groups' means of r."""
    return float(stretch.cloud.seen(phi).leftovers.std(ddof=1) * math.sqrt(stretch.base.shape[1]))
