import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

from poisson_fem.chains.run import Histogram
from poisson_fem.errors import InputError
from poisson_fem.validation.binned import Binned
from poisson_fem.validation.distances import total_variation
from tests.exact.referees import Mixture


@settings(max_examples=20)
@given(st.integers(1, 2), st.floats(-11, 2), st.floats(0, 6))
def test_shifted_gaussians(dimension, exponent, angle):
    shift = 10**exponent * np.array([np.cos(angle), np.sin(angle)])[:dimension] + 1e-11
    p, q = (Mixture((1.0, mean, np.eye(dimension))) for mean in (0 * shift, shift))
    assert total_variation(p, q) == pytest.approx(
        special.erf(np.linalg.norm(shift) / 8**0.5), rel=0.01, abs=0
    )


@pytest.mark.parametrize(("dimension", "ratio"), [(1, 1 + 1e-9), (1, 1000), (2, 1 + 1e-7), (2, 30), (3, 1.1)])
def test_scaled_gaussians(dimension, ratio):
    p, q = (Mixture((1.0, np.zeros(dimension), s * np.eye(dimension))) for s in (1, ratio))
    crossing = 2 * dimension * np.log(ratio) / (1 - ratio**-2)
    expected = stats.chi2.cdf(crossing, dimension) - stats.chi2.cdf(crossing / ratio**2, dimension)
    assert total_variation(p, q) == pytest.approx(expected, rel=0.01, abs=0)


def test_refuses_what_cannot_be_compared():
    line, plane = Mixture((1.0, 0.0, 1.0)), Mixture((1.0, [0.0, 0.0], np.eye(2)))
    for other in (plane, 0.5):
        with pytest.raises(InputError):
            total_variation(line, other)


@pytest.mark.parametrize("names", [("y",), ("x", "y")])
def test_binned_distance_sits_on_its_floor_for_true_draws_and_sees_a_shift(names):
    root = np.array([[1, 0], [0.99, 0.14]])
    draws = (np.random.default_rng(0).standard_normal((16, 20_000, 2)) @ root.T)[..., -len(names) :]
    edges = (np.linspace(-3, 3, 41),) * len(names)
    counts = np.array([np.histogramdd(group, edges)[0] for group in draws])
    histogram = Histogram(edges, counts, 20_000 - counts.reshape(16, -1).sum(axis=1))
    binned = Binned([histogram])

    def distance(mean):
        law = stats.multivariate_normal(mean[-len(names) :], (root @ root.T)[-len(names) :, -len(names) :])
        masses = law.cdf(np.stack(np.meshgrid(*edges, indexing="ij"), axis=-1))
        for axis in range(len(names)):
            masses = np.diff(masses, axis=axis)
        return binned.distance(masses.reshape(1, -1))

    true, shifted = distance(np.zeros(2)), distance(root[:, 0] / 4)
    assert true == pytest.approx(binned.noise_floor, rel=0.3)
    assert shifted == pytest.approx(special.erf(0.25 / 8**0.5), rel=0.05)
    assert shifted > 3 * binned.noise_floor >= true
