"""A solve on each mesh in meshes/. A mesh is only the start: the solver refines it until `tol` is met."""

from pathlib import Path

import matplotlib.pyplot as plt
import meshio
import numpy as np
from matplotlib.collections import PolyCollection
from matplotlib.colors import CenteredNorm

import poisson_fem as pf

HERE = Path(__file__).parent
problems = {
    "interval": pf.Problem.from_file(HERE / "double_well.toml"),
    "graded_square": pf.Problem.from_file(HERE / "coupled_wells.toml"),
    "disc": pf.Problem(parameters=["x", "y"], loss="(x**2 + y**2 - 4)**2/16 + x/5", beta=4),
    "curved_valley": pf.Problem.from_file(HERE / "banana.toml"),
    "ball": pf.Problem(parameters=["x", "y", "z"], loss="x**2/2 + x**4/20 + (y - x/2)**2/2 + z**2/2", beta=3),
}


def draw(axes, solution, mesh):
    """ρμ_1, the first-order error in the density, over the mesh's cells. In 3-D it is the slice z = 0."""
    d = solution.problem.dimension
    x, y = np.linspace(mesh.points.min(axis=0), mesh.points.max(axis=0), 160).T[:2]
    if d == 1:
        axes.plot(x, solution.rho(x) * solution.mu(1)(x, outside=0))
        axes.plot(mesh.points[:, 0], mesh.points[:, 1], "|-", color="0.5", linewidth=0.5)
        return
    points = np.stack(np.meshgrid(x, y, 0), axis=-1).reshape(-1, 3)[:, :d]
    values = solution.rho(points) * solution.mu(1)(points, outside=0)
    axes.pcolormesh(x, y, values.reshape(len(y), len(x)), cmap="RdBu_r", norm=CenteredNorm())
    faces = [cell[cell[:, 2] == 0, :2] for cell in mesh.points[mesh.cells[0].data]]
    axes.add_collection(PolyCollection(faces, facecolor="none", edgecolor="0.4", linewidth=0.3))
    axes.set(ylabel="y")


figure = plt.figure(figsize=(10, 6.4), layout="constrained")
figure.suptitle("ρμ₁ on each mesh: a finite step moves mass from blue to red")
solutions = {}
for place, (name, problem) in enumerate(problems.items(), 1):
    path = HERE.parent / "meshes" / f"{name}.msh"
    solution = solutions[name] = pf.solve(problem, order=1, mesh=path)
    bias, error = solution.coefficients("x**2")[1], solution.coefficient_errors("x**2")[1]
    print(f"{name}: {solution.unknowns:,} unknowns; the bias of x² is ({bias:.6f} ± {error:.1g}) η + O(η²)")
    draw(figure.add_subplot(2, 3, place, title=path.name, xlabel="x"), solution, meshio.gmsh.read(path))
figure.savefig("on_meshes.png", dpi=150)
