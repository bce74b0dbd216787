"""`sample` with each of the other samplers against BlackJAX, JAX and plain Numba, in CPU time on one core.

Our time is a whole call: burn-in, histograms and diagnostics included. The peers take fewer steps, from our
stationary draws, and their times are scaled to our count. Both sides must find the same variance.
"""

import math
import time
from functools import partial

from scipy.optimize import brentq

from benchmarks.peers.chains import Workload, logistic
from benchmarks.peers.samplers import PEERS
from benchmarks.timing import best_of
from poisson_fem.chains.sample import sample

SAMPLERS = {
    "control variates": {"control_variates": True},
    "dense preconditioner": {"preconditioner": "dense"},
    "reshuffling": {"reshuffle": True, "drop_last": True},  # JAX's batches have one shape
    "SGHMC": {"scheme": "sghmc"},
    "SGHMC, refresh 10": {"scheme": "sghmc", "refresh": 10},
}
_TARGET = 4
_PEER_STEPS = 600
_CURVATURE = 0.2  # about that of the workloads' F, which a preconditioner makes 1


def _changed(work: Workload, name: str) -> Workload:
    """Its step moves the chain about as far as the workload's own does."""
    problem, eta = work.problem.changed(**SAMPLERS[name]), work.eta
    if problem.friction:
        eta = brentq(lambda eta: problem.sampler.dynamics.euler_step(eta) - work.eta, 0, 1 / problem.friction)
    eta *= 1 if problem.sampler.root is None else _CURVATURE
    return work._replace(name=f"{work.name}, {name}", problem=problem, eta=eta)


def _rows(work: Workload, chains: int, centre: float) -> list[dict]:
    sampler, square = work.problem.sampler, f"(w0 - {centre})**2"
    call = partial(sample, work.problem, work.eta, chains=chains, observe=[*work.problem.parameters, square])
    draws = call(seed=1, steps=100, thin=100).draws
    assert draws is not None
    steps = 2 * sampler.estimator.epoch * math.ceil(_PEER_STEPS / 2 / sampler.estimator.epoch)
    peers = {name: peer(work, draws[:, 0], steps, centre) for name, peer in PEERS.items()}
    ours = partial(call, steps=2000) if sampler.dynamics.stages > 1 else call
    timings = best_of({"ours": ours, **peers}, rounds=2, clock=time.process_time)
    (seconds, found), rows = timings.pop("ours"), []
    if not found.mixed:
        raise RuntimeError(found.mixing_note)
    for name, (peer, squares) in timings.items():
        error = math.hypot(squares.std() / math.sqrt(chains), found.stderr[square])
        if not abs(squares.mean() - found.mean[square]) < 4.5 * error:
            raise RuntimeError(
                f"{work.name}: {name} finds {squares.mean()}, and we {found.mean[square]} ± {error}."
            )
        peer *= (found.burn_in + found.steps) / steps
        times = {"ours_seconds": seconds, "peer_seconds": peer}
        rows.append({"work": work.name, "against": name, **times, "ratio": peer / seconds, "target": _TARGET})
    return rows


def run() -> list[dict]:
    rows = []
    for work, chains in (
        (logistic("W2", 2, 1000, 10, 0.1), 4096),
        (logistic("W4", 20, 10_000, 32, 0.1), 512),
    ):
        centre = round(float(work.problem.changed(control_variates=True).control_point[0]), 4)
        for name in SAMPLERS:
            rows += _rows(_changed(work, name), chains, centre)
    return rows
