"""The commands, as Typer's application."""

from typing import Annotated

import typer

from poisson_fem.cli.commands import command_for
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
