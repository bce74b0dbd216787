"""The bias in a posterior variance to 1%: a whole `poisson-fem solve` process against chains, on one core.

BlackJAX has a gradient written by hand and blocks of chains that stay in the cache. Its compilation, its
burn-in and ρ's own mean and variance are free. Its time is scaled from the standard error that it reached to
a standard error of 1% of the bias. Both answers are held to the chain's exact law.
"""

import tempfile
from collections.abc import Callable
from pathlib import Path

import blackjax
import jax
import numpy as np
from numpy.polynomial.polynomial import polyval

import poisson_fem as pf
from benchmarks.inputs import document, wells, written
from benchmarks.timing import best_of
from poisson_fem.arrays import Floats

ETA, SHARE = 0.024, 0.01
BLOCKS, CHAINS, STEPS = 2, 512, 8000


def with_blackjax(keys: dict, starts: Floats, centre: float) -> Callable[[], Floats]:
    """Each chain's time average of (a − centre)²."""
    jax.config.update("jax_enable_x64", True)
    signs, size = 1 - 2 * keys["data"]["switched"], keys["batch_size"]
    table, n = jax.numpy.column_stack([signs, signs * keys["data"]["dist"] / 100]), len(signs)

    def gradient(x, rows):
        weights = 1 / (1 + jax.numpy.exp(-x[0] * rows[..., 0] - x[1] * rows[..., 1]))
        return -x / 25 - n / size * (weights[..., None] * rows).sum(axis=0).T

    sgld = blackjax.sgld(gradient)

    def step(carry, pair):
        x, total = carry
        rows = table[(jax.random.uniform(pair[0], (size, CHAINS), "float32") * n).astype("int32")]
        x = sgld.step(pair[1], x, rows, ETA / n)
        return (x, total + (x[0] - centre) ** 2), None

    def block(given):
        key, x = given
        return jax.lax.scan(step, (x, 0 * x[0]), jax.random.split(key, (STEPS, 2)))[0][1] / STEPS

    blocks = starts.reshape(BLOCKS, CHAINS, 2).swapaxes(1, 2)
    chains = jax.jit(lambda key: jax.lax.map(block, (jax.random.split(key, BLOCKS), blocks)))
    return lambda: np.asarray(chains(jax.random.key(1))).ravel()


def with_ours(path: Path) -> tuple[float, float]:
    """The variance of a under ρ, and its bias."""
    terms = document("solve", path, "--order", 2, "--observe", "a", "--observe", "a**2")["coefficients"]
    unbiased, biased = (polyval(eta, terms["a**2"]) - polyval(eta, terms["a"]) ** 2 for eta in (0, ETA))
    return unbiased, biased - unbiased


def run() -> list[dict]:
    name, keys = wells()
    problem = pf.Problem(**keys)
    law = pf.exact_law(problem, ETA)
    centre = law.expect("a")
    starts = pf.sample(problem, ETA, chains=BLOCKS * CHAINS, steps=100, thin=100).draws[:, 0]
    with tempfile.TemporaryDirectory() as folder:
        path = written(keys, Path(folder, "wells.toml"))
        timings = best_of({"ours": lambda: with_ours(path), "peer": with_blackjax(keys, starts, centre)})
    (ours, (unbiased, bias)), (peer, variances) = timings["ours"], timings["peer"]
    exact, error = law.expect("a**2") - centre**2 - unbiased, variances.std() / np.sqrt(len(variances))
    np.testing.assert_allclose(bias, exact, rtol=SHARE / 10)
    np.testing.assert_allclose(variances.mean() - unbiased, exact, atol=4.5 * error)
    peer *= (error / (SHARE * exact)) ** 2
    work = f"{name}: the bias in the variance of a at η = {ETA}"
    seconds = {"ours_seconds": ours, "peer_seconds": peer}
    return [{"work": work, "against": "BlackJAX", **seconds, "ratio": peer / ours, "target": 1000}]
