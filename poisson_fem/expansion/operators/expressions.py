"""The operators as SymPy expressions, for reading. The units are U = βF and h = η/β."""

from collections.abc import Callable, Sequence

import sympy

from poisson_fem.expansion.indices import Index, of_degree, parent
from poisson_fem.expansion.operators.algebra import Algebra, Field, Polynomial
from poisson_fem.expansion.operators.generators import operators
from poisson_fem.problem.settings import dynamics_of

# The coefficient of each ∂^α.
Operator = dict[Index, sympy.Expr]
Symbols = Sequence[sympy.Symbol]


def step_operators(
    symbols: Symbols, order: int, scheme: str = "euler", is_noisy: bool = False
) -> list[Operator]:
    """A_0, …, A_{order+1}, in the functions U and, with minibatch noise, kappa_γ."""
    algebra, steps, _ = operators(len(symbols), order, dynamics_of(scheme), is_noisy)
    return [_operator(algebra, step, _unknown(symbols)) for step in steps]


def generators(symbols: Symbols, order: int, scheme: str = "euler", is_noisy: bool = False) -> list[Operator]:
    """L, L_1, …, L_order, in the functions U and, with minibatch noise, kappa_γ."""
    algebra, _, terms = operators(len(symbols), order, dynamics_of(scheme), is_noisy)
    return [_operator(algebra, term, _unknown(symbols)) for term in terms]


def modified_drift(
    drift: Sequence[sympy.Expr], symbols: Symbols, order: int, scheme: str = "euler"
) -> list[list[sympy.Expr]]:
    """f_0, …, f_order, such that without noise the scheme follows y' = Σ h^l f_l(y). The drift is −∇U."""
    algebra, _, terms = operators(len(symbols), order, dynamics_of(scheme), is_noisy=False, diffuses=False)

    def derivative(field: Field) -> sympy.Expr:
        rest, axis = parent(field.alpha)
        return -sympy.diff(drift[axis], *zip(symbols, rest, strict=True))

    flows = [_operator(algebra, term, derivative) for term in terms]
    return [[flow.get(unit, sympy.S.Zero) for unit in of_degree(len(symbols), 1)] for flow in flows]


def _unknown(symbols: Symbols) -> Callable[[Field], sympy.Expr]:
    def derivative(field: Field) -> sympy.Expr:
        name = "kappa_" + "".join(map(str, field.gamma)) if any(field.gamma) else "U"
        return sympy.Function(name)(*symbols).diff(*zip(symbols, field.alpha, strict=True))

    return derivative


def _operator(algebra: Algebra, polynomial: Polynomial, value: Callable[[Field], sympy.Expr]) -> Operator:
    return {
        alpha: sympy.Add(
            *(
                sympy.Mul(sympy.Rational(weight), *map(value, fields))
                for weight, fields in algebra.formula(part)
            )
        )
        for alpha, part in algebra.by_p(polynomial).items()
    }
