"""ρ, μ_k and π^N at the corners of small linear cells, in the user's coordinates, for ParaView or Gmsh.

The solver controls errors in L¹(ρ), so far up the walls μ_k is both huge and inaccurate. The file ends at a
level of βF below that: it holds all but a negligible share of each ρ μ_k, and every value in it is finite.
"""

from pathlib import Path
from typing import Any

import numpy as np

from poisson_fem.arrays import Flags, Floats, Integers
from poisson_fem.distribution import Distribution
from poisson_fem.errors import ADAPT, AccuracyError, InputError
from poisson_fem.fem.elements.space import fields_in_cells
from poisson_fem.fem.elements.subcells import subcells
from poisson_fem.fem.mesh.cells import Cells
from poisson_fem.problem.arguments import shown
from poisson_fem.solvers.files.writing import checked_path, replacing
from poisson_fem.solvers.mesh.approximation import Approximation, Solved
from poisson_fem.solvers.mesh.solution import Solution

FORMATS = {".vtu": "vtu", ".vtk": "vtk42", ".msh": "gmsh22"}
SUBCELLS = 300_000  # the most that are aimed at, unless the mesh itself has more cells

_MOST_PIECES = {1: 64, 2: 24, 3: 12}
_VISIBLE = 0.01  # the share of a field's range at which an error would show


def export(
    solution: Solution, path: Any, density: Distribution | None = None, order: int | None = None
) -> None:
    """Write `rho`, `mu_k`, `rho_mu_k` and `level`, and for π^N `pi_N`, `eta` and `truncation_error`."""
    file_format = format_of(path)
    with replacing(path) as draft:
        points, kind, corners, levels, terms = _sampled(solution)
        space = solution.problem.parameter_space
        rho, points = space.per_volume(solution.approximation.rho(levels), points), space.constrain(points)
        fields = {"rho": rho, **{f"mu_{k}": term for k, term in enumerate(terms, 1)}, "level": levels}
        # μ_k is largest at the edge, and these show where it moves mass.
        fields |= {f"rho_mu_{k}": rho * term for k, term in enumerate(terms, 1)}
        if density is not None:
            fields |= _density_fields(density, rho, terms[:order])
        write_fields(draft, file_format, points, kind, corners, fields)


def write_fields(
    draft: Path, file_format: str, points: Floats, kind: str, corners: Integers, fields: dict[str, Floats]
) -> None:
    import meshio

    # Gmsh wants every cell in an entity and a group.
    tags = ("gmsh:physical", "gmsh:geometrical") if file_format == "gmsh22" else ()
    mesh = meshio.Mesh(
        np.pad(points, [(0, 0), (0, 3 - points.shape[1])]),
        [(kind, corners.astype(np.int32))],
        fields,
        {tag: [np.ones(len(corners), np.int32)] for tag in tags},
    )
    meshio.write(draft, mesh, file_format)


def format_of(path: Any, field: str = "path") -> str:
    """meshio's name for the format that the file's suffix asks for."""
    file = checked_path(path, field)
    if file.suffix.lower() not in FORMATS:
        raise InputError(f"Cannot export to {shown(file.name)}. End its name in {', '.join(FORMATS)}.", field)
    return FORMATS[file.suffix.lower()]


def _density_fields(density: Distribution, rho: Floats, terms: Floats) -> dict[str, Floats]:
    with np.errstate(over="ignore", invalid="ignore"):
        values = rho * (1 + density.eta ** np.arange(1, len(terms) + 1) @ terms)
    if not np.isfinite(values).all():
        raise InputError(f"eta is {density.eta:g}, at which π^N overflows. Give a smaller step.", "eta")
    # As constant fields, which every format keeps and every viewer lists.
    constants = {"eta": density.eta, "truncation_error": density.truncation_error}
    return {f"pi_{len(terms)}": values} | {key: np.full(len(rho), each) for key, each in constants.items()}


def _sampled(solution: Solution) -> tuple[Floats, str, Any, Floats, Floats]:
    """Points, the kind and corners of the cells, and the level and each μ_k at the points."""
    approximation = solution.approximation
    main, check, frame = approximation.main, approximation.check, approximation.frame
    highest = min(_level_holding(solution, solution.tol / 100), approximation.cut)
    is_low = main.measure.levels.min(axis=1) < highest + 1
    cells = approximation.cells.kept(is_low)
    visible = len(cells) * max((main.measure.levels[is_low] < highest).mean(), 1 / 3)
    pieces = int(np.clip((SUBCELLS / visible) ** (1 / cells.dimension), 1, _MOST_PIECES[cells.dimension]))
    local, reference, sources, kind, corners = cut_up(approximation, cells, pieces)
    levels = np.fmin(approximation.levels(local, strict=False), np.inf)

    def terms_of(solved: Solved) -> Floats:
        if not solved.fields:
            return np.empty((0, len(local)))
        return fields_in_cells(solved.fields, reference, is_low).reshape(len(solved.fields), -1)[:, sources]

    terms = terms_of(main)
    if check is not None:
        doubtful = _lowest_doubtful_level(levels, terms, terms_of(check), solution.sizes[1:])
        # The natural boundary condition bends both solves alike, in a layer along the boundary.
        doubtful = min(doubtful, approximation.boundary_level - 5)
        highest = min(highest, max(doubtful, _level_holding(solution, solution.tol / 2)))
    is_used, corners = shown_part(corners, levels < highest, "ρ")
    return frame.to_user(local[is_used]), kind, corners, levels[is_used], terms[:, is_used]


def cut_up(approximation: Approximation, cells: Cells, pieces: int) -> tuple[Any, ...]:
    """The local points of the `subcells`, and then those. They turn the right way on the user's scale."""
    mirrors = np.sign(approximation.problem.parameter_space.slopes(np.zeros(cells.dimension)))
    reference, sources, kind, corners = subcells(cells, pieces, mirrors[:, None] * approximation.frame.axes)
    return cells.mapped(reference).reshape(-1, cells.dimension)[sources], reference, sources, kind, corners


def shown_part(corners: Integers, is_known: Flags, name: str) -> tuple[Flags, Integers]:
    """The points of the cells whose corners are all known, and those cells' corners among them."""
    if not len(corners := corners[is_known[corners].all(axis=1)]):
        raise AccuracyError(f"The mesh is too coarse to show {name}.", "adapt", [ADAPT])
    is_used = np.bincount(corners.ravel(), minlength=len(is_known)) > 0
    return is_used, (is_used.cumsum() - 1)[corners]


def _level_holding(solution: Solution, share: float) -> float:
    """A level above which lies at most this share of ρ and of each ρ|μ_k|."""
    measure, fields = solution.approximation.main
    terms = sum(abs(field.values) / size for field, size in zip(fields, solution.sizes[1:], strict=True))
    descending = np.argsort(-measure.levels, axis=None)
    above = (measure.masses * (1 + terms)).ravel()[descending].cumsum()
    # With a margin for the ragged edge that whole sub-cells leave.
    return float(measure.levels.ravel()[descending[np.searchsorted(above, share)]]) + 1


def _lowest_doubtful_level(levels: Floats, terms: Floats, checks: Floats, sizes: Floats) -> float:
    """Where the two solves first differ visibly, on the scale of the values below that level."""
    ascending = np.argsort(levels)
    ranges = np.maximum(np.maximum.accumulate(abs(checks[:, ascending]), axis=1), sizes[:, None])
    is_doubtful = (abs(terms - checks)[:, ascending] > _VISIBLE * ranges).any(axis=0)
    return float(levels[ascending][is_doubtful].min(initial=np.inf))
