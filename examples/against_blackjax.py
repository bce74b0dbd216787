"""Predict the bias of BlackJAX's SGLD on a logistic regression, then run BlackJAX and see."""

import blackjax
import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np

import poisson_fem as pf

jax.config.update("jax_enable_x64", True)
ROWS, BATCH, CHAINS, BURN_IN, STEPS = 50, 4, 256, 400, 2000
step_sizes = np.array([0.005, 0.01, 0.015, 0.02])

random = np.random.default_rng(0)
u = random.normal(size=ROWS)
label = np.sign(0.5 + u + random.logistic(size=ROWS))

problem = pf.Problem(
    parameters=["a", "b"],
    log_likelihood="-softplus(-label*(a + b*u))",
    log_prior="-(a**2 + b**2)/2",
    data={"u": u, "label": label},
    batch_size=BATCH,
)
solution = pf.solve(problem, order=3)

gradient = blackjax.sgmcmc.gradients.grad_estimator(
    logprior_fn=lambda x: -x @ x / 2,
    loglikelihood_fn=lambda x, row: -jax.nn.softplus(-row[1] * (x[0] + x[1] * row[0])),
    data_size=ROWS,
)
sgld = blackjax.sgld(gradient)
table = jnp.column_stack([u, label])


def chain_mean(key, step_size):
    """One chain's mean of b². Batches are drawn with replacement, as in the problem."""

    def step(x, key):
        for_batch, for_noise = jax.random.split(key)
        x = sgld.step(for_noise, x, jax.random.choice(for_batch, table, (BATCH,)), step_size)
        return x, x[1] ** 2

    return jax.lax.scan(step, jnp.zeros(2), jax.random.split(key, BURN_IN + STEPS))[1][BURN_IN:].mean()


chain_means = jax.jit(jax.vmap(chain_mean, in_axes=(0, None)))
keys = jax.random.split(jax.random.key(0), (len(step_sizes), CHAINS))
runs = np.array(list(map(chain_means, keys, step_sizes)))
means, stderrs = runs.mean(axis=1), runs.std(axis=1, ddof=1) / np.sqrt(CHAINS)

# BlackJAX steps along the gradient of a sum over the rows, and we along that of their mean: η = n·step_size.
etas = np.array([pf.eta_from(problem, step_size, "blackjax") for step_size in step_sizes])
densities = [solution.density(eta) for eta in etas]
for step_size, density, mean, stderr in zip(step_sizes, densities, means, stderrs, strict=True):
    print(
        f"step_size {step_size:.3f} (η = {density.eta:.2f}): E b² is {mean:.4f} ± {stderr:.4f} in BlackJAX,",
        f"and predicted as {density.expect('b**2'):.4f} ± {density.expect_error('b**2'):.4f}",
    )

figure, axes = plt.subplots(figsize=(6, 4), layout="constrained")
fine = np.linspace(0, 1.05 * etas[-1])
for order, name in enumerate(["the posterior ρ", "π¹", "π²", "π³"]):
    series = np.polynomial.Polynomial(solution.coefficients("b**2")[: order + 1])
    axes.plot(fine / ROWS, series(fine), label=name)
axes.errorbar(step_sizes, means, 2 * stderrs, fmt="k.", capsize=3, label="BlackJAX ± 2 standard errors")
axes.set(title=f"{ROWS} rows in batches of {BATCH}", xlabel="BlackJAX's step_size", ylabel="mean of b²")
axes.locator_params(axis="x", nbins=5)
axes.legend()
figure.savefig("against_blackjax.png", dpi=150)
