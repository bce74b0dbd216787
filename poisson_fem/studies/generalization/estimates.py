"""Which data sets to solve, and the mean over them with its standard error.

A gap's mean is often carried by rare data sets. A few plain draws miss them, and then have too little scatter
as well as the wrong mean. So each draw is one of many candidates, picked with a chance proportional to a
cheap guess t(z) of how far its gap will stray, and given the weight mean(t)/t(z). Weighted means are those of
plain draws whatever t is (resampled importance sampling), and a good t leaves them without a long tail.
"""

from typing import Any

import numpy as np
from scipy.special import logsumexp, softmax, stdtrit

from poisson_fem.arrays import Floats
from poisson_fem.problem.problem import Problem
from poisson_fem.studies.generalization.controls import PopulationSolve, losses_at

_POINTS, _STRETCH, _WELLS = 48, 4.0, 8
_FOLDS = 30
_TWO_SIGMA = 0.97725  # the normal law's mass below 2
# Fitted slopes need so many draws, and distinct ones, and must win by the factor 1 + _MANY/draws. In
# simulations on wells that trade weight and on rare events, the jackknife fails with fewer.
_FIT_DRAWS, _FIT_DISTINCT, _MANY = 30, 10, 100


class Importance:
    """The guess t, from tilting the population's ρ by exp(−βD) at a few points, for D = F_z − F."""

    def __init__(self, model: Problem, everyone: Problem, reference: PopulationSolve) -> None:
        # The points follow the cube root of ρ's weights, so that light wells keep some.
        rho, beta = reference.weights[0], model.beta
        shares = np.cbrt(rho) / np.cbrt(rho).sum()
        places = np.searchsorted(shares.cumsum(), (np.arange(_POINTS) + 0.5) / _POINTS)
        kept, counts = np.unique(places, return_counts=True)
        near, risks = reference.points[kept], reference.risks[kept]
        logs = np.log(counts * rho[kept] / shares[kept])
        # A rare data set may have its mass where the population has none: farther out, or in a high well.
        wells = reference.minima[1 : 1 + _WELLS]
        far = np.vstack([reference.minimizer + _STRETCH * (near - reference.minimizer), wells])
        volumes = logs + beta * risks + model.dimension * np.log(_STRETCH)
        with np.errstate(all="ignore"):
            far_risks = everyone.mean_loss(far)
        outside = np.isfinite(far_risks) & (far_risks > risks.max())
        far_logs = np.append(volumes, [logsumexp(logs) + beta * risks.min()] * len(wells)) - beta * far_risks
        self._model, self._points = model, np.vstack([near, far[outside]])
        self._risks, self._logs = np.append(risks, far_risks[outside]), np.append(logs, far_logs[outside])

    def __call__(self, tables: Floats) -> tuple[Floats, Floats]:
        """For candidates (tables, rows, columns): t, and a guess of what the controls leave of the gap.

        A third of t goes to all alike, a third to large tilts, and a third to where that guess strays.
        """
        rho, rows = softmax(self._logs), tables.reshape(-1, tables.shape[2])
        blocks = (losses for _, losses in losses_at(self._model, rows, self._points))
        with np.errstate(all="ignore"):
            means = np.hstack([losses.reshape(*tables.shape[:2], -1).mean(axis=1) for losses in blocks])
            tilts = self._model.beta * (means - self._risks)
            tilts -= (tilts @ rho)[:, None]
            variances = tilts**2 @ rho
            left = (softmax(self._logs - tilts, axis=1) * tilts).sum(axis=1) + variances
            sizes = variances**2, abs(left - np.median(left))
            chances = 1 + np.nan_to_num([size / size.mean() for size in sizes]).sum(axis=0)
        return chances, np.nan_to_num(-left / self._model.beta, posinf=0.0, neginf=0.0)


def weighted_mean(values: Floats, weights: Floats) -> tuple[float, float]:
    """With the jackknife's standard error, widened so that two of them are Student's 95% interval."""
    mean = weights @ values / weights.sum()
    return float(mean), _jackknife(weights * (values - mean) / (weights.sum() - weights), 1)


def controlled_mean(
    values: Floats, variates: Floats, slope: Any, weights: Floats, guesses: Floats
) -> tuple[float, float]:
    """The mean of `values` and its standard error, given `variates` (draws, m) and their `slope` in theory.

    Fitted slopes are used only where they do far better, as when wells trade weight. `guesses` of what the
    variates leave have the mean zero over all the candidates.
    """
    mean, error = weighted_mean(values - (slope * variates).sum(axis=1), weights)
    if len(values) >= _FIT_DRAWS and len(np.unique(variates, axis=0)) >= _FIT_DISTINCT:
        fitted, fitted_error = _fitted_mean(values, variates, weights)
        if fitted_error * (1 + _MANY / len(values)) < error:
            mean, error = fitted, fitted_error
    # Where the draws miss a known mean by more than their scatter, rare rows or data sets have not been met.
    offsets, spreads = np.transpose([weighted_mean(each, weights) for each in (*variates.T, guesses)])
    margins = np.append(np.full(variates.shape[1], 4.0), 2.0)
    return mean, float(np.hypot(error, np.maximum(abs(offsets) - margins * spreads, 0.0).sum()))


def _fitted_mean(values: Floats, variates: Floats, weights: Floats) -> tuple[float, float]:
    """The intercept of a regression. The jackknife refits the slopes, so it sees their bias and noise."""
    spreads = variates.std(axis=0)
    usable = spreads > 1e-9 * abs(variates).max()
    design = np.column_stack([np.ones(len(values)), variates[:, usable] / spreads[usable]])
    inputs, outputs = design * np.sqrt(weights)[:, None], values * np.sqrt(weights)
    folds = np.arange(len(values)) % _FOLDS
    whole, *parts = (
        np.linalg.lstsq(inputs[folds != fold], outputs[folds != fold], rcond=1e-6)[0][0]
        for fold in range(-1, _FOLDS)
    )
    return float(whole + (_FOLDS - 1) * (whole - np.mean(parts))), _jackknife(
        np.array(parts), design.shape[1]
    )


def _jackknife(estimates: Floats, unknowns: int) -> float:
    count = len(estimates)
    return float(np.sqrt((count - 1) * estimates.var()) * stdtrit(count - unknowns, _TWO_SIGMA) / 2)
