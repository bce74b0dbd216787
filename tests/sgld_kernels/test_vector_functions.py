"""The vector functions against NumPy and SciPy, and their slopes against mpmath."""

import mpmath
import numpy as np
import pytest
import sympy
from scipy import special

from sgld_kernels import derivatives
from sgld_kernels.chain.evaluation import evaluated
from sgld_kernels.chain.program import Program
from sgld_kernels.functions import KINKED, SMOOTH
from sgld_kernels.graph import listing
from sgld_kernels.simd.elementary import power
from sgld_kernels.simd.lanes import compiled
from sgld_kernels.simd.special import FUNCTIONS

WIDTH = 4


def on_right(function):
    return lambda t: np.where(t < 0, np.nan, function(np.abs(t)))


IN_NUMPY = "exp expm1 log log1p sin cos tan atan sinh cosh tanh asinh"
UNARY = {name: getattr(np, name) for name in IN_NUMPY.split()}
UNARY |= {
    "erf": special.erf,
    "erfc": special.erfc,
    "lgamma": on_right(special.gammaln),
    "digamma": on_right(special.digamma),
    "trigamma": on_right(lambda t: special.polygamma(1, t)),
    "sigmoid": special.expit,
    "softplus": lambda t: np.logaddexp(0, t),
    "step": lambda t: np.heaviside(t, 0.5),
}
BINARY = {"logaddexp": np.logaddexp, "max": np.maximum, "pow": np.power}
EXPONENTS = (-3, 2, 7, 0.5, -0.5, 2.5, 0.3, -1.7, 1000)


def table_of(write, inputs, count):
    """The `count` results of write(lanes, inputs' memory) at each column of `inputs`."""
    size = inputs.shape[1]
    padded = np.ascontiguousarray(np.pad(inputs, ((0, 0), (0, -size % WIDTH))))
    results = np.empty((count, padded.shape[1]))

    def loop(lanes, arguments):
        source, target, stride = arguments
        for block in lanes.range(0, stride / WIDTH):
            for i, value in enumerate(write(lanes, source.view(block * WIDTH, WIDTH, stride))):
                target.view(block * WIDTH, WIDTH, stride)[i] = value

    compiled(loop, WIDTH)((padded, results, padded.shape[1]))
    return results[:, :size]


@pytest.fixture(scope="module")
def values():
    random = np.random.default_rng(0)
    sizes = [
        10 ** random.uniform(-300, 308, 2000),
        10 ** random.uniform(-9, 7, 4000),
        random.uniform(0, 40, 4000),
    ]
    sizes += [
        random.uniform(690, 760, 500),
        np.arange(1, 200) * np.pi / 2,
        np.arange(5),
        [np.inf, np.nan, 1.7e308],
    ]
    a = np.concatenate([*sizes, -np.concatenate(sizes), [0.0]])
    edges = np.meshgrid(*[[0, 1, -1, 2, -2, 3, 0.5, -0.5, np.inf, -np.inf, np.nan]] * 2)
    a, b = np.append(a, edges[0]), np.append(random.permutation(a), edges[1])

    def write(lanes, given):
        unary = [FUNCTIONS[name](given[0]) for name in UNARY]
        binary = [FUNCTIONS[name](given[0], given[1]) for name in BINARY]
        return [*unary, *binary, *(power(given[0], exponent) for exponent in EXPONENTS)]

    names = [*UNARY, *BINARY, *EXPONENTS]
    return a, b, dict(zip(names, table_of(write, np.stack([a, b]), len(names)), strict=True))


def test_every_function_is_covered():
    assert set(SMOOTH | KINKED) <= set(UNARY | BINARY)


@pytest.mark.parametrize("name", UNARY)
def test_a_function_over_its_whole_range(values, name):
    a, _, found = values
    with np.errstate(all="ignore"):
        expected = UNARY[name](a)
    # SciPy's erfc loses t²·ε. The gamma functions have zeros, near which only absolute accuracy is kept.
    rtol = 1e-13 if name == "erfc" else 2e-15
    atol = 2e-15 if name in ("lgamma", "digamma") else 3e-308
    np.testing.assert_allclose(found[name], expected, rtol=rtol, atol=atol)


@pytest.mark.parametrize("name", [*BINARY, *EXPONENTS])
def test_a_function_of_two_arguments(values, name):
    a, b, found = values
    with np.errstate(all="ignore"):
        expected = BINARY[name](a, b) if name in BINARY else np.power(a, np.full_like(a, name))
    # A power is exp(b·log a), whose exponent may reach 709. That of −∞ is left undefined unless it is whole.
    used = ~(np.isneginf(a) & (name not in ("logaddexp", "max")))
    atol = 3e-16 if name == "logaddexp" else 3e-308
    np.testing.assert_allclose(found[name][used], expected[used], rtol=3e-13, atol=atol)


def test_subnormal_arguments_and_results():
    a = np.array([[5e-324, 1e-310, -720.0, -744.0]])
    found = table_of(lambda lanes, given: [FUNCTIONS["log"](given[0]), FUNCTIONS["exp"](given[0])], a, 2)
    np.testing.assert_allclose(found[0, :2], np.log(a[0, :2]), rtol=1e-15)
    np.testing.assert_allclose(found[1, 2:], np.exp(a[0, 2:]), rtol=0, atol=5e-324)


def test_slopes_and_curvatures_match_mpmath():
    exact = {
        "lgamma": mpmath.loggamma,
        "sigmoid": mpmath.sigmoid,
        "softplus": lambda t: mpmath.log1p(mpmath.exp(t)),
        "logaddexp": lambda t: mpmath.log(mpmath.exp(t) + mpmath.exp(t * t)),
        "max": lambda t: max(t, t * t),
        "pow": lambda t: t ** (t * t),
    }
    kinds = SMOOTH | KINKED | {"pow": sympy.Pow}
    symbols = sympy.symbols(f"x:{len(kinds)}")
    pairs = zip(kinds.items(), symbols, strict=True)
    loss = sum(kind(x, x * x) if name in BINARY else kind(x) for (name, kind), x in pairs)
    program = Program(listing([loss], symbols, ()), len(symbols), is_implicit=False)
    roots = program.gradient + derivatives.along_direction(program.graph, program.gradient)
    points = np.array([0.01, 0.7, 1.9, 6.0])

    def write(lanes, given):
        leaves = {"parameter": [given[0]] * len(kinds), "direction": [lanes.constant(1.0)] * len(kinds)}
        return evaluated(lanes, program, roots, leaves)

    found = table_of(write, points[None], len(roots)).reshape(2, len(kinds), -1)
    with mpmath.workdps(40):
        for i, name in enumerate(kinds):
            function = exact.get(name) or getattr(mpmath, name)
            expected = [[float(mpmath.diff(function, t, order)) for t in points] for order in (1, 2)]
            np.testing.assert_allclose(found[:, i], expected, rtol=1e-13, atol=1e-30, err_msg=name)
