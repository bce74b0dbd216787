"""Taylor-mode arithmetic in d variables, written to a tape.

A jet holds the coefficients ∂^α g/α! that are not identically zero, so a polynomial stays short.
A function of a jet a = a_0 + δ is Σ_k g^(k)(a_0)/k! · δ^k.
"""

from collections import defaultdict
from collections.abc import Iterable
from itertools import chain, islice
from math import comb

import sympy
from sympy.codegen.cfunctions import log1p

from poisson_fem.expansion import series
from poisson_fem.expansion.indices import Index, index_factorial
from poisson_fem.expansion.machine import Op
from poisson_fem.expansion.tape import ONE, ZERO, Tape, Value, scaled
from sgld_kernels import functions

# The keys are multi-indices as digits, led by |α|: they add as integers do, and sort by degree.
Jet = dict[int, Value]
_BASE = 64
UNIT: Jet = {0: ONE}
_LARGEST_WHOLE_POWER = 1024


class Jets:
    """The arithmetic of jets that stop at `degree`."""

    def __init__(self, tape: Tape, dimension: int, degree: int) -> None:
        self.tape, self.dimension, self.degree = tape, dimension, degree
        self.units = [_BASE**dimension + _BASE**axis for axis in range(dimension)]
        self.limit = (degree + 1) * _BASE**dimension

    def derivative(self, jet: Jet, alpha: Index) -> Value:
        key = sum(count * unit for count, unit in zip(alpha, self.units, strict=True) if count)
        return scaled(index_factorial(alpha), jet.get(key, ZERO))

    def partial(self, jet: Jet, axis: int) -> Jet:
        counts = {key: key // _BASE**axis % _BASE for key in jet}
        return {key - self.units[axis]: scaled(count, jet[key]) for key, count in counts.items() if count}

    def dot(self, products: Iterable[tuple[float, Jet, Jet]]) -> Jet:
        """Σ number · left · right."""
        terms = defaultdict(list)
        for number, left, right in products:
            ascending = sorted(right.items())
            for first, x in left.items():
                for second, y in ascending:
                    if first + second >= self.limit:
                        break
                    terms[first + second].append((number, x, y))
        sums = {key: self.tape.dot(terms[key]) for key in sorted(terms)}
        return {key: value for key, value in sums.items() if value[0]}

    def add(self, summands: Iterable[Jet]) -> Jet:
        return self.dot((1.0, summand, UNIT) for summand in summands)

    def times(self, left: Jet, right: Jet) -> Jet:
        return self.dot([(1.0, left, right)])

    def call(self, function: type, *arguments: Jet) -> Jet:
        tape, x = self.tape, _value(arguments[0])
        if function is sympy.log:
            return self._compose(series.logarithm(tape.call(Op.LOG, x)), self._relative(arguments[0], x))
        if function is log1p:
            change = self._relative(arguments[0], tape.add(ONE, x))
            return self._compose(series.logarithm(tape.call(Op.LOG1P, x)), change)
        if function in (functions.logaddexp, functions.maximum):
            return self._larger(arguments[0], arguments[1], is_smooth=function is functions.logaddexp)
        return self._compose(series.SERIES[function](tape, x), _change(arguments[0]))

    def power(self, base: Jet, exponent: Jet) -> Jet:
        tape, x, p = self.tape, _value(base), _value(exponent)
        if _change(exponent):
            value = tape.call(Op.POWER, x, p)
            # Where a column is zero, so is its power for every exponent nearby: keep log 0 out of it.
            base = base if _change(base) else {0: tape.add(x, series.is_zero(tape, x))}
            change = _change(self.times(exponent, self.call(sympy.log, base)))
            return self._compose(series.periodic(value), change)
        if p[1]:
            return self._compose(self._column_power(x, p), _change(base))
        is_whole = float(p[0]).is_integer() and abs(p[0]) <= _LARGEST_WHOLE_POWER
        if is_whole and p[0] >= 0:
            n = int(p[0])
            terms = (scaled(comb(n, k), series.whole_power(tape, x, n - k)) for k in range(n + 1))
            return self._compose(terms, _change(base))
        if is_whole:
            value = series.whole_power(tape, tape.call(Op.RECIPROCAL, x), -int(p[0]))
        else:
            value = tape.call(Op.SQRT, x) if p[0] == 0.5 else tape.call(Op.POWER, x, p)
        return self._compose(
            (tape.times(value, c) for c in series.binomials(tape, p)), self._relative(base, x)
        )

    def _column_power(self, x: Value, p: Value) -> series.Series:
        """x^p where p may be whole on some rows: there the series ends, even at x = 0."""
        tape = self.tape
        for k, binomial in enumerate(series.binomials(tape, p)):
            lowered = tape.add(p, (-k, 0))
            lowered = tape.dot([(1.0, lowered, ONE), (-1.0, lowered, series.is_zero(tape, binomial))])
            yield tape.times(binomial, tape.call(Op.POWER, x, lowered))

    def _larger(self, a: Jet, b: Jet, is_smooth: bool) -> Jet:
        """logaddexp or max. Each argument enters by its share, so a negligible one costs no digits."""
        tape = self.tape
        lead = self.dot([(1.0, a, UNIT), (-1.0, b, UNIT)])
        gap = _value(lead)
        if is_smooth:
            value, shares = series.logaddexp(tape, _value(a), _value(b)), series.shares(tape, gap)
            bend = islice(series.softplus(tape, gap), 2, None)
        else:
            value, bend = tape.call(Op.MAX, _value(a), _value(b)), islice((), 0)
            shares = tape.call(Op.STEP, gap), tape.call(Op.STEP, scaled(-1.0, gap))
        rest = self._compose(chain([value, ZERO], bend), _change(lead))
        return self.dot(
            [(1.0, {0: shares[0]}, _change(a)), (1.0, {0: shares[1]}, _change(b)), (1.0, rest, UNIT)]
        )

    def _relative(self, jet: Jet, value: Value) -> Jet:
        """δ/value, whose powers stay in range where those of 1/value would not."""
        return self.times(_change(jet), {0: self.tape.call(Op.RECIPROCAL, value)})

    def _compose(self, coefficients: Iterable[Value], change: Jet) -> Jet:
        products = []
        power = UNIT
        for coefficient in coefficients:
            products.append((1.0, {0: coefficient}, power))
            power = self.times(power, change)
            if not power:
                break
        return self.dot(products)


def _value(jet: Jet) -> Value:
    return jet.get(0, ZERO)


def _change(jet: Jet) -> Jet:
    return {key: value for key, value in jet.items() if key}
