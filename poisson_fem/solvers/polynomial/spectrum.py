"""The slowest rate of the diffusion, between two bounds.

Rayleigh and Ritz give it from above. With their slow rates Λ, the Gram matrix SᵀS of the residuals Lv + λv,
and no rate below ν outside the trial functions, it is at least the least eigenvalue of [[Λ, Sᵀ], [S, ν]].
Draws do not see the tails. There a pull p = |∇U| towards the mode lets nothing linger at a rate below
p²/4β, and descents from far away look for the weakest pull.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import solve_triangular

from poisson_fem.analysis import wells_of
from poisson_fem.arrays import EPSILON, Floats
from poisson_fem.errors import ROUNDER, SAMPLE, AccuracyError
from poisson_fem.problem.cloud_sums import cloud_sums
from poisson_fem.problem.problem import Problem
from poisson_fem.progress import report
from poisson_fem.solvers.polynomial.chains.draws import ONE_WELL
from poisson_fem.solvers.polynomial.cloud import STANDARD_ERRORS, Bar
from poisson_fem.solvers.polynomial.gibbs import Gibbs, heavy_wells
from poisson_fem.solvers.polynomial.trial import Trial, left_out

_NEXT = 1.5  # ν over the slowest rate: halfway to a Gaussian's, which is at least 2
_DEGREES = (1, 3, 5)
_SHARP, _WIDEST = 1e-3, 0.75  # relative errors: that needs no higher degree, and that says nothing
_TAILS = 4.0  # widths from the mode, where a Gaussian's pull allows four times its gap
_MASS = 14.0  # the level in βF below which ρ has mass, as on a mesh
_STARTS, _STEPS = 96, 40


@dataclass(frozen=True, eq=False)
class Spectrum:
    gibbs: Gibbs

    @cached_property
    def trial(self) -> Trial:
        return Trial.on_draws(self.gibbs)

    @cached_property
    def relaxation_rate(self) -> Bar:
        """Where ρ has mass."""
        require_one_well(self.gibbs.problem, with_light=False)
        if self.gibbs.is_linear:
            return gaussian_gap(self.gibbs.problem)
        if (found := self._down_to(_MASS)).error < _WIDEST * found.value:
            return found
        is_bulk = self._bulk.error >= _WIDEST * self._bulk.value
        cause = "ρ is too far from a Gaussian" if is_bulk else "ρ has a heavy tail or a bent valley"
        raise AccuracyError(
            f"Polynomials cannot bound the diffusion's slowest rate from below: {cause}. It is at most "
            f"about {found.value:.2g}.",
            None,
            [ROUNDER, "strengthen the prior", SAMPLE],
        )

    @cached_property
    def gap(self) -> Bar:
        require_one_well(self.gibbs.problem, with_light=True)
        rate = self.relaxation_rate
        if self.gibbs.is_linear:
            return rate
        if (found := self._down_to(math.inf)).error < _WIDEST * found.value:
            return found
        raise AccuracyError(
            "Far out the loss flattens or its valley bends, so a region with no mass may set the spectral "
            f"gap. Where ρ has mass, the diffusion relaxes at the rate {rate.value:.3g} ± {rate.error:.2g}.",
            None,
            ["use a narrower Gaussian prior"],
        )

    def escape_rates(self, points: Floats, gradients: Floats) -> Floats:
        """p²/4β at each point, or the rate of diffusing back if that is more."""
        beta, offsets = self.gibbs.problem.beta, points - self._mode
        pulls = (beta * np.einsum("md,md->m", offsets, gradients)).clip(2)
        return pulls**2 / (4 * beta * (self.gibbs.problem.sampler.metric.to_chain(offsets) ** 2).sum(axis=1))

    def _down_to(self, level: float) -> Bar:
        (value, error), (levels, rates) = self._bulk, self._tails
        return Bar(value, max(error, value - float(rates[levels < level].min(initial=math.inf))))

    @cached_property
    def _bulk(self) -> Bar:
        report("Solving for the slowest rate")
        best = _ritz(self.trial, _DEGREES[0], len(self.gibbs.cloud.points))
        for degree in _DEGREES[1:]:
            if not best.error < _SHARP * best.value:
                found = _ritz(self.trial, degree, len(self.gibbs.cloud.points))
                best = found if found.error / found.value < best.error / best.value else best
        return best

    @cached_property
    def _mode(self) -> Floats:
        return heavy_wells(self.gibbs.problem)[0].minimum.points[0]

    @cached_property
    def _tails(self) -> tuple[Floats, Floats]:
        """The levels and escape rates along descents, which sink to the floor of any shallow valley."""
        equations, problem, trial = self.gibbs.base.equations, self.gibbs.problem, self.trial
        sums, mode = cloud_sums(problem), equations.to_local(self._mode)
        farthest = trial.local[np.argsort(-(trial.local**2).sum(axis=1))[: 8 * _STARTS : 8]] - mode
        soft = np.eye(len(mode))[np.argsort(equations.rates)[:4]]
        rays = np.vstack([farthest / np.linalg.norm(farthest, axis=1)[:, None], *[soft, -soft] * 4])
        radii = np.random.default_rng(0).permutation(np.geomspace(1, 1000, len(rays)))
        local, steps = mode + 1.01 * _TAILS * radii[:, None] * rays, np.full(len(rays), 0.3)
        losses, gradients = np.full(len(rays), np.inf), np.zeros_like(local)
        lowest, found = sums.losses(self._mode[None])[0], []
        with np.errstate(all="ignore"):
            for _ in range(_STEPS):
                # Each stays in the tails, and slides along their inner edge.
                offsets = local - steps[:, None] * problem.beta * gradients @ equations.basis - mode
                tried = mode + offsets * np.maximum(_TAILS / np.linalg.norm(offsets, axis=1), 1)[:, None]
                points = equations.to_user(tried)
                new, slopes = sums.losses_and_gradients(points)
                fell = (new < losses) & np.isfinite(slopes).all(axis=1)
                found.append([problem.beta * (new[fell] - lowest), self.escape_rates(points, slopes)[fell]])
                local[fell], losses[fell], gradients[fell] = tried[fell], new[fell], slopes[fell]
                steps *= np.where(fell, 1.5, 0.25)
        levels, rates = np.hstack(found)
        return levels, rates


def require_one_well(problem: Problem, *, with_light: bool) -> None:
    if (count := len(wells_of(problem, problem.chain_starts) if with_light else heavy_wells(problem))) > 1:
        raise AccuracyError(
            f"The loss has {count} wells, and polynomials cannot give the rate of crossing between them.",
            None,
            [ONE_WELL, SAMPLE],
        )


def gaussian_gap(problem: Problem) -> Bar:
    """A quadratic loss's least curvature."""
    hessian = problem.mean_hessian(heavy_wells(problem)[0].frame.origin[None])[0]
    curvatures = np.linalg.eigvalsh(problem.sampler.metric.hessians(hessian))
    return Bar(float(curvatures[0]), float(64 * EPSILON * abs(hessian * problem.preconditioner_matrix).sum()))


def _ritz(trial: Trial, degree: int, groups: int) -> Bar:
    products, (outskirts, masses) = trial.products(degree), trial.outskirts
    values, decays = trial.values(products), trial.decays(products)
    means, offsets = values.mean(axis=1, keepdims=True), decays.mean(axis=1, keepdims=True)
    values, decays = values - means, decays - offsets
    try:
        whitening = solve_triangular(np.linalg.cholesky(values @ values.T), np.eye(len(values)), lower=True)
    except np.linalg.LinAlgError:
        return Bar(float(trial.equations.rates.min()), math.inf)
    basis = whitening @ values
    # In the lower triangle L acts on the slower of two functions. So fast axes add no noise to slow rates,
    # and under a Gaussian there is none at all.
    matrix = basis @ decays.T @ whitening.T
    rates, vectors = np.linalg.eigh(matrix, UPLO="L")
    if not rates[0] > 0:
        return Bar(float(trial.equations.rates.min()), math.inf)
    slow = vectors[:, rates < _NEXT * rates[0]].T
    count, weights, fits = len(slow), slow @ whitening, slow @ matrix.T @ whitening
    inner = left_out(weights @ decays - fits @ values, basis)
    roots = np.sqrt(masses * len(trial.local))
    beyond = roots * (outskirts.values(products) - means)
    outer = weights @ (roots * (outskirts.decays(products) - offsets)) - fits @ beyond
    coupling = np.asarray(np.linalg.qr(np.hstack([inner, outer]).T, mode="r"))
    block = np.block([[np.diag(rates[:count]), coupling.T], [coupling, _NEXT * rates[0] * np.eye(count)]])
    shares = (weights @ values * inner).reshape(count, groups, -1).sum(axis=2)
    doubts = (
        rates[0] - np.linalg.eigvalsh(block)[0],
        # Noise splits a cluster of k rates by 2√k standard errors.
        (STANDARD_ERRORS + 2 * math.sqrt(count - 1)) * shares.std(axis=1).max() * math.sqrt(groups),
        2 * abs(np.linalg.eigvals(matrix).real.min() - rates[0]),  # what the other triangle says
        abs(weights @ beyond * outer).sum(axis=1).max(),
        64 * EPSILON * rates[-1],
    )
    return Bar(float(rates[0]), float(sum(doubts)))
