"""A solver with no mesh serves debiasing and advice.

For F = x²/2 and β = 1, Euler's chain has the law N(0, 1 + s) with s = (η/2)/(1 − η/2). That is ρ times
Σ_j (s/2)^j He_2j/j!, and powers of η give the μ_k. Since L He_n = −n He_n, the Poisson equation is diagonal.
"""

from math import comb, factorial, pi, sqrt

import numpy as np
import pytest
from numpy.polynomial.hermite_e import HermiteE, hermegauss

import poisson_fem as pf
from poisson_fem.expansion.potential import LossPotential
from poisson_fem.fem.elements.space import Space
from poisson_fem.landscape.potential import Frame
from poisson_fem.solvers import choice
from poisson_fem.solvers.protocol import Integrals, Quadrature, TabulatedExpansion, TabulatingSolver

PROBLEM = pf.Problem(["x"], "x**2/2", beta=1)
X, WEIGHTS = hermegauss(60)
MASSES = WEIGHTS / WEIGHTS.sum()


def mu(k):
    shares = {j: comb(k - 1, j - 1) / 2 ** (k + j) / factorial(j) for j in range(1, k + 1)}
    return sum((share * HermiteE.basis(2 * j) for j, share in shares.items()), HermiteE([float(k == 0)]))


def rule(terms):
    return Quadrature(
        Frame.identity(1), LossPotential(PROBLEM), 0.0, X[:, None], X**2 / 2, MASSES, 0 * X, terms
    )


class GaussianExpansion(TabulatedExpansion):
    problem, order, tol = PROBLEM, 0, 1e-10

    def __init__(self, order):
        self.order, self.curvatures = order, np.ones(1)
        self.error_estimate = self.rounding = np.full(order + 1, 1e-13)

    def at(self, points, order):
        x = points[:, 0]
        return np.exp(-(x**2) / 2) / sqrt(2 * pi), np.array([mu(k)(x) for k in range(order + 1)])

    def quadrature(self, *, finer=False):
        return rule(self.at(X[:, None], self.order)[1])

    def tabulated(self, refinement):
        points = np.linspace(-12, 12, 2401)[:, None]
        return points, np.full(2401, 0.01), *self.at(points, self.order)

    def integrals(self, observable):
        phi = PROBLEM.observable(observable)(X[:, None])
        values = self.quadrature().terms @ (MASSES * phi)
        return Integrals(values, self.error_estimate, MASSES @ abs(phi - values[0]))


class GaussianPoisson:
    problem = PROBLEM

    def __init__(self, observable):
        phi = MASSES * observable(X[:, None])
        self.u = HermiteE([0, *(-phi @ HermiteE.basis(n)(X) / factorial(n) / n for n in range(1, 9))])
        self.observable, self.mean, self.asymptotic_variance = observable, phi.sum(), -2 * phi @ self.u(X)

    def quadrature(self):
        return rule(np.array([X**0, self.u(X)]))

    def slopes(self):
        return self.u.deriv()(X[:, None])


class GaussianSolver(TabulatingSolver):
    method = "mesh"
    most_parameters, most_order, high_order, usual_order = 1, 4, 4, 4

    def solve(self, order, **_):
        return GaussianExpansion(order)

    def poisson(self, observable, tol, cut=None):
        return GaussianPoisson(observable)

    def relaxation_rate(self):
        return 1.0

    def checked_order(self, order):
        return order

    def checked_tol(self, tol):
        return 1e-10


@pytest.fixture(autouse=True)
def no_mesh(monkeypatch):
    monkeypatch.setattr(choice, "SOLVERS", {"mesh": f"{__name__}:GaussianSolver"})
    monkeypatch.setattr(Space, "__init__", lambda *_: pytest.fail("A mesh was made."))


def test_it_debiases():
    run = pf.sample(PROBLEM, eta=0.2, steps=2000, observe=["x**2"])
    result = pf.debias(GaussianExpansion(3), run, "x**2")
    assert result.bias == pytest.approx(0.111)
    assert abs(result.mean - 1) <= result.total_error < 0.05


def test_it_advises():
    advice = pf.advise(PROBLEM, sd_tolerance=0.05)
    assert abs(advice.eta - 2 * (1 - 1.05**-2)) <= advice.eta_error < 0.01
    # The mean of x² over k steps has the variance 2v²(1 + R²)/(1 − R²)/k, and may be off by 0.02.
    v, r = 1 / (1 - advice.eta / 2), 1 - advice.eta
    assert advice.steps == pytest.approx(2 * v**2 * (1 + r**2) / (1 - r**2) / 0.02**2, rel=0.01)


def test_it_gives_a_steps_bias():
    biases = pf.step_bias(PROBLEM, 0.72).biases  # at which the sd is 1.25
    assert biases["sd of x"].bias == pytest.approx(0.25, abs=1e-6)
    assert biases["97.5% of x"].bias == pytest.approx(0.25 * 1.959964, abs=1e-4)
