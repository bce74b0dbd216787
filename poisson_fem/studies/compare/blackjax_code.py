"""A few lines that run a sampler in BlackJAX at its advised step. None of the user's text is in them."""

import math
from typing import Any

from poisson_fem.problem.problem import Problem
from poisson_fem.samplers.dynamics import EULER
from poisson_fem.studies.advice.advise import Advice


def has_code(problem: Problem) -> bool:
    return problem.sampler.dynamics == EULER or problem.refresh is not None


def blackjax_code(advice: Advice, keys: dict[str, Any]) -> str:
    problem, sampler = advice.problem, advice.problem.sampler
    changes = ", ".join(f"{key}={value!r}" for key, value in keys.items())
    lines = [
        "import blackjax, jax, jax.numpy as jnp",
        'jax.config.update("jax_enable_x64", True)',
        f"chosen = problem.changed({changes})" if changes else "chosen = problem",
        "logprior_fn, loglikelihood_fn, mode, data = chosen.to_jax()  # or your own, whose sum is −β·F",
        f"gradient = blackjax.sgmcmc.gradients.grad_estimator(logprior_fn, loglikelihood_fn, {problem.rows})",
    ]
    if sampler.control_point is not None:
        centre = (
            "mode" if problem.control_variates is True else f"jnp.array({sampler.control_point.tolist()})"
        )
        lines.append(f"gradient = blackjax.sgmcmc.gradients.control_variates(gradient, {centre}, data)")
    start, force, position = "mode", "gradient", "w"
    if sampler.preconditioning:
        lines.append("root = jnp.linalg.cholesky(chosen.preconditioner_matrix)  # the chain moves in w")
        start, position = "0 * mode", "mode + root @ w"
        force = f"lambda w, batch: gradient({position}, batch) @ root"
    if problem.refresh:
        lines.append(f"sampler = blackjax.sghmc({force}, {problem.refresh}, alpha={problem.friction!r})")
    else:
        lines.append(f"sampler = blackjax.sgld({force})")
    size = advice.eta if problem.refresh else advice.eta / problem.beta
    if sampler.estimator.has_memory:
        loop = _epochs(problem, size, position)
        rounds = math.ceil((advice.burn_in + advice.steps) / sampler.estimator.epoch)
    else:
        loop, rounds = _fresh_batches(problem, size, position), advice.burn_in + advice.steps
    lines += [
        "",
        *loop,
        "",
        f"keys = jax.random.split(jax.random.key(0), {rounds:_})",
        f"draws = jax.lax.scan(advance, {start}, keys)[1].reshape(-1, len(mode))[{advice.burn_in:_}:]",
    ]
    if len(problem.parameter_space.bounded):
        lines.append("draws = chosen.parameter_space.constrain(jax.device_get(draws))  # on their own scale")
    return "\n".join(lines) + "\n"


def _fresh_batches(problem: Problem, size: float, position: str) -> list[str]:
    estimator, batch = problem.sampler.estimator, "data"
    if not estimator.exhausts(problem.rows):
        distinct = ", replace=False" * (not estimator.replace)
        batch = f"jax.random.choice(for_rows, data, ({estimator.size},){distinct})"
    return [
        "def advance(w, key):",
        "    for_rows, for_noise = jax.random.split(key)",
        f"    w = sampler.step(for_noise, w, {batch}, {size:.4g})",
        f"    return w, {position}",
    ]


def _epochs(problem: Problem, size: float, position: str) -> list[str]:
    estimator = problem.sampler.estimator
    whole = problem.rows // estimator.size
    used = whole * estimator.size
    lines = [
        "def step(w, given):",
        f"    w = sampler.step(given[0], w, given[1], {size:.4g})",
        f"    return w, {position}",
        "",
        "def advance(w, key):  # one epoch",
        f"    keys = jax.random.split(key, {estimator.epoch + 1})",
        "    rows = jax.random.permutation(keys[-1], data)",
        f"    batches = rows[:{used}].reshape({whole}, {estimator.size}, -1)",
    ]
    if whole == estimator.epoch:
        return [*lines, "    return jax.lax.scan(step, w, (keys[:-1], batches))"]
    return [
        *lines,
        "    w, path = jax.lax.scan(step, w, (keys[:-2], batches))",
        f"    w, last = step(w, (keys[-2], rows[{used}:]))",
        "    return w, jnp.vstack([path, last])",
    ]
