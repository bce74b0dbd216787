"""Galerkin's method at higher degrees, for the coefficients of a mean under P = I + ηL + η²A_2 + η³A_3 + ….

Each source is fitted on ρ's draws, by least squares, as c_k − L u_k with a polynomial u_k:

    φ = c_0 − L u_0 + r_0,    A_2 u_0 = c_1 − L u_1 + r_1,    A_2 u_1 + A_3 u_0 = c_2 − L u_2 + r_2.

That is ρ(μ_k L v) = −Σ_j ρ(μ_{k−j} A_{j+1} v), with μ_k among the L v, as the stretch's μ_1 is at degree two.
The error of c_k is Σ_j ρ(μ_j r_{k−j}) for the true μ_j. So it is the draws' error in that mean, and the
product of each r with what the degree leaves out of μ_j. Under a Gaussian, a polynomial φ has none.
"""

import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.linalg.blas import dtrsm

from poisson_fem.arrays import Floats
from poisson_fem.expansion.power_series import power_series
from poisson_fem.problem.cloud_sums import cloud_sums
from poisson_fem.problem.observable import Observable
from poisson_fem.progress import report
from poisson_fem.solvers.polynomial.cloud import STANDARD_ERRORS
from poisson_fem.solvers.polynomial.gibbs import Gibbs
from poisson_fem.solvers.polynomial.terms import euler_term, some_draws

_MOST_PARAMETERS = {3: 16, 4: 12, 6: 5}  # for each degree
_DRAWS_EACH, _MOST_DRAWS, _FAR_POINTS = 8, 2**15, 128
_CHEAP, _DEAR = 3e9, 2e10  # products for the rows' moments: about one second, and six
_VALUES, _MOST_VALUES = 2**18, 2**24


class Steps:
    """The A_j on the products H_α = He_α/α!, at `size` draws and then at some of the far points.

    With the moments m_γ of the batch's drift, T_r = Σ_{|γ|=r} m_γ ∂^γ/γ!, where ∂^γ H_α = H_{α−γ}. Euler's
    step is Σ η^r T_r exp(ηΔ). The implicit one has the law under which exp(ηΔ) − Σ (−η)^r T_r vanishes.
    """

    def __init__(self, gibbs: Gibbs, effort: float) -> None:
        self.gibbs, problem, d = gibbs, gibbs.problem, gibbs.problem.dimension
        cost = problem.rows * (25 * d + math.comb(d + 3, 3) * problem.is_noisy) / effort
        self.degrees = [
            degree
            for degree, most in _MOST_PARAMETERS.items()
            if d <= most and _DRAWS_EACH * math.comb(d + degree, d) <= min(gibbs.cloud.size, _DEAR / cost)
        ] * (problem.sampler.dynamics.stages == 1)
        functions = math.comb(d + max(self.degrees, default=0), d)
        draws = some_draws(
            gibbs, max(min(_CHEAP / cost, _MOST_VALUES / functions, _MOST_DRAWS), _DRAWS_EACH * functions)
        )
        radii = np.linalg.norm(gibbs.base.equations.to_local(gibbs.far_points), axis=1)
        far = np.argsort(-gibbs.far_masses * radii**6)[: min(_FAR_POINTS, (gibbs.far_masses > 1e-30).sum())]
        self.size, self.far_masses = len(draws), gibbs.far_masses[far]
        self.points, self._rates = np.vstack([draws, gibbs.far_points[far]]), gibbs.base.equations.rates
        self._fits: dict[int, Fit] = {}

    def coefficients(self, phi: Observable) -> Iterator[Floats]:
        """c_1 and c_2, and below them their errors, at each degree that can be afforded."""
        for degree in self.degrees:
            if degree not in self._fits:
                report(f"Fitting polynomials of degree {degree}")
                try:
                    self._fits[degree] = Fit(self, degree)
                except (np.linalg.LinAlgError, ValueError):
                    return
            yield self._fits[degree].coefficients(np.asarray(phi.on_columns(self.points)))

    def generator(self, count: int) -> Floats:
        """1, and then L H_α for the first products, of shape (count, points)."""
        found, (_, once, _, _, twice) = np.zeros((count, len(self.points))), self._places
        found[0] = 1
        for places, factor in zip([*once, *twice], [*self._moves[1], *self._rates], strict=True):
            for place, values in zip(places[places < count], self._hermite, strict=False):
                found[place] += factor * values
        return found

    def applied(self, j: int, u: Floats) -> Floats:
        """A_j u at the points."""
        total, twice = np.zeros(len(self.points)), self._places[4]
        for r, factor, places in self._parts(j):
            v = np.pad(u, (0, self._places[0].size - len(u)))
            for _ in range(j - r):
                v = np.pad(self._rates @ v[twice], (0, len(v) - twice.shape[1]))
            total += factor * (self._moves[r] * (v[places] @ self._hermite[: places.shape[1]])).sum(axis=0)
        return total

    def tested(self, j: int, masses: Floats) -> Floats:
        """Σ masses·A_j H_α for each α, which is the transpose of `applied`."""
        twice = self._places[4]
        total = np.zeros(self._places[0].size)
        for r, factor, places in self._parts(j):
            sums = (self._moves[r] * masses) @ self._hermite[: places.shape[1]].T
            v = np.bincount(places.ravel(), sums.ravel(), len(total))
            for _ in range(j - r):
                v = np.bincount(twice.ravel(), np.outer(self._rates, v[: twice.shape[1]]).ravel(), len(v))
            total += factor * v
        return np.append(0.0, total[1:])

    @cached_property
    def euler_term(self) -> Floats:
        return euler_term(self.gibbs.problem, self.points)

    def _parts(self, j: int) -> list[tuple[int, float, Floats]]:
        """A_j = Σ factor·T_r Δ^(j − r)."""
        factors = {r: 1 / math.factorial(j - r) for r in range(j + 1)}
        if self.gibbs.problem.sampler.dynamics.is_implicit:
            factors = {0: factors[0], j: -((-1) ** j)}
        return [(r, factor, self._places[r][:, : len(self._hermite)]) for r, factor in factors.items()]

    @cached_property
    def _places(self) -> list:
        """Of α + γ, with a row for each γ of degree 0, 1, 2 and 3, and lastly for each γ = 2e_a."""
        series = power_series(len(self._rates), self.degrees[-1])
        (left, _, product), degrees = series.products.T, series.degrees
        found = [product[degrees[left] == r].reshape((degrees == r).sum(), -1) for r in range(4)]
        return [*found, found[2][series.exponents[degrees == 2].max(axis=1) == 2]]

    @cached_property
    def _hermite(self) -> Floats:
        local = self.gibbs.base.equations.to_local(self.points)
        return power_series(len(self._rates), self.degrees[-1] - 1).hermite(local)

    @cached_property
    def _moves(self) -> list[Floats]:
        """m_γ/γ!, by degree."""
        problem, frame = self.gibbs.problem, self.gibbs.base.equations.frame
        series, to_moves = power_series(problem.dimension, 3), -(frame.axes / frame.widths).T
        if problem.is_noisy:
            shares, step = (
                np.full(problem.rows, 1 / problem.rows),
                1 + _VALUES // (problem.rows * len(to_moves)),
            )
            pieces = np.split(self.points, range(step, len(self.points), step))
            rows = [series.mean_exponential(to_moves @ problem.row_gradients(x).mT, shares) for x in pieces]
            pieces = np.array_split(np.hstack(rows), 1 + len(self.points) * len(rows[0]) // _VALUES, axis=1)
            moves = np.hstack([problem.sampler.estimator.moments(series, each) for each in pieces])
        else:
            drifts = to_moves @ cloud_sums(problem).gradients(self.points)[:, :, None]
            moves = series.mean_exponential(drifts, np.ones(1))
        return np.split(moves, np.searchsorted(series.degrees, [1, 2, 3]))


class Fit:
    """At one degree. Two degrees lower, its μ_k differ by more than it leaves out, if they converge at all.

    Two, since a symmetric loss has no odd part. No degree sees a sharp bend of the loss, which is why the fit
    is also held against the known μ_1 of the full gradient.
    """

    def __init__(self, steps: Steps, degree: int) -> None:
        self._steps, size, d = steps, steps.size, steps.points.shape[1]
        self._masses = (np.arange(len(steps.points)) < size) / size
        functions = steps.generator(math.comb(d + degree, d))
        self._root = cholesky(functions[:, :size] @ functions[:, :size].T / size, lower=True)
        self._basis = dtrsm(1.0, self._root, functions.T, side=1, lower=1, trans_a=1, overwrite_b=1).T
        # A draw's residual would be larger by this factor, had the fit been made without it.
        self._left_out = 1 / np.maximum(
            1 - np.einsum("km,km->m", self._basis, self._basis) * self._masses, 1e-6
        )
        self._terms = self._solved(len(self._root))
        changes = self._terms - (self._solved(math.comb(d + degree - 2, d)) if degree > 3 else 0)
        # μ_2 is about μ_1²/2, of which degree three holds nothing.
        self._missing = self._norms(changes[1:])
        self._missing[1] += self._norms(self._terms[1] ** 2 / 2) * (degree < 4)
        self._rough = self._fitted(steps.euler_term)[2]

    def coefficients(self, values: Floats) -> Floats:
        steps, (w0, w1, w2) = self._steps, self._terms
        mean, u0, r0 = self._fitted(values)
        first, u1, r1 = self._fitted(steps.applied(2, u0))
        second, _, r2 = self._fitted(steps.applied(2, u1) + steps.applied(3, u0))
        shares, far = np.split(
            np.array([w0 * r1 + w1 * r0, w0 * r2 + w1 * r1 + w2 * r0]), [steps.size], axis=1
        )
        groups = shares.reshape(2, len(steps.gibbs.cloud.points), -1).mean(axis=2)
        errors = STANDARD_ERRORS * groups.std(axis=1, ddof=1) / math.sqrt(groups.shape[1])
        errors += abs(groups.mean(axis=1)) + 2 * abs(far) @ steps.far_masses
        residuals, spread = np.array([r0, r1]), self._norms(values - mean)
        errors += np.convolve(self._missing, self._norms(residuals))[:2]
        # By parts, the fourth derivatives in μ_2 meet r_0 as the square of the second ones.
        errors += abs(self._rough * residuals) @ self._masses + [0, self._norms(self._rough) ** 2 * spread]
        errors += 1e-11 * self._norms(values) * self._norms(self._terms[1:])
        return np.array([[first, second], errors])

    def _solved(self, count: int) -> Floats:
        """μ_0..μ_2 at the points, among the first functions. μ_0 corrects the draws' weights."""
        sources = np.eye(1, count)[0]
        terms: list[Floats] = []
        for k in range(3):
            if k:
                tests = (self._steps.tested(k - i + 1, mu * self._masses) for i, mu in enumerate(terms))
                sources = -np.sum(list(tests), axis=0)[:count]
            terms.append(
                solve_triangular(self._root[:count, :count], sources, lower=True) @ self._basis[:count]
            )
        return np.array(terms)

    def _fitted(self, values: Floats) -> tuple[float, Floats, Floats]:
        """c, u and r."""
        parts = self._basis @ np.where(self._masses, values * self._masses, 0)
        weights = solve_triangular(self._root, parts, lower=True, trans=1, check_finite=False)
        return weights[0], -np.append(0.0, weights[1:]), (values - parts @ self._basis) * self._left_out

    def _norms(self, values: Floats) -> Floats:
        return np.sqrt((values[..., : self._steps.size] ** 2).mean(axis=-1))
