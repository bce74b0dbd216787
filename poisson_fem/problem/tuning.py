"""The sampler's settings that a problem may leave to its lowest mode.

The control point is that mode. "dense" is the inverse of F's Hessian there, and "diagonal" is that inverse's
diagonal. The friction is the root of U's largest curvature, with which SGHMC's step is stable furthest.
"""

from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from poisson_fem.arrays import Floats
from poisson_fem.errors import Error, Remedy, setting
from poisson_fem.samplers.momentum import SGHMC

if TYPE_CHECKING:
    from poisson_fem.problem.problem import Problem


class Tuned(NamedTuple):
    """Under the keys of the settings that they stand for."""

    control_variates: Floats | None
    preconditioner: Floats | None
    friction: float | None

    @classmethod
    def of(cls, plain: "Problem", keys: dict[str, Any]) -> Self:
        """`plain` has the same loss, and none of these settings."""
        point, matrix, friction = (keys[key] for key in cls._fields)
        if isinstance(point, bool):
            point = lowest_mode(plain, "control_variates") if point else None
        if isinstance(matrix, str):
            root = _covariance_root(plain, "preconditioner")
            matrix = root @ root.T if matrix == "dense" else np.diag((root**2).sum(axis=1))
            matrix = (matrix + matrix.T) / 2
        if friction is None and keys["scheme"] == SGHMC:
            root = _covariance_root(plain, "friction")
            root = root if matrix is None else np.linalg.solve(np.linalg.cholesky(matrix), root)
            friction = float(f"{plain.beta**0.5 / np.linalg.norm(root, -2):.3g}")
        return cls(point, matrix, friction)


def preconditioning(problem: "Problem") -> list[Remedy]:
    """The remedy for a badly scaled ρ, unless the problem has it already."""
    if isinstance(problem.preconditioner, str) and problem.preconditioner == "dense":
        return []
    return [setting("use {} and a step to suit it", "problem", preconditioner="dense")]


def lowest_mode(problem: "Problem", field: str) -> Floats:
    return _lowest_well(problem, field).minimum.points[0].copy()


def _lowest_well(problem: "Problem", field: str) -> Any:
    from poisson_fem.analysis import wells_lowest_first  # a layer above

    try:
        return wells_lowest_first(problem)[0]
    except Error as error:
        raise error.after(f"{field} is taken from the lowest mode, which was not found.") from None


def _covariance_root(problem: "Problem", field: str) -> Floats:
    """Of (∇²F)⁻¹. At a kink, on a flat floor or in a funnel, the well's widths stand in."""
    well = _lowest_well(problem, field)
    widths = well.curvatures**-0.5 if well.is_parabolic else well.frame.widths
    return well.frame.axes * (widths * problem.beta**0.5)
