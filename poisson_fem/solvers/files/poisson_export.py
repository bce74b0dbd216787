"""u at the corners of small linear cells, wherever the solve knows it, for ParaView or Gmsh."""

from typing import Any

import numpy as np

from poisson_fem.solvers.files.export import SUBCELLS, cut_up, format_of, shown_part, write_fields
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
        local, _, _, kind, corners = cut_up(approximation, cells, pieces)
        found = u.shown(frame.to_user(local), with_slopes=True)
        used, corners = shown_part(corners, ~np.isnan(found.slopes[:, 0]), "u")
        points = frame.to_user(local[used])
        levels = np.fmin(approximation.levels(local[used], strict=False), 1e300)
        fields = {
            "u": found.values[used],
            "gradient": np.pad(found.slopes[used] / space.slopes(points), [(0, 0), (0, 3 - d)]),
            "rho": space.per_volume(approximation.rho(levels), points),
            "level": levels,
        }
        if approximation.check is not None:
            fields["error"] = found.errors[used]
        write_fields(draft, file_format, space.constrain(points), kind, corners, fields)
