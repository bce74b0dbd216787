"""With a linear gradient a step keeps a polynomial's degree, so the equations for the moments close."""

from itertools import product

import numpy as np

from tests.gallery.answers import Truth
from tests.gallery.batches import batch_gradients, batches
from tests.gallery.cases import Observable

_ROOTS, _WEIGHTS = np.array([-(3**0.5), 0, 3**0.5]), np.array([1, 4, 1]) / 6  # exact up to degree 5


def linear_mean(case, eta, observable: Observable):
    """The stationary mean of a polynomial of degree up to 4, from three sets of collocation points."""
    values = [_mean(case, eta, observable, spacing) for spacing in (0.06, 0.15, 0.4)]
    if np.isinf(values).any():
        return Truth(np.inf, 0.0)
    return Truth(np.median(values), 2 * np.ptp(values) + 1e-11 * abs(values[0]))


def _mean(case, eta, observable, spacing):
    degree, axes = int(observable.growth), range(case.dimension)
    powers = np.array([each for each in product(range(degree + 1), repeat=len(axes)) if sum(each) <= degree])
    points = spacing * (powers - degree / 2)
    h = eta * case.rate * (case.scales[0] / case.scales) ** 2
    gradients = np.stack(
        [batch_gradients(case, points.astype(np.longdouble), axis) for axis in axes], axis=-1
    )
    kicks, weights = (np.array(list(product(each, repeat=len(axes)))) for each in (_ROOTS, _WEIGHTS))
    landings = (points[:, None] - h * gradients)[:, :, None] + np.sqrt(2 * h) * kicks
    now = (points[:, None] ** powers).prod(axis=-1)
    changes = (landings[..., None, :] ** powers).prod(axis=-1) - now[:, None, None]
    # Column j holds the coefficients of the mean change of monomial j.
    drift = np.linalg.solve(
        now, np.einsum("pbkm,b,k->pm", changes, batches(case)[1], weights.prod(axis=1)).astype(float)
    )
    if np.abs(1 + np.linalg.eigvals(drift[1:, 1:])).max() >= 1:
        return np.inf
    means = np.append(1, np.linalg.solve(drift[1:, 1:].T, -drift[0, 1:]))
    return means @ np.linalg.solve(now, observable.function(*points.T))
