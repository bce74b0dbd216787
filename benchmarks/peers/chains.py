"""The four workloads, and SGLD on them as an expert in each of four other tools would write it.

A peer takes (workload, starts, steps) and gives a function that runs the chains and returns each chain's
time average of the first parameter. That is less than `sample` computes, and it does no burn-in.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numba
import numpy as np

from poisson_fem.arrays import Floats
from poisson_fem.problem.problem import Problem

Runner = Callable[[], Floats]


class Workload(NamedTuple):
    """`table` is what the peers read. For logistic regression it holds label × features."""

    name: str
    kind: str
    problem: Problem
    eta: float
    table: Floats


def double_well() -> Workload:
    problem = Problem(["x"], "(x**2 - 1)**2/4 + x/10", beta=4)
    return Workload("W1: double well", "well", problem, 0.05, np.zeros((1, 1)))


def logistic(name: str, d: int, rows: int, batch_size: int, eta: float) -> Workload:
    random = np.random.default_rng(0)
    features = random.standard_normal((rows, d))
    labels = np.where(random.logistic(size=rows) < features.sum(axis=1) / math.sqrt(d), 1.0, -1.0)
    problem = Problem(
        [f"w{i}" for i in range(d)],
        log_likelihood=f"-softplus(-y*({' + '.join(f'w{i}*z{i}' for i in range(d))}))",
        log_prior=f"-({' + '.join(f'w{i}**2' for i in range(d))})/2",
        data={"y": labels} | {f"z{i}": features[:, i] for i in range(d)},
        batch_size=batch_size,
    )
    return Workload(name, "logistic", problem, eta, labels[:, None] * features)


def mixture() -> Workload:
    random = np.random.default_rng(0)
    z = random.integers(2, size=100) + math.sqrt(2) * random.standard_normal(100)
    problem = Problem(
        ["s", "t"],
        log_likelihood="logaddexp(-(z - s)**2/4, -(z - s - t)**2/4)",
        log_prior="-s**2/20 - t**2/2",
        data={"z": z},
        batch_size=1,
    )
    return Workload("W3: mixture", "mixture", problem, 0.2, z[:, None])


def _gradient(xp: Any, work: Workload, x: Any, rows: Any) -> Any:
    """By hand, for x (d, chains) and a batch of rows (b, chains, columns)."""
    n = len(work.table)
    if work.kind == "well":
        return x * (x * x - 1) + 0.1
    if work.kind == "logistic":
        weights = 1 / (1 + xp.exp(xp.einsum("bcd,cd->bc", rows, x.T)))
        return x / n - xp.einsum("bc,bcd->cd", weights, rows).T / len(rows)
    first = x[0] - rows[0, :, 0]
    second = 1 / (1 + xp.exp(x[1] * (2 * first + x[1]) / 4))
    return xp.stack([(first + second * x[1]) / 2 + x[0] / (10 * n), second * (first + x[1]) / 2 + x[1] / n])


def with_numpy(work: Workload, starts: Floats, steps: int) -> Runner:
    scale, size = math.sqrt(2 * work.eta / work.problem.beta), work.problem.batch_size

    def run() -> Floats:
        random = np.random.Generator(np.random.SFC64(1))
        means = []
        # Blocks of chains whose batches stay in the cache.
        for block in np.array_split(starts, math.ceil(starts.size * (size or 1) / 2**16)):
            x, total, noise = block.T.copy(), np.zeros(len(block)), np.empty(block.T.shape)
            for _ in range(steps):
                rows = size and work.table.take(random.integers(len(work.table), size=(size, len(block))), 0)
                x -= work.eta * _gradient(np, work, x, rows)
                x += np.multiply(random.standard_normal(out=noise), scale, out=noise)
                total += x[0]
            means.append(total / steps)
        return np.concatenate(means)

    return run


def row_loops(d: int, size: int) -> tuple[Callable, Callable]:
    """Numba's margins = batch·w, and total += weights·batch. Four rows at a time are twice as fast as one."""
    jit, grouped = numba.njit(fastmath=True, error_model="numpy", inline="always"), size // 4 * 4 * (d > 4)

    @jit
    def predict(table: Floats, rows: Any, w: Floats, margins: Floats) -> None:
        for k in range(0, grouped, 4):
            p, q, r, s = rows[k], rows[k + 1], rows[k + 2], rows[k + 3]
            a = b = c = e = 0.0
            for i in range(d):
                a, b = a + w[i] * table[p, i], b + w[i] * table[q, i]
                c, e = c + w[i] * table[r, i], e + w[i] * table[s, i]
            margins[k], margins[k + 1], margins[k + 2], margins[k + 3] = a, b, c, e
        for k in range(grouped, size):
            a = 0.0
            for i in range(d):
                a += w[i] * table[rows[k], i]
            margins[k] = a

    @jit
    def pull_back(table: Floats, rows: Any, weights: Floats, total: Floats) -> None:
        for k in range(0, grouped, 4):
            p, q, r, s = rows[k], rows[k + 1], rows[k + 2], rows[k + 3]
            a, b, c, e = weights[k], weights[k + 1], weights[k + 2], weights[k + 3]
            for i in range(d):
                total[i] += a * table[p, i] + b * table[q, i] + c * table[r, i] + e * table[s, i]
        for k in range(grouped, size):
            for i in range(d):
                total[i] += weights[k] * table[rows[k], i]

    return predict, pull_back


def with_numba(work: Workload, starts: Floats, steps: int) -> Runner:
    """Sizes are compile-time constants. Many chains go side by side, which hides each one's latency."""
    eta, scale = work.eta, math.sqrt(2 * work.eta / work.problem.beta)
    (n, d), size = (len(work.table), work.problem.dimension), work.problem.batch_size or 1
    jit = numba.njit(fastmath=True, error_model="numpy")

    @jit
    def well(random: Any, table: Floats, x: Floats, total: Floats) -> None:
        if len(x) == 1:
            position, running = x[0, 0], 0.0
            for _ in range(steps):
                position += scale * random.standard_normal() - eta * (position * (position**2 - 1) + 0.1)
                running += position
            total[0] = running
            return
        for _ in range(steps):
            for c in range(len(x)):
                x[c, 0] += scale * random.standard_normal() - eta * (x[c, 0] * (x[c, 0] ** 2 - 1) + 0.1)
                total[c] += x[c, 0]

    predict, pull_back = row_loops(d, size)

    @jit
    def regression(random: Any, table: Floats, x: Floats, total: Floats) -> None:
        rows, weights = np.empty(size, np.uint64), np.empty(size)
        for c in range(len(x)):
            w = x[c].copy()
            for _ in range(steps):
                for k in range(size):
                    rows[k] = random.random() * n
                predict(table, rows, w, weights)
                for k in range(size):
                    weights[k] = eta / size / (1 + math.exp(weights[k]))
                for i in range(d):
                    w[i] += scale * random.standard_normal() - eta / n * w[i]
                pull_back(table, rows, weights, w)
                total[c] += w[0]

    @jit
    def mix(random: Any, table: Floats, x: Floats, total: Floats) -> None:
        for _ in range(steps):
            for c in range(len(x)):
                s, t = x[c, 0], x[c, 1]
                first = s - table[np.uint64(random.random() * n), 0]
                second = 1 / (1 + math.exp(t * (2 * first + t) / 4))
                x[c, 0] += scale * random.standard_normal() - eta * ((first + second * t) / 2 + s / (10 * n))
                x[c, 1] += scale * random.standard_normal() - eta * (second * (first + t) / 2 + t / n)
                total[c] += x[c, 0]

    def run() -> Floats:
        total = np.zeros(len(starts))
        kernel = {"well": well, "logistic": regression, "mixture": mix}[work.kind]
        kernel(np.random.Generator(np.random.SFC64(1)), work.table, starts.copy(), total)
        return total / steps

    return run


def _scanned(work: Workload, starts: Floats, steps: int, move: Callable[[Any, Any, Any], Any]) -> Runner:
    """One compiled scan of x' = move(key, x, rows), for each cache-sized block of chains in turn."""
    import jax

    jax.config.update("jax_enable_x64", True)
    size, table = work.problem.batch_size, jax.numpy.asarray(work.table)
    count = 2 ** max(0, math.ceil(math.log2(starts.size * (size or 1) / 2**16)))
    blocks = starts.reshape(count, -1, starts.shape[1]).swapaxes(1, 2)

    def step(carry: tuple, keys: Any) -> tuple:
        x, total = carry
        rows = size and table[(jax.random.uniform(keys[0], (size, x.shape[1])) * len(table)).astype("int32")]
        x = move(keys[1], x, rows)
        return (x, total + x[0]), None

    def chains(given: tuple) -> Any:
        key, x = given
        return jax.lax.scan(step, (x, 0 * x[0]), jax.random.split(key, (steps, 2)))[0][1] / steps

    run = jax.jit(lambda key: jax.lax.map(chains, (jax.random.split(key, count), blocks)))
    return lambda: np.asarray(run(jax.random.key(1))).ravel()


def with_jax(work: Workload, starts: Floats, steps: int) -> Runner:
    import jax

    def move(key: Any, x: Any, rows: Any) -> Any:
        noise = math.sqrt(2 * work.eta / work.problem.beta) * jax.random.normal(key, x.shape)
        return x - work.eta * _gradient(jax.numpy, work, x, rows) + noise

    return _scanned(work, starts, steps, move)


def with_blackjax(work: Workload, starts: Floats, steps: int) -> Runner:
    """A block of chains is one position, so that one key serves them all."""
    import blackjax
    import jax

    beta = work.problem.beta
    sgld = blackjax.sgld(lambda x, rows: -beta * _gradient(jax.numpy, work, x, rows))
    return _scanned(work, starts, steps, lambda key, x, rows: sgld.step(key, x, rows, work.eta / beta))


PEERS = {"BlackJAX": with_blackjax, "JAX": with_jax, "NumPy": with_numpy, "plain Numba": with_numba}
