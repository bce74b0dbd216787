"""Draws of a chain with momenta or reshuffled epochs, each beside a linear chain that shares its noise.

The shadow has ρ's variances and the rows' mean gradients, and gets the same normals and batches. Its
stationary mean and covariance are known in closed form. So what a group of its draws lacks of them has the
mean zero, however little the two chains are alike, and serves as the control. The nearer ρ is to a Gaussian,
the more of the scatter it takes away.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, reduce

import numpy as np

from poisson_fem.arrays import Floats, Integers
from poisson_fem.chains.wells import GOLDEN
from poisson_fem.solvers.polynomial.chains.sgld import SamplerChains
from poisson_fem.solvers.polynomial.equations import Residuals, Stationarity
from poisson_fem.solvers.polynomial.stretch import Stretch
from sgld_kernels.chain.ensemble import Ensemble
from sgld_kernels.expression import graph

_ROW_VALUES = 2**24  # of the rows' gradients, over all the points that they are averaged on
_MOST_PAIRS = 16
_SNAPSHOT_VALUES = 2**21


def chains_for(equations: Stationarity, start: Stretch, seed: int) -> SamplerChains:
    kind = SamplerChains if equations.problem.sampler.has_expansion else ShadowedChains
    return kind(equations, start, seed)


class ShadowedChains(SamplerChains):
    _MOST_CHAINS = 64  # the shadows leave so little scatter that the shortest run is often the whole

    def __init__(self, equations: Stationarity, start: Stretch, seed: int) -> None:
        super().__init__(equations, start, seed)
        self._start, self._seed, self._drawn = start, seed, 0
        self._tame = equations
        if not equations.linear.is_stable:  # the chain itself may be, where the loss flattens
            rates = equations.problem.sampler.tamed(equations.eta, equations.rates, 0.25)
            self._tame = replace(equations, speeds=equations.speeds * rates / equations.rates)
        if not self._tame.linear.is_stable:
            raise self._divergence()

    def _root(self) -> Floats:
        """So that each normal drives one of ρ's axes."""
        return self._equations.frame.axes * np.sqrt(self._equations.speeds)

    def _gradient_cost(self) -> float:
        return 0.0

    @property
    def _step_cost(self) -> float:
        return 1.6 * self._ensemble.step_cost  # the shadow's rows call no function

    @cached_property
    def _forces(self) -> Floats:
        """Each row's mean of its drift over D, less that of all the rows: (rows, d)."""
        equations, problem, start = self._equations, self._equations.problem, self._start
        pairs = min(_ROW_VALUES // (2 * problem.rows * problem.dimension), _MOST_PAIRS)
        offsets = (start.local[:pairs, 0] - start.mean) if pairs else np.zeros((1, problem.dimension))
        points = equations.to_user(start.mean + np.unique(np.vstack([offsets, -offsets]), axis=0))
        rows = sum(np.nan_to_num(problem.row_gradients(x[None])[0], posinf=0, neginf=0) for x in points)
        forces = rows @ (equations.to_drift / (equations.rates * len(points)))
        return forces - forces.mean(axis=0)

    @cached_property
    def _shadow(self) -> Ensemble:
        """In u = y/sqrt(β), its loss is the same graph for all problems, and so is compiled once."""
        problem, start = self._equations.problem, self._start
        axes, unit = range(problem.dimension), math.sqrt(problem.beta)
        columns = [str(axis) for axis in axes if problem.is_noisy]
        terms = [0.5 * graph.parameter(axis) ** 2 for axis in axes]
        terms += [graph.column(name) * graph.parameter(axis) for axis, name in enumerate(columns)]
        return Ensemble(
            reduce(graph.Node.__add__, terms),
            (start.local[:, self._ends] - start.mean).reshape(self.chains, -1) / unit,
            eta=self._equations.eta,
            beta=problem.beta,
            seed=self._seed,
            columns=columns,
            table=self._forces / unit if columns else None,
            root=np.diag(np.sqrt(self._tame.rates)),
            **problem.sampler.kernel_options,
        )

    @cached_property
    def _covariance(self) -> Floats:
        """The shadow's."""
        problem, rates = self._equations.problem, self._tame.rates
        drifts = self._forces * rates if problem.is_noisy else np.zeros((1, len(rates)))
        noise = problem.sampler.estimator.variance_factor * drifts.T @ drifts / len(drifts)
        return self._tame.linear_covariance(noise)

    def _draws(self, count: int, progress: Callable[[float], None]) -> Floats:
        """Over whole epochs, at places that the golden ratio spreads evenly over all the calls."""
        epoch, index = self._equations.problem.sampler.estimator.epoch, np.arange(count)
        epochs = math.ceil(count * self.thin / epoch)
        places = ((self._drawn + index) * GOLDEN % 1 * epoch).astype(int)
        times = np.sort(index * epochs // count * epoch + places + 1)
        self._drawn += count
        draws = _positions(self._ensemble, times, epochs * epoch, lambda done: progress(0.6 * done))
        shadows = _positions(self._shadow, times, epochs * epoch, lambda done: progress(0.6 + 0.4 * done))
        self._latest = shadows * math.sqrt(self._equations.problem.beta)
        return draws

    def _residuals(self, local: Floats) -> Residuals:
        shadows = self._latest.reshape(local.shape)
        widenings = self._covariance - shadows.mT @ shadows / local.shape[1]
        return Residuals(-shadows.mean(axis=1), widenings, shadows, np.zeros_like(widenings))


def _positions(ensemble: Ensemble, times: Integers, end: int, progress: Callable[[float], None]) -> Floats:
    """(chains, times, d) after so many more steps each. The chains go on to `end`."""
    edges, places = np.unique(np.append(times, end), return_inverse=True)
    lengths = np.diff(edges, prepend=0)
    found: list[Floats] = []
    parts = np.array_split(lengths, -(-len(edges) * ensemble.chains * ensemble.dimension // _SNAPSHOT_VALUES))

    def within_part(share: float) -> None:
        progress((len(found) + share) / len(parts))

    for part in parts:
        found.append(ensemble.advance(part, progress=within_part).snapshots[1:].transpose(2, 0, 1).copy())
    return np.hstack(found)[:, places[:-1]]
