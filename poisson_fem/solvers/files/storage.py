"""A whole solution in one file: an uncompressed zip archive of a JSON header and NumPy arrays.

docs/library.md specifies the format. The archive's checksums catch damage, and every array is a view
of bytes that the file really holds, so no size that it merely claims is ever allocated.
"""

import io
import json
import zipfile
from dataclasses import replace
from typing import Any

import numpy as np

from poisson_fem.errors import Error, InputError
from poisson_fem.fem.adaptivity.estimate import CHECK_DEGREES
from poisson_fem.fem.elements.measure import Levels, Measure
from poisson_fem.fem.elements.space import Field, Space
from poisson_fem.fem.mesh.cells import Cells
from poisson_fem.landscape.potential import Frame
from poisson_fem.problem.arguments import shown, whole
from poisson_fem.problem.problem import Problem
from poisson_fem.solvers.files.writing import checked_path, replacing
from poisson_fem.solvers.mesh import settings
from poisson_fem.solvers.mesh.approximation import Approximation, Solved
from poisson_fem.solvers.mesh.solution import Solution

FORMAT = "poisson-fem solution"
VERSION = 1

_HEADER = "header.json"
_DAMAGED = "it is damaged, cut short, or not a saved solution. Restore a copy, or solve and save again."


def save(solution: Solution, path: Any) -> None:
    """Write to exactly `path`. The same solution always gives the same bytes."""
    header, arrays = _contents(solution)
    with replacing(path) as draft, zipfile.ZipFile(draft, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_HEADER), json.dumps(header, allow_nan=False))
        for name, array in arrays.items():
            stored = np.ascontiguousarray(array, "<i8" if name == "corners" else "<f8")
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, stored, (1, 0), allow_pickle=False)


def load(path: Any) -> Solution:
    """Read a solution that was saved. Loading runs no code.

    Parameters:
        path: A file from `Solution.save`.

    Returns:
        The `Solution`, with its problem and data.

    >>> pf.solve(pf.Problem(["x"], "x**2/2", beta=1), order=3).save("normal.pfem")
    >>> pf.load("normal.pfem").order
    3
    """
    file = checked_path(path)
    try:
        if not file.is_file():
            raise InputError("there is no such file. Check the path.")
        with zipfile.ZipFile(file) as archive:
            return _restored(_Reader(archive, file.stat().st_size))
    except PermissionError as error:
        raise InputError(f"Cannot load {path}: {error.strerror}. Make it readable.", "path") from error
    except Exception as error:  # what zipfile raises on a damaged archive is open-ended
        # An Error with a field comes from checking a stored value as if it were the user's.
        is_explained = isinstance(error, Error) and error.field is None
        raise InputError(f"Cannot load {path}: {error if is_explained else _DAMAGED}", "path") from error


def _contents(solution: Solution) -> tuple[dict[str, Any], dict[str, Any]]:
    approximation = solution.approximation
    cells, frame, boundary = approximation.cells, approximation.frame, approximation.boundary_level
    solves = {"main": approximation.main} | ({"check": approximation.check} if approximation.check else {})
    header = {
        "format": FORMAT,
        "version": VERSION,
        "problem": solution.problem._document(),
        "order": solution.order,
        "tol": solution.tol,
        "minimum": float(approximation.minimum),
        "cut": float(approximation.cut),
        "boundary_level": float(boundary) if np.isfinite(boundary) else None,
        "degrees": {name: solved.measure.space.degree for name, solved in solves.items()},
        "history": [[int(unknowns), float(error)] for unknowns, error in solution.history],
    }
    arrays = {
        "table": solution.problem.table,
        "origin": frame.origin,
        "axes": frame.axes,
        "widths": frame.widths,
        "vertices": cells.vertices,
        "corners": cells.corners,
        "curvatures": solution.curvatures,
        "rounding": solution.rounding,
    }
    if solution.error_estimate is not None:
        arrays["error_estimate"] = solution.error_estimate
    for name, (measure, fields) in solves.items():
        element = measure.space.element
        shape = (len(fields), len(cells), len(element.nodes))
        arrays |= {
            f"{name}_nodes": element.nodes,
            f"{name}_offsets": np.reshape([field.offset for field in fields], shape[:2]),
            f"{name}_variations": np.reshape([field.variation for field in fields], shape),
            f"{name}_points": element.rule.points,
            f"{name}_levels": measure.levels,
        }
    return header, arrays


class _Reader:
    def __init__(self, archive: zipfile.ZipFile, size: int) -> None:
        self._archive, self._size = archive, size
        self.header = json.loads(self._bytes(_HEADER))
        _require(self.header["format"] == FORMAT)
        if self.header["version"] != VERSION:
            raise InputError(
                f"it has format version {shown(self.header['version'])}, and this release reads "
                f"version {VERSION}. Upgrade poisson-fem."
            )

    def _bytes(self, name: str) -> bytes:
        member = self._archive.getinfo(name)
        _require(
            member.compress_type == zipfile.ZIP_STORED
            and member.compress_size == member.file_size <= self._size
        )
        return self._archive.read(member)

    def number(self, key: str) -> float:
        _require(np.isfinite(self.header[key]))
        return float(self.header[key])

    def array(self, name: str, *shape: int | None, kind: str = "<f8", finite: bool = True) -> Any:
        """None in `shape` stands for any length."""
        content = self._bytes(f"{name}.npy")
        stream = io.BytesIO(content)
        np.lib.format.read_magic(stream)
        found, is_fortran, dtype = np.lib.format.read_array_header_1_0(stream)
        _require(dtype == kind and not is_fortran)
        _require(all(wanted in (None, length) for wanted, length in zip(shape, found, strict=True)))
        array = np.frombuffer(content, dtype, offset=stream.tell()).reshape(found).astype(dtype.type)
        _require(np.isfinite(array).all() if finite else (array > -np.inf).all())
        return array


def _require(condition: Any) -> None:
    if not condition:
        raise ValueError("the parts of the file do not fit together")


def _restored(reader: _Reader) -> Solution:
    header = reader.header
    problem = Problem.from_document(header["problem"] | {"data": reader.array("table", None, None)})
    dimension, order = problem.dimension, settings.checked_order(header["order"], problem.dimension)
    frame = Frame(
        reader.array("origin", dimension),
        reader.array("axes", dimension, dimension),
        reader.array("widths", dimension),
    )
    corners = reader.array("corners", None, None, kind="<i8")
    _require(corners.shape[1] in (dimension + 1, 2**dimension) and corners.min() >= 0)
    cells = Cells(reader.array("vertices", None, dimension), corners)
    # The solves come last, since they may need its levels.
    approximation = Approximation(
        problem,
        settings.checked_tol(reader.number("tol"), dimension),
        frame,
        reader.number("minimum"),
        reader.number("cut"),
        np.inf if header["boundary_level"] is None else reader.number("boundary_level"),
        None,  # type: ignore[arg-type]
        None,
    )
    solves = {name: _solved(reader, name, cells, order, approximation.levels) for name in header["degrees"]}
    return Solution(
        replace(approximation, main=solves["main"], check=solves.get("check")),
        reader.array("curvatures", dimension),
        reader.array("error_estimate", order + 1) if "check" in solves else None,
        reader.array("rounding", order + 1),
        tuple((int(unknowns), float(error)) for unknowns, error in header["history"]),
    )


def _solved(reader: _Reader, name: str, cells: Cells, order: int, levels: Levels) -> Solved:
    most = settings.MOST_DEGREE[cells.dimension] + CHECK_DEGREES
    space = Space(cells, whole(reader.header["degrees"][name], "degree", 1, most))
    nodes, rule = space.element.nodes, space.element.rule
    _require(np.allclose(reader.array(f"{name}_nodes", *nodes.shape), nodes, rtol=0, atol=1e-12))
    offsets = reader.array(f"{name}_offsets", order, len(cells))
    variations = reader.array(f"{name}_variations", order, len(cells), len(nodes))
    points = reader.array(f"{name}_points", None, cells.dimension)
    stored = reader.array(f"{name}_levels", len(cells), len(points), finite=False)
    # The quadrature rule is no part of the format: on another one, the levels are taken from the loss again.
    is_same_rule = points.shape == rule.points.shape and np.allclose(points, rule.points, rtol=0, atol=1e-12)
    measure = Measure(space, stored if is_same_rule else levels(space.points))
    return Solved(measure, [Field(space, *parts) for parts in zip(offsets, variations, strict=True)])
