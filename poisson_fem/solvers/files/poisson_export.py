"""u at the corners of small linear cells, wherever the solve knows it, for ParaView or Gmsh."""

from typing import Any

import numpy as np

from poisson_fem.errors import ADAPT, AccuracyError
from poisson_fem.fem.elements.subcells import subcells
from poisson_fem.solvers.files.export import SUBCELLS, format_of, write_fields
from poisson_fem.solvers.files.writing import replacing
from poisson_fem.solvers.poisson.equation import PoissonSolution

_PIECES_PER_DEGREE = {1: 4, 2: 2, 3: 1}


def export(u: PoissonSolution, path: Any) -> None:
    """Write `u`, `gradient`, `rho` and `level`, and `error` if u has bars."""
    file_format, approximation, space = format_of(path), u.approximation, u.problem.parameter_space
    cells, frame, d = approximation.cells, approximation.frame, space.dimension
    with replacing(path) as draft:
        pieces = int(
            np.clip((SUBCELLS / 3 / len(cells)) ** (1 / d), 1, min(_PIECES_PER_DEGREE[d] * u.degree, 64 // d))
        )
        mirrors = np.sign(space.slopes(np.zeros(d)))
        reference, sources, kind, corners = subcells(cells, pieces, mirrors[:, None] * frame.axes)
        local = cells.mapped(reference).reshape(-1, d)[sources]
        found = u.shown(frame.to_user(local), with_slopes=True)
        corners = corners[~np.isnan(found.slopes[:, 0])[corners].any(axis=1)]
        if not len(corners):
            raise AccuracyError("The mesh is too coarse to show u.", "adapt", [ADAPT])
        used, corners = np.unique(corners, return_inverse=True)
        points, levels = (
            frame.to_user(local[used]),
            np.fmin(approximation.levels(local[used], strict=False), 1e300),
        )
        fields = {
            "u": found.values[used],
            "gradient": np.pad(found.slopes[used] / space.slopes(points), [(0, 0), (0, 3 - d)]),
            "rho": space.per_volume(approximation.rho(levels), points),
            "level": levels,
        }
        if approximation.check is not None:
            fields["error"] = found.errors[used]
        write_fields(draft, file_format, space.constrain(points), kind, corners, fields)
