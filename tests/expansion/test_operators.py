"""The exact algebra, against formulas derived by hand and against the schemes' closed forms."""

import pytest
import sympy
from sympy import Rational

from poisson_fem.expansion.indices import multi_indices
from poisson_fem.expansion.operators.expressions import generators, modified_drift, step_operators
from poisson_fem.expansion.operators.generators import operators
from poisson_fem.samplers.dynamics import DYNAMICS

x, y, a, h = sympy.symbols("x y a h")
U = sympy.Function("U")(x)
U1, U2, U3, U4, U5 = (U.diff(x, k) for k in range(1, 6))


def test_multi_indices_are_graded():
    assert multi_indices(2, 2) == ((0, 0), (1, 0), (0, 1), (2, 0), (1, 1), (0, 2))
    assert multi_indices(3, 5)[:20] == multi_indices(3, 3)


def test_second_step_operator_is_half_the_square_of_the_frozen_generator():
    assert step_operators([x], 1)[2] == {(2,): U1**2 / 2, (3,): -U1, (4,): Rational(1, 2)}


def test_first_generators_in_one_dimension():
    plain, first = generators([x], 1, is_noisy=True)
    assert plain == {(1,): -U1, (2,): 1}
    assert first == {(1,): U3 / 2 - U1 * U2 / 2, (2,): U2 + sympy.Function("kappa_2")(x) / 2}
    assert generators([x], 2)[2] == {
        (1,): -(U1**2) * U3 / 12 - U1 * U2**2 / 3 + U1 * U4 / 6 + U2 * U3 - U5 / 12,
        (2,): U1 * U3 / 3 + 5 * U2**2 / 6 - U4 / 3,
        (3,): -U3 / 3,
    }


def test_modified_drift_of_hairer_lubich_and_wanner():
    terms = [term for (term,) in modified_drift([y**2], [y], 4)]
    assert terms == [y**2, -(y**3), Rational(3, 2) * y**4, -Rational(8, 3) * y**5, Rational(31, 6) * y**6]


@pytest.mark.parametrize(
    ("dimension", "order", "scheme", "is_noisy"),
    [
        (1, 8, "euler", True),
        (2, 4, "euler", True),
        (3, 3, "euler", True),
        (2, 4, "heun", False),
        (2, 4, "implicit-euler", False),
    ],
)
def test_generators_have_order_l_plus_one_and_spare_constants(dimension, order, scheme, is_noisy):
    algebra, _, terms = operators(dimension, order, DYNAMICS[scheme], is_noisy)
    for number, term in enumerate(terms[1:], 1):
        assert all(1 <= sum(alpha) <= number + 1 for alpha in algebra.by_p(term))
    assert max(map(sum, algebra.by_p(terms[-1]))) == order + 1


def test_heun_has_weak_order_two():
    assert generators([x, y], 1, "heun")[1] == {}


@pytest.mark.parametrize(
    ("scheme", "variance"),
    [
        ("euler", 2 / (a * (2 - h * a))),
        ("implicit-euler", 2 / (a * (2 + h * a))),
        ("heun", (1 - h * a / 2) / (a * (1 - h * a / 2 + (h * a) ** 2 / 4))),
    ],
)
def test_stationary_variance_in_a_parabola(scheme, variance):
    """The modified equation is again an Ornstein–Uhlenbeck process, whose variance is diffusion/rate."""
    terms = generators([x], 4, scheme)
    drift, diffusion = (
        sum(h**k * term.get(alpha, 0) for k, term in enumerate(terms)).subs(U, a * x**2 / 2).doit()
        for alpha in [(1,), (2,)]
    )
    numerator, denominator = sympy.fraction(sympy.together(variance))
    mismatch = sympy.Poly(diffusion * denominator * x + numerator * drift, h)
    assert min(power for (power,) in mismatch.monoms()) == 5
