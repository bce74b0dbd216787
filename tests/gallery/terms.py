"""Two arithmetics, so that one Python function gives a loss both as a formula and as a Taylor series."""

from math import factorial

import numpy as np
from scipy import special


class Term:
    """What follows from sums, products and `call`."""

    __array_ufunc__ = None

    def __neg__(self):
        return self * -1.0

    def __radd__(self, other):
        return self + other

    def __rmul__(self, other):
        return self * other

    def __rsub__(self, other):
        return -self + other


class Text(Term):
    def __init__(self, text):
        self.text = text

    def __str__(self):
        return self.text

    def __add__(self, other):
        return Text(f"({self} + {other})")

    def __sub__(self, other):
        return Text(f"({self} - {other})")

    def __mul__(self, other):
        return Text(f"({self} * {other})")

    def __truediv__(self, other):
        return Text(f"({self} / {other})")

    def __pow__(self, power):
        return Text(f"({self}**{power})")

    def call(self, name):
        return Text(f"{name}({self})")


class Jet(Term):
    """Taylor coefficients along the first axis. Constants are numbers or arrays that broadcast."""

    def __init__(self, terms):
        self.terms = terms

    @classmethod
    def line(cls, values, slope, length):
        terms = np.zeros((length, *values.shape), values.dtype)
        terms[0], terms[1:2] = values, slope
        return cls(terms)

    def __add__(self, other):
        if isinstance(other, Jet):
            return Jet(self.terms[: len(other.terms)] + other.terms[: len(self.terms)])
        terms = self.terms + np.zeros_like(other)
        terms[0] += other
        return Jet(terms)

    def __sub__(self, other):
        return self + -other

    def __mul__(self, other):
        if not isinstance(other, Jet):
            return Jet(self.terms * other)
        length = min(len(self.terms), len(other.terms))
        product = self.terms[0] * other.terms[:length]
        for k in range(1, length):
            if self.terms[k].any():
                product[k:] += self.terms[k] * other.terms[: length - k]
        return Jet(product)

    def __truediv__(self, number):
        return Jet(self.terms / number)

    def __pow__(self, power):
        return self if power == 1 else self * self ** (power - 1)

    def derivative(self):
        return Jet((self.terms[1:].T * np.arange(1, len(self.terms))).T)

    def integral(self, values):
        return Jet(np.concatenate([values[None], (self.terms.T / np.arange(1, len(self.terms) + 1)).T]))

    def call(self, name):
        """Compose with the function's own Taylor series, by Horner's rule."""
        series = _SERIES[name](self.terms[0], len(self.terms))
        increment = self - self.terms[0]
        result = Jet.line(series[-1], 0, len(self.terms))
        for coefficient in series[-2::-1]:
            result = increment * result + coefficient
        return result


def _softplus(t, length):
    """The derivative s of softplus obeys s' = s(1 − s)."""
    rising, falling = [np.exp(-np.logaddexp(0, -t))], [np.exp(-np.logaddexp(0, t))]
    for k in range(1, length - 1):
        rising.append(sum(rising[i] * falling[k - 1 - i] for i in range(k)) / k)
        falling.append(-rising[k])
    return [np.logaddexp(0, t), *(term / (k + 1) for k, term in enumerate(rising))][:length]


def _cos(t, length):
    cycle = np.cos(t), -np.sin(t)
    return [(-1) ** (k // 2) * cycle[k % 2] / factorial(k) for k in range(length)]


def _ndtr(t, length):
    assert length == 1, "only observables use ndtr, and they need no derivatives"
    return [special.ndtr(t.astype(float)).astype(t.dtype)]


_SERIES = {
    "sqrt": lambda t, length: [np.sqrt(t) * special.binom(0.5, k) / t**k for k in range(length)],
    "ndtr": _ndtr,
    "exp": lambda t, length: [np.exp(t) / factorial(k) for k in range(length)],
    "log": lambda t, length: [np.log(t), *(-((-1 / t) ** k) / k for k in range(1, length))],
    "cos": _cos,
    "softplus": _softplus,
}


def exp(term):
    return term.call("exp")


def log(term):
    return term.call("log")


def cos(term):
    return term.call("cos")


def softplus(term):
    return term.call("softplus")


def logaddexp(first, second):
    if isinstance(first, Text):
        return Text(f"logaddexp({first}, {second})")
    return first + softplus(second - first)


def sqrt(term):
    return term.call("sqrt")


def ndtr(term):
    return term.call("ndtr")


def logcosh(term):
    if isinstance(term, Text):
        return term.call("logcosh")
    return softplus(term * 2) - term - np.log(2)


def log_rising(log_base, count):
    """log Γ(r + count) − log Γ(r). The series is that of Σ_(i < count) log(r + i), which cannot cancel."""
    if isinstance(log_base, Text):
        return (exp(log_base) + count).call("lgamma") - exp(log_base).call("lgamma")
    total = log_base * (count > 0)
    for i in range(1, int(count.max())):
        log_i = np.log(log_base.terms.dtype.type(i))
        total = total + (softplus(log_base - log_i) + log_i) * (count > i)
    return total


def log_beta_binomial(log_a, log_b, hits, misses):
    """log B(a + hits, b + misses) − log B(a, b)."""
    if isinstance(log_a, Text):
        a, b = exp(log_a), exp(log_b)
        return Text(f"(lbeta({a + hits}, {b + misses}) - lbeta({a}, {b}))")
    return (
        log_rising(log_a, hits)
        + log_rising(log_b, misses)
        - log_rising(logaddexp(log_a, log_b), hits + misses)
    )
