"""Taylor-mode arithmetic in d variables, written to a tape.

A jet holds the coefficients ∂^α g/α! that are not identically zero, so a polynomial stays short.
A function of a jet a = a_0 + δ is Σ_k g^(k)(a_0)/k! · δ^k.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import reduce
from itertools import chain, count
from math import comb, factorial

from poisson_fem.expansion.indices import Index, index_factorial
from poisson_fem.expansion.jets.series import JetFunction
from poisson_fem.expansion.jets.tape import ONE, ZERO, JetTape, Value, scaled
from sgld_kernels.expression.functions import PRIMITIVES

# The keys are multi-indices as digits, led by |α|: they add as integers do, and sort by degree.
Jet = dict[int, Value]
_BASE = 64
UNIT: Jet = {0: ONE}
_LARGEST_WHOLE_POWER = 1024


class Jets:
    """The arithmetic of jets that stop at `degree`."""

    def __init__(self, tape: JetTape, dimension: int, degree: int) -> None:
        self.tape, self.dimension, self.degree = tape, dimension, degree
        self.units = [_BASE**dimension + _BASE**axis for axis in range(dimension)]
        self.limit = (degree + 1) * _BASE**dimension

    def derivative(self, jet: Jet, alpha: Index) -> Value:
        key = sum(count * unit for count, unit in zip(alpha, self.units, strict=True) if count)
        return scaled(index_factorial(alpha), jet.get(key, ZERO))

    def partial(self, jet: Jet, axis: int) -> Jet:
        counts = {key: key // _BASE**axis % _BASE for key in jet}
        return {key - self.units[axis]: scaled(count, jet[key]) for key, count in counts.items() if count}

    def of_degree(self, jet: Jet, degree: int) -> Jet:
        return {key: value for key, value in jet.items() if key // _BASE**self.dimension == degree}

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

    def apply(self, op: str, *arguments: Jet) -> Jet:
        """Any primitive, or a sum or product of any length."""
        if op == "add":
            return self.add(arguments)
        if op == "mul":
            return reduce(self.times, sorted(arguments, key=len))
        if op == "pow":
            return self.power(*arguments)
        if op == "div":
            return self.times(arguments[0], self.power(arguments[1], {0: (-1.0, 0)}))
        function, value = PRIMITIVES[op], self.tape.apply(op, *map(_value, arguments))
        changes = [_change(argument) for argument in arguments]
        if not any(changes):
            return {0: value}
        if op in ("log", "log1p"):  # like a power, in relative changes
            base = self.tape.add(_value(arguments[0]), ONE if op == "log1p" else ZERO)
            logarithm = (((-1) ** (k + 1) / k, 0) for k in count(1))
            return self._compose(chain([value], logarithm), self._relative(arguments[0], base))
        if any(changes[1:]) and not function.shifts:
            series = JetFunction(self, op, arguments)
            return self.add(series[k] for k in range(self.degree + 1))

        # The series in the first argument alone is cheap, and is then composed with that argument's change.
        line = Jets(self.tape, 1, self.degree)
        first, *others = ({0: _value(argument)} for argument in arguments)
        series = JetFunction(line, op, [first | {line.units[0]: ONE}, *others])
        terms = (series[k].get(k * line.units[0], ZERO) for k in count(2))
        # Each argument enters by its own slope, so a negligible one costs no digits.
        linear = [(1.0, series.slope(place), change) for place, change in enumerate(changes) if change]
        lead = self.dot(zip((1.0, -1.0), changes, (UNIT, UNIT), strict=False))
        return self._compose(chain([value, ZERO], terms), lead, linear)

    def power(self, base: Jet, exponent: Jet) -> Jet:
        tape, x, p = self.tape, _value(base), _value(exponent)
        if _change(exponent):
            value = tape.call("pow", x, p)
            # Where a column is zero, so is its power for every exponent nearby: keep log 0 out of it.
            base = base if _change(base) else {0: tape.add(x, tape.call("is_zero", x))}
            change = _change(self.times(exponent, self.apply("log", base)))
            return self._compose((scaled(1 / factorial(k), value) for k in count()), change)
        if p[1]:
            return self._compose(self._column_power(x, p), _change(base))
        is_whole = float(p[0]).is_integer() and abs(p[0]) <= _LARGEST_WHOLE_POWER
        if is_whole and p[0] >= 0:
            n = int(p[0])
            terms = (scaled(comb(n, k), _whole_power(tape, x, n - k)) for k in range(n + 1))
            return self._compose(terms, _change(base))
        if is_whole:
            value = _whole_power(tape, tape.call("div", ONE, x), -int(p[0]))
        else:
            value = tape.call("sqrt", x) if p[0] == 0.5 else tape.call("pow", x, p)
        return self._compose((tape.times(value, c) for c in _binomials(tape, p)), self._relative(base, x))

    def _column_power(self, x: Value, p: Value) -> Iterator[Value]:
        """x^p where p may be whole on some rows: there the series ends, even at x = 0."""
        tape = self.tape
        for k, binomial in enumerate(_binomials(tape, p)):
            lowered = tape.add(p, (-k, 0))
            lowered = tape.dot([(1.0, lowered, ONE), (-1.0, lowered, tape.call("is_zero", binomial))])
            yield tape.times(binomial, tape.call("pow", x, lowered))

    def _relative(self, jet: Jet, value: Value) -> Jet:
        """δ/value, whose powers stay in range where those of 1/value would not."""
        return self.times(_change(jet), {0: self.tape.call("div", ONE, value)})

    def _compose(
        self, coefficients: Iterable[Value], change: Jet, extra: Iterable[tuple[float, Jet, Jet]] = ()
    ) -> Jet:
        products = list(extra)
        power = UNIT
        for coefficient in coefficients:
            products.append((1.0, {0: coefficient}, power))
            power = self.times(power, change)
            if not power:
                break
        return self.dot(products)


def _whole_power(tape: JetTape, x: Value, exponent: int) -> Value:
    if exponent == 0:
        return ONE
    # A node of its own: the powers of x's numerical factor alone might overflow.
    x = x if 0.01 < abs(x[0]) < 100 and exponent < 32 else tape.call("sum", x)
    root = _whole_power(tape, x, exponent // 2)
    square = tape.times(root, root)
    return tape.times(square, x) if exponent % 2 else square


def _binomials(tape: JetTape, exponent: Value) -> Iterator[Value]:
    """The series of (1 + t)^exponent."""
    coefficient = ONE
    for k in count():
        yield coefficient
        coefficient = scaled(1 / (k + 1), tape.times(coefficient, tape.add(exponent, (-k, 0))))


def _value(jet: Jet) -> Value:
    return jet.get(0, ZERO)


def _change(jet: Jet) -> Jet:
    return {key: value for key, value in jet.items() if key}
