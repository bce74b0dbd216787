"""Every function of the table in NumPy, the jets and the chains' vector code, against mpmath.

A new function needs a line in EXACT, unless mpmath has it under the same name.
"""

import mpmath
import numpy as np
import pytest
from mpmath import exp, log, log1p

from poisson_fem import solve
from poisson_fem.expansion.indices import multi_indices
from poisson_fem.expansion.jets.program import Program
from poisson_fem.expansion.jets.recording import Graph
from poisson_fem.problem.problem import Problem
from sgld_kernels.chain.evaluation import evaluated
from sgld_kernels.chain.program import ChainProgram
from sgld_kernels.expression import table
from sgld_kernels.expression.arrays import compute
from sgld_kernels.expression.functions import FUNCTIONS, PRIMITIVES, T, U, across_lanes
from sgld_kernels.expression.graph import number, walk
from sgld_kernels.simd.lanes import compiled

WIDTH = 4

EXACT = {
    "pow": mpmath.power,
    "square": lambda t: t * t,
    "max": max,
    "min": min,
    "abs": abs,
    "relu": lambda t: max(t, 0),
    "exp2": lambda t: 2**t,
    "log2": lambda t: log(t, 2),
    "softplus": lambda t: log1p(exp(t)),
    "logaddexp": lambda a, b: log(exp(a) + exp(b)),
    "log_sigmoid": lambda t: -log1p(exp(-t)),
    "logit": lambda t: log(t / (1 - t)),
    "logcosh": lambda t: log(mpmath.cosh(t)),
    "ndtr": mpmath.ncdf,
    "log_ndtr": lambda t: log(mpmath.ncdf(t)) if t < 0 else log1p(-mpmath.ncdf(-t)),
    "lgamma": mpmath.loggamma,
    "xlogy": lambda a, b: a * log(b),
    "xlog1py": lambda a, b: a * log1p(b),
    "lbeta": lambda a, b: log(mpmath.beta(a, b)),
}
NAMES = list({function.rule: name for name, function in reversed(FUNCTIONS.items())}.values())
NAMES = [name for name in NAMES if name not in ("indicator", "clip")]  # no loss, and of three arguments
PUBLIC = [name for name in PRIMITIVES if name in FUNCTIONS]
UNARY = [name for name in PUBLIC if FUNCTIONS[name].arguments == 1]
EXPONENTS = (-3, 2, 7, 0.5, -0.5, 2.5, 0.3, -1.7, 1000)


def exact(name):
    return EXACT.get(name) or getattr(mpmath, name)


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


def in_numpy(problem, points):
    parts = problem.mean_loss(points), problem.mean_gradient(points), problem.mean_hessian(points)
    return np.array([part.ravel() for part in parts])


def in_jets(problem, points, degree):
    jets, jet = Graph(problem.root, 1).record(degree, is_framed=False)
    program = Program(jets.tape, [jets.derivative(jet, alpha) for alpha in multi_indices(1, degree)])
    return program(np.ones(1), np.empty((0, 1)), np.reshape(points, (-1, 1)))


def in_chains(problems, points):
    """The value and two derivatives of each, at its own row of points."""

    def write(lanes, given):
        for k, problem in enumerate(problems):
            program = ChainProgram(problem.root, (problem.root,), 1, is_implicit=True)
            roots = program.observables + program.gradient + program.hessian_product
            yield from evaluated(
                lanes, program, roots, {"parameter": [given[k]], "direction": [lanes.constant(1.0)]}
            )

    return table_of(write, np.array(points, float), 3 * len(problems)).reshape(len(problems), 3, -1)


def in_mpmath(function, points, degree, digits=20):
    with mpmath.workdps(digits):
        return np.array([list(mpmath.diffs(function, point, degree)) for point in points], float).T


def case(name):
    """A problem that calls the function, the same in mpmath, and points in its domain."""
    is_unary, function = FUNCTIONS[name].arguments == 1, exact(name)
    problem = Problem(["x"], f"{name}(x)" if is_unary else f"{name}(x, x**3/4)", beta=1)
    points = [
        t for t in (0.37, 2.9, 0.81, 1.3) if not is_unary or isinstance(function(mpmath.mpf(t)), mpmath.mpf)
    ]
    return problem, function if is_unary else lambda t: function(t, t**3 / 4), points[:2]


@pytest.fixture(scope="module")
def chains():
    problems, _, points = zip(*map(case, NAMES), strict=True)
    return dict(zip(NAMES, in_chains(problems, points), strict=True))


@pytest.mark.parametrize("name", NAMES)
def test_every_function_in_every_back_end(name, chains):
    problem, function, points = case(name)
    degree = 17 if name in UNARY else 5
    expected = in_mpmath(function, points, degree)
    np.testing.assert_allclose(in_numpy(problem, points), expected[:3], rtol=1e-13, atol=1e-20)
    np.testing.assert_allclose(chains[name], expected[:3], rtol=1e-13, atol=1e-20)
    np.testing.assert_allclose(in_jets(problem, points, degree), expected, rtol=2e-12, atol=1e-20)


def test_a_primitive_of_two_arguments_needs_only_its_entry(monkeypatch):
    monkeypatch.setitem(PRIMITIVES, "angle", None)
    monkeypatch.setitem(FUNCTIONS, "angle", None)
    table.primitive("angle", np.arctan2, table.F.atan(T / U), U / (T * T + U * U), -T / (T * T + U * U))
    problem, points = Problem(["x"], "angle(sin(x), 1 + x**2) + angle(2, x)", beta=1), [0.4, 1.7]
    expected = in_mpmath(lambda t: mpmath.atan2(mpmath.sin(t), 1 + t * t) + mpmath.atan2(2, t), points, 7)
    np.testing.assert_allclose(in_numpy(problem, points), expected[:3], rtol=1e-13)
    np.testing.assert_allclose(in_chains([problem], [points])[0], expected[:3], rtol=1e-13)
    np.testing.assert_allclose(in_jets(problem, points, 7), expected, rtol=1e-12)
    weights = np.exp(-((t := np.linspace(-9, 9, 400)) ** 2) / 2 - np.arctan2(t, 2))
    solution = solve(Problem(["x"], "x**2/2 + angle(x, 2)", beta=1), order=0)
    assert solution.coefficients("x")[0] == pytest.approx(weights @ t / weights.sum(), abs=1e-7)


def test_log_ndtr_far_into_both_tails_and_at_its_seam():
    points = [-1e9, -1e4, -40, -6, -1.5000001, -1.5, -1.47, -1, 0, 8, 35]
    problem = Problem(["x"], "log_ndtr(x)", beta=1)
    expected = in_mpmath(EXACT["log_ndtr"], points, 9, digits=40)
    np.testing.assert_allclose(in_numpy(problem, points), expected[:3], rtol=3e-13)
    np.testing.assert_allclose(in_chains([problem], [points])[0], expected[:3], rtol=3e-13)
    np.testing.assert_allclose(in_jets(problem, points, 9), expected, rtol=1e-10)
    assert in_jets(problem, [-1e150, 1e150], 3).T.tolist() == [pytest.approx([-5e299, 1e150, -1, 0]), [0] * 4]


@pytest.mark.parametrize("name", UNARY)
def test_the_stated_facts_hold(name):
    function, t = PRIMITIVES[name], np.linspace(-4, 4, 160)

    def value(rule):
        node, values = rule if hasattr(rule, "op") else number(rule), {T: t}
        compute(walk(node), values)
        return values[node]

    with np.errstate(all="ignore"):
        t = t[np.isfinite(function.numpy(t))]
    f = function.numpy(t)
    assert function.range[0] < f.min() and f.max() < function.range[1]
    assert (function.monotone * np.diff(f) >= 0).all()
    for factor, rule in function.complements.items():
        np.testing.assert_allclose(value(rule), 1 + factor * f, atol=1e-15)
    if function.exponential:
        weight, exponent = map(value, function.exponential)
        np.testing.assert_allclose(weight * np.exp(exponent), f, rtol=1e-13)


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

    calls = {name: (name, *"ab"[: len(PRIMITIVES[name].slopes)]) for name in [*PUBLIC, "digamma", "step"]}
    calls |= {"trigamma": ("zeta", "a", "two")} | {exponent: ("pow", "a", exponent) for exponent in EXPONENTS}

    def write(lanes, given):
        known = {"a": given[0], "b": given[1], "two": lanes.constant(2.0)}
        return [across_lanes(op, *(known.get(arg, arg) for arg in args)) for op, *args in calls.values()]

    return a, b, dict(zip(calls, table_of(write, np.stack([a, b]), len(calls)), strict=True))


@pytest.mark.parametrize("name", [*UNARY, "digamma", "trigamma", "step"])
def test_a_vector_form_over_its_whole_range(values, name):
    a, _, found = values
    with np.errstate(all="ignore"):
        expected = PRIMITIVES["zeta"].numpy(a, 2) if name == "trigamma" else PRIMITIVES[name].numpy(a)
    # SciPy's normal tails lose t²·ε. The gamma functions have zeros, where only absolute accuracy is kept.
    rtol = {"erfc": 1e-13, "log_ndtr": 3e-13}.get(name, 2e-15)
    atol = 2e-15 if name in ("lgamma", "digamma") else 3e-308
    np.testing.assert_allclose(found[name], expected, rtol=rtol, atol=atol)


@pytest.mark.parametrize("name", ["logaddexp", "max", "pow", *EXPONENTS])
def test_a_vector_form_of_two_arguments(values, name):
    a, b, found = values
    with np.errstate(all="ignore"):
        reference = {"logaddexp": np.logaddexp, "max": np.maximum}.get(name, np.power)
        expected = reference(a, np.full_like(a, name) if name in EXPONENTS else b)
    # A power is exp(b·log a), whose exponent may reach 709. That of −∞ is left undefined unless it is whole.
    used = ~(np.isneginf(a) & (name not in ("logaddexp", "max")))
    atol = 3e-16 if name == "logaddexp" else 3e-308
    np.testing.assert_allclose(found[name][used], expected[used], rtol=3e-13, atol=atol)


def test_subnormal_arguments_and_results():
    a = np.array([[5e-324, 1e-310, -720.0, -744.0]])
    found = table_of(
        lambda lanes, given: [across_lanes("log", given[0]), across_lanes("exp", given[0])], a, 2
    )
    np.testing.assert_allclose(found[0, :2], np.log(a[0, :2]), rtol=1e-15)
    np.testing.assert_allclose(found[1, 2:], np.exp(a[0, 2:]), rtol=0, atol=5e-324)
