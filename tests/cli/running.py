"""The command line, run in this process."""

import io
import json
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import NamedTuple

from poisson_fem.cli import main

EXAMPLES = Path(__file__).parents[2] / "examples"


def _not_json(constant):
    raise ValueError(f"{constant} is not JSON")


class Ran(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def document(self):
        return json.loads(self.out, parse_constant=_not_json)


def run(*arguments):
    out, err = io.StringIO(), io.StringIO()
    with redirect_stdout(out), redirect_stderr(err):
        code = main.run([str(argument) for argument in arguments])
    return Ran(code, out.getvalue(), err.getvalue())
