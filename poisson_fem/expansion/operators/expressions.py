"""The operators as SymPy expressions, for reading. The units are U = βF and h = η/β."""

from collections.abc import Callable, Sequence
from typing import Any

import sympy

from poisson_fem.errors import InputError
from poisson_fem.expansion.indices import Index, of_degree, parent
from poisson_fem.expansion.operators.algebra import Algebra, FieldDerivative, Polynomial
from poisson_fem.expansion.operators.generators import operators
from poisson_fem.problem.arguments import whole
from poisson_fem.problem.settings import dynamics_of
from poisson_fem.samplers.dynamics import Dynamics

# The coefficient of each ∂^α.
Operator = dict[Index, sympy.Expr]
Symbols = Sequence[sympy.Symbol]
MOST_ORDER = 12


def step_operators(
    symbols: Symbols, order: int, scheme: str = "euler", is_noisy: bool = False
) -> list[Operator]:
    """The operators in one step's expansion E φ(X') = Σ h^j A_j φ, the paper's (5.2), with U = βF, h = η/β.

    Parameters:
        symbols: A list of SymPy symbols, one for each parameter.
        order: N, up to 12.
        scheme: As for `Problem`.
        is_noisy: Whether they hold the batch gradient's cumulants, kappa_γ.

    Returns:
        A_0, …, A_{N+1}, each a dict from a derivative's multi-index to its coefficient.

    >>> from sympy.abc import x
    >>> pf.step_operators([x], order=1)[2][(4,)]
    1/2
    """
    algebra, steps, _ = operators(*_checked(symbols, order, scheme, is_noisy), is_noisy)
    return [_operator(algebra, step, _unknown(symbols)) for step in steps]


def generators(symbols: Symbols, order: int, scheme: str = "euler", is_noisy: bool = False) -> list[Operator]:
    """The terms of the chain's modified generator L + h L_1 + h² L_2 + …, the paper's (5.3).

    Parameters:
        symbols, order, scheme, is_noisy: As for `step_operators`.

    Returns:
        L, L_1, …, L_order, as dicts of the same kind.

    >>> from sympy.abc import x
    >>> pf.generators([x], order=0)
    [{(1,): -Derivative(U(x), x), (2,): 1}]
    """
    algebra, _, terms = operators(*_checked(symbols, order, scheme, is_noisy), is_noisy)
    return [_operator(algebra, term, _unknown(symbols)) for term in terms]


def modified_drift(
    drift: Sequence[sympy.Expr], symbols: Symbols, order: int, scheme: str = "euler"
) -> list[list[sympy.Expr]]:
    """The modified equation y' = Σ h^l f_l(y) that a scheme follows on y' = drift, without noise.

    Parameters:
        drift: −∇U, as a list of SymPy expressions.
        symbols, order, scheme: As for `step_operators`.

    Returns:
        f_0, …, f_order, each a list like `drift`.

    >>> from sympy.abc import y
    >>> pf.modified_drift([y**2], [y], order=2)
    [[y**2], [-y**3], [3*y**4/2]]
    """
    checked = _checked(symbols, order, scheme, is_noisy=False)
    if not _is_list_of(drift, sympy.Expr) or len(drift) != len(symbols):
        raise InputError("drift must be a list of SymPy expressions, one for each symbol.", "drift")
    algebra, _, terms = operators(*checked, is_noisy=False, diffuses=False)

    def derivative(field: FieldDerivative) -> sympy.Expr:
        rest, axis = parent(field.alpha)
        return -sympy.diff(drift[axis], *zip(symbols, rest, strict=True))

    flows = [_operator(algebra, term, derivative) for term in terms]
    return [[flow.get(unit, sympy.S.Zero) for unit in of_degree(len(symbols), 1)] for flow in flows]


def _checked(symbols: Any, order: Any, scheme: Any, is_noisy: bool) -> tuple[int, int, Dynamics]:
    if not _is_list_of(symbols, sympy.Symbol) or not 0 < len(symbols) == len(set(symbols)):
        raise InputError(
            'symbols must be a list of distinct symbols, such as [sympy.Symbol("x")].', "symbols"
        )
    if not dynamics_of(scheme).accepts_noise and is_noisy:
        raise InputError(f"The {scheme} scheme needs the full gradient. Leave is_noisy out.", "is_noisy")
    return len(symbols), whole(order, "order", 0, MOST_ORDER), dynamics_of(scheme)


def _is_list_of(values: Any, kind: type) -> bool:
    """SymPy would run a string as Python, so none may pass."""
    return isinstance(values, list | tuple) and all(isinstance(each, kind) for each in values)


def _unknown(symbols: Symbols) -> Callable[[FieldDerivative], sympy.Expr]:
    def derivative(field: FieldDerivative) -> sympy.Expr:
        name = "kappa_" + "".join(map(str, field.gamma)) if any(field.gamma) else "U"
        return sympy.Function(name)(*symbols).diff(*zip(symbols, field.alpha, strict=True))

    return derivative


def _operator(
    algebra: Algebra, polynomial: Polynomial, value: Callable[[FieldDerivative], sympy.Expr]
) -> Operator:
    return {
        alpha: sympy.Add(
            *(
                sympy.Mul(sympy.Rational(weight), *map(value, fields))
                for weight, fields in algebra.formula(part)
            )
        )
        for alpha, part in algebra.by_p(polynomial).items()
    }
