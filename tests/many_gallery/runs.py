"""Family C: ρ from Hamiltonian Monte Carlo, and the chain's law from `pf.sample`.

With y = w − m for any fixed m, g = ∇U and ĝ a batch's, both laws have E g = 0 and
E[y gᵀ + g yᵀ − h ĝ ĝᵀ] = 2I, where h = 0 for ρ. These are the control variates. Standard errors come from
the scatter of independent chains.
"""

from functools import partial
from math import ceil

import numpy as np

import poisson_fem as pf
from tests.many_gallery import case as base
from tests.many_gallery.case import Case, Truth, names, rounded
from tests.many_gallery.hmc import LEAPS, Hamiltonian

STANDARD_ERRORS = 4
ROUNDING = 1e-12
CHAINS = 128
# In relaxation times. The chains start from ρ, so they have only the bias to forget.
BURN_IN, LEAST_RUN = 8, 24
# Runs are sized by counts of work and not by the clock, so that they repeat. The unit is about a second.
HMC_WORK, CHAIN_WORK = 1.0, 1.5
MOST_DRAWS = 800  # in one chain


def case(draw_model, rng, d):
    """None if the chains would take too long. A short pilot run gives the Lyapunov estimate its matrices."""
    model = draw_model(rng, d)
    rows, seed = len(model.y), int(rng.integers(2**31))
    settings = base.batching(rng, rows) if rng.random() < 0.75 else {}
    pilot = Hamiltonian(model, 0.05 * rng.normal(size=(48, d)), rng)
    draws = pilot.tune(rounds=4, length=10)
    y, slopes = draws - draws.mean(axis=0), model.gradient(draws)
    curvatures, axes = _stiffness(y, slopes)
    noise = (model.gradient(draws, _batches(rng, len(draws), rows, **settings)) - slopes) @ axes
    cap = 1 / curvatures[-1]
    if model.can_escape:
        cap = min(cap, 1.5 / _greatest_curvature(model, draws + 0.6 * y, rng))
    h = base.lyapunov_step(curvatures, axes, noise.T @ noise / len(y), base.wanted_bias(rng), cap)
    eta, relaxation = rounded(rows * h), np.linalg.eigvalsh(np.cov(y.T))[-1] / h
    step_work = 1e-9 * (4 * d + (2 + 0.06 * d) * settings.get("batch_size", rows))
    steps = CHAIN_WORK / (CHAINS * step_work)
    if steps < (BURN_IN + LEAST_RUN) * relaxation:
        return None
    return Case(
        model.arguments | settings,
        eta,
        curvatures[-1] / curvatures[0],
        partial(biases, model, settings, eta, pilot, steps, seed),
    )


def biases(model, settings, eta, pilot, steps, seed, effort=1.0):
    rng, (rows, count), d = np.random.default_rng(seed), model.design.shape, len(pilot.root)
    h, gradient_work = eta / rows, CHAINS * 1e-9 * (rows * (8 + 0.1 * count) + 25 * d + 200)

    sampler = Hamiltonian(model, np.resize(pilot.points, (CHAINS, d)), rng)
    sampler.root, sampler.step = pilot.root, pilot.step
    sampler.tune(rounds=2, length=10)
    length = int(np.clip(effort * HMC_WORK / (gradient_work * (LEAPS + 2)), 40, effort * MOST_DRAWS))
    draws, slopes = sampler.run(length)
    gibbs = estimates(draws, slopes, slopes, 0.0)

    relaxation = np.linalg.eigvalsh(np.cov(draws.reshape(-1, d).T))[-1] / h
    burn_in, length = ceil(BURN_IN * relaxation), min(length, int(effort * MOST_DRAWS / 2))
    # Past some draws to a relaxation time, more add little; and past some apart, so do more steps.
    thin = ceil(min(max(effort * steps - burn_in, LEAST_RUN * relaxation) / length, 2 * relaxation))
    problem = pf.Problem(**model.arguments, **settings)
    options = {"chains": CHAINS, "steps": thin * length, "burn_in": burn_in, "thin": thin, "seed": seed}
    draws = pf.sample(problem, eta, start=sampler.points, observe=["w1"], **options).draws
    slopes = noisy = np.array([model.gradient(each) for each in draws])
    if settings:
        noisy = np.array([model.gradient(each, _batches(rng, length, rows, **settings)) for each in draws])
    chain = estimates(draws, slopes, noisy, h)
    return {
        label: (truth, Truth(chain[label].value - truth.value, np.hypot(chain[label].doubt, truth.doubt)))
        for label, truth in gibbs.items()
    }


def estimates(draws, slopes, noisy, h):
    """By label, from positions, their gradients and their batches' gradients, each (chains, length, d)."""
    centre = draws.mean(axis=(0, 1))
    y, d, halves = draws - centre, len(centre), (np.s_[::2], np.s_[1::2])
    shifts, stretches = np.empty((2, len(y), d))
    # A Hessian fitted to the same draws would bias the controls.
    for own, other in (halves, halves[::-1]):
        hessian = _stiffness(y[other].reshape(-1, d), slopes[other].reshape(-1, d))
        shifts[own], stretches[own] = _controls(y[own], slopes[own], noisy[own], h, *hessian)
    found = {}
    for i, name in enumerate(names(d)):
        own, controls = np.ascontiguousarray(y[..., i]), (shifts[:, i], stretches[:, i])
        mean, square = (_controlled((own**k).mean(axis=1), controls) for k in (1, 2))
        sd = np.sqrt(square.value - mean.value**2)
        found[f"mean of {name}"] = Truth(centre[i] + mean.value, mean.doubt)
        found[f"sd of {name}"] = Truth(sd, square.doubt / (2 * sd))
        for label, level in base.LEVELS.items():
            share = _controlled((own < np.quantile(own, level)).mean(axis=1), controls)
            # The controls move the level, and the draws' own quantiles turn that into a place.
            levels = np.clip(2 * level - share.value + share.doubt * np.array([-1, 0, 1]), 0, 1)
            low, middle, high = np.quantile(own, levels)
            found[f"{label} of {name}"] = Truth(centre[i] + middle, max(high - middle, middle - low))
    return found


def _controls(y, slopes, noisy, h, curvatures, axes):
    """For a linear gradient, these are each chain's whole errors in the means and in the variances."""
    products = y.mT @ slopes
    residuals = (products + products.mT - h * noisy.mT @ noisy) / y.shape[1] - 2 * np.eye(len(axes))
    rates = np.add.outer(curvatures, curvatures) - h * np.outer(curvatures, curvatures)
    stretches = axes @ (axes.T @ residuals @ axes / rates)
    return (slopes.mean(axis=1) @ axes / curvatures) @ axes.T, (stretches * axes).sum(axis=2)


def _controlled(values, controls):
    """The intercept of the chains' values, regressed on controls whose true means are zero."""
    design = np.column_stack([np.ones(len(values)), *controls])
    inverse = np.linalg.pinv(design)
    fit, leverages = inverse @ values, (design * inverse.T).sum(axis=1)
    # The jackknife's error, which stays honest if one chain has made a long excursion.
    changes = inverse[0] * (values - design @ fit) / (1 - leverages)
    return Truth(fit[0], STANDARD_ERRORS * np.linalg.norm(changes) + ROUNDING)


def _stiffness(y, slopes):
    """The eigenvalues and axes of the linear gradient that fits best."""
    fit = np.linalg.solve(y.T @ y, y.T @ slopes)
    curvatures, axes = np.linalg.eigh((fit + fit.T) / 2)
    return np.maximum(curvatures, 0.5 / ((y @ axes) ** 2).mean(axis=0).max()), axes


def _greatest_curvature(model, points, rng):
    """The Hessian's largest eigenvalue at any of the points, by the power method."""
    slopes, vectors = model.gradient(points), rng.normal(size=points.shape)
    for _ in range(10):
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        vectors = (model.gradient(points + 1e-6 * vectors) - slopes) / 1e-6
    return np.linalg.norm(vectors, axis=1).max()


def _batches(rng, count, rows, batch_size=None, replace=True):
    """The rows' weights in `count` batches."""
    if batch_size is None:
        return None
    if replace:
        places = rng.integers(rows, size=(count, batch_size)) + rows * np.arange(count)[:, None]
        taken = np.bincount(places.ravel(), minlength=count * rows).reshape(count, rows)
    else:
        taken = rng.multivariate_hypergeometric(np.ones(rows, int), batch_size, count, method="count")
    return taken * (rows / batch_size)
