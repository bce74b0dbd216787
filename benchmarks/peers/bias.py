"""Moments of logistic regressions by BlackJAX, as its expert would get them.

Gradients are written by hand, and chains go side by side, as many as were found quickest. With many
parameters they run in single precision, which is JAX's default and is enough for their bars.
"""

import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import blackjax
import jax
import jax.numpy as jnp
import numpy as np

from poisson_fem.arrays import Floats

BLOCKS, CHAINS, STEPS = 2, 512, 8000
_SGLD_CHAINS = 256
_NUTS_CHAINS, _WARM_UP, _STRETCHES, _STRETCH = 32, 3000, 8, 64
_LONGER = (1.0, 1.25, 1.5)  # than the adapted step, which may save a doubling of each trajectory


class Regression(NamedTuple):
    """Each row of `table` is its features, times 1 for the label 0 and −1 for the label 1."""

    table: Floats
    prior_variance: float
    batch_size: int


class Deviations(NamedTuple):
    """Each parameter's standard deviation with its standard error, and the CPU time that they took."""

    values: Floats
    errors: Floats
    seconds: float

    @property
    def slowness(self) -> Floats:
        """The seconds that a relative standard error takes, times its square."""
        return self.seconds * (self.errors / self.values) ** 2


def two_parameters(keys: dict, eta: float, starts: Floats, centre: float) -> Callable[[], Floats]:
    """SGLD on the wells. Gives each chain's time average of (a − centre)²."""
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
        x = sgld.step(pair[1], x, rows, eta / n)
        return (x, total + (x[0] - centre) ** 2), None

    def block(given):
        key, x = given
        return jax.lax.scan(step, (x, 0 * x[0]), jax.random.split(key, (STEPS, 2)))[0][1] / STEPS

    blocks = starts.reshape(BLOCKS, CHAINS, 2).swapaxes(1, 2)
    chains = jax.jit(lambda key: jax.lax.map(block, (jax.random.split(key, BLOCKS), blocks)))
    return lambda: np.asarray(chains(jax.random.key(1))).ravel()


def _deviations(moments: Callable[[], Any]) -> Deviations:
    """From independent groups' means of x and x², of shape (2, groups, d)."""
    start = time.process_time()
    firsts, squares = np.asarray(moments(), float)
    seconds = time.process_time() - start
    values = np.sqrt(squares.mean(axis=0) - firsts.mean(axis=0) ** 2)
    scatter = (squares - 2 * firsts.mean(axis=0) * firsts).std(axis=0, ddof=1)
    return Deviations(values, scatter / np.sqrt(len(squares)) / (2 * values), seconds)


def _spread(draws: Any, count: int) -> Any:
    return jnp.asarray(draws[:: len(draws) // count][:count])


def _averaged(move: Callable, state: Any, key: Any, steps: Any, position: Callable = lambda x: x) -> tuple:
    """The state after so many moves, and the time averages of its position and of that position's square."""

    def step(index: Any, carry: tuple) -> tuple:
        state = move(jax.random.fold_in(key, index), carry[0])
        return state, carry[1] + position(state), carry[2] + position(state) ** 2

    state, *sums = jax.lax.fori_loop(0, steps, step, (state, *[jnp.zeros_like(position(state))] * 2))
    return state, jnp.stack(sums) / steps


@jax.enable_x64(False)
def nuts(model: Regression) -> tuple[Deviations, Floats]:
    """ρ's, with a long warm-up's dense mass matrix and the best of a few steps. And that warm-up's draws."""
    table = jnp.asarray(model.table)

    def value_and_gradient(x: Any) -> tuple:
        margins = table @ x
        decays = jnp.exp(-abs(margins))
        value = -(jnp.maximum(margins, 0) + jnp.log(1 + decays)).sum() - x @ x / (2 * model.prior_variance)
        return value, -(jnp.where(margins > 0, 1, decays) / (1 + decays)) @ table - x / model.prior_variance

    density = jax.custom_vjp(lambda x: value_and_gradient(x)[0])
    density.defvjp(value_and_gradient, lambda gradient, weight: (weight * gradient,))
    adaptation = blackjax.window_adaptation(blackjax.nuts, density, is_mass_matrix_diagonal=False)
    (_, tuning), path = adaptation.run(jax.random.key(0), jnp.zeros(table.shape[1]), _WARM_UP)
    draws = path.state.position[_WARM_UP // 4 :]
    centre = draws.mean(axis=0)

    def moments(states: Any, longer: float) -> Any:
        sampler = blackjax.nuts(density, longer * tuning["step_size"], tuning["inverse_mass_matrix"])

        def move(key: Any, states: Any) -> Any:
            return jax.vmap(sampler.step)(jax.random.split(key, _NUTS_CHAINS), states)[0]

        def stretch(states: Any, key: Any) -> tuple:
            return _averaged(move, states, key, _STRETCH, lambda states: states.position - centre)

        means = jax.lax.scan(stretch, states, jax.random.split(jax.random.key(1), _STRETCHES))[1]
        return means.swapaxes(0, 1).reshape(2, -1, len(centre))

    states = jax.vmap(lambda x: blackjax.nuts.init(x, density))(_spread(draws, _NUTS_CHAINS))
    compiled = jax.jit(moments).lower(states, 1.0).compile()
    runs = [_deviations(partial(compiled, states, longer)) for longer in _LONGER]
    return min(runs, key=lambda run: run.slowness.max()), np.asarray(draws)


@jax.enable_x64(False)
def sgld(model: Regression, eta: float, draws: Floats, times: float = 8) -> Deviations:
    """The chain's, over so many relaxation `times` of ρ's widest axis, from `draws` of ρ and a burn-in."""
    table, n, size = jnp.asarray(model.table), len(model.table), model.batch_size
    centre, relaxation = draws.mean(axis=0), np.linalg.eigvalsh(np.cov(draws.T))[-1] * n / eta

    def gradient(x: Any, rows: Any) -> Any:
        weights = 1 / (1 + jnp.exp(-jnp.einsum("cbd,cd->cb", rows, x)))
        return -x / model.prior_variance - n / size * jnp.einsum("cb,cbd->cd", weights, rows)

    sampler = blackjax.sgld(gradient)

    def move(key: Any, x: Any) -> Any:
        keys = jax.random.split(key)
        rows = table[(jax.random.uniform(keys[0], (len(x), size)) * n).astype("int32")]
        return sampler.step(keys[1], x, rows, eta / n)

    run = jax.jit(
        lambda x, seed, steps: _averaged(move, x, jax.random.key(seed), steps, lambda x: x - centre)
    )
    starts = run(_spread(draws, _SGLD_CHAINS), 1, int(2 * relaxation))[0].block_until_ready()
    return _deviations(lambda: run(starts, 2, int(times * relaxation))[1])
