"""How `sample` grows with the parameters and the observables, in CPU time on one core.

The regressions are logistic, on 10,000 rows with batches of 32. A first call is on a loss that the process
has not seen: the search for the mode, the stability limit, compilation, a short run and its diagnostics.
Against the peers, which are those of the chains above, our time is a whole later call.
"""

import math
import time
from functools import partial
from itertools import count

import numpy as np
from scipy.special import expit

from benchmarks.chains import check_mean, ratio_row
from benchmarks.peers.chains import PEERS, logistic
from benchmarks.timing import best_of, pinned
from poisson_fem.chains.run import Run
from poisson_fem.chains.sample import sample
from poisson_fem.problem.problem import Problem

_ROWS, _BATCH, _ETA = 10_000, 32, 2.0
_CHAINS, _PEER_STEPS = 128, 50
_FORMS = ("a vector and a matrix", "y ~ .", "a sum typed out")
_unseen = (1 + k / 64 for k in count(1))  # a constant that makes a loss new


def _growth(work: str, against: str, large: float, small: float, most: float) -> dict:
    seconds = {"seconds": large, "its_seconds": small}
    return {"work": work, "against": against, **seconds, "ratio": large / small, "at_most": most}


def _timed(problem: Problem, eta: float, **options) -> tuple[float, Run]:
    with pinned(1):
        start = time.process_time()
        found = sample(problem, eta, **options)
        seconds = time.process_time() - start
    if not found.mixed:
        raise RuntimeError(found.mixing_note)
    return seconds, found


def _first_call(form: str, d: int) -> float:
    random, sd = np.random.default_rng(0), next(_unseen)
    features = random.standard_normal((_ROWS, d))
    labels = 1.0 * (random.logistic(size=_ROWS) < features.sum(axis=1) / math.sqrt(d))
    columns = {f"z{i}": features[:, i] for i in range(d)} | {"y": labels}
    names = [f"w{i}" for i in range(d)]
    if form == "y ~ .":
        keys = {"regression": form, "family": "bernoulli", "prior_sd": sd, "data": columns}
        features = np.column_stack([np.ones(_ROWS), features])
    elif form == "a sum typed out":
        predictor = " + ".join(f"w{i}*z{i}" for i in range(d))
        prior = f"-({' + '.join(f'{name}**2' for name in names)})/{2 * sd**2}"
        keys = {"parameters": names, "log_prior": prior, "data": columns}
        keys["log_likelihood"] = f"-softplus((1 - 2*y)*({predictor}))"
    else:
        keys = {"parameters": [f"w[{d}]"], "log_prior": f"sum(normal(w, 0, {sd}))"}
        keys |= {"log_likelihood": "y*(X @ w) - softplus(X @ w)", "data": {"X": features, "y": labels}}
    seconds, found = _timed(Problem(**keys, batch_size=_BATCH), _ETA, chains=32, steps=800, thin=200)
    # A stationary chain does not move on average, so the full gradient has mean zero at its draws.
    assert found.draws is not None
    slopes = ((expit(found.draws @ features.T) - labels) @ features + found.draws / sd**2).mean(axis=1)
    if not np.mean(found.chains * slopes.mean(axis=0) ** 2 / slopes.var(axis=0, ddof=1)) < 2.5:
        raise RuntimeError(f"With {d} parameters and {form}, the draws are not stationary.")
    return seconds


def _observables(number: int) -> float:
    """The chain's variance is 1/(κ (1 − ηκ/2)), and so E cos(ax) is known."""
    curvature, eta, rates = next(_unseen), 0.4, np.linspace(0.1, 2, number)
    problem = Problem(["x"], f"{curvature}*x**2/2", beta=1)
    seconds, found = _timed(problem, eta, chains=256, steps=5000, observe=[f"cos({a}*x)" for a in rates])
    exact = np.exp(-(rates**2) / (curvature * (2 - eta * curvature)))
    if not (abs(list(found.mean.values()) - exact) < 4.5 * np.array(list(found.stderr.values()))).all():
        raise RuntimeError(f"Some of {number} observables miss their closed form.")
    return seconds


def _against_peers(d: int, peers: dict) -> tuple[float, list[dict]]:
    """Also gives our seconds for a billion products of a row and a parameter."""
    work = logistic(f"logistic, d = {d}", d, _ROWS, _BATCH, _ETA)
    ours = partial(sample, work.problem, work.eta, chains=_CHAINS, steps=6400)
    draws = ours(seed=1, steps=100, thin=100).draws
    assert draws is not None
    runners = {name: peer(work, draws[:, 0], _PEER_STEPS) for name, peer in peers.items()}
    timings = best_of({"ours": ours, **runners}, rounds=1, clock=time.process_time)
    (seconds, found), rows = timings.pop("ours"), []
    steps = found.burn_in + found.steps
    for name, (peer, means) in timings.items():
        check_mean(name, found, means, means.std() / math.sqrt(_CHAINS))
        rows.append(ratio_row(work.name, name, seconds, peer * steps / _PEER_STEPS, 2))
    return 1e9 * seconds / (_CHAINS * steps * _BATCH * d), rows


def run() -> list[dict]:
    _first_call("y ~ .", 30)  # Numba's and the formulas' own start-up would hide the growth
    rows = []
    for form in _FORMS:
        seconds = np.min([[_first_call(form, d) for d in (500, 50)] for _ in range(2)], axis=0).tolist()
        rows.append(_growth(f"first call, {form}, d = 500", "d = 50", *seconds, 3))
    rows.append(_growth("first call, 1,000 observables", "100", _observables(1000), _observables(100), 10))
    (small, _), (_, middle), (large, wide) = map(_against_peers, (50, 100, 500), ({}, PEERS, PEERS))
    return [*rows, _growth("10⁹ rows × parameters, d = 500", "d = 50", large, small, 2), *middle, *wide]
