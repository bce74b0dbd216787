"""The stationary law on a line, on a lattice that is refined and extended where its own solution asks."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from poisson_fem.arrays import Floats
from poisson_fem.exact.expected_law import ExpectedLaw
from poisson_fem.exact.line.attempt import ORDER, Function, LineAttempt
from poisson_fem.exact.line.ends import LineEnds
from poisson_fem.exact.line.fluxes import Balance, balance
from poisson_fem.exact.line.graded import GradedLattice
from poisson_fem.exact.narrow_rule import hidden_in_loss

MOST_POINTS = 3000
_MOST_WORK = 2e9  # for one refinement, in nanoseconds or so
# The lattice that checks another is this much finer, which divides the error by about ten.
_FINER = 1.15
_FINEST_TARGET, _WORST_DOUBT = 1e-13, 1e-2


@dataclass(frozen=True, eq=False)
class LineLaw:
    """The masses of a `fine` lattice, and those of the `rough` one that they were held against."""

    line: "Line"
    fine: Balance
    rough: Balance
    target: float

    @property
    def escape_rate(self) -> float:
        return abs(float(self.fine.masses @ self.fine.leaks.sum(axis=1)))

    def density(self, states: Floats) -> Floats:
        return self.fine.lattice.density(self.fine.masses, states[:, 0])

    def rule(self, factor: int) -> tuple[Floats, Floats, Floats]:
        places, spacings, masses = self.fine.lattice.refined(self.fine.masses, factor)
        return places[:, None], spacings, masses / spacings

    @cached_property
    def error(self) -> float:
        """In total variation."""
        fine, rough = self.fine, self.rough
        others = rough.lattice.density(rough.masses, fine.lattice.places) * fine.lattice.spacings
        return float(
            np.abs(others - fine.masses).sum() + 2 * LineAttempt(self.line, fine).doubt + fine.noise.sum()
        )

    def mean_error(self, phi: Function) -> float:
        """What the masses' errors do to the mean of φ. The error of φ's own quadrature is no part of it."""
        fine, rough, attempt = self.fine, self.rough, LineAttempt(self.line, self.fine, phi)
        values = phi(fine.lattice.places)
        deviations = values - fine.masses @ values
        others = rough.lattice.density(rough.masses, fine.lattice.places) * fine.lattice.spacings
        spread = float(np.abs(fine.masses) @ np.abs(deviations))
        signs = abs(deviations @ (others - fine.masses)) + 3 * np.abs(deviations @ fine.rounding).max()
        error = float(2 * signs + 2 * spread * (attempt.doubt + self.line.floor) + spread * self.error)
        # Lattices that agree on no digit say nothing of how far off both are.
        return error if signs <= spread / 10 + 1e-14 * abs(fine.masses @ values) else math.inf

    def reaching(self, phi: Function) -> "LineLaw | None":
        """This law, or one with as much more of the tails as φ needs. None if they do not fall."""
        target = min(30 * max(self.target, self.error), max(self.error, 1e-5))
        attempt = LineAttempt(self.line, self.fine, phi)
        if attempt.doubt < _WORST_DOUBT and attempt.is_settled(target):
            return self
        longer = self.line.refined(attempt, min(target / 10, 1e-5), phi)
        is_no_better = longer and attempt.doubt < 1e-7 and self.mean_error(phi) < longer.mean_error(phi)
        return self if is_no_better else longer


class Line:
    def __init__(self, expected: ExpectedLaw) -> None:
        self.step, self.expected, self.far = expected.step, expected, LineEnds(expected.step)
        self.blur, self.floor, self.wells = expected.blur + 1e-15, expected.floor, expected.centres[:, 0]

    def solve(self, goal: float) -> LineLaw | None:
        target = max(goal / 4, _FINEST_TARGET)
        attempt = self._attempt(self._first_lattice(target), None)
        best = self.refined(attempt, target, None) if attempt else None
        # The signs may have missed something that the finer lattice began to see.
        for _ in range(3):
            if (
                best is None
                or best.fine.work > _MOST_WORK / 10
                or best.error <= max(goal, 30 * best.escape_rate + 10 * best.fine.noise.sum())
            ):
                break
            target = max(target / 10, _FINEST_TARGET)
            better = self.refined(LineAttempt(self, best.fine), target, None)
            if better is None or not better.error < best.error:
                break
            best = better
        return best

    def refined(self, attempt: LineAttempt, target: float, phi: Function | None) -> LineLaw | None:
        """None if a tail's share does not fall, or no lattice within the limit has a finite doubt."""
        doubts, work, best = [attempt.doubt], 0.0, attempt
        for _ in range(30):
            if not math.isfinite(attempt.doubt):
                return None
            if attempt.is_settled(target) or (work := work + attempt.balance.work) > _MOST_WORK:
                break
            tails = attempt.tails
            if attempt.doubts.max() < 1e-3 and any(far and rate < 1e-3 < mass for mass, rate, far in tails):
                return None
            lattice = attempt.successor(target, 1.0)
            while lattice.count > MOST_POINTS / _FINER**2 and target < attempt.doubt / 100:
                lattice = attempt.successor(target := 100 * target, 1.0)
            if (better := self._attempt(lattice, phi, MOST_POINTS / _FINER**2)) is None:
                break
            attempt, doubts = better, [*doubts, better.doubt]
            # Noise can make a longer lattice worse. But one with a large doubt may have missed something.
            best = best if best.doubt < min(better.doubt / 10, 1e-4) else better
            if len(doubts) > 3 and min(doubts[:-3]) / 2 < min(doubts[-3:]) < 1e-7:
                break
        if (attempt := best).doubt > _WORST_DOUBT:
            return None
        check = self._attempt(attempt.successor(max(target, 100 * attempt.doubt), _FINER), phi)
        return LineLaw(self, check.balance, attempt.balance, target) if check else None

    def _attempt(
        self, lattice: GradedLattice, phi: Function | None, most: float = MOST_POINTS
    ) -> LineAttempt | None:
        # Cutting off two drowned tails can leave fewer points than the filters that judge a lattice.
        if not ORDER < lattice.count <= most:
            return None
        return LineAttempt(self, balance(self.step, lattice, self.wells), phi)

    def _first_lattice(self, target: float) -> GradedLattice:
        """A Gaussian at each well, ρ's own extent, and whatever is narrow between them."""
        cut, deviations = 5 - math.log(target), self.expected.extents[:, 0]
        fineness = 0.7 * target ** (1 / ORDER)
        places = (self.wells[:, None] + deviations[:, None] * np.linspace(-4, 4, 33)).ravel()
        spacings = np.repeat(fineness * deviations, 33)
        reach = (math.sqrt(2 * cut) + 1) * deviations
        ends = np.concatenate([self.wells - reach, self.wells + reach, self.far.extent(cut)])
        low, high = np.clip([ends.min(), ends.max()], *self.far.limits)
        spacings = np.minimum(spacings, (high - low) / (2 * ORDER))  # a flat bottom has no Gaussian's width
        narrow, widths = self.far.narrow_places(low, high)
        places, spacings = (
            np.append(places.clip(low, high), narrow),
            np.append(spacings, 2 * fineness * widths),
        )
        lattice, step = GradedLattice.covering(low, high, places, spacings), self.step
        middles, lengths = hidden_in_loss(
            step.problem,
            self.expected.local_levels,
            step.frame,
            step.position(lattice.places[:, None])[:, 0],
            target,
        )
        middles = step.state(middles[:, None])[:, 0]
        if not (finer := lengths < 3 * np.interp(middles, lattice.places, lattice.spacings)).any():
            return lattice
        places, spacings = np.append(places, middles[finer]), np.append(spacings, lengths[finer] / 16)
        return GradedLattice.covering(low, high, places, spacings)
