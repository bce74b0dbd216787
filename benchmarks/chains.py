"""`sample` against BlackJAX, JAX, NumPy and plain Numba, on one core and in float64.

Our time is a whole call with the default options: burn-in, histograms and diagnostics included. The peers
are slower, so they take fewer steps, from our stationary draws, and their times are scaled to our count.
"""

import math
from functools import partial

import numpy as np

from benchmarks.peers.chains import PEERS, Workload, double_well, logistic, mixture, with_numba
from benchmarks.timing import best_of
from poisson_fem.arrays import Floats
from poisson_fem.chains.run import Run
from poisson_fem.chains.sample import sample


def check_mean(name: str, ours: Run, theirs: Floats, error: float) -> None:
    label = ours.problem.parameters[0]
    if not ours.mixed:
        raise RuntimeError(ours.mixing_note)
    if not abs(theirs.mean() - ours.mean[label]) < 4.5 * math.hypot(error, ours.stderr[label]):
        raise RuntimeError(f"{name} finds {theirs.mean()} ± {error}, and we find {ours.mean[label]}.")


def ratio_row(work: str, against: str, ours: float, peer: float, target: float) -> dict:
    seconds = {"ours_seconds": ours, "peer_seconds": peer}
    return {"work": work, "against": against, **seconds, "ratio": peer / ours, "target": target}


def _many(work: Workload, chains: int, peer_steps: int, target: float) -> list[dict]:
    ours = partial(sample, work.problem, work.eta, chains=chains)
    draws = ours(seed=1, steps=100, thin=100).draws
    assert draws is not None
    peers = {name: peer(work, draws[:, 0], peer_steps) for name, peer in PEERS.items()}
    cores = dict.fromkeys(peers, 1) | {"one": 1, "two": 2}
    timings = best_of({"one": ours, "two": ours, **peers}, cores=cores)
    one, two = timings["one"], timings["two"]
    if one.answer.mean != two.answer.mean:
        raise RuntimeError("The result depends on the number of threads.")
    scale, rows = (one.answer.burn_in + one.answer.steps) / peer_steps, []
    for name in peers:
        seconds, means = timings[name]
        check_mean(name, one.answer, means, means.std() / math.sqrt(chains))
        rows.append(ratio_row(work.name, name, one.seconds, seconds * scale, target))
    return [*rows, ratio_row(f"{work.name}, two threads", "one thread", two.seconds, one.seconds, 1.8)]


def _longer(work: Workload) -> dict:
    """The default call on W1 is so short that its serial set-up and diagnostics show."""
    ours = partial(sample, work.problem, work.eta, steps=100_000)
    one, two = best_of({"one": ours, "two": ours}, cores={"one": 1, "two": 2}).values()
    return ratio_row(f"{work.name}, 100,000 steps, two threads", "one thread", two.seconds, one.seconds, 1.8)


def _single(work: Workload, steps: int) -> dict:
    ours = partial(sample, work.problem, work.eta, chains=1, steps=steps)
    draws = ours(thin=steps).draws
    assert draws is not None
    timings = best_of({"ours": ours, "peer": with_numba(work, np.array(draws[0]), steps)})
    (seconds, found), peer = timings["ours"], timings["peer"]
    check_mean("plain Numba", found, peer.answer, found.stderr[work.problem.parameters[0]])
    scale = (found.burn_in + steps) / steps
    return ratio_row(f"{work.name}, one chain", "plain Numba", seconds, peer.seconds * scale, 1.0)


def run() -> list[dict]:
    rows = []
    for work, chains, peer_steps, single_steps, target in (
        (double_well(), 4096, 4000, 20_000_000, 4),
        (logistic("W2: logistic, d = 2", 2, 1000, 10, 0.1), 4096, 300, 2_000_000, 6),
        (mixture(), 4096, 1000, 5_000_000, 6),
        (logistic("W4: logistic, d = 20", 20, 10_000, 32, 0.1), 512, 300, 300_000, 4),
    ):
        rows += [*_many(work, chains, peer_steps, target), _single(work, single_steps)]
    return [*rows, _longer(double_well())]


if __name__ == "__main__":
    line = "{work:36}{against:13}{ours_seconds:8.3f} s{peer_seconds:8.3f} s{ratio:7.2f}×, target {target}"
    print(*(line.format(**row) for row in run()), sep="\n")
