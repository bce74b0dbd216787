"""Real data, 31 parameters: ask for a step, run BlackJAX's SGLD with it, and measure the bias.

The model is a logistic regression of a tumour's diagnosis on 30 standardized measurements, with N(0, 1)
priors and batches of 32. BlackJAX's HMC gives the posterior, so the measurement owes nothing to poisson-fem.
It takes a few minutes, and `--covariates 4 --length 2` a few seconds.

The data are Breast Cancer Wisconsin (Diagnostic), by W. H. Wolberg, W. N. Street and O. L. Mangasarian, from
the UCI Machine Learning Repository, as bundled with scikit-learn.
"""

import argparse

import blackjax
import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_breast_cancer

import poisson_fem as pf

jax.config.update("jax_enable_x64", False)  # single precision is enough for these chains, and faster

parser = argparse.ArgumentParser()
parser.add_argument("--covariates", type=int, default=30, help="how many, spread evenly over the 30")
parser.add_argument("--length", type=float, default=16, help="of the runs, in multiples of the advised one")
options = parser.parse_args()
BATCH, CHAINS = 32, 64

measurements, is_benign = load_breast_cancer(return_X_y=True)
covariates = measurements[:, np.linspace(0, 29, options.covariates).round().astype(int)]
covariates = (covariates - covariates.mean(axis=0)) / covariates.std(axis=0)
signs = 2.0 * is_benign - 1

names = [f"w{k}" for k in range(options.covariates + 1)]
predictor = " + ".join(["w0", *(f"{name}*c{k}" for k, name in enumerate(names[1:]))])
problem = pf.Problem(
    parameters=names,
    log_likelihood=f"-softplus(-label*({predictor}))",
    log_prior=f"-({' + '.join(f'{name}**2' for name in names)})/2",
    data={"label": signs} | {f"c{k}": column for k, column in enumerate(covariates.T)},
    batch_size=BATCH,
)
advice = pf.advise(problem, sd_tolerance=0.05)
step_size = advice.libraries["blackjax"].step
print(f"η = {advice.eta:.3g} ± {advice.eta_error:.2g}, which is BlackJAX's step_size {step_size:.3g}.")
print(f"The Lyapunov estimate would allow η = {advice.lyapunov_eta:.3g}.")

# From here on it is plain BlackJAX. A row of the table times the weights is the log odds of its own label.
table = jnp.asarray(signs[:, None] * np.column_stack([np.ones(len(signs)), covariates]), jnp.float32)


def log_prior(w):
    return -w @ w / 2


def log_likelihood(w, row):
    return -jax.nn.softplus(-row @ w)


def log_posterior(w):
    return log_prior(w) + log_likelihood(w, table).sum()


def standard_deviations(move, start, burn_in, steps, seed):
    """Of each weight, and their relative standard errors, from the scatter of independent chains."""

    def chain(key):
        def advance(k, carry):
            state, sums = carry
            state, w = move(jax.random.fold_in(key, k), state)
            return state, sums + (k >= burn_in) * jnp.stack([w - mode, (w - mode) ** 2])

        return jax.lax.fori_loop(0, burn_in + steps, advance, (start, jnp.zeros((2, len(names)))))[1] / steps

    moments = np.asarray(jax.jit(jax.vmap(chain))(jax.random.split(jax.random.key(seed), CHAINS)), float)
    firsts, seconds = moments.swapaxes(0, 1)
    variances = seconds - 2 * firsts * firsts.mean(axis=0) + firsts.mean(axis=0) ** 2
    mean = variances.mean(axis=0)
    return np.sqrt(mean), variances.std(axis=0, ddof=1) / np.sqrt(CHAINS) / (2 * mean)


@jax.jit
def newton_step(w):
    covariance = jnp.linalg.inv(-jax.hessian(log_posterior)(w))
    return w + covariance @ jax.grad(log_posterior)(w), covariance


mode = jnp.zeros(len(names), jnp.float32)
for _ in range(15):
    mode, laplace = newton_step(mode)

hmc = blackjax.hmc(log_posterior, step_size=0.25, inverse_mass_matrix=laplace, num_integration_steps=6)
sgld = blackjax.sgld(blackjax.sgmcmc.gradients.grad_estimator(log_prior, log_likelihood, len(table)))


def hmc_move(key, state):
    state, _ = hmc.step(key, state)
    return state, state.position


def sgld_move(key, w):
    for_batch, for_noise = jax.random.split(key)
    rows = (len(table) * jax.random.uniform(for_batch, (BATCH,), jnp.float32)).astype(int)  # with replacement
    w = sgld.step(for_noise, w, table[rows], step_size)
    return w, w


posterior, posterior_errors = standard_deviations(hmc_move, hmc.init(mode), 50, int(200 * options.length), 0)
steps = int(options.length * advice.steps / CHAINS)
sampled, sampled_errors = standard_deviations(sgld_move, mode, advice.burn_in, steps, 1)

# In percent of each posterior standard deviation.
measured = 100 * (sampled / posterior - 1)
stderrs = 100 * sampled / posterior * np.hypot(sampled_errors, posterior_errors)
rows = [advice.biases[f"sd of {name}"] for name in names]
predicted, bars, lyapunov = np.array(
    [100 * np.array([row.bias, row.error, row.lyapunov]) / row.unbiased for row in rows]
).T
order = np.argsort(-predicted)
print("Bias of the sd in %  predicted ± bar  BlackJAX ± standard error  Lyapunov")
for k in order[:6]:
    ours, theirs = f"{predicted[k]:.2f} ± {bars[k]:.2f}", f"{measured[k]:.2f} ± {stderrs[k]:.2f}"
    print(f"{names[k]:19}  {ours:>15}  {theirs:>25}  {lyapunov[k]:8.2f}")

figure, axes = plt.subplots(figsize=(9, 4), layout="constrained")
places = np.arange(len(names))
axes.errorbar(places - 0.15, predicted[order], bars[order], fmt="o", ms=4, label="predicted, with its bar")
axes.errorbar(places + 0.15, measured[order], 2 * stderrs[order], fmt="k.", label="BlackJAX ± 2 s.e.")
axes.plot(places, lyapunov[order], "x", color="C1", label="Lyapunov estimate")
axes.set_xticks(places, np.array(names)[order], rotation=90)
axes.set(ylabel="bias of the sd (%)", title=f"SGLD on {problem.rows} tumours, with step_size {step_size:.2g}")
axes.legend()
figure.savefig("breast_cancer.png", dpi=150)
