"""Reshuffled epochs, read back from chains whose steps reveal their rows."""

import math

import numpy as np
import pytest
from scipy import stats

from sgld_kernels.chain.ensemble import Ensemble
from sgld_kernels.expression.graph import column, parameter

COLD = 1e300


def batch_means(values, size, chains, steps, **keys):
    keys |= {"columns": "u", "table": np.array(values, float)[:, None], "batch_size": size, "width": 8}
    run = Ensemble(
        -parameter(0) * column("u"),
        np.zeros((chains, 1)),
        **{"eta": 1, "beta": COLD, "seed": 0, "replace": False, "reshuffle": True} | keys,
    )
    return np.diff(run.advance([steps], thin=1).draws[..., 0], prepend=0)


def orders(rows, chains, epochs):
    found = batch_means(np.arange(rows), 1, chains, epochs * rows)
    return np.rint(found).astype(int).reshape(chains, epochs, rows)


@pytest.mark.parametrize("rows", [2, 3, 77, 2047, 2048, 2049, 10_007, 16_384, 16_385, 100_003])
def test_each_row_comes_once_in_an_epoch(rows):
    assert (np.sort(orders(rows, 3, 3)) == np.arange(rows)).all()


@pytest.mark.parametrize("drop_last", [False, True])
@pytest.mark.parametrize(("rows", "size"), [(7, 3), (8, 4), (7, 6), (500, 150), (3001, 70)])
def test_batches_are_runs_of_the_order_with_their_own_means(rows, size, drop_last):
    firsts = range(0, rows - (size - 1) * drop_last, size)
    expected = np.stack([orders(rows, 5, 3)[..., k : k + size].mean(axis=2) for k in firsts], axis=2)
    found = batch_means(np.arange(rows), size, 5, 3 * len(firsts), drop_last=drop_last)
    np.testing.assert_allclose(found, expected.reshape(5, -1), atol=1e-8)


@pytest.mark.parametrize("size", [7, 9])
def test_a_batch_of_all_the_rows_is_the_full_gradient(size):
    np.testing.assert_allclose(batch_means(np.arange(7), size, 2, 3, drop_last=True), 3)


@pytest.mark.parametrize("rows", [2, 3, 4])
def test_all_orders_are_equally_likely_whatever_the_last_one_or_the_next_chain_was(rows):
    codes = orders(rows, 200, 200) @ rows ** np.arange(rows)
    for each in (codes, codes.T):
        _, counts = np.unique(each[::2] * rows**rows + each[1::2], return_counts=True)
        assert len(counts) == math.factorial(rows) ** 2 and stats.chisquare(counts).pvalue > 1e-3


@pytest.mark.parametrize("rows", [2051, 4096, 16_391])
@pytest.mark.parametrize("period", [None, 2, 64])
def test_keyed_orders_give_sums_the_moments_of_uniform_ones(rows, period):
    """Sorted and periodic tables show a weak order most. The moments are those of a simple random sample."""
    values = stats.zscore(np.arange(rows) % (period or rows))
    size, count, epochs = rows // 8, 8, 8000
    means = batch_means(values, size, 400, epochs // 400 * count, drop_last=True).reshape(epochs, count)
    expected = (np.eye(count) * rows / size - 1) / (rows - 1)
    assert abs(means.T @ means / epochs - expected).max() < 4.5 * expected[0, 0] * math.sqrt(2 / epochs)
    assert abs(stats.kurtosis(means.ravel())) < 4.5 * math.sqrt(24 / means.size)


def test_a_long_table_costs_no_memory_in_each_chain():
    """Orders of these rows for all the chains would take 80 GB."""
    rows, chains = 2_000_003, 10_000
    found = batch_means(np.arange(rows), 1, chains, 2) / rows
    assert stats.chisquare(np.histogram2d(*found.T, 10, [(0, 1)] * 2)[0].ravel()).pvalue > 1e-3
