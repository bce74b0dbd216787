"""Family C's models, each as formulas for the product and as a gradient written by hand."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr

from tests.many_gallery.case import correlated, dot, log_uniform, memberships, names, rounded


class Response(NamedTuple):
    """A row's loss and its slope in the predictor t. With a scale, they are given t − y in its units."""

    log_likelihood: str
    loss: Callable
    slope: Callable
    draw: Callable
    has_scale: bool = False


def _probit_slope(t, y):
    sign = 2 * y - 1
    return -sign * np.exp(-(t**2) / 2 - log_ndtr(sign * t)) / np.sqrt(2 * np.pi)


LOGISTIC = Response(
    "y*{t} - softplus({t})",
    lambda t, y: np.maximum(t, 0) + np.log1p(np.exp(-np.abs(t))) - y * t,
    lambda t, y: np.tanh(t / 2) / 2 + (0.5 - y),
    lambda rng, t: t + rng.logistic(size=len(t)) > 0,
)
PROBIT = Response(
    "log_ndtr((2*y - 1)*{t})",
    lambda t, y: -log_ndtr((2 * y - 1) * t),
    _probit_slope,
    lambda rng, t: t + rng.normal(size=len(t)) > 0,
)
POISSON = Response(
    "y*{t} - exp({t})",
    lambda t, y: np.exp(t) - y * t,
    lambda t, y: np.exp(t) - y,
    lambda rng, t: rng.poisson(np.exp(t)),
)
NORMAL = Response(
    "-((y - {t})*exp(-{s}))**2/2 - {s}",
    lambda r, _: r**2 / 2,
    lambda r, _: r,
    lambda rng, t: t + rng.normal(size=len(t)),
    has_scale=True,
)
STUDENT = Response(
    "-2.5*log1p(((y - {t})*exp(-{s}))**2/4) - {s}",
    lambda r, _: 2.5 * np.log1p(r**2 / 4),
    lambda r, _: 5 * r / (4 + r**2),
    lambda rng, t: t + rng.standard_t(2.5, len(t)),
    has_scale=True,
)


@dataclass
class Model:
    """The parameters are the design's coefficients; then log τ, if the last `groups` of them are multiplied
    by τ; then log σ, if the response has a scale. Each has a centred normal prior.
    """

    response: Response
    design: np.ndarray
    y: np.ndarray
    prior_sds: np.ndarray
    groups: int = 0

    @property
    def can_escape(self):
        """Whether the gradient grows faster than linearly."""
        return bool(self.groups) or self.response.has_scale or self.response is POISSON

    @property
    def arguments(self):
        count, parameters = self.design.shape[1], names(len(self.prior_sds))
        fixed, columns = count - self.groups, names(count, "x")
        predictor = dot(parameters[:fixed], columns[:fixed])
        if self.groups:
            varying = dot(parameters[fixed:count], columns[fixed:])
            predictor = f"({predictor} + exp({parameters[count]})*{varying})"
        squares = (f"({name}/{sd})**2" for name, sd in zip(parameters, self.prior_sds, strict=True))
        return {
            "parameters": parameters,
            "log_likelihood": self.response.log_likelihood.format(t=predictor, s=parameters[-1]),
            "log_prior": f"-({' + '.join(squares)})/2",
            "data": dict(zip(columns, self.design.T, strict=True)) | {"y": self.y},
        }

    def _predicted(self, points):
        """The response's argument (points, rows), and each coefficient's factor: 1 or τ."""
        count = self.design.shape[1]
        factors = np.ones((len(points), count))
        if self.groups:
            factors[:, -self.groups :] = np.exp(points[:, [count]])
        t = (points[:, :count] * factors) @ self.design.T
        return (t - self.y) * np.exp(-points[:, -1:]) if self.response.has_scale else t, factors

    def potential(self, points):
        total = self.response.loss(self._predicted(points)[0], self.y).sum(axis=1)
        total += self.response.has_scale * len(self.y) * points[:, -1]
        return total + ((points / self.prior_sds) ** 2).sum(axis=1) / 2

    def gradient(self, points, weights=None):
        """Of U, or of a batch's U if the rows have `weights` (points, rows) whose mean is 1."""
        (t, factors), count = self._predicted(points), self.design.shape[1]
        slopes = self.response.slope(t, self.y)
        slopes = slopes if weights is None else slopes * weights
        total, pulls = points / self.prior_sds**2, slopes @ self.design * factors
        if self.response.has_scale:
            pulls *= np.exp(-points[:, -1:])
            total[:, -1] += len(self.y) - np.einsum("ij,ij->i", slopes, t)
        if self.groups:
            total[:, count] += (pulls * points[:, :count])[:, -self.groups :].sum(axis=1)
        total[:, :count] += pulls
        return total


def regression(rng, d, response, rows_each, signal, prior_sd):
    """The last three are ranges: of the rows for each parameter, the predictor's sd and the prior's."""
    count, rows = d - response.has_scale, min(max(round(d * log_uniform(rng, *rows_each)), 12), 1500)
    design = correlated(rng, rows, count, rng.choice([0, 0.3, 0.6, 0.8]))
    design = (design + rng.uniform(0, 0.7) * rng.normal(size=count)) * log_uniform(rng, 0.6, 1.6, count)
    design[:, 0] = 1
    t = design @ rng.normal(size=count)
    t = (t - t.mean()) * rng.uniform(*signal) / t.std() + rng.uniform(-1, 1)
    sds = [rounded(log_uniform(rng, *prior_sd))] * count + [1.0] * response.has_scale
    return Model(response, design, response.draw(rng, t) * 1.0, np.array(sds))


def nested(rng, d, response):
    """Non-centred group effects, with an unknown spread."""
    count = d - 1 - response.has_scale
    fixed = 1 + rng.integers(min(3, max(count - 3, 1)))
    groups = int(count - fixed)
    rows = max(round(groups * log_uniform(rng, 2, 10)), 20)
    design = np.column_stack(
        [np.ones(rows), rng.normal(size=(rows, fixed - 1)), memberships(rng, rows, groups)]
    )
    t = design @ (rng.normal(size=count) * ([0.7] * fixed + [rng.uniform(0.2, 1)] * groups))
    sds = [2.0] * fixed + [1.0] * groups + [rounded(rng.uniform(0.25, 0.6))] + [0.5] * response.has_scale
    return Model(response, design, response.draw(rng, t) * 1.0, np.array(sds), groups)
