"""Momentum, batches and roots in combination: paths against NumPy, and against each other."""

import numpy as np
import pytest

import poisson_fem as pf
from sgld_kernels.chain import ensemble
from sgld_kernels.chain.ensemble import Diverged, Ensemble
from sgld_kernels.chain.program import ChainProgram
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


@pytest.mark.parametrize(
    ("refresh", "root"), [(None, [[1, 0.5], [-0.2, 0.7]]), (3, [[2, 0], [0, 0.5]]), (150, [[1, 0], [0, 0.7]])]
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
    found, matrix = run.advance([steps], thin=1).draws, np.array(root)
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

    monkeypatch.setattr(ensemble, "_program", ChainProgram)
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


def test_control_variates_add_one_number_to_a_row_and_no_design():
    d, rng = 30, np.random.default_rng(0)
    predictor = " + ".join(f"w{i}*z{i}" for i in range(d))
    problem = pf.Problem(
        [f"w{i}" for i in range(d)],
        f"softplus({predictor}) - y*({predictor})",
        data={"y": rng.integers(2, size=50)} | {f"z{i}": rng.normal(size=50) for i in range(d)},
        beta=50,
        batch_size=5,
        control_variates=rng.normal(size=d),
    )
    plain, centred = (
        ChainProgram(root, (), d, False).looped for root in (problem.root, problem.sampled_root)
    )
    assert len(centred.designs) == 1 and len(centred.link_features) <= len(plain.link_features) + 1
    assert problem.sampled_root is not problem.root and centred.row_cost < 1.1 * plain.row_cost
