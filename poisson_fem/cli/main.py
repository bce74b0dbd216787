"""The `poisson-fem` command. It exits with 1 for a failed comparison, 2 for a refusal and 130 on Ctrl-C."""

import io
import os
import sys
from collections.abc import Sequence

from poisson_fem.cli import process


def run(arguments: Sequence[str]) -> int:
    """The exit status of one command."""
    import click

    from poisson_fem.errors import Error

    try:
        from poisson_fem.cli.application import application

        return application(*arguments[:1])(arguments, prog_name="poisson-fem", standalone_mode=False) or 0
    except click.ClickException as misuse:
        misuse.show()
        return misuse.exit_code
    except SystemExit as stop:
        return int(stop.code or 0)
    except (KeyboardInterrupt, click.Abort):
        return 130
    except MemoryError:
        return _refuse("The machine ran out of memory. Ask for a lower order, a larger tol or fewer chains.")
    except Error as refusal:
        return _refuse(str(refusal))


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
    process.prepare()  # before the imports, which it speeds up
    _write_unicode(sys.stdout)
    _write_unicode(sys.stderr)
    status = process.on_one_stack(lambda: run(sys.argv[1:]))
    process.finish()
    sys.exit(status)
