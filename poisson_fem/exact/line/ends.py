"""The line far beyond any lattice: where the chain is lost, and which means its tails cannot carry."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from poisson_fem.analysis import landscape_of
from poisson_fem.arrays import Floats
from poisson_fem.exact.step import Step

# In widths of the landscape's frame.
_PROBES = np.concatenate([np.geomspace(1, 1e6, 63)[:-1], np.geomspace(1e6, 1e40, 22)])
_FAR, _UNDERFLOW = int(np.searchsorted(_PROBES, 1e11)), 700.0


class LineEnds:
    """Arrays have a row for the left and one for the right."""

    def __init__(self, step: Step) -> None:
        self._step, problem = step, step.problem
        self._local = np.outer([-1, 1], _PROBES) * step.frame.widths[0]
        points = step.frame.to_user(self._local.reshape(-1, 1))
        with np.errstate(over="ignore"):  # an infinite level is as good as any other past underflow
            potentials = problem.beta * problem.mean_loss(points).reshape(2, -1)
        potentials[np.isneginf(potentials)] = np.nan  # one of two terms that cancel has overflowed first
        self._levels = potentials - landscape_of(problem).minimum

    @cached_property
    def limits(self) -> Floats:
        """Some way past where each step overshoots further than the last, or the loss has no value."""
        local = self._local.reshape(-1, 1)
        is_lost = np.zeros(len(local), bool)
        if not self._step.dynamics.is_implicit:
            with np.errstate(all="ignore"):
                once = local + self._step.mean_move(local)
                is_lost = ~(np.abs(once) <= 1.001 * np.abs(local))[:, 0]
                twice = once[is_lost] + self._step.mean_move(once[is_lost])
                is_lost[is_lost] = ~(np.abs(twice) <= np.abs(once[is_lost]))[:, 0]
        lost = np.logical_and.accumulate(is_lost.reshape(2, -1)[:, ::-1], axis=1).sum(axis=1)
        return 1.3 * self._local[[0, 1], -np.maximum(lost, 1)]

    @property
    def is_walled(self) -> bool:
        """Whether a chain can be lost on either side."""
        return bool((abs(self.limits) < abs(self._local[:, -1])).any())

    def extent(self, level: float) -> Floats:
        """Of the states where βF is less than `level` above its minimum."""
        last = [np.flatnonzero(row < level).max(initial=0) for row in self._levels]
        return self._step.state(self._local[[0, 1], last][:, None])[:, 0]

    def past(self, side: int, end: float) -> tuple[Floats, Floats]:
        """Places past `end`, and ρ's masses there over its density at the end. No further well counts."""
        distances, levels = np.abs(self._local[side]), self._levels[side]
        with np.errstate(all="ignore"):
            start = np.interp(abs(end), distances, levels)
            kept = (distances > abs(end)) & (distances < abs(self.limits[side])) & (levels < _UNDERFLOW)
            rises = np.maximum.accumulate(np.maximum(levels[kept] - start, 0))
        lengths = np.minimum(np.diff(distances[kept], prepend=abs(end)), distances[kept] / 4)
        return self._local[side, kept], np.nan_to_num(np.exp(-rises)) * lengths

    def narrow_places(self, low: float, high: float) -> tuple[Floats, Floats]:
        step, modes = self._step, landscape_of(self._step.problem).modes
        points = [mode.point for mode in modes] + [
            m.saddle_point for m in modes if m.saddle_point is not None
        ]
        hessians = step.frame.metric.hessians(step.problem.mean_hessian(np.array(points)))
        curvatures = step.problem.beta * np.abs(hessians[:, 0, 0])
        places = step.state(step.frame.to_local(np.array(points)))[:, 0]
        inside = (places > low) & (places < high) & (curvatures > 0)
        inside[0] &= len(modes) > 1
        return places[inside], curvatures[inside] ** -0.5

    def outgrown_by(self, phi: Callable[[Floats], Floats]) -> bool:
        """Whether φ grows faster than the tails fall, though that may only show far beyond any lattice."""
        step, problem = self._step, self._step.problem
        with np.errstate(all="ignore"):
            sizes = np.log(
                np.abs(self._local * phi(step.frame.to_user(self._local.reshape(-1, 1))).reshape(2, -1))
            )
        for size, levels, local, limit in zip(sizes, self._levels, self._local, self.limits, strict=True):
            # Euler's tails are no lighter than ρ's. Nor are any scheme's, where the loss flattens out.
            last = np.flatnonzero((levels < _UNDERFLOW) & (abs(local) < abs(limit)))[-2:]
            is_like_rho = len(last) == 2 and (step.dynamics.has_gaussian_step or _PROBES[last[1]] > 1e4)
            if is_like_rho and size[last[1]] - levels[last[1]] > size[last[0]] - levels[last[0]] - 1e-6:
                return True
        # Batches that stretch the far field by |A| > 1 make a power tail, too heavy for x^p if E|A|^p > 1.
        if not problem.is_noisy or self.is_walled:
            return False
        far = self._local[:, _FAR, None]
        with np.errstate(all="ignore"):
            powers = np.nan_to_num(
                np.diff(sizes[:, _FAR : _FAR + 2]) / np.log(_PROBES[_FAR + 1] / _PROBES[_FAR]) - 1, nan=-1
            )
        power = np.inf if np.isposinf(sizes[:, _FAR]).any() else powers.max()
        if step.chances is not None:
            with np.errstate(all="ignore"):
                stretches = np.abs(1 + step.batch_moves(far)[..., 0] / far)
                return bool(
                    power > 0 and (stretches.clip(1e-3) ** min(power, 1e4) @ step.chances).min() > 1 + 1e-9
                )
        drift, rows = step.drift_and_rows(far)
        most = step.estimator.least_sum(rows[..., 0] / far)
        return bool(power > 1e3 and (1 + (drift / far)[:, 0] + most < -1).all())
