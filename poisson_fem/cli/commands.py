"""The command of a task: read the problem, check where the results will go, run, and print."""

import json
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from poisson_fem.cli.flags import PATH, WORDING, flag, flag_for, value_for
from poisson_fem.cli.outputs import check_outputs, require_fields, write_outputs
from poisson_fem.cli.process import import_numpy
from poisson_fem.cli.progress import shown_progress
from poisson_fem.errors import Error, InputError, offering
from poisson_fem.studies.gates.report import warnings
from poisson_fem.studies.task import Context, Outcome, Task

_PROBLEM = "PROBLEM is the problem file, in TOML; or with --regression, a table."
_OVERRIDES = [
    flag("regression", str, 'A model for a table, such as "y ~ a + b" or "y ~ .".', metavar="FORMULA"),
    flag(
        "family",
        str,
        "gaussian, bernoulli, binomial, poisson, negative-binomial, student-t or gamma.",
        metavar="NAME",
    ),
    flag("prior_sd", float, "That of each coefficient's normal prior.", metavar="NUMBER"),
    flag("beta", float, "The inverse temperature, in place of the file's.", metavar="NUMBER"),
    flag("smoothing", float, "The width to which the loss's kinks are smoothed, or 0.", metavar="NUMBER"),
    flag("batch_size", int, "The rows in a batch, in place of the file's.", metavar="INTEGER"),
    flag("full_gradient", bool, "Use all the rows at every step, whatever the file says.", "--full-gradient"),
    flag("replace", bool, "Draw batches with or without replacement.", "--replace/--no-replace"),
    flag("reshuffle", bool, "Take the batches from shuffled epochs.", "--reshuffle/--no-reshuffle"),
    flag("drop_last", bool, "Skip an epoch's short last batch.", "--drop-last/--no-drop-last"),
    flag(
        "control_variates",
        bool,
        "Centre the gradients at the mode.",
        "--control-variates/--no-control-variates",
    ),
    flag("preconditioner", str, "Precondition by the mode's curvature.", metavar="diagonal|dense|none"),
    flag("scheme", str, "The scheme, in place of the file's.", metavar="euler|sghmc|implicit-euler|heun"),
    flag("friction", float, "SGHMC's friction: the alpha of BlackJAX.", metavar="NUMBER"),
    flag("refresh", int, "SGHMC's updates from fresh momenta, or 0 to keep them.", metavar="INTEGER"),
    flag("data", Path, "A CSV, .xlsx, Parquet or Stata file, in place of the file's data.", metavar="FILE"),
]
_TABLES = (".csv", ".tsv", ".gz", ".xlsx", ".parquet", ".dta")
_OFF = {"preconditioner": "none", "refresh": 0}
_RESULTS = [
    flag("as_json", bool, "Print one JSON document in place of the tables.", "--json"),
    flag("report", Path, "Write a self-contained page with plots.", metavar="FILE.html"),
]
_SOLUTION = [
    flag("out", Path, "Write ρ and the solved functions for ParaView.", metavar="FILE.vtu"),
    flag("save", Path, "Keep the whole solution, for poisson_fem.load.", metavar="FILE"),
]
_CLUSTER = [
    flag("scheduler", str, "Run the solves on the Dask cluster at this address.", metavar="ADDRESS"),
    flag("checkpoint", Path, "Keep finished solves in this folder, and resume from it.", metavar="DIR"),
]


def command_for(task: Task) -> click.Command:
    fields = task.options
    shared = _OVERRIDES + _RESULTS + _SOLUTION * task.gives_solution + _CLUSTER * task.distributes

    def command(**flags: Any) -> int:
        source = click.get_current_context().get_parameter_source
        flags = {name: value for name, value in flags.items() if source(name) is ParameterSource.COMMANDLINE}
        own = {name: value_for(flags.pop(name), field) for name, field in fields.items() if name in flags}
        try:
            with offering(task.name, fields, WORDING):
                return 0 if _execute(task, own, flags).passed else 1
        except Error as refusal:
            name = refusal.field or ""
            if "_" in name and name in fields and refusal.cause.startswith(name):
                refusal.cause = WORDING.name(name) + refusal.cause.removeprefix(name)
            raise Error(WORDING.message(refusal), refusal.field) from None

    parameters = [
        click.Argument(["problem"], type=PATH),
        *(flag_for(*item) for item in fields.items()),
        *(each for each in shared if each.name not in fields),
    ]
    described = f"{task.help}\n\n{_PROBLEM}"
    return click.Command(task.name, callback=command, params=parameters, help=described, short_help=task.help)


def _execute(task: Task, own: dict[str, Any], flags: dict[str, Any]) -> Outcome:
    import_numpy()
    problem_file, options = flags["problem"], task.checked(own)
    overrides = {each.name: flags[each.name] for each in _OVERRIDES if each.name in flags}
    if overrides.pop("full_gradient", False) and overrides.setdefault("batch_size", None) is not None:
        raise InputError("--full-gradient and --batch-size contradict each other. Give one.", "batch_size")
    overrides |= {key: None for key, off in _OFF.items() if overrides.get(key) == off}
    keys = _keys_in(problem_file, "regression" in flags)
    outputs: dict[str, Path] = {name: flags[name] for name in ("report", "out", "save") if name in flags}
    inputs = [problem_file, keys.get("data"), overrides.get("data"), *own.values()]
    inputs += [each for value in own.values() if isinstance(value, list) for each in value]
    check_outputs(outputs, [path for path in inputs if isinstance(path, Path)])

    from poisson_fem.problem.problem import Problem
    from poisson_fem.problem.settings import overridden

    keys = overridden(keys, overrides)
    with shown_progress(), ExitStack() as stack:
        preamble = _preamble(problem_file, keys, overrides)
        problem, executor = Problem(**keys), None
        if "out" in outputs:
            require_fields(problem, getattr(options, "method", "mesh"))
        if "scheduler" in flags:
            from poisson_fem.execution.executors import connect

            executor = stack.enter_context(connect(flags["scheduler"]))
        outcome = task.run(problem, options, Context(executor, flags.get("checkpoint"), preamble))
    try:
        with shown_progress():
            write_outputs(outputs, outcome)
    finally:
        # A full disk must not cost the result too.
        _print(outcome, flags.get("as_json", False))
    return outcome


def _keys_in(path: Path, has_regression: bool) -> dict[str, Any]:
    from poisson_fem.problem.formats.problem_files import read_keys

    if has_regression and path.suffix.lower() != ".toml":
        return {"data": path}
    if path.suffix.lower() in _TABLES:
        raise InputError(
            f'{path} is a table. Give its model, as in --regression "y ~ ." --family gaussian, '
            "or name it as the data of a problem file.",
            "problem",
        )
    return read_keys(path)


def _preamble(file: Path, keys: dict[str, Any], overrides: dict[str, Any]) -> str:
    """Python that makes the problem of these `keys`, which hold the `overrides` already."""
    from poisson_fem.problem.formats.problem_files import SETTINGS

    def call(given: dict[str, Any]) -> str:
        plain = {key: str(value) if isinstance(value, Path) else value for key, value in given.items()}
        return ", ".join(f"{key}={value!r}" for key, value in plain.items())

    made = f"pf.Problem({call(keys)})"
    if overrides.keys() <= set(SETTINGS):
        made = f"pf.Problem.from_file({str(file)!r})" + f".changed({call(overrides)})" * bool(overrides)
    return f"import poisson_fem as pf\nproblem = {made}\n"


def _print(outcome: Outcome, as_json: bool) -> None:
    if as_json:
        print(json.dumps(outcome.document, indent=2, allow_nan=False), flush=True)
        for note in [*(outcome.document.get("notes") or ()), *warnings(outcome.document)]:
            click.echo(f"Note: {note}", err=True)
        return
    from rich.console import Console

    from poisson_fem.rendering.terminal import show

    show(outcome.report(), Console())
