"""Meshes with named parts, and answers on a line by quadrature."""

import numpy as np
import skfem
from numpy.polynomial.legendre import leggauss

import poisson_fem as pf

FREE = {d: pf.Problem(list("xyz"[:d]), "0", beta=1) for d in (1, 2, 3)}


def box(kind, low, high, count, **parts):
    lines = [np.linspace(*ends, count + 1) for ends in zip(low, high, strict=True)]
    mesh = skfem.MeshLine(*lines) if len(lines) == 1 else kind.init_tensor(*lines)
    return mesh.with_boundaries(
        {"left": lambda x: x[0] == low[0], "right": lambda x: x[0] == high[0], **parts}
    )


def interval(low, high, count=4):
    return box(None, [low], [high], count)


def interval_file(count):
    """[0, 1] as Gmsh 4.1 saves it with Mesh.SaveAll: only its right end is in a physical group."""
    nodes = [0, 1, *np.arange(1, count) / count]
    chain = [1, *range(3, count + 2), 2]
    return "\n".join(
        [
            '$MeshFormat\n4.1 0 8\n$EndMeshFormat\n$PhysicalNames\n1\n0 7 "right"\n$EndPhysicalNames',
            "$Entities\n2 1 0 0\n1 0 0 0 0\n2 1 0 0 1 7\n1 0 0 0 1 0 0 0 2 1 -2\n$EndEntities",
            f"$Nodes\n1 {count + 1} 1 {count + 1}\n1 1 0 {count + 1}",
            *map(str, range(1, count + 2)),
            *(f"{x} 0 0" for x in nodes),
            f"$EndNodes\n$Elements\n3 {count + 2} 1 {count + 2}\n0 1 15 1\n1 1\n0 2 15 1\n2 2\n1 1 1 {count}",
            *(f"{3 + i} {chain[i]} {chain[i + 1]}" for i in range(count)),
            "$EndElements\n",
        ]
    )


def _integrals(function, low, high):
    nodes, weights = leggauss(12)
    half = (high - low) / 2
    return function((low + half)[..., None] + half[..., None] * nodes) @ weights * half


def committor(potential, x):
    """From x[0] to x[-1]: ∫ e^U, normalized. Every term is positive, so no digit is lost."""
    totals = np.r_[0, _integrals(lambda y: np.exp(potential(y)), x[:-1], x[1:]).cumsum()]
    return totals / totals[-1]


def exit_time(potential, x):
    """To x[-1], with reflection at x[0] and β = 1: ∫ from x of e^U(y) ∫ to y of e^−U."""

    def rho(y):
        return np.exp(-potential(y))

    before = np.r_[0, _integrals(rho, x[:-1], x[1:]).cumsum()][:-1, None]
    steps = _integrals(lambda y: (before + _integrals(rho, x[:-1, None], y)) / rho(y), x[:-1], x[1:])
    return np.r_[steps[::-1].cumsum()[::-1], 0]
