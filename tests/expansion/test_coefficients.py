"""The flux and the generators at points, against closed forms, quadrature and enumerated batches."""

from fractions import Fraction
from itertools import combinations, product
from math import prod

import numpy as np
import pytest

from poisson_fem.expansion.coefficients import Coefficients
from poisson_fem.expansion.cumulants import cumulant_jets
from poisson_fem.expansion.indices import multi_indices
from poisson_fem.expansion.jets.program import Program
from poisson_fem.expansion.jets.recording import graph_of
from poisson_fem.landscape.potential import Frame
from poisson_fem.problem.problem import Problem
from poisson_fem.samplers.cumulants import batch_weights, partitions

Z = np.array([0.9, -0.2, 0.4, -1.1, 0.1])


def test_order_zero_is_the_gradient():
    problem = Problem(["x"], "x**4 + z*x", data={"z": Z}, beta=3, batch_size=2)
    coefficients = Coefficients(problem, 0, Frame.identity(1))
    gradient, terms = coefficients.flux(np.array([[2.0]]))
    assert gradient[0] == pytest.approx(3 * (32 + Z.mean()))
    assert terms == coefficients.generator(np.array([[2.0]])) == []


def test_first_flux_is_the_gradient_of_the_known_first_correction():
    """J_1 = ∇(|∇U|²/4 − ΔU/2), for U = 2(x⁴/4 + x²y + y²), seen in a turned frame."""
    frame = Frame(np.array([0.3, -0.2]), np.array([[0.6, -0.8], [0.8, 0.6]]), np.ones(2))
    local = np.random.default_rng(0).normal(size=(40, 2))
    x, y = frame.to_user(local).T
    ux, uy = 2 * x**3 + 4 * x * y, 2 * x**2 + 4 * y
    expected = [(ux * (6 * x**2 + 4 * y) + uy * 4 * x - 12 * x) / 2, (ux * 4 * x + uy * 4 - 4) / 2]
    problem = Problem(["x", "y"], "x**4/4 + x**2*y + y**2", beta=2)
    for order in (1, 2):
        flux = Coefficients(problem, order, frame).flux(local)
        assert frame.axes @ flux.gradient == pytest.approx(np.array([ux, uy]))
        assert frame.axes @ flux.terms[0][0] == pytest.approx(np.array(expected))
    assert [term.shape for term in flux.terms] == [(3, 2, 40), (1, 2, 40)]


@pytest.mark.parametrize(
    ("dimension", "order", "settings"),
    [
        (1, 6, {"batch_size": 2, "replace": False}),
        (2, 4, {"batch_size": 1}),
        (3, 3, {"batch_size": 2}),
        (2, 3, {"scheme": "heun"}),
        (2, 3, {"scheme": "implicit-euler"}),
    ],
)
def test_weak_form_by_quadrature(dimension, order, settings):
    """∫ρ w L_l v = ∫ρ J(w)·∇v, for plane waves on a torus, where the trapezoid rule is exact to rounding."""
    names = ["x", "y", "t"][:dimension]
    loss = f"cos(x + z)/2 + z*sin({' - '.join(names)})/3 + cos({names[-1]})/4"
    problem = Problem(names, loss, data={"z": Z}, beta=1.3, **settings)
    axis = np.linspace(0, 2 * np.pi, 24, endpoint=False)
    points = np.array(list(product(axis, repeat=dimension)))
    rho = np.exp(-problem.beta * problem.mean_loss(points))
    coefficients = Coefficients(problem, order, Frame.identity(dimension))

    def wave(k, degree):
        factors = np.prod((1j * k) ** np.array(multi_indices(dimension, degree)), axis=1)
        return np.outer(factors, np.exp(1j * points @ k))

    pairs = zip(coefficients.flux(points).terms, coefficients.generator(points), strict=True)
    for number, (flux, generator) in enumerate(pairs, 1):
        v = wave(np.array([2, -1, 1])[:dimension], number + 1)
        w = wave(np.array([-1, 1, -2])[:dimension] * (number < order), number)
        strong = rho * w[0] * (generator * v).sum(axis=0)
        weak = rho * np.einsum("aim,am,im->m", flux, w[: len(flux)], v[1 : 1 + dimension])
        assert abs(weak.sum() - strong.sum()) <= 1e-11 * np.abs(strong).sum()
        assert abs(strong.sum()) >= 1e-3 * np.abs(strong).sum()


def set_partitions(items):
    if not items:
        yield []
    for rest in set_partitions(items[1:]) if items else ():
        yield [[items[0]], *rest]
        yield from ([*rest[:k], [items[0], *block], *rest[k + 1 :]] for k, block in enumerate(rest))


def joint_cumulant(samples):
    """Of the columns, by the Leonov–Shiryaev formula."""
    return sum(
        prod(range(-1, -len(blocks), -1)) * prod(samples[:, block].prod(axis=1).mean() for block in blocks)
        for blocks in set_partitions(list(range(samples.shape[1])))
    )


@pytest.mark.parametrize(
    ("batch_size", "replace"), [(1, True), (3, True), *((b, False) for b in range(1, 6))]
)
def test_cumulants_against_every_batch(batch_size, replace):
    problem = Problem(["x", "y"], "exp(x*z) + sin(x - y*z) + 1e9*x**2", data={"z": Z}, beta=1)
    graph, order = graph_of(problem), 5
    jets, loss = graph.record(2 * order + 1, is_framed=False, extra=len(partitions(order + 1)))
    cumulants = cumulant_jets(jets, loss, order, jets.tape.constants[1:])
    wanted = [((2, 0), (1, 0)), ((1, 2), (1, 0)), *((gamma, (0, 0)) for gamma in cumulants)]
    program = Program(jets.tape, [jets.derivative(cumulants[gamma], alpha) for gamma, alpha in wanted])
    constants = np.append(1, batch_weights(order + 1, 5, batch_size, replace))
    found = program(constants, graph.table(problem), np.array([[0.7, 1.3]]))[:, 0]

    # A complex step in x gives the derivatives. The prior, 1e9·x², must leave no trace.
    x, y = 0.7 + 1e-30j, 1.3
    gradients = np.column_stack([Z * np.exp(x * Z) + np.cos(x - y * Z), -Z * np.cos(x - y * Z)])
    batches = product(range(5), repeat=batch_size) if replace else combinations(range(5), batch_size)
    means = (gradients - gradients.mean(axis=0))[np.array(list(batches))].mean(axis=1)
    for (gamma, alpha), value in zip(wanted, found, strict=True):
        cumulant = joint_cumulant(means[:, np.repeat([0, 1], gamma)])
        assert value == pytest.approx(
            cumulant.imag * 1e30 if any(alpha) else cumulant.real, rel=1e-10, abs=1e-14
        )


@pytest.mark.parametrize("b", [2, 499_999, 999_999])
def test_batch_weights_of_a_large_table(b):
    """The variance and the third cumulant of a mean drawn without replacement (Cochran)."""
    n = 10**6
    expected = Fraction(n - b, b * (n - 1)), Fraction((n - b) * (n - 2 * b), b**2 * (n - 1) * (n - 2))
    assert batch_weights(3, n, b, False).tolist() == [*map(float, expected)]
