"""Ask for each sampler's step on a logistic regression with seven parameters, and run it in BlackJAX."""

import blackjax
import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
from blackjax.sgmcmc import diffusions, gradients

import poisson_fem as pf

jax.config.update("jax_enable_x64", True)
ROWS, BATCH, CHAINS, TOLERANCE = 121, 12, 64, 0.1
LENGTH = 4  # times the advised run, over all the chains

random = np.random.default_rng(0)
X = random.normal(size=(ROWS, 7)) + 0.5 * random.normal(size=(ROWS, 1))
y = (X @ np.linspace(-0.6, 0.9, 7) + random.logistic(size=ROWS) > 0) * 1.0
plain = pf.Problem(
    ["w[7]"],
    log_likelihood="bernoulli_logit(y, X @ w)",
    log_prior="sum(normal(w, 0, 1))",
    data={"X": X, "y": y},
    batch_size=BATCH,
)
SAMPLERS = {
    "control variates": {"control_variates": True},
    "dense preconditioner": {"preconditioner": "dense"},
    "reshuffled": {"reshuffle": True},
    "reshuffled, drop last": {"reshuffle": True, "drop_last": True},
    "SGHMC, 15 updates": {"scheme": "sghmc", "refresh": 15},
    "SGHMC, momenta kept": {"scheme": "sghmc"},
}

table = jnp.column_stack([X, y])
estimate = gradients.grad_estimator(
    lambda w: -w @ w / 2, lambda w, row: -jax.nn.softplus((1 - 2 * row[-1]) * (row[:-1] @ w)), ROWS
)


def kernel_of(problem, eta):
    """One step of (u, momenta) on a batch, where the parameters are root @ u."""
    root, plain_gradient = jnp.linalg.cholesky(problem.preconditioner_matrix), estimate
    if problem.control_variates:
        plain_gradient = gradients.control_variates(estimate, jnp.asarray(problem.control_point), table)

    def gradient(u, batch):
        return plain_gradient(root @ u, batch) @ root

    def step(state, given):
        (u, momenta), (key, batch) = state, given
        if problem.scheme == "euler":
            u = blackjax.sgld(gradient).step(key, u, batch, pf.library_steps(problem, eta)["blackjax"].step)
        elif problem.refresh:
            u = blackjax.sghmc(gradient, problem.refresh, problem.friction).step(key, u, batch, eta)
        else:
            u, momenta = diffusions.sghmc(problem.friction)(key, u, momenta, gradient(u, batch), eta)
        return (u, momenta), root @ u

    return step


def standard_deviations(problem, advice):
    """With their standard errors, from the scatter of the chains."""
    step, whole = kernel_of(problem, advice.eta), ROWS // BATCH

    def epoch(state, key):
        keys = jax.random.split(key, whole + 2)
        rows = jax.random.choice(keys[-1], table, (ROWS,), replace=not problem.reshuffle)
        state, path = jax.lax.scan(
            step, state, (keys[:whole], rows[: whole * BATCH].reshape(whole, BATCH, -1))
        )
        if problem.reshuffle and not problem.drop_last:
            state, last = step(state, (keys[-2], rows[whole * BATCH :]))
            path = jnp.vstack([path, last])
        return state, jnp.stack([path.mean(axis=0), (path**2).mean(axis=0)])

    burn_in, kept = 1 + advice.burn_in // whole, 1 + LENGTH * advice.steps // (CHAINS * whole)
    keys = jax.random.split(jax.random.key(0), (CHAINS, burn_in + kept))
    chain = jax.vmap(
        lambda keys: jax.lax.scan(epoch, (jnp.zeros(7), jnp.zeros(7)), keys)[1][burn_in:].mean(0)
    )
    means, squares = np.asarray(jax.jit(chain)(keys)).swapaxes(0, 1)
    variances = squares - 2 * means * means.mean(axis=0) + means.mean(axis=0) ** 2
    deviations = np.sqrt(variances.mean(axis=0))
    return deviations, variances.std(axis=0, ddof=1) / np.sqrt(CHAINS) / (2 * deviations)


results = {}
figure, panels = plt.subplots(2, 3, figsize=(10, 5), sharex=True, sharey=True, layout="constrained")
for (name, keys), axes in zip(SAMPLERS.items(), panels.flat, strict=True):
    problem = plain.changed(**keys)
    advice = pf.advise(problem, TOLERANCE)
    rows = [advice.biases[f"sd of {each}"] for each in problem.parameters]
    unbiased, predicted, bars = np.array([(row.unbiased, row.bias, row.error) for row in rows]).T
    deviations, stderrs = standard_deviations(problem, advice)
    results[name] = unbiased, predicted, bars, deviations, stderrs
    places, percent = np.arange(7), 100 / unbiased
    axes.errorbar(places - 0.1, predicted * percent, bars * percent, fmt="o", label="predicted")
    axes.errorbar(
        places + 0.1, (deviations - unbiased) * percent, 2 * stderrs * percent, fmt="s", label="BlackJAX"
    )
    axes.set(
        title=f"{name}, η = {advice.eta:.3g}", xticks=places, xticklabels=problem.parameters, ylim=(0, 13)
    )
    percents = np.array([predicted, bars, deviations - unbiased, stderrs]) * percent
    worst = percents[:, percents[0].argmax()]
    print("{}: predicted {:.1f} ± {:.1f}%, BlackJAX {:.1f} ± {:.1f}%".format(name, *worst))
panels[0, 0].legend()
figure.supylabel("bias of the standard deviation, %")
figure.savefig("samplers_in_blackjax.png", dpi=150)
