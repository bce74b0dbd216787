"""The tasks, by name. Each module declares one `TASK`, and imports the numerics only when it runs."""

from importlib import import_module

from poisson_fem.errors import InputError
from poisson_fem.tasks.task import Task

NAMES = ("solve", "sample", "study", "mesh-study", "advise", "debias", "transient", "generalize", "check")


def task_named(name: str) -> Task:
    if name not in NAMES:
        raise InputError(f"Unknown task {str(name)[:60]!r}. Choose from {', '.join(NAMES)}.", "task")
    return import_module(f"poisson_fem.tasks.{name.replace('-', '_')}").TASK


def all_tasks() -> list[Task]:
    return [task_named(name) for name in NAMES]
