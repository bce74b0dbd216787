"""The commands, as Click's group."""

import click

from poisson_fem.cli.commands import command_for
from poisson_fem.studies.registry import NAMES, all_tasks, task_named


class _Unsorted(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


def application(first: str = "") -> click.Group:
    """Every command or, to start sooner, only the task that the `first` argument names."""
    if first in NAMES:
        commands = [command_for(task_named(first))]
    else:
        from poisson_fem.cli.serve import serve

        commands = [*map(command_for, all_tasks()), serve]
    group = _Unsorted(
        commands=commands,
        help="The step-size bias of stochastic-gradient Langevin dynamics, by finite elements.",
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )
    return click.version_option(
        package_name="poisson-fem", message="%(prog)s %(version)s", help="Print the version."
    )(group)
