"""Control variates, a preconditioner, reshuffling and SGHMC on a logistic workload, in three other tools.

A peer reads its settings from the workload's sampler. It returns each chain's time average of
(w0 − centre)² over the second half of its steps, which tells the samplers apart as a mean would not.
Its control variates keep each row's weight at the control point, where BlackJAX's own compute it again.
"""

import math
from functools import partial
from typing import Any, NamedTuple

import numba
import numpy as np
from scipy.special import expit

from benchmarks.peers.chains import Runner, Workload, row_loops
from poisson_fem.arrays import Floats


class Settings(NamedTuple):
    offsets: Floats | None  # the rows' weights at the control point
    shift: Floats  # what they take from the mean gradient
    root: Floats | None
    epoch: int  # 0 for independent batches
    friction: float  # 0 for SGLD
    refresh: int  # 0 if the momenta are carried on

    @classmethod
    def of(cls, work: Workload) -> "Settings":
        sampler, table = work.problem.sampler, work.table
        offsets = None if sampler.control_point is None else expit(-table @ sampler.control_point)
        shift = np.zeros(table.shape[1]) if offsets is None else offsets @ table / len(table)
        epoch = 0 if sampler.estimator.is_independent else sampler.estimator.epoch
        friction, refresh = (sampler.kernel_options.get(key) or 0 for key in ("friction", "refresh"))
        return cls(offsets, shift, sampler.root, epoch, friction, refresh)


def with_numba(work: Workload, starts: Floats, steps: int, centre: float) -> Runner:
    """Sizes and settings are compile-time constants. The shuffle is Fisher and Yates's, a row at a time."""
    offsets, shift, root, epoch, friction, refresh = Settings.of(work)
    (n, d), size, eta, beta = work.table.shape, work.problem.batch_size, work.eta, work.problem.beta
    is_centred, has_root = offsets is not None, root is not None
    scale = math.sqrt(2 * eta * friction if friction else 2 * eta / beta)
    offsets, root = np.zeros(1) if offsets is None else offsets, np.eye(d) if root is None else root
    transposed = root.T.copy()
    jit = partial(numba.njit, fastmath=True, error_model="numpy")
    predict, pull_back = row_loops(d, size)

    @jit(inline="always")
    def gradient(table: Floats, rows: Any, w: Floats, weights: Floats, slope: Floats) -> None:
        predict(table, rows, w, weights)
        for k in range(size):
            weights[k] = 1 / (1 + math.exp(weights[k])) - (offsets[rows[k]] if is_centred else 0.0)
        for i in range(d):
            slope[i] = 0.0
        pull_back(table, rows, weights, slope)
        for i in range(d):
            slope[i] = w[i] / n - slope[i] / size - shift[i]

    @jit(inline="always")
    def add_product(matrix: Floats, vector: Floats, factor: float, result: Floats) -> None:
        for i in range(d):
            total = 0.0
            for j in range(d):
                total += matrix[i, j] * vector[j]
            result[i] += factor * total

    @jit
    def chains(random: Any, table: Floats, x: Floats, total: Floats) -> None:
        slope, p, rows, weights = np.empty(d), np.empty(d), np.empty(size, np.uint64), np.empty(size)
        order = np.arange(n).astype(np.uint16)
        for c in range(len(x)):
            w, place = x[c].copy(), 0
            for step in range(steps):
                for k in range(size):
                    if epoch:
                        other = np.uint64(place + random.random() * (n - place))
                        rows[k] = order[other]
                        order[other], order[place] = order[place], rows[k]
                        place += 1
                    else:
                        rows[k] = random.random() * n
                place = 0 if place == epoch * size else place
                for i in range(d if refresh or (friction and not step) else 0):
                    p[i] = random.standard_normal()
                for _ in range(refresh - 1 if refresh else 1):
                    gradient(table, rows, w, weights, slope)
                    for i in range(d):
                        noise = scale * random.standard_normal()
                        if friction:
                            w[i] += eta * p[i]
                            p[i] += noise - eta * (friction * p[i] + beta * slope[i])
                        elif has_root:
                            p[i] = noise
                        else:
                            w[i] += noise - eta * slope[i]
                for i in range(d if refresh else 0):
                    w[i] += eta * p[i]
                if has_root:
                    add_product(transposed, slope, -eta, p)
                    add_product(root, p, 1.0, w)
                if step >= steps // 2:
                    total[c] += (w[0] - centre) ** 2

    def run() -> Floats:
        total = np.zeros(len(starts))
        chains(np.random.Generator(np.random.SFC64(1)), work.table, starts.copy(), total)
        return total / (steps // 2)

    return run


def _scanned(work: Workload, starts: Floats, steps: int, centre: float, make_move: Any) -> Runner:
    """One scan of (v, p)' = move(key, v, p, batch), where x = Bv, for each cache-sized block of chains."""
    import jax

    jax.config.update("jax_enable_x64", True)
    xp, (n, d), size = jax.numpy, work.table.shape, work.problem.batch_size
    offsets, shift, root, epoch, _, _ = settings = Settings.of(work)
    root = np.eye(d) if root is None else root
    table, prior = xp.asarray(work.table @ root), root.T @ root / n  # a whitened table spares a product
    count = 2 ** max(0, math.ceil(math.log2(starts.size * size / 2**16)))
    blocks = np.linalg.solve(root, starts.T).T.reshape(count, -1, d).swapaxes(1, 2)

    def gradient(v: Any, batch: tuple) -> Any:
        rows, own = batch
        weights = 1 / (1 + xp.exp(xp.einsum("bcd,cd->bc", rows, v.T))) - own
        pull = v / n if settings.root is None else prior @ v
        return pull - xp.einsum("bc,bcd->cd", weights, rows).T / size - (shift @ root)[:, None]

    move = make_move(gradient, settings)

    def step(state: tuple, given: tuple) -> tuple:
        keys, rows = given
        if not epoch:
            rows = (jax.random.uniform(keys[0], (size, blocks.shape[2])) * n).astype("int32")
        state = move(keys[1], *state, (table[rows], 0.0 if offsets is None else xp.asarray(offsets)[rows]))
        return state, (root[0] @ state[0] - centre) ** 2

    def stretch(state: tuple, key: Any) -> tuple:
        """An epoch, or half of the run. One sort of keys that end in the rows beats `random.permutation`."""
        first, second = jax.random.split(key)
        rows = None
        if epoch:
            order = xp.sort(
                jax.random.bits(first, (blocks.shape[2], n), "uint64") << 16 | xp.arange(n, dtype="uint64")
            )
            rows = (order[:, : epoch * size] & 0xFFFF).astype("int32").T.reshape(epoch, size, -1)
        state, squares = jax.lax.scan(step, state, (jax.random.split(second, (epoch or steps // 2, 2)), rows))
        return state, squares.mean(axis=0)

    def chains(given: tuple) -> Any:
        key, v = given
        keys = jax.random.split(key, 1 + (steps // epoch if epoch else 2))
        means = jax.lax.scan(stretch, (v, jax.random.normal(keys[0], v.shape)), keys[1:])[1]
        return means[len(means) // 2 :].mean(axis=0)

    run = jax.jit(lambda key: jax.lax.map(chains, (jax.random.split(key, count), blocks)))
    return lambda: np.asarray(run(jax.random.key(1))).ravel()


def with_jax(work: Workload, starts: Floats, steps: int, centre: float) -> Runner:
    import jax

    eta, beta = work.eta, work.problem.beta

    def make_move(gradient: Any, settings: Settings) -> Any:
        def update(noise: Any, v: Any, p: Any, batch: tuple) -> tuple:
            if not settings.friction:
                return v - eta * gradient(v, batch) + math.sqrt(2 * eta / beta) * noise, p
            force = settings.friction * p + beta * gradient(v, batch)
            return v + eta * p, p - eta * force + math.sqrt(2 * settings.friction * eta) * noise

        def move(key: Any, v: Any, p: Any, batch: tuple) -> tuple:
            noises = jax.random.normal(key, (settings.refresh or 1, *v.shape))
            if not settings.refresh:
                return update(noises[0], v, p, batch)
            v, p = jax.lax.scan(
                lambda s, noise: (update(noise, *s, batch), None), (v, noises[0]), noises[1:]
            )[0]
            return v + eta * p, p

        return move

    return _scanned(work, starts, steps, centre, make_move)


def with_blackjax(work: Workload, starts: Floats, steps: int, centre: float) -> Runner:
    """A block of chains is one position. Momenta that are carried on take its integrator alone."""
    import blackjax

    eta, beta = work.eta, work.problem.beta

    def make_move(gradient: Any, settings: Settings) -> Any:
        def estimator(v: Any, batch: tuple) -> Any:
            return -beta * gradient(v, batch)

        if not settings.friction:
            return lambda key, v, p, batch: (blackjax.sgld(estimator).step(key, v, batch, eta / beta), p)
        if settings.refresh:
            sghmc = blackjax.sghmc(estimator, settings.refresh, settings.friction)
            return lambda key, v, p, batch: (sghmc.step(key, v, batch, eta), p)
        integrator = blackjax.sgmcmc.diffusions.sghmc(settings.friction)
        return lambda key, v, p, batch: integrator(key, v, p, estimator(v, batch), eta)

    return _scanned(work, starts, steps, centre, make_move)


PEERS = {"BlackJAX": with_blackjax, "JAX": with_jax, "plain Numba": with_numba}
