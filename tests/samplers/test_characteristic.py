import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from poisson_fem.samplers.characteristic import with_replacement, without_replacement
from tests.exact.referees import batches

WAVENUMBERS = [np.array([0.0, 1.0, 4.0, -3.0]), np.array([0.0, 0.5, 2.0])]


@given(
    st.integers(1, 2), st.integers(1, 4), st.booleans(), st.sampled_from([1e-9, 0.1, 3.0]), st.integers(0, 99)
)
def test_matches_enumerated_batches_to_relative_accuracy(dimension, size, replace, scale, seed):
    moves = scale * np.random.default_rng(seed).standard_normal((2, 5, dimension))
    moves -= moves.mean(axis=1, keepdims=True)
    k = np.stack(np.meshgrid(*WAVENUMBERS[:dimension], indexing="ij"), axis=-1)
    sums = moves[:, batches(5, size, replace)].sum(axis=2)
    expected = np.expm1(-1j * np.tensordot(sums, k, (2, -1))).mean(axis=1)
    found = (with_replacement if replace else without_replacement)(moves, size, WAVENUMBERS[:dimension])
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-12 * scale)


def test_large_batch_without_replacement_is_hypergeometric():
    from scipy.stats import hypergeom

    moves, k = np.where(np.arange(3000) < 1000, 2.0, -1.0), np.linspace(0, 0.4, 9)
    ones = np.arange(257)
    expected = hypergeom.pmf(ones, 3000, 1000, 256) @ np.expm1(-1j * np.outer(3 * ones - 256, k))
    np.testing.assert_allclose(without_replacement(moves[None, :, None], 256, [k])[0], expected, atol=1e-12)
