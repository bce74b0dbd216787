"""Biases to a given precision: a whole process of ours against BlackJAX's chains, on one core.

BlackJAX has gradients written by hand and chains side by side. Its compilation, tuning and burn-in are free.
It runs briefly, and its time is scaled from the standard errors that it reached.

In the first row, `solve` meets SGLD with a standard error of 1% of the bias, and ρ's own mean and variance
are free. Both answers are held to the chain's exact law.

In the others, `step_bias` is asked for an `sd_precision`: a bar on the bias of every standard deviation, as a
share of that standard deviation. Our bar is five standard errors plus the bounds on other errors, so BlackJAX
needs standard errors of a fifth of it. SGLD gives the chain's standard deviations, and NUTS with a dense mass
matrix gives ρ's, from plain averages and with the best split of time. Both sides are held to long runs.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
from numpy.polynomial.polynomial import polyval

import poisson_fem as pf
from benchmarks.inputs import ABSENT, MANY, check_biases, document, finished, reference, wells, written
from benchmarks.peers import bias as peers
from benchmarks.timing import best_of, pinned
from poisson_fem.solvers.polynomial.cloud import STANDARD_ERRORS

ETA, SHARE = 0.024, 0.01
# The command would go on to find the largest step, which the peer is not asked for.
_STEP_BIAS = """
import json, sys, poisson_fem as pf
path, eta, precision = sys.argv[1:]
result = pf.step_bias(pf.Problem.from_file(path), float(eta), sd_precision=float(precision))
print(json.dumps(result.to_document()))
"""


def _row(work: str, against: str, ours: float, peer: float, target: int) -> dict:
    seconds = {"ours_seconds": ours, "peer_seconds": peer}
    return {"work": work, "against": against, **seconds, "ratio": peer / ours, "target": target}


def with_ours(path: Path) -> tuple[float, float]:
    """The variance of a under ρ, and its bias."""
    terms = document("solve", path, "--order", 2, "--observe", "a", "--observe", "a**2")["coefficients"]
    unbiased, biased = (polyval(eta, terms["a**2"]) - polyval(eta, terms["a"]) ** 2 for eta in (0, ETA))
    return unbiased, biased - unbiased


def one_variance() -> dict:
    name, keys = wells()
    problem = pf.Problem(**keys)
    law = pf.exact_law(problem, ETA)
    centre = law.expect("a")
    starts = pf.sample(problem, ETA, chains=peers.BLOCKS * peers.CHAINS, steps=100, thin=100).draws[:, 0]
    with tempfile.TemporaryDirectory() as folder:
        path = written(keys, Path(folder, "wells.toml"))
        timings = best_of(
            {"ours": lambda: with_ours(path), "peer": peers.two_parameters(keys, ETA, starts, centre)}
        )
    (ours, (unbiased, bias)), (peer, variances) = timings["ours"], timings["peer"]
    exact, error = law.expect("a**2") - centre**2 - unbiased, variances.std() / np.sqrt(len(variances))
    np.testing.assert_allclose(bias, exact, rtol=SHARE / 10)
    np.testing.assert_allclose(variances.mean() - unbiased, exact, atol=4.5 * error)
    peer *= (error / (SHARE * exact)) ** 2
    work = f"{name}: the bias in the variance of a at η = {ETA}, to {SHARE:.0%}"
    return _row(work, "BlackJAX's SGLD", ours, peer, 1000)


def peer_seconds(name: str, prior_variance: float, bar: float) -> float:
    (eta, truths), problem = reference(name), pf.Problem.from_file(MANY / f"{name}.toml")
    columns = np.loadtxt(MANY / f"{name}.csv", delimiter=",", skiprows=1)
    table = (1 - 2 * columns[:, -1:]) * np.column_stack([np.ones(len(columns)), columns[:, :-1]])
    model = peers.Regression(table, prior_variance, problem.batch_size)
    with pinned(1):
        unbiased, draws = peers.nuts(model)
        biased = peers.sgld(model, eta, draws)
    for index, parameter in enumerate(problem.parameters):
        truth = truths[f"sd of {parameter}"]
        for run, value in (unbiased, truth["unbiased"]), (biased, truth["unbiased"] + truth["bias"]):
            allowed = 4.5 * np.hypot(run.errors[index], truth["stderr"])
            np.testing.assert_allclose(run.values[index], value, 0, allowed, err_msg=parameter)
    shares, widening = np.linspace(0, 1, 1001)[1:-1, None], (biased.values / unbiased.values) ** 2
    slowness = widening * biased.slowness / shares + unbiased.slowness / (1 - shares)
    return float(slowness.max(axis=1).min() / (bar / STANDARD_ERRORS) ** 2)


def all_deviations(name: str, prior_variance: float, bar: float, target: int) -> dict:
    eta, peer = reference(name)[0], peer_seconds(name, prior_variance, bar)
    with pinned(1):
        ours = finished(sys.executable, "-c", _STEP_BIAS, MANY / f"{name}.toml", eta, bar)
    check_biases(name, result := json.loads(ours.output))
    deviations = [row for label, row in result["biases"].items() if label.startswith("sd of")]
    np.testing.assert_array_less([row["error"] / row["unbiased"] for row in deviations], bar)
    work = f"{name}: the bias in every sd at η = {eta}, to {bar} of that sd"
    return _row(work, "BlackJAX's SGLD and NUTS", ours.seconds, peer, target)


def run() -> list[dict]:
    if not MANY.exists():
        return [one_variance(), ABSENT]
    return [
        one_variance(),
        all_deviations("wells_7", 25, 0.001, 100),
        all_deviations("cancer_31", 1, 0.005, 2),
    ]
