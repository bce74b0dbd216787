"""One step P of the chain on polynomials: ∫ q Pv dρ, with a row for each Hermite product v.

The Hermite products are the terms of exp(t·y − |t|²/2), which a move m multiplies by exp(t·m). So P needs
only the moments of the move. For Euler's scheme they are polynomials in η, and P = Σ η^j A_j is a finite sum.
"""

from functools import partial
from math import factorial, sqrt

import numpy as np

from poisson_fem.arrays import Floats, product_grid
from poisson_fem.laws.polynomials import Polynomials
from poisson_fem.problem.evaluation import loss_on

MOST_ROWS = 1000  # a weighted sample of so many stands for a longer table
_MOST_ITERATIONS = 30


def euler_operators(basis: Polynomials, time: float, all_rows: bool) -> Floats:
    """A_1, A_2, …, for η in units of `time`."""
    series, problem, whitening = basis.series, basis.solution.problem, basis.whitening
    drift = -time * _slopes(basis, basis.points) @ whitening.T
    moves = series.mean_exponential(drift[:, :, None], np.ones(1))
    if problem.is_noisy:
        moves = series.times(
            moves, problem.sampler.estimator.moments(series, _row_moves(basis, time, all_rows))
        )
    operators = np.array(
        [basis.projected(series.times(moves, basis.hermite, r)) for r in range(basis.degree + 1)]
    )

    # The Gaussian increment multiplies by exp(η tᵀDt), and `laplacian` is the product with tᵀDt.
    diffusion = time / problem.beta * whitening @ whitening.T
    quadratic, laplacian = np.zeros(len(moves)), np.zeros((len(moves),) * 2)
    pairs = 2 * diffusion - np.diag(np.diag(diffusion))
    quadratic[series.degrees == 2] = pairs[np.triu_indices(problem.dimension)]
    left, right, product = series.products.T
    laplacian[product, right] = quadratic[left]
    diffused = operators
    for m in range(1, basis.degree // 2 + 1):
        diffused = laplacian @ diffused[:-1]
        operators[m:] += diffused / factorial(m)
    return operators[1:]


def staged_change(basis: Polynomials, eta: float) -> Floats:
    """P − I for a scheme whose stages depend on the Gaussian increment, by quadrature over that."""
    problem, points = basis.solution.problem, basis.points[:, None]
    dynamics, dimension = problem.sampler.dynamics, problem.dimension
    nodes, weights = np.polynomial.hermite_e.hermegauss(basis.degree // 2)
    noise = sqrt(2 * eta / problem.beta) * product_grid([nodes] * dimension)
    shares = product_grid([weights / weights.sum()] * dimension).prod(axis=1)
    moves = dynamics.move(eta, points, noise, partial(_slopes, basis), partial(_implicit_offset, basis))
    change = basis.series.mean_exponential((moves @ basis.whitening.T).transpose(0, 2, 1), shares)
    change[0] = 0
    return basis.projected(basis.series.times(change, basis.hermite))


def _slopes(basis: Polynomials, points: Floats) -> Floats:
    """∇F, in the shape of the points."""
    potential, beta = basis.rule.potential, basis.solution.problem.beta
    return potential.derivatives(points.reshape(-1, points.shape[-1]))[1].reshape(points.shape) / beta


def _implicit_offset(basis: Polynomials, target: Floats, eta: float) -> Floats:
    """The y with y + η∇F(point + y) = target, by Newton's method with the Hessian at the point."""
    solution, points = basis.solution, basis.points
    hessians = basis.rule.potential.derivatives(points)[2] / solution.problem.beta
    inverses = np.linalg.inv(np.eye(points.shape[1]) + eta * hessians)
    offset, active = (target - eta * _slopes(basis, points[:, None])) @ inverses, np.arange(len(points))
    scale = abs(target @ basis.whitening.T).max()
    for _ in range(_MOST_ITERATIONS):
        here = offset[active]
        change = (here + eta * _slopes(basis, points[active, None] + here) - target) @ inverses[active]
        offset[active] -= change
        sizes = abs(change @ basis.whitening.T).max(axis=(1, 2)) * basis.weights[active] ** 0.25
        if not len(active := active[~(sizes < 1e-9 * scale)]):
            return offset
    raise np.linalg.LinAlgError("the implicit stage does not converge")


def _row_moves(basis: Polynomials, time: float, all_rows: bool) -> Floats:
    """E exp(t·m), for the move m by which one row's gradient departs from the mean."""
    problem, frame = basis.solution.problem, basis.rule.frame
    to_moves = -time * basis.whitening @ frame.axes.T
    table, shares = problem.table, np.ones(problem.rows)
    if problem.rows > MOST_ROWS and not all_rows:
        offsets = 3 * np.linalg.inv(basis.whitening).T
        moves = (
            problem.row_gradients(frame.to_user(basis.centre + np.vstack([offsets, -offsets]))) @ to_moves.T
        )
        chosen, shares = _weighted_sample(
            np.sqrt(((moves - moves.mean(axis=1)[:, None]) ** 2).sum(axis=(0, 2)))
        )
        table = table[chosen]
    evaluator, shares = loss_on(problem, table, sampled=True), shares / shares.sum()
    parts = []
    for some in np.array_split(frame.to_user(basis.points), 1 + len(basis.points) * len(table) // 2**17):
        moves = to_moves @ evaluator.row_gradients(some).transpose(0, 2, 1)
        parts.append(basis.series.mean_exponential(moves - (moves @ shares)[:, :, None], shares))
    return np.hstack(parts)


def _weighted_sample(sizes: Floats) -> tuple[Floats, Floats]:
    """Rows and their weights, evenly through the order of their sizes. The largest are all taken."""
    order, sizes = np.argsort(sizes), np.sort(sizes)
    chances = np.minimum(sum(sizes**power / (sizes**power).sum() for power in (0, 2, 8)) * MOST_ROWS / 3, 1)
    chosen = np.flatnonzero(np.diff(np.floor(np.cumsum(chances) + 0.5), prepend=0))
    return order[chosen], 1 / chances[chosen]
