"""Momentum, batches and roots in combination: paths against NumPy, and laws against closed forms."""

import numba
import numpy as np
import pytest

from poisson_fem.samplers.dynamics import EULER
from poisson_fem.samplers.gradients import FullGradient, Reshuffled, WithoutReplacement, WithReplacement
from poisson_fem.samplers.momentum import Momentum
from poisson_fem.samplers.sampler import Sampler
from sgld_kernels.chain import ensemble
from sgld_kernels.chain.ensemble import Diverged, Ensemble
from sgld_kernels.expression.graph import ZERO, column, parameter

x, y = parameter(0), parameter(1)
u, v = column("u"), column("v")
GAUSSIAN = x * x / 2 + 1.5 * y * y + u * x + v * y
CURVATURES, BETA, FRICTION = np.array([1.0, 3.0]), 2.0, 2.5
TABLE = np.random.default_rng(0).normal(size=(11, 2)) @ [[4.0, 5.0], [0.0, 3.0]]
TABLE -= TABLE.mean(axis=0)
RESHUFFLED = {"replace": False, "reshuffle": True}


def gaussian(chains, table=TABLE, **keys):
    keys = {"eta": 0.1, "beta": BETA, "seed": 0, "columns": "uv", "table": table, "width": 8} | keys
    return Ensemble(GAUSSIAN, np.zeros((chains, 2)), **keys)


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


@pytest.mark.parametrize(
    ("refresh", "root"), [(None, None), (None, [[1, 0.5], [-0.2, 0.7]]), (3, [[2, 0], [0, 0.5]]), (150, None)]
)
def test_momentum_follows_the_update_in_numpy(refresh, root):
    """A flat loss reveals the normals, and a linear one the batches, which are longer than a chunk."""
    steps, eta, updates = 5, 0.05, refresh or 1
    keys = {"starts": np.zeros((3, 2)), "seed": 0, "width": 8}
    walk = Ensemble(ZERO, eta=1, beta=2, **keys).advance([steps * updates + 1], thin=1).draws
    normals = iter(np.diff(walk, axis=1, prepend=0).swapaxes(0, 1))
    batches = {"columns": "uv", "table": TABLE, "batch_size": 70}
    walk = Ensemble(-u * x - v * y, eta=1, beta=1e300, **keys, **batches).advance([steps], thin=1).draws
    run = gaussian(3, eta=eta, friction=FRICTION, refresh=refresh, root=root, batch_size=70)
    found, matrix = run.advance([steps], thin=1).draws, np.eye(2) if root is None else np.array(root)
    position, momentum = np.zeros((3, 2)), None
    for step, shift in enumerate(np.diff(walk, axis=1, prepend=0).swapaxes(0, 1)):
        momentum = next(normals) if refresh or not step else momentum
        for k in range(updates):
            force = BETA * (CURVATURES * position + shift) @ matrix
            position = position + eta * momentum @ matrix.T
            noise = 0 if refresh == k + 1 else next(normals)
            momentum = (1 - eta * FRICTION) * momentum - eta * force + (2 * FRICTION * eta) ** 0.5 * noise
        np.testing.assert_allclose(found[:, step], position, atol=1e-11)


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


@pytest.mark.parametrize(
    ("rows", "keys"),
    [
        (9, {"batch_size": 1, **RESHUFFLED}),
        (2100, {"batch_size": 500, **RESHUFFLED}),
        (9, {"batch_size": 1, "friction": 2.0}),
        (100, {"batch_size": 41, "friction": 2.0, "refresh": 3, "replace": False}),
    ],
)
def test_written_and_looped_losses_share_their_normals_and_batches(rows, keys, monkeypatch):
    """The second loss has other columns and a root, but the same chain in w = x/2."""
    table = np.random.default_rng(0).normal(size=(rows, 4))
    names, points = list("abcd"), list(map(parameter, range(4)))
    keys = keys | {"starts": np.zeros((3, 4)), "eta": 0.1, "beta": BETA, "seed": 0}

    def path(scale, **own):
        loss = sum(p * p for p in points) / (2 * scale**2)
        loss += sum(p * column(name) for p, name in zip(points, names, strict=True))
        return Ensemble(loss, **keys, **own).advance([25], thin=1).draws / scale

    monkeypatch.setattr(ensemble, "_program", ensemble.ChainProgram)
    written = path(1, columns=names, table=table, width=2)
    monkeypatch.setattr("sgld_kernels.chain.program._MANY_PARAMETERS", 1)
    looped = path(2, columns=names[::-1], table=table[:, ::-1] / 2, root=2 * np.eye(4))
    np.testing.assert_allclose(looped, written, atol=1e-12)


def test_a_lost_chain_is_replayed_to_the_step_that_lost_it():
    keys = {"eta": 3.0, "friction": 2.0, "batch_size": 3, **RESHUFFLED}
    with pytest.raises(Diverged) as lost:
        gaussian(1, **keys).advance([5000])
    run = gaussian(1, **keys)
    assert (run.advance([lost.value.step - 1]).snapshots[-1, :, 0] == lost.value.position).all()
    with pytest.raises(Diverged):
        run.advance([1])


def test_a_steps_cost_counts_its_updates_and_its_root():
    def cost(**keys):
        return gaussian(1, **keys).step_cost

    assert 99 < cost(friction=1.0, refresh=101) / cost(friction=1.0) < 101
    assert cost(root=np.ones((2, 2))) - cost() == 2 * (cost(root=np.eye(2)) - cost()) > 0
