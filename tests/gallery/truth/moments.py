"""With a linear gradient a step keeps a polynomial's degree, so the equations for the moments close."""

from itertools import product

import numpy as np

from tests.gallery.cases import Observable
from tests.gallery.truth.answers import Truth
from tests.gallery.truth.batches import batch_gradients, batches

_ROOTS, _WEIGHTS = np.array([-(3**0.5), 0, 3**0.5]), np.array([1, 4, 1]) / 6  # exact up to degree 5


def linear_mean(case, eta, observable: Observable):
    """The stationary mean of a polynomial of degree up to 4, from three sets of collocation points."""
    values = [_mean(case, eta, observable, spacing) for spacing in (0.7, 1.0, 1.6)]
    if np.isinf(values).any():
        return Truth(np.inf, 0.0)
    means, sizes = np.transpose(values)
    return Truth(np.median(means), 2 * np.ptp(means) + 1e-12 * sizes.max())


def _mean(case, eta, observable, spacing):
    """The mean and its natural size. The monomials are those of t = (u − mode)/sd."""
    degree, axes = int(observable.growth), range(case.dimension)
    chances = batches(case)[1]

    def gradients(points):
        return np.stack([batch_gradients(case, points, axis) for axis in axes], axis=-1)

    at_zero, *at_units = (chances @ gradients(np.eye(len(axes) + 1, len(axes), -1))).astype(float)
    covariance = np.linalg.inv(at_units - at_zero)
    mode, sd = -covariance @ at_zero, np.sqrt(np.diag(covariance))
    powers = np.array([each for each in product(range(degree + 1), repeat=len(axes)) if sum(each) <= degree])
    # A short step changes a monomial by little, so the differences are taken in long double.
    t = np.longdouble(spacing) * (powers - degree / 2)
    h = eta * case.rate * (case.scales[0] / case.scales) ** 2
    kicks, weights = (np.array(list(product(each, repeat=len(axes)))) for each in (_ROOTS, _WEIGHTS))
    landings = (t[:, None] - h * gradients(mode + sd * t) / sd)[:, :, None] + np.sqrt(2 * h) / sd * kicks
    now = (t[:, None] ** powers).prod(axis=-1)
    changes = (landings[..., None, :] ** powers).prod(axis=-1) - now[:, None, None]
    changes = np.einsum("pbkm,b,k->pm", changes, chances, weights.prod(axis=1))
    # Column j holds the coefficients of the mean change of monomial j.
    drift = np.linalg.solve(now.astype(float), changes.astype(float))
    if np.abs(1 + np.linalg.eigvals(drift[1:, 1:])).max() >= 1:
        return np.inf, np.inf
    means = np.append(1, np.linalg.solve(drift[1:, 1:].T, -drift[0, 1:]))
    coefficients = np.linalg.solve(now.astype(float), observable.at(mode + sd * t).astype(float))
    return means @ coefficients, np.maximum(np.abs(means), 1) @ np.abs(coefficients)
