"""A small regression for JAX, whose likelihood each test supplies, and the same quantities in NumPy."""

from types import SimpleNamespace

import numpy as np
import pytest

import poisson_fem as pf

jnp = pytest.importorskip("jax.numpy")

_rng, ROWS = np.random.default_rng(0), 12
DATA = {
    "X": _rng.normal(size=(ROWS, 3)),
    "y": _rng.normal(size=ROWS),
    "b": np.arange(ROWS) % 2 == 0,
    "k": _rng.poisson(2, ROWS),
    "g": np.arange(ROWS) % 3,
    "t": _rng.gamma(2, size=ROWS),
}
DATA |= {"zeros": DATA["t"] * DATA["b"], "gaps": np.where(DATA["b"], DATA["y"], np.nan)}

# s, then w. A translation checks itself near zero, so these are further out.
POINTS = np.array([[0.7, 1.5, -2.0, 0.4], [-1.1, -3.0, 0.5, 2.5]])
FAR = np.array([[0.3, 400.0, -700.0, 300.0]])


def _named(s, w, row, exp):
    return SimpleNamespace(s=s, w=w, e=row["X"] @ w, scale=exp(s), **row)


def translated(likelihood):
    """`likelihood` takes a namespace of s, w, e = X·w, scale = exp(s), and the columns."""

    def of_row(p, row):
        return likelihood(_named(p["s"], p["w"], row, jnp.exp))

    return pf.Problem.from_jax(None, of_row, {"w": jnp.zeros(3), "s": 0.0}, DATA)


def assert_matches(problem, expected, points=POINTS):
    """`expected` is the likelihood in NumPy, on all rows at once. Its gradient is by central differences."""

    def losses(x):
        with np.errstate(all="ignore"):
            return -expected(_named(x[0], x[1:], DATA, np.exp))

    for x in points:
        np.testing.assert_allclose(problem.row_losses(x[None])[0], losses(x), rtol=1e-10, atol=1e-12)
        slopes = np.transpose([(losses(x + h) - losses(x - h)) / 2e-5 for h in 1e-5 * np.eye(4)])
        floor = 1e-7 + 1e-10 * abs(losses(x)).max()
        np.testing.assert_allclose(problem.row_gradients(x[None])[0], slopes, rtol=1e-6, atol=floor)
