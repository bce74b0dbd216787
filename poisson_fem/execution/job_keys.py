"""A job's key: a digest of its function, its item, and the code and libraries that will run it."""

import hashlib
import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path
from types import FunctionType
from typing import Any

import poisson_fem
import sgld_kernels
from poisson_fem.arrays import Floats
from poisson_fem.execution.records import Tree, encode
from poisson_fem.problem.findings import remembered
from poisson_fem.problem.language import documents
from poisson_fem.problem.observable import Observable
from poisson_fem.problem.problem import Problem


class _Opaque(Exception):
    """Something whose effect on the result cannot be told from its value, such as a user's function."""


def job_keys(function: Callable[..., Any], items: Sequence[Any]) -> list[str | None]:
    """None for a job that holds something opaque: its result must never be reused."""
    keys: list[str | None] = [None] * len(items)
    with suppress(_Opaque):
        common = _digest([_code(), _call(function)])
        for place, item in enumerate(items):
            with suppress(_Opaque):
                keys[place] = _digest([common, item])
    return keys


@cache
def source_version() -> str:
    """The version with a digest of the sources, since a checkout changes under one version number."""
    digest = hashlib.sha256()
    for package in (poisson_fem, sgld_kernels):
        for path in sorted(Path(package.__path__[0]).rglob("*.py"), key=Path.as_posix):
            digest.update(path.read_bytes().replace(b"\r\n", b"\n"))
    return f"{version('poisson-fem')}+{digest.hexdigest()[:16]}"


@cache
def _code() -> str:
    return " ".join([source_version(), version("numpy"), version("scipy")])


def _call(function: Any) -> list[Any]:
    if isinstance(function, partial):
        return [_call(function.func), function.args, function.keywords]
    if isinstance(function, FunctionType) and "<" not in function.__qualname__:
        return [function.__module__, function.__qualname__]
    raise _Opaque


def _digest(value: Any) -> str:
    arrays: list[Floats] = []
    digest = hashlib.sha256(json.dumps(encode(value, arrays, _describe)).encode())
    for array in arrays:
        digest.update(f"{array.dtype.str}{array.shape}".encode())
        digest.update(array.tobytes())
    return digest.hexdigest()


@remembered(depends_on_sampler=True)
def _fingerprint(problem: Problem) -> str:
    return _digest(problem.__reduce__()[1])


def _describe(value: Any) -> Tree:
    match value:
        case Problem():
            return ["problem", _fingerprint(value)]
        case Observable():
            return ["observable", value.label, documents.encode(value.root)]
    raise _Opaque
