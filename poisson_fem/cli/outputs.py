"""The files that a command writes. Their paths are checked before the work, and each appears whole."""

import os
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from poisson_fem import progress
from poisson_fem.errors import InputError
from poisson_fem.studies.task import Outcome

if TYPE_CHECKING:
    from poisson_fem.problem.problem import Problem


def _identity(path: Path) -> object:
    """The same for every name of one file."""
    try:
        status = path.stat()
    except OSError:
        return os.path.realpath(path)
    return status.st_dev, status.st_ino


def check_outputs(outputs: dict[str, Path], inputs: list[Path]) -> None:
    from poisson_fem.solvers.files.writing import writable  # which loads NumPy

    taken = {_identity(Path(os.path.expanduser(path))): f"the input {path}" for path in inputs}
    for name, given in outputs.items():
        path = Path(os.path.realpath(os.path.expanduser(given)))
        if (identity := _identity(path)) in taken:
            raise InputError(
                f"--{name} {given} would overwrite {taken[identity]}. Choose another name.", name
            )
        taken[identity] = f"the file of --{name}"
        with writable(given, name, f"--{name} {given}") as target:
            tempfile.TemporaryFile(dir=target.parent).close()
    if "report" in outputs:
        try:
            tempfile.gettempdir()
        except OSError:  # Matplotlib needs a temporary folder if it has no home
            tempfile.tempdir = os.path.dirname(os.path.realpath(os.path.expanduser(outputs["report"])))
    if "out" in outputs:
        from poisson_fem.solvers.files.export import format_of

        format_of(outputs["out"], "out")


def require_fields(problem: "Problem", method: str) -> None:
    from poisson_fem.solvers.choice import solver_for
    from poisson_fem.solvers.polynomial.meshless import no_fields

    if solver_for(problem, method).method != "mesh":
        raise no_fields(problem, "out")


def write_outputs(outputs: dict[str, Path], outcome: Outcome) -> None:
    if outcome.solution and "save" in outputs:
        outcome.solution.save(outputs["save"])
    if outcome.solution and "out" in outputs:
        progress.report("Exporting the fields")
        step: dict[str, Any] = {} if outcome.eta is None else {"eta": outcome.eta}
        outcome.solution.export(outputs["out"], **step)
    if "report" in outputs:
        from poisson_fem.rendering.pages import page
        from poisson_fem.solvers.files.writing import replacing

        html = page(outcome.report())
        with replacing(outputs["report"], "report") as draft:
            draft.write_text(html, encoding="utf-8", errors="replace")
