"""A whole solution in one file. docs/library.md specifies the formats.

A file has the lowest version that can hold it, so earlier releases still read a solution on a mesh.
"""

import zipfile
from typing import Any

from poisson_fem.errors import Error, InputError
from poisson_fem.problem.arguments import shown
from poisson_fem.problem.formats import stored
from poisson_fem.problem.problem import Problem
from poisson_fem.solvers.files import mesh_format, poisson_format, polynomial_format
from poisson_fem.solvers.files.archive import Reader, require, write
from poisson_fem.solvers.files.writing import checked_path
from poisson_fem.solvers.mesh.solution import Solution
from poisson_fem.solvers.poisson.equation import PoissonSolution
from poisson_fem.solvers.polynomial.solution import PolynomialSolution

FORMAT = "poisson-fem solution"

_VERSIONS: dict[int, Any] = {1: mesh_format, 2: polynomial_format, 3: poisson_format}
_DAMAGED = "it is damaged, cut short, or not a saved solution. Restore a copy, or solve and save again."


def save(solution: Solution | PolynomialSolution | PoissonSolution, path: Any) -> None:
    """Write to exactly `path`. The same solution always gives the same bytes."""
    version = 1 if isinstance(solution, Solution) else 3 if isinstance(solution, PoissonSolution) else 2
    problem = solution.problem
    header, arrays = _VERSIONS[version].contents(solution)
    header = {"format": FORMAT, "version": version, "problem": stored.without_data(problem)} | header
    write(path, header, {"table": problem.table} | arrays)


def load(path: Any) -> Any:
    """Read a solution that was saved. Loading runs no code.

    Parameters:
        path: A file from a solution's `save`.

    Returns:
        The `Solution`, `PolynomialSolution` or `PoissonSolution`, with its problem and data.

    >>> pf.solve(pf.Problem(["x"], "x**2/2", beta=1), order=3).save("normal.pfem")
    >>> pf.load("normal.pfem").order
    3
    """
    file = checked_path(path)
    try:
        if not file.is_file():
            raise InputError("there is no such file. Check the path.")
        with zipfile.ZipFile(file) as archive:
            return _restored(Reader(archive, file.stat().st_size))
    except PermissionError as error:
        raise InputError(f"Cannot load {path}: {error.strerror}. Make it readable.", "path") from error
    except Exception as error:  # what zipfile raises on a damaged archive is open-ended
        # An Error with a field comes from checking a stored value as if it were the user's.
        is_explained = isinstance(error, Error) and error.field is None
        raise InputError(f"Cannot load {path}: {error if is_explained else _DAMAGED}", "path") from error


def _restored(reader: Reader) -> Any:
    header = reader.header
    require(header["format"] == FORMAT)
    if header["version"] not in _VERSIONS:
        raise InputError(
            f"it has format version {shown(header['version'])}, and this release reads "
            f"versions up to {max(_VERSIONS)}. Upgrade poisson-fem."
        )
    problem = Problem.from_document(header["problem"] | {"data": reader.array("table", None, None)})
    return _VERSIONS[header["version"]].restored(reader, problem)
