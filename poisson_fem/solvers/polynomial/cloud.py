"""Means over points in independent groups, with the stationarity equations as control variates.

Under the law that the points stand for, each group's residuals have the mean zero. With φ ≈ a·x + xᵀHx/2,
they move φ's mean by a·shift + H:widening/2. Those two terms are regressed out across the groups, and the
scatter that is left gives the error. It vanishes if ρ is Gaussian and φ is quadratic.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import erfcx, ndtr, ndtri

from poisson_fem.arrays import EPSILON, Floats
from poisson_fem.problem.observable import Observable
from poisson_fem.solvers.polynomial.equations import Residuals

STANDARD_ERRORS = 5.0  # with 64 groups, chance exceeds them in five bars of a million
# Edgeworth's series moves the z-quantile of a studentized mean by (2z² + 1)/6 times the mean's skewness.
_SKEW = (2 * STANDARD_ERRORS**2 + 1) / 6
_MOST_SKEW = 0.6  # past it, two or three points hold φ's whole variance
_UNCROSSED = 12.0  # so many crossings are due, and none comes, in six bars of a million
STEIN_POWERS = 4
MOST_RANKED = 2**17  # points that give a quantile
_FITTED = 2048  # points that give a and H


class Bar(NamedTuple):
    value: float
    error: float


class Seen(NamedTuple):
    """An observable on a cloud: each group's mean and two controls, and the spread of its values."""

    means: Floats
    controls: Floats
    spread: float
    variance: float
    skew: float
    slope: Floats
    bend: Floats
    grain: float  # what jumps that no point crosses may add to a change of the mean

    @property
    def leftovers(self) -> Floats:
        """Each group's mean of φ + (Pv − v)/η, for the quadratic v that comes nearest to cancelling φ."""
        return self.means + self.controls.sum(axis=1)


class Totals(NamedTuple):
    """Each group's means of x − centre, of its products and of Stein's controls, with `draws` in all."""

    draws: int
    firsts: Floats
    seconds: Floats
    steins: Floats | None


@dataclass(frozen=True, eq=False)
class Cloud:
    """`points` (groups, m, d) and the groups' residuals about `centre`, all in the user's coordinates.

    Draws of ρ have `scores`: for each parameter, the slope of U along its regression line, per unit of it.
    Under a Gaussian that is (x − mean)/variance. `cubics` (groups, d, k) are further controls for each
    parameter, and count as zero for draws that have none. If not all draws were kept as points, the residuals
    and the `totals` are still those of all.
    """

    points: Floats
    centre: Floats
    shifts: Floats
    widenings: Floats
    scores: Floats | None = None
    cubics: Floats | None = None
    totals: Totals | None = None
    _seen: dict = field(default_factory=dict, repr=False, init=False)

    @classmethod
    def of(
        cls, points: Floats, centre: Floats, basis: Floats, found: Residuals, scored: bool = False
    ) -> Self:
        scores = found.forces @ (basis.T / (basis**2).sum(axis=1)) if scored else None
        widenings = basis @ found.widenings @ basis.T
        # Symmetric to the last bit, since a saved file holds one triangle.
        return cls(points, centre, found.shifts @ basis.T, (widenings + widenings.swapaxes(1, 2)) / 2, scores)

    def __getstate__(self) -> dict:
        return vars(self) | {"_seen": {}}

    @classmethod
    def joined(cls, *parts: Self) -> Self:
        """Each group, continued. A parameter's values lie side by side, since means read one at a time."""
        first, count = parts[0], sum(part.count for part in parts)
        groups, _, d = first.points.shape

        def mean(found: Iterable[Floats | None]) -> Any:
            terms = [part.count / count * x for part, x in zip(parts, found, strict=True) if x is not None]
            return sum(terms) if terms else None

        def stacked(found: list[Any]) -> Floats:
            whole = np.empty((d, groups, sum(each.shape[1] for each in found))).transpose(1, 2, 0)
            for group, out in enumerate(whole):
                np.concatenate([each[group] for each in found], out=out)
            return whole

        totals = None
        if any(part.totals for part in parts):
            totals = Totals(count, *map(mean, zip(*(part.moments[1:] for part in parts), strict=True)))
        return cls(
            stacked([part.points for part in parts]),
            first.centre,
            mean(part.shifts for part in parts),
            mean(part.widenings for part in parts),
            None if first.scores is None else stacked([part.scores for part in parts]),
            mean(part.cubics for part in parts),
            totals,
        )

    def thinned(self, every: int) -> Self:
        """With one point in so many. The means of quadratics lose nothing."""
        if every == 1:
            return self
        scores = None if self.scores is None else self.scores[:, ::every].copy("K")
        return replace(self, points=self.points[:, ::every].copy("K"), scores=scores, totals=self.moments)

    @property
    def size(self) -> int:
        return math.prod(self.points.shape[:2])

    @property
    def count(self) -> int:
        """Of the draws, kept or not."""
        return self.totals.draws if self.totals else self.size

    @property
    def moments(self) -> Totals:
        if self.totals:
            return self.totals
        indices = range(0 if self.scores is None else len(self.centre))
        steins = np.stack([self._stein_controls(i) for i in indices], axis=1) if indices else None
        return Totals(self.size, *self._kept_moments(), steins)

    def _kept_moments(self) -> tuple[Floats, Floats]:
        offsets = (np.ascontiguousarray(each - self.centre) for each in self.points)
        firsts, seconds = zip(*((x.mean(axis=0), x.T @ x / len(x)) for x in offsets), strict=True)
        return np.array(firsts), np.array(seconds)

    @cached_property
    def _lags(self) -> tuple[Floats, Floats]:
        """What the points' first and second moments lack of those of all the draws."""
        if not self.totals:
            return np.zeros_like(self.shifts), np.zeros_like(self.widenings)
        firsts, seconds = self._kept_moments()
        return self.totals.firsts - firsts, self.totals.seconds - seconds

    def seen(self, phi: Observable) -> Seen:
        if phi.root not in self._seen:
            with np.errstate(all="ignore"):
                self._seen[phi.root] = self._look_at(phi)
        return self._seen[phi.root]

    def mean(self, phi: Observable) -> Bar:
        """The error is infinite if a few points hold φ's variance, or none sees any."""
        if (key := (phi.root, "mean")) not in self._seen:
            self._seen[key] = self._mean(phi)
        return self._seen[key]

    def _mean(self, phi: Observable) -> Bar:
        seen = self.seen(phi)
        if not phi.support:
            return Bar(float(seen.means[0]), 0.0)
        if not (seen.skew < _MOST_SKEW and np.isfinite(seen.leftovers).all()):
            return Bar(float(seen.means.mean()), math.inf)
        controls = seen.controls
        if self.scores is not None and len(phi.support) == 1:
            controls = np.hstack([controls, self._stein_controls(*phi.support)])
        if self.cubics is not None and len(phi.support) == 1 and np.isfinite(self.cubics).all():
            controls = np.hstack([controls, self.cubics[:, phi.support[0]]])
        value, error = regressed(seen.means, controls, seen.skew)
        return Bar(value, error + 64 * EPSILON * abs(value))

    def quantile(self, index: int, level: float) -> tuple[Bar, float]:
        """Of one parameter, and the density there."""
        every = -(-self.size // MOST_RANKED)
        values = np.ascontiguousarray(self.points[:, ::every, index])
        scores = None if self.scores is None else np.ascontiguousarray(self.scores[:, ::every, index])
        firsts, seconds = self._lags
        moments = np.column_stack([(self.shifts + firsts)[:, index], self.widenings[:, index, index]])
        moments[:, 1] += seconds[:, index, index]
        # In a span of the normal scores that holds a few hundred points, the density is known to some 5%.
        z, tail = float(ndtri(level)), min(level, 1 - level) * values.size
        span = min(max(0.2, 4 / math.sqrt(tail)), 0.6)
        low, place, high = np.quantile(values, ndtr(z + span * np.arange(-1, 2)))
        density = math.exp(-(z**2) / 2) / math.sqrt(2 * math.pi) * 2 * span / (high - low)
        for _ in range(2):
            share, error = _share_below(place, values, scores, moments)
            place += (move := (level - share) / density)
            if abs(level - share) < error / 2:
                break
        # The last move is itself in doubt, and the density may change within the error.
        doubt = 1.25 * error / density + abs(move) / 4
        # Between two wells it is far below its mean over the span, and only the draws' ranks show how far.
        ranks = np.mean(values <= place - move) + level - share + np.array([-error, error])
        doubt = max(doubt, abs(np.quantile(values, np.nan_to_num(ranks).clip(0, 1)) - place).max())
        is_seen = tail > 20 and error < min(level, 1 - level)
        return Bar(float(place), float(doubt) if is_seen else math.inf), density

    def _stein_controls(self, index: int) -> Floats:
        """The groups' means of f' − f·score for the first powers f of one parameter, which vanish under ρ."""
        if self.totals and self.totals.steins is not None:
            return self.totals.steins[:, index]
        if index not in self._seen:
            assert self.scores is not None
            t, scores = self.points[:, :, index] - self.centre[index], self.scores[:, :, index].copy()
            lower, controls = np.ones_like(t), [-scores.mean(axis=1)]
            for power in range(1, STEIN_POWERS):
                controls.append((lower * (power - t * scores)).mean(axis=1))
                lower *= t
            self._seen[index] = np.column_stack(controls)
        return self._seen[index]

    def _look_at(self, phi: Observable) -> Seen:
        groups, support = len(self.points), phi.support
        values = np.broadcast_to(phi.on_columns(self.points), self.points.shape[:2])
        offsets = (values - values.mean()).ravel()
        squares = offsets * offsets
        if (key := ("first", count := -(-max(_FITTED, 4 * len(support)) // groups))) not in self._seen:
            self._seen[key] = self.points[:, :count].reshape(-1, len(self.centre))
        some = self._seen[key]
        slope, bend = _quadratic_fit(some[:, support] - self.centre[support], phi.slopes_on_columns(some))
        square = np.ix_(range(groups), support, support)
        controls, lags = (
            quadratic_controls(firsts[:, support], seconds[square], slope, bend)
            for firsts, seconds in [(self.shifts, self.widenings), self._lags]
        )
        skew = abs(squares @ offsets) / squares.sum() ** 1.5
        grain = _UNCROSSED * float(np.ptp(values)) / values.size if phi.jumps else 0.0
        spread = abs(offsets).mean()
        means = values.mean(axis=1) + lags.sum(axis=1)
        return Seen(means, controls, spread, squares.mean(), skew, slope, bend, grain)


def quadratic_controls(shifts: Floats, widenings: Floats, slope: Floats, bend: Floats) -> Floats:
    """Each group's a·shift and H:widening/2."""
    return np.column_stack([shifts @ slope, (widenings * bend).sum(axis=(1, 2)) / 2])


def regressed(means: Floats, controls: Floats, skew: float = 0.0) -> Bar:
    """The intercept of the groups' `means` on `controls` whose expectation is zero."""
    sizes, centre = np.linalg.norm(controls, axis=0), means.mean()
    design = np.column_stack([np.ones(len(means)), controls[:, sizes > 0] / sizes[sizes > 0]])
    inverse = np.linalg.pinv(design, rcond=1e-9)
    fit = inverse @ (means - centre)
    left = means - centre - design @ fit
    if not (squares := left @ left):
        return Bar(float(centre + fit[0]), 0.0)
    # The jackknife: a group that has been far into a tail has both a large residual and a large leverage.
    moves = inverse[0] * left / np.maximum(1 - np.einsum("gk,kg->g", design, inverse), 0.01)
    stderr, bias = moves.std() * math.sqrt(len(means) - 1), -(len(means) - 1) * moves.mean()
    skew = max(skew, abs((left**3).sum()) / squares**1.5)
    return Bar(float(centre + fit[0] - bias), float((STANDARD_ERRORS + _SKEW * skew) * stderr))


def _share_below(place: float, values: Floats, scores: Floats | None, controls: Floats) -> Bar:
    below = values <= place
    if scores is not None:
        # Stein's identity ρ(f' − f·score) = 0, for the f that is exact under a Gaussian.
        unit = math.sqrt(values.var() / abs(np.mean((values - values.mean()) * scores)))
        centre = values.mean() - unit**2 * scores.mean()
        t, z = (values - centre) / unit, (place - centre) / unit
        f = math.sqrt(math.pi / 2) * erfcx(np.where(below, -t, t).clip(-20) / math.sqrt(2))
        f *= np.where(below, ndtr(-z), ndtr(z))
        controls = np.column_stack([controls, (below - ndtr(z) + f * (t - scores * unit)).mean(axis=1)])
    return regressed(below.mean(axis=1), controls, 1 / math.sqrt(1 + min(below.sum(), (~below).sum())))


def _quadratic_fit(offsets: Floats, slopes: Floats) -> tuple[Floats, Floats]:
    """a and H, from the regression of ∇φ on x."""
    units, slopes = offsets.std(axis=0), np.where(np.isfinite(slopes), slopes, 0.0)
    if not np.ptp(slopes, axis=0).any():
        return slopes[0], np.zeros((len(units),) * 2)
    fit = np.linalg.lstsq(np.column_stack([np.ones(len(offsets)), offsets / units]), slopes, rcond=None)[0]
    bend = fit[1:] / units[:, None]
    return fit[0], (bend + bend.T) / 2
