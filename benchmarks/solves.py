"""μ_1 and μ_2 on a fixed mesh and degree, against NGSolve, on one core.

Each side starts from a loss and a mesh that it has seen before, and ends with the coefficients of x². So
neither our search for modes (about 20 ms) nor NGSolve's compilation is timed, nor either's mesh topology.
NGSolve has static condensation, its sparse Cholesky, coefficients compiled to C++, and its default
quadrature, which has fewer points than ours.

The last row is a whole `solve` of a loss with eight wells, from a new problem, on two threads against one.
Both must give the same bits.
"""

import math

import ngsolve as ng
import numpy as np
import skfem
import sympy
from ngsolve.meshes import MakeStructured2DMesh, MakeStructured3DMesh

import poisson_fem as pf
from benchmarks.timing import best_of
from poisson_fem.expansion.operators.tables import flux_tables
from poisson_fem.samplers.dynamics import EULER

BETA = 4
WELLS = "(x**2 - 1)**2/4 + (y - x/2)**2/2 + x/10"
EIGHT_WELLS = "(x**2 - 1)**2 + (y**2 - 1)**2 + (z**2 - 1)**2 + x*y/3 + y*z/4 + x/10"
# Name, loss, half-widths of the box, cells along each axis, degree, rounds.
CASES = [
    ("μ_1, μ_2: 2-D, degree 8, 4,225 unknowns", WELLS, (2.3, 3.6), (8, 8), 8, 30),
    ("μ_1, μ_2: 2-D, degree 8, 103,041 unknowns", WELLS, (2.3, 3.6), (40, 40), 8, 5),
    (
        "μ_1, μ_2: 3-D, degree 6, 42,439 unknowns",
        WELLS + " + (z - y/2)**2/2",
        (2.1, 2.8, 3.0),
        (6, 6, 5),
        6,
        2,
    ),
]


def _coefficient(expression):
    if expression.is_Symbol:
        return getattr(ng, expression.name)
    if expression.is_number:
        return ng.CF(float(expression))
    if expression.is_Pow:
        return _coefficient(expression.base) ** int(expression.exp)
    first, *rest = map(_coefficient, expression.args)
    return sum(rest, first) if expression.is_Add else math.prod(rest, start=first)


def with_ngsolve(loss, sides, counts, degree):
    dimension = len(sides)
    symbols = sympy.symbols("x y z")[:dimension]
    potential = sympy.Poly(BETA * sympy.sympify(loss), *symbols)

    def entry(formula):
        terms = (
            sympy.Rational(weight) * math.prod(potential.diff(*enumerate(field.alpha)) for field in fields)
            for weight, fields in formula
        )
        return _coefficient(sympy.horner(sum(terms, sympy.Poly(0, *symbols))))

    first, second = (
        [ng.CF(tuple(map(entry, table[i : i + dimension]))) for i in range(0, len(table), dimension)]
        for table in flux_tables(dimension, 2, EULER, False)
    )
    make = MakeStructured2DMesh if dimension == 2 else MakeStructured3DMesh
    mesh = make(True, *counts, mapping=lambda *unit: tuple((2 * np.array(unit) - 1) * sides))
    weight = ng.exp(-_coefficient(sympy.horner(potential)))

    space = ng.H1(mesh, order=degree)
    trial, test = space.TnT()
    terms, mean = [ng.GridFunction(space), ng.GridFunction(space)], ng.Parameter(0)
    slopes = ng.grad(terms[0])
    later = second[0] + first[0] * (terms[0] - mean)
    later = sum((first[1 + axis] * slopes[axis] for axis in range(dimension)), later)

    def compiled(coefficient):
        return coefficient.Compile(realcompile=True, wait=True, maxderiv=0)

    stiffness = compiled(weight) * ng.grad(trial) * ng.grad(test) * ng.dx
    loads = [compiled(weight * flux) * ng.grad(test) * ng.dx for flux in (first[0], later)]
    moments = [compiled(weight * ng.CF((1, ng.x**2, term, ng.x**2 * term))) for term in terms]
    pinned = int(np.argmin([np.linalg.norm(vertex.point) for vertex in mesh.vertices]))

    def solve():
        form = ng.BilinearForm(stiffness, symmetric=True, condense=True).Assemble()
        free = ng.BitArray(space.FreeDofs(True))
        free[pinned] = False
        inverse = form.mat.Inverse(free, inverse="sparsecholesky")
        found = []
        for k, (term, load, moment) in enumerate(zip(terms, loads, moments, strict=True), 1):
            right = ng.LinearForm(load).Assemble().vec
            right.data += form.harmonic_extension_trans * right
            term.vec.data = inverse * right
            term.vec.data += form.harmonic_extension * term.vec
            term.vec.data += form.inner_solve * right
            total, square, own, product = ng.Integrate(moment, mesh, order=2 * degree)
            mean.Set(own / total)
            found.append((product - square * own / total) / total / BETA**k)
        return np.array(found)

    return solve


def with_ours(loss, sides, counts, degree):
    problem = pf.Problem(list("xyz"[: len(sides)]), loss, beta=BETA)
    lines = [np.linspace(-side, side, count + 1) for side, count in zip(sides, counts, strict=True)]
    mesh = (skfem.MeshQuad if len(sides) == 2 else skfem.MeshHex).init_tensor(*lines)
    return lambda: pf.solve(problem, 2, mesh=mesh, degree=degree, adapt=False).coefficients("x**2")[1:]


def on_two_threads():
    def solve():
        return pf.solve(pf.Problem(["x", "y", "z"], EIGHT_WELLS, beta=3), 2)

    two, one = best_of({"two": solve, "one": solve}, 2, cores={"two": 2, "one": 1}).values()
    np.testing.assert_array_equal(two.answer.vector(2), one.answer.vector(2))
    np.testing.assert_array_equal(two.answer.error_estimate, one.answer.error_estimate)
    return row("μ_1, μ_2: 3-D, eight wells, two threads", "one thread", two.seconds, one.seconds, 1.6)


def row(work, against, ours, peer, target):
    figures = {"ours_seconds": ours, "peer_seconds": peer, "ratio": peer / ours, "target": target}
    return {"work": work, "against": against, **figures}


def run():
    ng.SetNumThreads(1)
    ng.SetHeapSize(200_000_000)
    rows = []
    for name, loss, sides, counts, degree, rounds in CASES:
        case = loss, sides, counts, degree
        timings = best_of({"ours": with_ours(*case), "peer": with_ngsolve(*case)}, rounds)
        expected = pf.solve(pf.Problem(list("xyz"[: len(sides)]), loss, beta=BETA), 2).coefficients("x**2")[
            1:
        ]
        for timing in timings.values():
            np.testing.assert_allclose(timing.answer, expected, rtol=1e-4 if len(sides) == 2 else 0.05)
        rows.append(row(name, "NGSolve", timings["ours"].seconds, timings["peer"].seconds, 3))
    return [*rows, on_two_threads()]
