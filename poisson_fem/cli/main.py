"""The `poisson-fem` command. It exits with 1 for a failed comparison, 2 for a refusal and 130 on Ctrl-C."""

import gc
import io
import os
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from poisson_fem.cli.commands import command_for
from poisson_fem.errors import Error
from poisson_fem.studies.registry import NAMES, all_tasks, task_named


def _version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"poisson-fem {version('poisson-fem')}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """The step-size bias of stochastic-gradient Langevin dynamics, by finite elements."""


def application(first: str = "") -> typer.Typer:
    """Every command or, to start sooner, only the task that the `first` argument names."""
    app = typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )
    app.callback()(_root)
    for task in [task_named(first)] if first in NAMES else all_tasks():
        app.command(task.name, help=task.help, short_help=task.help)(command_for(task))
    if first not in NAMES:
        from poisson_fem.cli.serve import serve

        app.command("serve")(serve)
    return app


def run(arguments: Sequence[str]) -> int:
    """The exit status of one command."""
    try:
        application(*arguments[:1])(list(arguments), prog_name="poisson-fem")
    except SystemExit as stop:
        return int(stop.code or 0)
    except KeyboardInterrupt:
        return 130
    except MemoryError:
        return _refuse("The machine ran out of memory. Ask for a lower order, a larger tol or fewer chains.")
    except Error as refusal:
        return _refuse(str(refusal))
    return 0


def _refuse(message: str) -> int:
    from poisson_fem.rendering.terminal import literal

    print(f"Error: {literal(message).plain}", file=sys.stderr)
    return 2


def _write_unicode(stream: object) -> None:
    """Windows gives a redirected stream a code page without μ₁. One that the user chose stays."""
    if isinstance(stream, io.TextIOWrapper):
        is_chosen = stream.isatty() or os.environ.get("PYTHONIOENCODING")
        stream.reconfigure(encoding=None if is_chosen else "utf-8", errors="backslashreplace")


def main() -> None:
    _write_unicode(sys.stdout)
    _write_unicode(sys.stderr)
    # The libraries' imports make millions of objects that live to the end. Sweeping them again and again,
    # and once more on the way out, would take longer than a small solve.
    gc.set_threshold(200_000)
    status = run(sys.argv[1:])
    gc.freeze()
    sys.exit(status)
