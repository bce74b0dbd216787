"""The stationarity equations π(Pv − v) = 0 for polynomials v, under the true one-step kernel P of SGLD.

On polynomials P = Σ η^j A_j is a finite sum, which holds every moment of the batch gradient. So rare large
jumps and all orders in η are in it. The law is sought as ρ times a polynomial, by Galerkin's method. That
solution has a series in η of its own, and what is left of it after N terms estimates what π^N leaves out:

    c(η) = c_0 + η c_1 + … + η^N c_N + remainder.

The polynomials' error is then a share of the remainder, and not of the whole bias.
"""

from functools import cached_property
from math import factorial, inf

import numpy as np

from poisson_fem.arrays import Floats
from poisson_fem.expansion.terrain import landscape_of
from poisson_fem.fem.quadrature import product_grid
from poisson_fem.laws.power_series import power_series
from poisson_fem.problem import graph
from poisson_fem.problem.evaluation import Evaluator
from poisson_fem.problem.observable import Observable
from poisson_fem.solution import domain, growth
from poisson_fem.solution.solution import Solution

_DEGREE = {1: 16, 2: 12, 3: 8}
_POINTS_PER_AXIS = {1: 256, 2: 48, 3: 26}
_EVEN_WIDTH = 5.0  # in standard deviations: beyond it the lattice's spacing grows
# Rows that stand for a longer table: any loss, and a quadratic one, whose equations are exact with all rows.
_MOST_ROWS, _MOST_ROWS_IF_CLOSED = 1000, 20_000
# The L²(ρ) norm of the top two degrees past which the law is not where the lattice is. One jump of 8
# standard deviations in 10⁶ relaxation times reaches it at degree 8.
_TOP_DEGREES = 0.1
_HIGH_BARRIER = 4.0  # in βF: past it, polynomials of these degrees misjudge the rate of crossing


def polynomial_degree(root: graph.Node) -> float:
    """In the parameters. It is infinite unless the expression is a polynomial in them."""
    degrees: dict[graph.Node, float] = {}
    for node in graph.walk(root):
        parts = [degrees[arg] for arg in node.args]
        if not node.has_parameter or not parts:
            degrees[node] = float(node.has_parameter)
        elif node.op in ("add", "mul"):
            degrees[node] = max(parts) if node.op == "add" else sum(parts)
        else:
            power = node.args[1].value if node.op == "pow" and node.args[1].op == "number" else -1.0
            degrees[node] = parts[0] * power if power > 0 and power.is_integer() else inf
    return degrees[root]


class MomentEquations:
    """For Euler's scheme. Polynomials are vectors of coefficients in a basis that is orthonormal under ρ."""

    def __init__(self, solution: Solution) -> None:
        self.solution, problem = solution, solution.problem
        self.degree, self._series = _DEGREE[problem.dimension], power_series(
            problem.dimension, _DEGREE[problem.dimension]
        )
        is_quadratic = polynomial_degree(problem.root) <= 2
        self.is_closed = is_quadratic and (problem.rows <= _MOST_ROWS_IF_CLOSED or not problem.is_noisy)
        """Whether the equations for the moments up to each degree hold no higher ones, and so are exact."""
        self._time = 1 / float(solution.curvatures.max())  # the unit of η, which keeps its powers in range
        self._centre, self._whitening = _whitening(solution)
        self._points, self.weights = self._lattice()
        hermite = self._hermite(self._points)
        basis, self._gram = np.linalg.qr((hermite * np.sqrt(self.weights)).T)
        self._basis = basis.T * np.sqrt(self.weights)
        self._operators = self._tested_operators(hermite)
        self._terms: dict[int, Floats] = {}

    def remainder(self, eta: float, degree: int) -> Floats | None:
        """Of the solution of this degree. None if one of its moments grows from step to step."""
        step, order, size = eta / self._time, self.solution.order, self._size(degree)
        operators = self._operators[:, :size, :size] * step ** np.arange(self.degree)[:, None, None]
        change = operators.sum(axis=0)
        rates = np.linalg.eigvals(np.linalg.solve(self._gram[:size, :size], change.T))
        if (2 * rates.real + step * abs(rates) ** 2).max() > 1e-9 * abs(rates).max():
            return None
        terms = self._series_terms(degree) * step ** np.arange(order + 1)[:, None]
        residual = sum(operators[order - k + 1 :].sum(axis=0) @ term for k, term in enumerate(terms))
        return _solved(change, -residual)

    def is_within_reach(self, eta: float, degree: int, remainder: Floats) -> bool:
        """Whether the solution's top degrees are slight, as they are not if the chain jumps far from ρ."""
        terms = self._series_terms(degree)
        law = (eta / self._time) ** np.arange(len(terms)) @ terms + remainder[: terms.shape[1]]
        return bool(np.linalg.norm(law[self._size(degree - 2) :]) < _TOP_DEGREES)

    def integrals(self, observable: Observable) -> Floats:
        """∫ (φ − ρ(φ)) q dρ, for each basis function q."""
        values = observable(self.solution.approximation.frame.to_user(self._points))
        return self._basis @ (values - self.weights @ values)

    def norm(self, polynomial: Floats) -> float:
        """In L¹(ρ)."""
        return float(abs(polynomial @ self._basis[: len(polynomial)]).sum())

    def misfit_of_mean(self, observable: Observable) -> float:
        """How far the lattice is from the mesh in φ's mean and spread under ρ, as a share of that spread."""
        values = observable(self.solution.approximation.frame.to_user(self._points))
        (mean, *_), _, spread = self.solution.integrals(observable)
        misfit = abs(self.weights @ values - mean) + abs(self.weights @ abs(values - mean) - spread) / 10
        return float(misfit / max(spread, 1e-300))

    def misfit(self, degree: int) -> float:
        """The share of the μ_k that polynomials of this degree miss, in L¹(ρ)."""
        solution = self.solution
        wells = domain.wells_with_mass(solution.problem, np.log(1 / solution.tol))[1:]
        if not solution.order or any(well.saddle_level > _HIGH_BARRIER for well in wells):
            return 1.0
        basis, weights, fields = self._probes
        terms = self._series_terms(degree)[1:] / self._time ** np.arange(1, solution.order + 1)[:, None]
        misfits = abs(terms @ basis[: terms.shape[1]] - fields) @ weights / solution.sizes[1:]
        return min(float(misfits.max()), 1.0)

    @cached_property
    def _probes(self) -> tuple[Floats, Floats, Floats]:
        """The basis, quadrature weights and the μ_k, at points of the mesh that are spread like the μ_k."""
        measure, fields = self.solution.approximation.main
        values = np.array([field.values.ravel() for field in fields])
        factor = 1 + (abs(values) / self.solution.sizes[1:, None]).sum(axis=0)
        chosen = growth.spread_like(measure, factor.reshape(measure.masses.shape))
        basis = np.linalg.solve(self._gram.T, self._hermite(measure.space.points[chosen]))
        return basis, measure.masses.ravel() @ factor / len(chosen) / factor[chosen], values[:, chosen]

    def _size(self, degree: int) -> int:
        return int((self._series.degrees <= degree).sum())

    def _series_terms(self, degree: int) -> Floats:
        """c_0..c_N."""
        if degree not in self._terms:
            size = self._size(degree)
            first, *later = self._operators[:, :size, :size]
            constant = np.eye(size)[0] / self._gram[0, 0]
            terms = [constant + _solved(first, -first @ constant)]
            for _ in range(self.solution.order):
                terms.append(_solved(first, -sum(a @ c for a, c in zip(later, terms[::-1], strict=False))))
            self._terms[degree] = np.array(terms)
        return self._terms[degree]

    def _hermite(self, local: Floats) -> Floats:
        return self._series.hermite((local - self._centre) @ self._whitening.T)

    def _lattice(self) -> tuple[Floats, Floats]:
        """Local points and their shares of ρ. Under exponential tails, degree p reaches the level 4p."""
        approximation, level = self.solution.approximation, 4.0 * self.degree + 10
        scales = _EVEN_WIDTH * np.linalg.norm(np.linalg.inv(self._whitening), axis=1)
        box = np.array(landscape_of(self.solution.problem).extent(level, approximation.frame))
        ends = np.arcsinh((box - self._centre) / scales)
        grid = product_grid(list(np.linspace(*ends, _POINTS_PER_AXIS[len(scales)]).T))
        points = self._centre + scales * np.sinh(grid)
        levels = approximation.levels(points, strict=False)
        weights = np.exp(-levels[levels < level]) * np.cosh(grid[levels < level]).prod(axis=1)
        return points[levels < level], weights / weights.sum()

    def _tested_operators(self, hermite: Floats) -> Floats:
        """∫ q A_j v dρ for j = 1..degree, with a row for each Hermite product v and a column for each q.

        Their generating function after a move m is that before it, times exp(t·m).
        """
        series, problem = self._series, self.solution.problem
        slopes = self.solution.approximation.levels.potential.derivatives(self._points)[1] / problem.beta
        moves = series.mean_exponential(-self._time * (slopes @ self._whitening.T)[:, :, None], np.ones(1))
        if problem.is_noisy and problem.batch_size:
            rows = None if problem.replace else problem.rows
            moves = series.times(moves, series.of_batch(self._row_moves(), problem.batch_size, rows))
        by_gradient = [series.times(moves, hermite, r) @ self._basis.T for r in range(self.degree + 1)]

        covariance = self._time / problem.beta * self._whitening @ self._whitening.T
        quadratic, laplacian = np.zeros(len(hermite)), np.zeros((len(hermite),) * 2)
        rows_and_columns = np.triu_indices(problem.dimension)
        quadratic[series.degrees == 2] = (2 * covariance - np.diag(np.diag(covariance)))[rows_and_columns]
        left, right, product = series.products.T
        laplacian[product, right] = quadratic[left]
        operators = np.array(by_gradient)
        for m in range(1, self.degree // 2 + 1):
            by_gradient = laplacian @ np.array(by_gradient)[:-1]
            operators[m:] += by_gradient / factorial(m)
        return operators[1:]

    def _row_moves(self) -> Floats:
        """E exp(t·m), for the move m by which one row's gradient departs from the mean."""
        frame = self.solution.approximation.frame
        to_moves, points = -self._time * self._whitening @ frame.axes.T, frame.to_user(self._points)
        evaluator, shares = self._rows(to_moves)
        parts = []
        for some in np.array_split(points, 1 + len(points) * len(shares) // 2**17):
            moves = to_moves @ evaluator.row_gradients(some).transpose(0, 2, 1)
            parts.append(self._series.mean_exponential(moves - (moves @ shares)[:, :, None], shares))
        return np.hstack(parts)

    def _rows(self, to_moves: Floats) -> tuple[Evaluator, Floats]:
        """The rows and their shares. Of a long table: a weighted sample, with all that throw the chain far."""
        problem = self.solution.problem
        table, shares = problem.table, np.ones(problem.rows)
        if problem.rows > _MOST_ROWS and not self.is_closed:
            offsets = 3 * np.linalg.inv(self._whitening).T
            probes = self.solution.approximation.frame.to_user(self._centre + np.vstack([offsets, -offsets]))
            moves = problem.row_gradients(probes) @ to_moves.T
            sizes = np.sqrt(((moves - moves.mean(axis=1, keepdims=True)) ** 2).sum(axis=(0, 2)))
            order, sizes = np.argsort(sizes), np.sort(sizes)
            chances = sum(sizes**power / (sizes**power).sum() for power in (0, 2, 8)) * _MOST_ROWS / 3
            chances = np.minimum(chances, 1)
            chosen = np.flatnonzero(np.diff(np.floor(np.cumsum(chances) + 0.5), prepend=0))
            table, shares = table[order[chosen]], 1 / chances[chosen]
        return Evaluator(problem.root, problem.dimension, problem.column_names, table), shares / shares.sum()


def _whitening(solution: Solution) -> tuple[Floats, Floats]:
    """ρ's mean, and a matrix that takes its covariance to the identity, in local coordinates.

    It is triangular, softest axis first: a share of a stiff coordinate would drown a soft one's equations.
    """
    measure = solution.approximation.main.measure
    masses, order = measure.masses.ravel(), np.argsort(-solution.approximation.frame.widths)
    centre = masses @ measure.space.points
    offsets = (measure.space.points - centre)[:, order]
    return centre, np.linalg.inv(np.linalg.cholesky(offsets.T * masses @ offsets))[:, np.argsort(order)]


def _solved(operator: Floats, right: Floats) -> Floats:
    """The polynomial of mean zero that `operator` takes to `right`."""
    scales = abs(operator[1:, 1:]).max(axis=1)
    return np.append(0.0, np.linalg.solve(operator[1:, 1:] / scales[:, None], right[1:] / scales))
