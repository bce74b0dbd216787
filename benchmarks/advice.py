"""Whole `advise` and `compare` processes with many parameters, in CPU time on one core.

The unit is a whole `advise` process on the wells with two parameters. Biases and steps are held to long
reference runs. The seeded tables are read from CSV files, have batches of 32, and are held to a Lyapunov
equation that the benchmark solves itself. `compare`'s rows are held to the linear chain or, since that has no
noise under control variates, to plain runs.
"""

import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from scipy.linalg import solve_discrete_lyapunov
from scipy.special import expit

import poisson_fem as pf
from benchmarks.inputs import ABSENT, MANY, Finished, check_biases, on_one_core, reference, unit, written
from poisson_fem.arrays import Floats
from poisson_fem.options import SD_TOLERANCE
from poisson_fem.stability.limit import lyapunov_estimate

MOST_UNITS = {"robust_5": 4, "wells_7": 4, "diabetes_12": 4, "cancer_31": 8}
TABLES, BATCH = ((10**4, 200), (10**6, 20)), 32  # the long one last, as a peak counts from our own
_LINEAR = 0.05  # the share of a bias that the linear chain may miss. On wells_7 it misses 0.01.


def _check_step(result: dict[str, Any], widenings: Floats, doubt: float) -> None:
    """At the step, the worst of these relative biases must be the tolerance. It rises at most like η²."""
    allowed = doubt + SD_TOLERANCE * ((1 + result["eta_error"] / result["eta"]) ** 2 - 1)
    np.testing.assert_allclose(abs(widenings).max(), SD_TOLERANCE, 0, allowed, err_msg=result.get("name", ""))


def _deviations(name: str) -> Floats:
    """The reference's standard deviations under ρ, their biases, and those biases' standard errors."""
    rows = [row for label, row in reference(name)[1].items() if label.startswith("sd of")]
    return np.array([[row[key] for row in rows] for key in ("unbiased", "bias", "stderr")])


def advised(name: str) -> Finished:
    run = on_one_core("advise", MANY / f"{name}.toml", rounds=1 if name == "cancer_31" else 2)
    check_biases(name, advice := json.loads(run.output))
    (unbiased, biases, errors), ratio = _deviations(name), advice["eta"] / reference(name)[0]
    _check_step(advice, ratio * biases / unbiased, 4 * (errors / unbiased).max())
    return run


def compared(name: str) -> Finished:
    run = on_one_core("compare", path := MANY / f"{name}.toml")
    problem, unbiased = pf.Problem.from_file(path), _deviations(name)[0]
    laplace = np.diag(lyapunov_estimate(problem, 1e-12)[1])
    for row in json.loads(run.output)["rows"]:
        if row["refusal"]:
            raise RuntimeError(row["refusal"])
        other = problem.changed(**row["keys"])
        if other.control_variates:
            # The row's own steps give a standard error of a fifth of the tolerance, and these a twentieth.
            draws = pf.sample(other, row["eta"], chains=64, steps=int(row["steps"] / 4), thin=4).draws
            _check_step(row, draws.std(axis=(0, 1)) / unbiased - 1, 4 * SD_TOLERANCE / 20)
        else:
            variances = np.diag(lyapunov_estimate(other, row["eta"])[1])
            _check_step(row, np.sqrt(variances / laplace) - 1, _LINEAR * SD_TOLERANCE)
    return run


def _linear_chain(features: Floats, labels: Floats, eta: float) -> tuple[Floats, Floats]:
    """Laplace's standard deviations under a standard normal prior, and their relative biases at this step."""
    (rows, d), mode = features.shape, np.zeros(features.shape[1])
    for _ in range(8):
        chances = expit(features @ mode)
        hessian = (features.T * (chances * (1 - chances))) @ features + np.eye(d)
        mode -= np.linalg.solve(hessian, (chances - labels) @ features + mode)
    noise = eta**2 / BATCH * np.cov(features.T * (chances - labels), bias=True) + 2 * eta / rows * np.eye(d)
    covariance = solve_discrete_lyapunov(np.eye(d) - eta / rows * hessian, noise)
    laplace = np.diag(np.linalg.inv(hessian))
    return np.sqrt(laplace), np.sqrt(np.diag(covariance) / laplace) - 1


def synthetic(rows: int, d: int) -> Finished:
    random = np.random.default_rng(d)
    features = (random.standard_normal((rows, d)) + 0.3 * random.standard_normal((rows, 1))).round(4)
    features[:, 0] = 1
    labels = 1.0 * (random.logistic(size=rows) < features @ random.standard_normal(d) / d**0.5)
    keys = {
        "parameters": [f"w{k}" for k in range(d)],
        "log_likelihood": f"-softplus((1 - 2*y)*(w0 + {' + '.join(f'w{k}*c{k}' for k in range(1, d))}))",
        "log_prior": f"-({' + '.join(f'w{k}**2' for k in range(d))})/2",
        "data": {f"c{k}": features[:, k] for k in range(1, d)} | {"y": labels},
        "batch_size": BATCH,
    }
    with tempfile.TemporaryDirectory() as folder:
        run = on_one_core("advise", written(keys, Path(folder, "table.toml"), digits=6))
    advice = json.loads(run.output)
    laplace, widenings = _linear_chain(features, labels, advice["eta"])
    _check_step(advice, widenings, _LINEAR * SD_TOLERANCE)
    for name, deviation, widening in zip(keys["parameters"], laplace, widenings, strict=True):
        found = advice["biases"][f"sd of {name}"]
        np.testing.assert_allclose(found["bias"], widening * deviation, _LINEAR, found["error"], err_msg=name)
        np.testing.assert_allclose(found["unbiased"], deviation, d / rows, found["error"], err_msg=name)
    return run


def run() -> list[dict]:
    seconds = unit()

    def row(work: str, done: Finished, most: int, gigabytes: int | None = None) -> dict:
        times = {"seconds": done.seconds, "unit_seconds": seconds, "units": done.seconds / seconds}
        memory = {"peak_GB": gigabytes and done.gigabytes, "GB_at_most": gigabytes}
        return {"work": work, **times, "at_most": most, **memory}

    tables = [row(f"`advise`, {n:,} rows and {d} parameters", synthetic(n, d), 30, 2) for n, d in TABLES]
    if not MANY.exists():
        return [*tables, ABSENT]
    rows = [row(f"`advise` {name}", advised(name), most) for name, most in MOST_UNITS.items()]
    return [*rows, row("`compare` wells_7", compared("wells_7"), 15), *tables]
