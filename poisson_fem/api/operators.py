"""The operators of the expansion as SymPy expressions, in the units U = βF and h = η/β."""

from collections.abc import Sequence
from typing import Any

import sympy

from poisson_fem.errors import InputError
from poisson_fem.expansion import expressions
from poisson_fem.expansion.expressions import Operator, Symbols
from poisson_fem.problem.arguments import listed, shown, whole
from sgld_kernels.schemes import SCHEMES

MOST_ORDER = 12


def step_operators(
    symbols: Symbols, order: int, scheme: str = "euler", is_noisy: bool = False
) -> list[Operator]:
    """A_0, …, A_{order+1} of (5.2), each a dict from a derivative's multi-index to its coefficient."""
    return expressions.step_operators(*_checked(symbols, order, scheme, is_noisy), is_noisy)


def generators(symbols: Symbols, order: int, scheme: str = "euler", is_noisy: bool = False) -> list[Operator]:
    """L, L_1, …, L_order of (5.3). With `is_noisy` they hold the batch gradient's cumulants, kappa_γ."""
    return expressions.generators(*_checked(symbols, order, scheme, is_noisy), is_noisy)


def modified_drift(
    drift: Sequence[sympy.Expr], symbols: Symbols, order: int, scheme: str = "euler"
) -> list[list[sympy.Expr]]:
    """f_0, …, f_order, such that on y' = `drift`, which is −∇U, the scheme follows y' = Σ h^l f_l(y)."""
    checked = _checked(symbols, order, scheme, is_noisy=False)
    if not _is_list_of(drift, sympy.Expr) or len(drift) != len(symbols):
        raise InputError("drift must be a list of SymPy expressions, one for each symbol.", "drift")
    return expressions.modified_drift(drift, *checked)


def _checked(symbols: Any, order: Any, scheme: Any, is_noisy: bool) -> tuple[Symbols, int, str]:
    if not _is_list_of(symbols, sympy.Symbol) or not 0 < len(symbols) == len(set(symbols)):
        raise InputError(
            'symbols must be a list of distinct symbols, such as [sympy.Symbol("x")].', "symbols"
        )
    if not isinstance(scheme, str) or scheme not in SCHEMES:
        raise InputError(f"Unknown scheme {shown(scheme)}. Choose from {listed(SCHEMES)}.", "scheme")
    if is_noisy and scheme != "euler":
        raise InputError(f"The {scheme} scheme needs the full gradient. Leave is_noisy out.", "is_noisy")
    return symbols, whole(order, "order", 0, MOST_ORDER), scheme


def _is_list_of(values: Any, kind: type) -> bool:
    """SymPy would run a string as Python, so none may pass."""
    return isinstance(values, list | tuple) and all(isinstance(each, kind) for each in values)
