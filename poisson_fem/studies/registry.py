"""The tasks, by name. Each study's folder declares one `task`, and imports the numerics only when it runs."""

from importlib import import_module

from poisson_fem.errors import InputError
from poisson_fem.studies.task import Task

_FOLDERS = {
    "solve": "solve",
    "poisson": "poisson",
    "sample": "sample",
    "study": "step_size",
    "mesh-study": "mesh",
    "advise": "advice",
    "compare": "compare",
    "debias": "debias",
    "transient": "transient",
    "generalize": "generalization",
    "check": "check",
}
NAMES = tuple(_FOLDERS)


def task_named(name: str) -> Task:
    if name not in NAMES:
        raise InputError(f"Unknown task {str(name)[:60]!r}. Choose from {', '.join(NAMES)}.", "task")
    return import_module(f"poisson_fem.studies.{_FOLDERS[name]}.task").task


def all_tasks() -> list[Task]:
    return [task_named(name) for name in NAMES]
