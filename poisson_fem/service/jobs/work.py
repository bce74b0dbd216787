"""What workers do. Arguments and answers are plain values, so the server itself imports no numerics."""

import errno
import json
import os
import re
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache, partial
from importlib import import_module
from pathlib import Path
from pkgutil import walk_packages
from typing import Any

from poisson_fem import progress, studies
from poisson_fem.errors import Error, InputError, offering
from poisson_fem.problem.data.files import read_table
from poisson_fem.rendering.text import problem_facts
from poisson_fem.result import strict_json
from poisson_fem.service.http.refusals import WORDING, StorageError, refusal_document
from poisson_fem.service.http.strict_json import encoded, parsed
from poisson_fem.service.jobs import views
from poisson_fem.service.jobs.evaluation import PoissonReader, Reader, reader_of
from poisson_fem.service.jobs.step import StepView
from poisson_fem.service.jobs.vetting import vet
from poisson_fem.service.names import PICTURES, REPORT, RESULT, SOLUTION, VIEW
from poisson_fem.service.shapes import Companion, Query
from poisson_fem.service.submission import opened
from poisson_fem.solvers.files.storage import load
from poisson_fem.studies.gates import report as gates_report
from poisson_fem.studies.poisson import report as poisson_report
from poisson_fem.studies.solve import task as solve
from poisson_fem.studies.task import Context

_QUICK_SECONDS = 1.0
_offering_of_solve = partial(offering, "solve", solve.task.options, WORDING)


def check(body: bytes, uploads: Path) -> tuple[str | None, dict[str, str], dict[str, Any]]:
    """The task's name, the uploads that the request uses with their fields, and facts about its problem."""
    with opened(body, uploads) as request:
        problem = request.problem()
        if request.task and request.options is not None:
            vet(request.task, problem, request.options)
        facts = {
            "parameters": problem.parameters,
            "rows": 0 if request.problem_keys["data"] is None else problem.rows,
            "columns": problem.column_names,
            "beta": problem.beta,
            "noisy": bool(problem.is_noisy),
            "expands": bool(problem.sampler.has_expansion),
            "facts": problem_facts(problem),
        } | ({"labels": problem.labels} if problem.labels else {})
        return request.task.name if request.task else None, request.uploads, facts


def companion(lead: bytes, body: bytes) -> bytes:
    """The whole request of a job on the problem of `lead`."""
    given = Companion.checked(parsed(body)).model_dump(exclude_unset=True)
    return encoded(given | {"problem": json.loads(lead)["problem"]})


def columns(path: Path) -> list[str] | None:
    """The columns of an upload, if it is a table."""
    if path.suffix.lower() in (".msh", ".vtk", ".vtu", ".xdmf", ".xmf", ".inp", ".mesh", ".json"):
        return None
    try:
        return list(read_table(path).names)
    except Error:
        return None


def run(body: bytes, uploads: Path, checkpoint: Path) -> Iterator[tuple[str, bytes]]:
    """A job's result, and the files from which its downloads come: the solution, or else the report's forms.

    The result does not wait for them, unless it is for a solution which would take long to find again.
    """
    started = time.monotonic()
    with opened(body, uploads) as request:
        assert request.task and request.options is not None
        outcome = request.task.run(problem := request.problem(), request.options, Context(None, checkpoint))
        text = encoded(outcome.document)
        quoted = {
            each["error"]: each
            for each in map(refusal_document, request.quoted)
            if each["remedies"] and encoded(each["error"])[1:-1] in text
        }
        result = RESULT, encoded(outcome.document | {"quoted": [*quoted.values()]}) if quoted else text
        if not outcome.solution:
            yield result
            if (report := outcome.report()).code:
                report = replace(report, code=views.preamble(request.problem_keys) + report.code)
            yield VIEW, encoded(views.view(report, problem, map(refusal_document, request.quoted)))
            yield PICTURES, encoded(drawn := views.pictures(report.plots))
            yield REPORT, views.page_of(report, drawn)
        elif time.monotonic() - started < _QUICK_SECONDS:
            yield result
            yield SOLUTION, _written(outcome.solution.save, SOLUTION)
        else:
            yield SOLUTION, _written(outcome.solution.save, SOLUTION)
            yield result


def _written(write: Callable[[Path], None], name: str) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        write(Path(folder, name))
        return Path(folder, name).read_bytes()


@lru_cache(maxsize=4)
def _evaluator(path: Path) -> Reader:
    return reader_of(load(path))


def evaluate(path: Path, result: bytes, body: bytes) -> bytes:
    query = Query.checked(parsed(body or b"{}"))
    with _offering_of_solve():
        return encoded(
            strict_json(_evaluator(path).answer(query, list(json.loads(result).get("coefficients", ()))))
        )


def shown(path: Path, result: bytes, body: bytes, name: str) -> bytes:
    """The view, the pictures or the page of a job, from its saved solution."""
    reader, document = _evaluator(path), json.loads(result)
    precision = (json.loads(body).get("options") or {}).get("precision")
    with _offering_of_solve() as quoted:
        if isinstance(reader, PoissonReader):
            report = poisson_report.report_of(reader.solution, document)
        else:
            report = solve.report_of(reader.solution, document, precision)
        report += gates_report.describe(document)
        if name == VIEW:
            refusals = [*document.get("quoted", ()), *map(refusal_document, quoted)]
            return encoded(views.view(report, reader.solution.problem, refusals))
        if name == PICTURES:
            return encoded(views.pictures(report.plots))
        return views.page_of(report, views.pictures(report.plots, "wide"))


def step(
    path: Path, result: bytes, eta: float, order: int | None, chains: bytes | None, layout: str | None
) -> bytes:
    with _offering_of_solve():
        found = StepView(_evaluator(path), eta, order, json.loads(chains) if chains else None)
        if layout:
            return encoded(views.pictures([found.plot], layout))
        return encoded(strict_json(found.answer(list(json.loads(result)["coefficients"]))))


def vtu(path: Path, result: bytes, eta: float | None, order: int | None) -> bytes:
    if isinstance(reader := _evaluator(path), PoissonReader):
        return _written(reader.solution.export, "fields.vtu")
    eta = eta or json.loads(result).get("density", {}).get("eta")
    return _written(lambda target: reader.solution.export(target, eta, order=order), "fields.vtu")


def for_clients(error: Exception) -> Error | None:
    """A refusal word for word, but for the folders of the files that it names. None for any other fault."""
    cause = error.__cause__ if isinstance(error, InputError) else error
    if isinstance(cause, OSError) and (
        cause is error or cause.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    ):
        return StorageError(f"The worker cannot use its disk: {cause.strerror}. Delete jobs to make room.")
    if not isinstance(error, Error):
        return None
    folders = rf"(?:{re.escape(os.getcwd())}/|\b(?=(?:jobs|uploads|scratch)/\w{{8}}))(?:[\w.-]+/)+"
    message = re.sub(folders, "", error.cause).encode(errors="replace").decode()
    return type(error)(message, error.field and error.field[:100], error.remedies)


def warm_up() -> None:
    """Import what jobs need, and load their compiled code, by doing two small ones."""
    for module in walk_packages(studies.__path__, f"{studies.__name__}."):
        import_module(module.name)
    import_module("poisson_fem.rendering.pictures")

    line = {"parameters": ["x"], "loss": "x**4/4 - x**2/2 + z*x", "data": {"z": [-0.1, 0.1]}, "batch_size": 1}
    plane = {"parameters": ["x", "y"], "loss": "x**2 + y**2 + x*y/2"}
    for problem, options in (line, {"eta": 0.01}), (plane, {"order": 1, "tol": 0.1}):
        body = encoded({"task": "solve", "problem": problem | {"beta": 4}, "options": options})
        with progress.listening(None), opened(body, Path()) as request:
            assert request.options is not None
            solve.task.run(request.problem(), request.options)
