"""Exact μ_k that share nothing with the solver."""

from math import comb, factorial

import flint
import numpy as np
import sympy

X = sympy.Symbol("x")


def polynomial_terms(loss, beta, order):
    """μ_1..μ_order, up to constants, of a polynomial loss in 1-D with the full gradient: exact algebra.

    One step moves x by D = −ηF' + sqrt(2η/β) ξ, so the stationary law obeys Σ_m (−∂)^(m−1) (E[D^m] π)/m! = 0.
    Its term in η^(k+1) gives μ_k'. A constant added to μ_k changes the later ones, so all are normalized
    afterwards as one series.
    """
    beta = sympy.Rational(str(beta))
    slope = sympy.Poly(sympy.sympify(loss, rational=True), X).diff()
    terms = [sympy.Poly(1, X, domain="QQ")]
    for k in range(1, order + 1):
        flux = 0
        for power in range(2, k + 2):
            for pairs in range(power + 1):
                m = power + pairs
                gaussian = sympy.factorial2(2 * pairs - 1) * (2 / beta) ** pairs * comb(m, 2 * pairs)
                part = gaussian / factorial(m) * (-slope) ** (power - pairs) * terms[k + 1 - power]
                for _ in range(m - 1):
                    part = beta * slope * part - part.diff()
                flux += part
        terms.append((beta * flux).integrate())
    return terms


def line_answer(loss, beta, order, low, high, count=1001):
    """Points, their masses under ρ (trapezoids, which converge spectrally), and μ_0..μ_order there."""
    # In rational numbers, since the monomials of a high term cancel to many digits.
    x = [flint.fmpq(*point.as_integer_ratio()) for point in np.linspace(low, high, count)]

    def values(polynomial):
        exact = flint.fmpq_poly([flint.fmpq(c.p, c.q) for c in polynomial.all_coeffs()[::-1]])
        return np.array([exact(point) for point in x])

    potential = values(sympy.Poly(sympy.sympify(loss, rational=True), X))
    masses = np.exp(beta * (min(potential) - potential).astype(float))
    weights = np.array([flint.fmpq(*mass.as_integer_ratio()) for mass in masses * (masses > 1e-60)])
    raw = [values(term) for term in polynomial_terms(loss, beta, order)]
    means, mu = [weights @ term / weights.sum() for term in raw], []
    for k, term in enumerate(raw):
        mu.append(term - sum(mu[k - j] * means[j] for j in range(1, k + 1)))
    return np.array(x).astype(float), masses / masses.sum(), np.array(mu).astype(float)


def product_answer(first, second, angle):
    """Two line answers side by side, turned by `angle`: the law of independent coordinates is a product."""
    (x, wx, mx), (y, wy, my) = first, second
    points = np.stack(np.meshgrid(x, y, indexing="ij"), axis=-1).reshape(-1, 2)
    turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    mu = [sum(np.outer(mx[j], my[k - j]) for j in range(k + 1)).ravel() for k in range(len(mx))]
    return points @ turn, np.outer(wx, wy).ravel(), np.array(mu)


def first_term_answer(problem, points):
    """Full gradient: μ_1 = β|∇F|²/4 − ΔF/2 + const, on equally spaced points."""
    potential = problem.beta * problem.mean_loss(points)
    points, potential = (each[potential < potential.min() + 60] for each in (points, potential))
    masses = np.exp(potential.min() - potential)
    masses /= masses.sum()
    mu = problem.beta * (problem.mean_gradient(points) ** 2).sum(axis=1) / 4
    mu -= np.trace(problem.mean_hessian(points), axis1=1, axis2=2) / 2
    return points, masses, np.array([np.ones_like(mu), mu - masses @ mu])


def box(*sides):
    lines = [np.linspace(*side) for side in sides]
    return np.stack(np.meshgrid(*lines, indexing="ij"), axis=-1).reshape(-1, len(lines))


def true_errors(solution, answer):
    """The L¹(ρ) error of each μ_k in the measure of tol. Beyond the domain all of μ_k counts as error."""
    points, masses, mu = answer
    found = solution.approximation.at(solution.problem.points(points))[1]
    return abs(found[: len(mu)] - mu) @ masses / solution.sizes[: len(mu)]
