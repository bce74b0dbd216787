"""From the body of a request to a task, a problem and options. Runs in a worker."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from poisson_fem.errors import Error, InputError, offering
from poisson_fem.problem.data.files import read_table
from poisson_fem.problem.problem import Problem
from poisson_fem.problem.settings import overridden
from poisson_fem.service.http.refusals import WORDING
from poisson_fem.service.http.strict_json import parsed
from poisson_fem.service.jobs import planned_chains
from poisson_fem.service.names import file_name
from poisson_fem.service.schemas import requested
from poisson_fem.service.shapes import Inline, Submission, Uploaded
from poisson_fem.studies.options import Options
from poisson_fem.studies.registry import task_named
from poisson_fem.studies.task import Task

_MOST_FILES = 16
_SWITCHES = "scheme", "reshuffle"
_WAYS = 'Give {"upload": ID} after a POST to /v1/uploads, or {"content": "the text of the file"}.'


def _resolved(
    value: Any, field: str, uploads: Path, used: dict[str, str], stack: ExitStack, is_several: bool = False
) -> Any:
    """A reference becomes a path, and an upload is listed in `used`. Anything else is the field's content."""
    match value:
        case list() if is_several:
            return [_resolved(each, field, uploads, used, stack) for each in value[: _MOST_FILES + 1]]
        case str():
            raise InputError(f"{field} cannot name a file on the server. {_WAYS}", field)
        case {"upload": str()}:
            upload = _checked(Uploaded, value, field).upload
            used[upload] = field
            for path in (uploads / upload).glob("*"):
                return path
            raise InputError(f"There is no upload {upload}. Upload the file again.", field)
        case {"content": str()}:
            inline = _checked(Inline, value, field)
            path = Path(stack.enter_context(tempfile.TemporaryDirectory()), file_name(inline.name))
            path.write_bytes(inline.content.encode())
            return path
    return value


def _checked(shape: Any, value: Any, field: str) -> Any:
    try:
        return shape.checked(value)
    except Error as error:
        raise InputError(f"In {field}: {error} {_WAYS}", field) from None


class JobRequest(NamedTuple):
    task: Task | None
    problem_keys: dict[str, Any]
    options: Options | None
    uploads: dict[str, str]
    quoted: list[Error]

    def problem(self) -> Problem:
        data = self.problem_keys["data"]
        table = read_table(data, data.name) if isinstance(data, Path) else data
        return Problem.from_mapping(self.problem_keys | {"data": table})


@contextmanager
def opened(body: bytes, uploads: Path) -> Iterator[JobRequest]:
    """The request, whose inline files last as long as the block."""
    given = Submission.checked(parsed(body))
    with ExitStack() as stack:
        used: dict[str, str] = {}
        resolved, task, options = partial(_resolved, uploads=uploads, used=used, stack=stack), None, None
        quoted: list[Error] = []
        # A remedy is applied by setting its keys in the problem that was refused.
        switches = {key: given.problem[key] for key in _SWITCHES if given.problem.get(key) is not None}
        keys = overridden(given.problem, switches) | {"data": resolved(given.problem.get("data"), "data")}
        if given.task is not None:
            if given.planned and given.task != planned_chains.task.name:
                raise InputError("Only the task sample can be planned. Leave planned out.", "planned")
            task = planned_chains.task if given.planned else task_named(given.task)
            values, table = given.options or {}, task.options
            paths = {
                name: resolved(values[name], name, is_several=bool(table[name].longest))
                for name in task.files
                if name in values
            }
            for name, value in paths.items():
                files = value if isinstance(value, list) and table[name].longest else [value]
                if not (all(isinstance(each, Path | None) for each in files) or table[name].inline):
                    raise InputError(f"{name} must be a file. {_WAYS}", name)
            options = requested(task, values | paths)
            quoted = stack.enter_context(offering(task.name, task.options, WORDING))
        yield JobRequest(task, keys, options, used, quoted)
