"""The functions that a loss may call, as nodes of a SymPy expression.

Besides these, an expression holds only symbols, numbers, sums, products and powers.
"""

import sympy
from sympy.codegen.cfunctions import expm1, log1p


class sigmoid(sympy.Function):
    """1/(1 + exp(−t))."""

    nargs = 1

    def fdiff(self, argindex: int = 1) -> sympy.Expr:
        return self * sigmoid(-self.args[0])


class softplus(sympy.Function):
    """log(1 + exp(t)), evaluated without overflow."""

    nargs = 1

    def fdiff(self, argindex: int = 1) -> sympy.Expr:
        return sigmoid(self.args[0])


class logaddexp(sympy.Function):
    """log(exp(a) + exp(b)), evaluated without overflow."""

    nargs = 2

    def fdiff(self, argindex: int = 1) -> sympy.Expr:
        return sigmoid(self.args[argindex - 1] - self.args[2 - argindex])


class step(sympy.Function):
    """1 where t > 0, a half at 0, and 0 below: the slope of a kink."""

    nargs = 1

    def fdiff(self, argindex: int = 1) -> sympy.Expr:
        return sympy.S.Zero


class maximum(sympy.Function):
    """max(a, b). SymPy's own Max and Abs are slow to build, and differentiate to distributions."""

    nargs = 2

    def fdiff(self, argindex: int = 1) -> sympy.Expr:
        return step(self.args[argindex - 1] - self.args[2 - argindex])


SMOOTH: dict[str, type[sympy.Function]] = {
    "exp": sympy.exp,
    "expm1": expm1,
    "log": sympy.log,
    "log1p": log1p,
    "sin": sympy.sin,
    "cos": sympy.cos,
    "tan": sympy.tan,
    "atan": sympy.atan,
    "sinh": sympy.sinh,
    "cosh": sympy.cosh,
    "tanh": sympy.tanh,
    "asinh": sympy.asinh,
    "erf": sympy.erf,
    "erfc": sympy.erfc,
    "lgamma": sympy.loggamma,
    "sigmoid": sigmoid,
    "softplus": softplus,
    "logaddexp": logaddexp,
}

# abs and min are written with it. Chains accept it; the solver only where no parameter is inside.
KINKED: dict[str, type[sympy.Function]] = {"max": maximum}
