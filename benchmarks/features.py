"""Seconds for every other feature, with default options, on a small input and on ten times the usual one.

With two parameters the loss is a regression with Student's errors, on 100 rows and on 30,000. With more it is
a Poisson regression, written as a formula. Each call is timed once, on a fresh problem and all the cores,
with the kernels compiled. The command line's time is a whole process, and HTTP's a round trip to a warm
server, with the rows in the request. Both must give the library's answer.
"""

import os
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import meshio
import numpy as np
import skfem

import poisson_fem as pf
from benchmarks.inputs import csv_file, document, written
from poisson_fem.arrays import Floats
from tests.service.live import Server, eventually, serving

ETA = 0.02


class Size(NamedTuple):
    rows: int
    points: int
    cells_a_side: int


class Task(NamedTuple):
    """The same work on every front. `key` names the same numbers in its document and on its result."""

    name: str
    call: Callable[[pf.Problem], Any]
    options: dict[str, Any]
    key: str


def _solved_whole(problem: pf.Problem) -> Any:
    """The polynomials work only when they are asked, and the task asks for each parameter."""
    solution = pf.solve(problem)
    for name in problem.parameters:
        for formula in (name, f"{name}**2"):
            solution.coefficients(formula)
    assert solution.spectral_gap > 0
    return solution


SMALL, LARGE = Size(100, 10_000, 10), Size(30_000, 1_000_000, 100)
TASKS = [
    Task("solve", pf.solve, {}, "spectral_gap"),
    Task("check", pf.check, {}, "spectral_gap"),
    Task("sample", partial(pf.sample, eta=ETA, chains=256), {"eta": ETA, "chains": 256}, "mean"),
    Task("study", pf.step_size_study, {}, "tv_rates"),
    Task("mesh-study", pf.mesh_study, {}, "boundary_level"),
    Task("advise", pf.advise, {}, "eta"),
    Task("compare", pf.compare_samplers, {}, "preconditioner"),
    Task("poisson", partial(pf.solve_poisson, observable="a"), {"right_side": "a"}, "asymptotic_variance"),
    Task(
        "transient",
        partial(pf.transient, observable="a", start=[1.0, -0.5], eta=ETA, steps=[10, 100]),
        {"start": [1.0, -0.5], "eta": ETA, "steps": [10, 100]},
        "mean",
    ),
    Task(
        "generalize",
        partial(pf.generalization_study, sizes=[20, 40], datasets=10),
        {"sizes": [20, 40], "datasets": 10},
        "mean",
    ),
]
_BY_NAME = {task.name: task for task in TASKS}
MANY_TASKS = [
    *(_BY_NAME[name] for name in ("check", "sample", "advise", "compare")),
    Task("solve", _solved_whole, {}, "spectral_gap"),
    _BY_NAME["study"]._replace(key="etas"),
]
MANY_SIZES = (5, 200), (30, 10_000)  # parameters and rows


def counts(parameters: int, rows: int) -> dict[str, Any]:
    random = np.random.default_rng(rows)
    columns = random.standard_normal((parameters - 1, rows)).round(3)
    names = ["a", *(f"u{k}" for k in range(2, parameters))]
    y = random.poisson(np.exp(columns.sum(axis=0) / (2 * parameters**0.5)))
    data = dict(zip(names, columns.tolist(), strict=True)) | {"y": y.tolist()}
    return {"regression": "y ~ .", "family": "poisson", "prior_sd": 2, "data": data, "batch_size": rows // 50}


def regression(rows: int) -> dict[str, Any]:
    random = np.random.default_rng(rows)
    u = random.uniform(0, 3, rows)
    return {
        "parameters": ["a", "b"],
        "log_likelihood": "-3*log1p((y - a - b*u)**2/5)",
        "log_prior": "-(a**2 + b**2)/8",
        "data": {"u": u.tolist(), "y": (1 - u / 2 + random.standard_t(5, rows)).tolist()},
        "batch_size": max(8, rows // 100),
    }


def _debiasing(keys: dict[str, Any]) -> Task:
    problem = pf.Problem(**keys)
    (draws,) = pf.sample(problem, ETA, chains=1, steps=100_000, thin=1 + problem.dimension // 3).draws
    options = {"draws": dict(zip(problem.parameters, draws.T.tolist(), strict=True))}
    options |= {"step": ETA, "observe": ["a"]}
    return Task("debias", lambda problem: pf.debias(problem, draws, "a", ETA), options, "mean")


def _numbers(value: Any) -> Floats:
    return np.array([*value.values()] if isinstance(value, dict) else value, float).ravel()


def _timed(call: Callable[..., Any], *arguments: Any, **options: Any) -> tuple[float, Any]:
    start = time.perf_counter()
    answer = call(*arguments, **options)
    return time.perf_counter() - start, answer


def _task_row(task: Task, keys: dict[str, Any], folder: Path, server: Server) -> dict[str, Any]:
    library, result = _timed(lambda: task.call(pf.Problem(**keys)))
    flags = [
        f"--{name.replace('_', '-')}={each}"
        for name, value in task.options.items()
        for each in ([csv_file(value, folder / "draws.csv")] if isinstance(value, dict) else np.ravel(value))
    ]
    command, printed = _timed(document, task.name, written(keys, folder / "problem.toml"), *flags)
    http, sent = _timed(server.result, task.name, keys, **task.options)
    for other in (printed, sent):
        np.testing.assert_allclose(_numbers(other[task.key]), _numbers(getattr(result, task.key)), rtol=1e-6)
    seconds = {"library": library, "command_line": command, "HTTP": http, "report": _timed(result.to_html)[0]}
    problem = pf.Problem(**keys)
    return {"task": task.name, "parameters": problem.dimension, "rows": problem.rows, **seconds}


def _library_seconds(size: Size, folder: Path) -> dict[str, float]:
    seconds: dict[str, float] = {}

    def timed(name: str, call: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        seconds[name], answer = _timed(call, *arguments, **options)
        return answer

    fresh = partial(pf.Problem, **regression(size.rows))
    solution, law = pf.solve(fresh()), timed("exact_law", pf.exact_law, fresh(), ETA)
    density, mean = solution.density(ETA), law.expect("a")
    assert timed("total_variation", pf.total_variation, density, law) <= density.truncation_error + 1e-6
    ends = timed("quantile", density.quantile, "a", [0.025, 0.975])
    assert (abs(ends - law.quantile("a", [0.025, 0.975])) <= 2 * ends.error).all()
    bias = timed("step_bias", pf.step_bias, fresh(), ETA).biases["mean of a"]
    assert abs(bias.unbiased + bias.bias - mean) <= bias.error + 1e-8
    assert timed("bias_map", pf.bias_map, fresh()).trusted.any()
    assert timed("solve_poisson", pf.solve_poisson, fresh(), "a").asymptotic_variance > 0

    draws = pf.sample(solution.problem, ETA, chains=100, steps=size.points // 100, thin=1).draws
    debiased = timed("debias, 10⁴ and 10⁶ draws", pf.debias, solution, draws, "a", eta=ETA)
    assert abs(debiased.mean - solution.coefficients("a")[0]) < 5 * debiased.total_error
    points = draws.reshape(-1, 2)
    values = timed("π^N at 10⁴ and 10⁶ points", density, points)
    assert np.mean(abs(values / law(points) - 1)) <= 4 * density.truncation_error + 1e-4

    timed("export", solution.export, folder / "fields.vtu", ETA)
    timed("save", solution.save, folder / "solution.npz")
    np.testing.assert_allclose(timed("load", pf.load, folder / "solution.npz").density(ETA)(points), values)

    reach = 25 / np.sqrt(size.rows)
    lines = [np.linspace(middle - reach, middle + reach, size.cells_a_side + 1) for middle in points.mean(0)]
    mesh = skfem.MeshTri.init_tensor(*lines)
    meshio.write_points_cells(folder / "mesh.vtu", np.pad(mesh.p.T, [(0, 0), (0, 1)]), {"triangle": mesh.t.T})
    name = "solve from a file of 200 and 20,000 cells"
    meshed = timed(name, pf.solve, fresh(), mesh=folder / "mesh.vtu")
    errors = meshed.coefficient_errors("a") + solution.coefficient_errors("a")
    assert (abs(meshed.coefficients("a") - solution.coefficients("a")) <= errors).all()
    return seconds


def run() -> list[dict]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        os.environ["POISSON_FEM_CACHE"] = str(folder / "checkpoints")
        _library_seconds(SMALL, folder)  # which loads the kernels
        small, large = (_library_seconds(size, folder) for size in (SMALL, LARGE))
        with serving(folder / "store") as server:
            eventually(lambda: server.client.get("/healthz").json()["warm"])
            work = [(regression(size.rows), TASKS) for size in (SMALL, LARGE)]
            work += [(counts(*size), MANY_TASKS) for size in MANY_SIZES]
            rows = [
                _task_row(task, keys, folder, server)
                for keys, tasks in work
                for task in [*tasks, _debiasing(keys)]
            ]
    rows.sort(key=lambda row: row["task"])
    return rows + [{"call": call, "small": small[call], "large": large[call]} for call in small]
