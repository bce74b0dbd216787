"""Each sampler's law on a Gaussian with correlated batch noise, and its paths at any width."""

import numba
import numpy as np
import pytest

from poisson_fem.samplers.dynamics import EULER
from poisson_fem.samplers.gradients import FullGradient, Reshuffled, WithoutReplacement, WithReplacement
from poisson_fem.samplers.momentum import Momentum
from poisson_fem.samplers.sampler import Sampler
from sgld_kernels.chain import ensemble
from tests.sgld_kernels.test_samplers import BETA, CURVATURES, FRICTION, RESHUFFLED, TABLE, gaussian


@pytest.mark.parametrize("refresh", [0, None, 5])
@pytest.mark.parametrize(
    "estimator",
    [
        FullGradient(11),
        WithReplacement(11, 3),
        WithoutReplacement(11, 3),
        Reshuffled(11, 3),
        Reshuffled(11, 3, drop_last=True),
        Reshuffled(11, 5),
        Reshuffled(11, 1),
    ],
    ids=str,
)
def test_the_covariance_on_a_gaussian_is_the_closed_form(estimator, refresh):
    sampler = Sampler(EULER if refresh == 0 else Momentum.of(FRICTION, refresh, BETA), estimator)
    run = gaussian(512, **sampler.kernel_options)
    run.advance([300])
    draws = run.advance([1200], thin=1).draws
    squares = draws.mT @ draws / 1200
    noise = estimator.variance_factor * np.cov(TABLE.T, bias=True)
    expected = sampler.linear(0.1, CURVATURES, BETA).covariance(noise)
    assert (abs(squares.mean(axis=0) - expected) < 4 * squares.std(axis=0) / 512**0.5).all()


@pytest.mark.parametrize("size", [1, 3, 5])
def test_the_closed_form_with_reshuffling_is_the_sum_over_lags(size):
    """With a = 1 − ηλ: S_ij (1 − a_i a_j) = 2η δ_ij/β + η² Σ_ij (c_0 + Σ_τ c_τ (a_i^τ + a_j^τ))."""
    sizes, decays = np.diff([*range(0, 11, size), 11]), 1 - 0.1 * CURVATURES
    lagged = sum(-(1 - lag / len(sizes)) / 11 * decays**lag for lag in range(1, len(sizes)))
    noise = np.cov(TABLE.T) * (np.mean(1 / sizes) - 1 / 11 + np.add.outer(lagged, lagged))
    expected = (0.2 / BETA * np.eye(2) + 0.01 * noise) / (1 - np.outer(decays, decays))
    chain = Sampler(EULER, estimator := Reshuffled(11, size)).linear(0.1, CURVATURES, BETA)
    np.testing.assert_allclose(
        chain.covariance(estimator.variance_factor * np.cov(TABLE.T, bias=True)), expected
    )


@pytest.mark.parametrize(
    ("rows", "keys"),
    [
        (11, {"batch_size": 3, "friction": 2.0, **RESHUFFLED}),
        (2100, {"batch_size": 1, **RESHUFFLED}),
        (2100, {"batch_size": 400, "friction": 2.0, "refresh": 5, **RESHUFFLED}),
    ],
)
def test_a_path_does_not_depend_on_threads_widths_or_cuts(rows, keys, monkeypatch):
    table, steps = np.random.default_rng(0).normal(size=(rows, 2)), 3 * rows // keys["batch_size"] + 20
    whole = gaussian(20, table, **keys).advance([steps], thin=1).draws
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", 2)
    monkeypatch.setattr(ensemble, "_THREAD_WORK", 1)
    for chains, width in ((1, 1), (20, 8)):
        run = gaussian(chains, table, width=width, **keys)
        pieces = [run.advance([length], thin=1).draws for length in (1, 3, 2, 6, steps - 12)]
        assert (np.concatenate(pieces, axis=1) == whole[:chains]).all()
