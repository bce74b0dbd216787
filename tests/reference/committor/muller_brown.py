"""Writes examples/committor/muller_brown.msh, and NGSolve's committor on that mesh to muller_brown.json.

    pip install ngsolve && python -m tests.reference.committor.muller_brown

The domain is a rectangle without two discs, around the minima A and B. The committor is 0 on A and 1 on B.
"""

import json
from pathlib import Path

import meshio
import netgen.meshing
import ngsolve
import numpy as np
from netgen.geom2d import SplineGeometry

HERE = Path(__file__).parent
BETA, DEGREE = 0.1, 4
NAMES = ("wall", "A", "B")
TERMS = [  # height · exp(a dx² + b dx dy + c dy²) about (x, y)
    (-200, -1, 0, -10, 1, 0),
    (-100, -1, 0, -10, 0, 0.5),
    (-170, -6.5, 11, -6.5, -0.5, 1.5),
    (15, 0.7, 0.6, 0.7, -1, 1),
]
# The two saddles and the third minimum, and points up the walls.
POINTS = [(-0.822, 0.624), (0.212, 0.293), (-0.05, 0.467), (-0.7, 1.0), (-0.9, 0.7), (-0.75, 0.55)]
POINTS += [(-1.4, 0.5), (-1.3, -0.1), (-1.2, 1.8), (0.1, 1.2), (0.6, 1.5), (1.0, 0.8)]


def arrays():
    geometry = SplineGeometry()
    geometry.AddRectangle((-1.5, -0.3), (1.2, 2.0), bc=1)
    for number, centre in (2, (-0.558, 1.442)), (3, (0.623, 0.028)):
        geometry.AddCircle(centre, 0.1, leftdomain=0, rightdomain=1, bc=number)
    mesh = geometry.GenerateMesh(maxh=0.15, curvaturesafety=1)
    triangles = np.array([[each.nr - 1 for each in cell.vertices] for cell in mesh.Elements2D()])
    lines = np.array([[each.nr - 1 for each in cell.vertices] for cell in mesh.Elements1D()])
    points = np.array([point.p for point in mesh.Points()]).round(6)
    middles = points[lines].mean(axis=1)
    is_on = [np.hypot(*(middles[:, :2] - centre).T) < 0.11 for centre in ((-0.558, 1.442), (0.623, 0.028))]
    return points, triangles, lines, 1 + is_on[0] + 2 * is_on[1]


def committor(points, triangles, lines, tags, degree, halvings):
    # From the arrays, so that refinement keeps the discs' straight sides.
    plain = netgen.meshing.Mesh(dim=2)
    plain.AddPoints(points)
    plain.AddElements(2, plain.AddRegion("domain", 2), triangles.astype(np.int32))
    for number, name in enumerate(NAMES, 1):
        plain.AddElements(1, plain.AddRegion(name, 1), lines[tags == number].astype(np.int32))
    for _ in range(halvings):
        plain.Refine()
    mesh, x, y = ngsolve.Mesh(plain), ngsolve.x, ngsolve.y
    loss = sum(
        height * ngsolve.exp(a * (x - x0) * (x - x0) + b * (x - x0) * (y - y0) + c * (y - y0) * (y - y0))
        for height, a, b, c, x0, y0 in TERMS
    )
    space = ngsolve.H1(mesh, order=degree, dirichlet="A|B")
    u, v = space.TnT()
    energy = ngsolve.exp(-BETA * loss) * ngsolve.grad(u) * ngsolve.grad(v)
    # The weight is far from constant in a cell.
    matrix = ngsolve.BilinearForm(energy * ngsolve.dx(bonus_intorder=20)).Assemble().mat
    q = ngsolve.GridFunction(space)
    q.Set(mesh.BoundaryCF({"B": 1}), ngsolve.BND)
    q.vec.data -= matrix.Inverse(space.FreeDofs(), inverse="sparsecholesky") * (matrix * q.vec)
    return {
        "degree": degree,
        "halvings": halvings,
        "values": [q(mesh(*point)) for point in POINTS],
        "gradients": [ngsolve.grad(q)(mesh(*point)) for point in POINTS],
    }


if __name__ == "__main__":
    points, triangles, lines, tags = mesh = arrays()
    numbers = [tags, np.full(len(triangles), 4)]
    meshio.Mesh(
        points,
        [("line", lines), ("triangle", triangles)],
        cell_data={"gmsh:physical": numbers, "gmsh:geometrical": numbers},
        field_data={name: [number, 1] for number, name in enumerate(NAMES, 1)} | {"domain": [4, 2]},
    ).write(HERE.parents[2] / "examples/committor/muller_brown.msh", "gmsh22", binary=False, float_fmt=".6f")
    found = {"same_space": committor(*mesh, DEGREE, 0), "converged": committor(*mesh, 8, 2)}
    document = {"ngsolve": ngsolve.__version__, "beta": BETA, "points": POINTS, **found}
    (HERE / "muller_brown.json").write_text(json.dumps(document) + "\n")
