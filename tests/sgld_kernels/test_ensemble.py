"""Paths, random streams and batches, read back from chains whose steps reveal them."""

import math

import mpmath
import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg, optimize, special, stats

from sgld_kernels.chain import ensemble
from sgld_kernels.chain.ensemble import Diverged, Ensemble, Tally
from sgld_kernels.expression.graph import ZERO, column, parameter
from sgld_kernels.expression.table import F
from sgld_kernels.simd import streams

x, y, z = map(parameter, range(3))
u, v, w = map(column, "uvw")
COLD = 1e300  # a β at which the noise vanishes


def increments(loss, dimension, chains, steps, **keys):
    run = Ensemble(loss, np.zeros((chains, dimension)), eta=1, **{"seed": 0, "width": 8} | keys)
    return np.diff(run.advance([steps], thin=1).draws, axis=1, prepend=0)


def test_normals_are_box_muller_on_xoshiro():
    def words(a, b, c, d):
        """xoshiro256++, as Blackman and Vigna define it."""
        while True:
            total = (a + d) % 2**64
            yield (((total << 23) | (total >> 41)) + a) % 2**64
            shifted = (b << 17) % 2**64
            c, d = c ^ a, d ^ b
            b, a, c, d = b ^ c, a ^ d, c ^ shifted, ((d << 45) | (d >> 19)) % 2**64

    assert next(words(1, 2, 3, 4)) == 41943041
    stream, expected = words(*map(int, streams.seeded(0, 3)[:4, 2])), []
    for _ in range(200):
        first, second = next(stream), next(stream)
        radius = (-1) ** (second >> 63) * math.sqrt(-2 * math.log((first % 2**52 + 0.5) / 2**52))
        angle = math.pi * (second % 2**52 / 2**52 - 0.5)
        expected += [radius * math.cos(angle), radius * math.sin(angle)]
    np.testing.assert_allclose(increments(ZERO, 1, 3, 400, beta=2)[2, :, 0], expected, atol=1e-12)


def test_normals_are_standard_and_independent():
    normals = increments(ZERO, 1, 1000, 1000, beta=2)[..., 0]
    assert stats.chisquare(np.histogram(special.ndtr(normals), 500, (0, 1))[0]).pvalue > 1e-3
    assert (
        stats.binomtest(int((np.abs(normals) > 3.5).sum()), normals.size, 2 * special.ndtr(-3.5)).pvalue
        > 1e-3
    )
    for values in (normals, (normals**2 - 1) / math.sqrt(2)):
        for products in (values[1:] * values[:-1], values[:, 1:] * values[:, :-1]):
            assert abs(products.mean()) < 4e-3


def batch_sums(columns, size, replace, chains=200, steps=100):
    keys = {"columns": "uvw", "table": np.stack(columns, axis=1), "batch_size": size, "replace": replace}
    loss = x * u + y * v + z * w
    found = increments(loss, 3, chains, steps, beta=COLD, **keys)
    return np.rint(-size * found).reshape(-1, 3)


@pytest.mark.parametrize("replace", [True, False])
@pytest.mark.parametrize("rows", [7, 5000, 100_003])
def test_pairs_of_rows_are_uniform(rows, replace):
    index = np.arange(rows, dtype=float)
    total, squares, _ = batch_sums([index, index**2, index], 2, replace).T
    gap = np.sqrt(2 * squares - total**2)
    low, high = (total - gap) / 2, (total + gap) / 2
    assert (low == np.rint(low)).all() and low.min() >= 0 and high.max() < rows
    assert replace or (low < high).all()
    sizes = np.bincount((index * 7 // rows).astype(int))
    chances = np.triu(2 * np.outer(sizes, sizes), 1) + np.diag(sizes * (sizes - (not replace)))
    counts = np.bincount((low * 7 // rows * 7 + high * 7 // rows).astype(int), minlength=49)
    possible = chances.ravel() > 0
    assert (
        stats.chisquare(counts[possible], chances.ravel()[possible] * len(low) / chances.sum()).pvalue > 1e-4
    )


@given(st.integers(3, 90), st.data())
def test_a_batch_without_replacement_repeats_no_row(rows, data):
    size = data.draw(st.integers(2, rows - 1))
    masks = [np.where(np.arange(rows) // 30 == k, 2.0 ** (np.arange(rows) % 30), 0) for k in range(3)]
    sums = batch_sums(masks, size, False, chains=9, steps=5).astype(np.int64)
    assert (np.bitwise_count(sums).sum(axis=1) == size).all()


@pytest.mark.parametrize(("rows", "size"), [(20_000, 15_000), (300_000, 200)])
def test_large_batches_have_the_hypergeometric_variance(rows, size):
    marked = (np.arange(rows) >= rows // 2).astype(float)
    counts = batch_sums([marked] * 3, size, False, chains=40, steps=50)[:, 0]
    law = stats.hypergeom(rows, rows // 2, size)
    assert abs(counts.mean() - law.mean()) < 4 * law.std() / math.sqrt(len(counts))
    assert counts.var() == pytest.approx(law.var(), rel=4 * math.sqrt(2 / len(counts)))


def regression(chains, **keys):
    table = np.random.default_rng(0).standard_normal((37, 3))
    loss = F.softplus(w * (x * u + y * v)) + (x * x + y * y) / 2
    keys = {"eta": 0.1, "beta": 5, "seed": 3, "columns": "uvw", "table": table} | keys
    return Ensemble(loss, np.ones((chains, 2)), observables=[x * y], **keys)


@pytest.mark.parametrize("keys", [{"batch_size": 11}, {"batch_size": 21, "replace": False}, {}])
def test_a_path_does_not_depend_on_the_lane_width(keys):
    single = regression(1, **keys).advance([30], thin=1).draws
    narrow, wide = (regression(n, width=k, **keys).advance([30], thin=1).draws for n, k in ((5, 2), (40, 16)))
    assert (single == narrow[:1]).all() and (narrow == wide[:5]).all()


def test_a_record_does_not_depend_on_threads_or_slices(monkeypatch):
    def record():
        tally = Tally(np.array([[-1.0, 1.0], [-0.5, 2.0]]), 5, 4, 3)
        return regression(70, batch_size=11, width=16).advance([20, 1, 33], 2, tally)

    whole = record()
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", 3)
    monkeypatch.setattr(ensemble, "_THREAD_WORK", 1)
    for work in (1e3, 1e5):
        monkeypatch.setattr(ensemble, "_SLICE_WORK", work)
        for name, value in vars(record()).items():
            np.testing.assert_array_equal(value, getattr(whole, name))


def test_sums_and_counts_are_those_of_the_draws():
    tally = Tally(np.array([[-1.0, 1.0], [-0.5, 2.0]]), 5, 4, 3)
    record = regression(70, batch_size=11, width=16).advance([20, 34], 1, tally)
    products = record.draws.prod(axis=2)
    np.testing.assert_allclose(record.means[1, 2], products[:, 20:].mean(axis=1), atol=1e-14)
    np.testing.assert_allclose(record.variances[0, 1], record.draws[:, :20, 1].var(axis=1), atol=1e-14)
    np.testing.assert_array_equal(record.snapshots[1, 2], products[:, 19])
    group = record.draws[1::4, 2::3].reshape(-1, 2)
    np.testing.assert_array_equal(record.counts[1, 1:-1, 1:-1], np.histogram2d(*group.T, 5, tally.ranges)[0])
    assert record.counts.sum() == 70 * 18


@pytest.mark.parametrize("eta", [0.1, 300.0])
def test_the_implicit_step_solves_its_equation(eta):
    """At the large step, undamped Newton would cycle. The reference is MINPACK's root."""
    table = 3 * np.random.default_rng(0).standard_normal((5, 2))
    starts = 5 * np.random.default_rng(1).standard_normal((11, 2))

    def moved(loss, chains):
        keys = {"eta": eta, "beta": 50, "seed": 0, "columns": "uv", "table": table, "width": 8}
        run = Ensemble(loss, starts[:chains], scheme="implicit-euler", **keys)
        return run.advance([1], thin=1).draws[:, 0]

    def residual(point, target):
        return point + eta * np.tanh(table @ point) @ table / 5 - target

    loss = F.log(F.cosh(x * u + y * v))
    ends, targets = moved(loss, 11), moved(ZERO, 11)
    for end, target in zip(ends, targets, strict=True):
        np.testing.assert_allclose(end, optimize.root(residual, end, target, tol=1e-15).x, rtol=0, atol=1e-13)
    assert (moved(loss, 2) == ends[:2]).all()


def test_divergence_gives_the_last_finite_point():
    starts = np.array([[0.0], [2.0], [0.0]])
    with pytest.raises(Diverged) as lost:
        Ensemble(x**4 / 4, starts, eta=1, beta=COLD, seed=0).advance([100])
    position, steps = 2.0, 1
    while abs(position) < 1e103:
        position, steps = position - position**3, steps + 1
    assert (lost.value.chain, lost.value.step) == (1, steps)
    assert lost.value.position[0] == pytest.approx(position)


@pytest.mark.parametrize("chains", [1, 8])
def test_a_long_loss_on_data_takes_the_plain_gradient_step(chains):
    """Its functions are compiled out of line, and the logarithm holds only data."""
    table, k = np.random.default_rng(0).uniform(1, 2, (75, 2)), np.arange(1, 51)[:, None]
    loss = sum(F.cos(j * x * F.log(u)) for j in range(1, 51)) + F.softplus(x * v) * F.exp(x)
    run = Ensemble(loss, np.full((chains, 1), 0.3), eta=1, beta=COLD, seed=0, columns="uv", table=table)
    rates, margins = k * np.log(table[:, 0]), 0.3 * table[:, 1]
    slopes = math.exp(0.3) * (np.logaddexp(0, margins) + table[:, 1] * special.expit(margins))
    slopes -= (rates * np.sin(0.3 * rates)).sum(axis=0)
    np.testing.assert_allclose(run.advance([1], thin=1).draws, 0.3 - slopes.mean(), rtol=1e-12)


@pytest.mark.parametrize("size", [None, 1])
@pytest.mark.parametrize("dimension", [1, 2, 3, 5])
def test_a_path_does_not_depend_on_where_the_random_numbers_are_cut(dimension, size):
    """They are made in stretches whose length follows the width, and a call may end inside a pair."""
    symbols, table = list(map(parameter, range(dimension))), np.arange(7.0)[:, None]
    loss = F.softplus(u * sum(symbols)) + sum(each**4 for each in symbols) / 20

    def path(chains, lengths):
        keys = {"eta": 0.1, "beta": 5, "seed": 3, "columns": "u", "table": table, "batch_size": size}
        run = Ensemble(loss, np.ones((chains, dimension)), **keys)
        return np.concatenate([run.advance([length], thin=1).draws[0] for length in lengths])

    assert (path(1, [1, 2, 131, 66]) == path(64, [200])).all()
    assert (path(1, [200]) == path(64, [33, 1, 166])).all()


@pytest.mark.parametrize(
    "loss",
    [
        lambda f, x, y, u: (x * x - 1) ** 2 / 4 + x * y,
        lambda f, x, y, u: 3 * x,
        lambda f, x, y, u: f.exp(x * y) * y - 2 * f.sin(y),
        lambda f, x, y, u: f.log1p(f.exp(u * x)) * y,
    ],
)
def test_an_euler_step_is_the_gradient_step_of_mpmath(loss):
    start, keys = np.array([0.7, -1.3]), {"columns": "u", "table": np.array([[1.0], [3.0]])}
    run = Ensemble(loss(F, x, y, u), start[None], eta=0.3, beta=COLD, seed=0, **keys)

    def mean(a, b):
        return sum(loss(mpmath, a, b, row) for row in (1, 3)) / 2

    slopes = np.array([mpmath.diff(mean, start, order) for order in ((1, 0), (0, 1))], float)
    np.testing.assert_allclose(run.advance([1], thin=1).draws[0, 0], start - 0.3 * slopes, rtol=1e-14)


@pytest.mark.parametrize(("scheme", "d"), [("euler", 2), ("euler", 11), ("heun", 5), ("implicit-euler", 5)])
def test_a_preconditioned_chain_on_a_gaussian_has_the_closed_form(scheme, d):
    """It is X' = A X + sqrt(2η/β) N ξ, path by path, and its covariance solves Lyapunov's equation."""
    rng, eta, beta, eye = np.random.default_rng(d), 0.4, 3.0, np.eye(d)
    axes = rng.normal(size=(d, d))
    root = np.linalg.solve(axes, eye + rng.normal(size=(d, d)) / (5 * math.sqrt(d)))
    loss = sum(sum(a * parameter(i) for i, a in enumerate(axis)) ** 2 / 2 for axis in axes)
    pull = eta * root @ root.T @ axes.T @ axes
    decay, noise = {
        "euler": (eye - pull, root),
        "heun": (eye - pull + pull @ pull / 2, (eye - pull / 2) @ root),
        "implicit-euler": (np.linalg.inv(eye + pull), np.linalg.solve(eye + pull, root)),
    }[scheme]
    noise, starts = noise * math.sqrt(2 * eta / beta), rng.normal(size=(4000, d))
    run = Ensemble(loss, starts, eta=eta, beta=beta, seed=0, scheme=scheme, root=root, width=8)
    draws, normals = run.advance([50], thin=1).draws, increments(ZERO, d, 4000, 1, beta=2)[:, 0]
    np.testing.assert_allclose(draws[:, 0], starts @ decay.T + normals @ noise.T, atol=1e-9)
    exact = linalg.solve_discrete_lyapunov(decay, noise @ noise.T)
    white = np.linalg.solve(np.linalg.cholesky(exact), draws[:, -1].T)
    assert abs(np.cov(white) - eye).max() < 4 * math.sqrt(2 / 4000)
