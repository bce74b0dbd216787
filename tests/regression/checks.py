"""The suite's checks. test_teeth.py runs the same ones on a product with faults planted in it."""

from functools import reduce
from math import comb, factorial, prod

import numpy as np

from poisson_fem.expansion.coefficients import Coefficients
from poisson_fem.expansion.potential import LossPotential
from poisson_fem.fem.elements.measure import Levels, Measure
from poisson_fem.fem.elements.space import Field, Space, fields_at
from poisson_fem.fem.linear.laplacian import Laplacian
from poisson_fem.landscape.potential import Frame
from poisson_fem.problem.problem import Problem
from poisson_fem.solvers.mesh.hierarchy import solve_hierarchy
from poisson_fem.studies.mesh.orders import predicted_orders
from poisson_fem.testing import assert_rate
from tests.regression.cell_types import DIMENSIONS, box_cells, shear, turn

NAMES = ["x", "y", "w"]
COUNTS = {1: (8, 12, 16), 2: (8, 12, 16), 3: (5, 6, 7)}


def relative_errors(measure, field, values, gradient):
    """In L¹(ρ), L²(ρ) and H¹(ρ), from the truth at the quadrature points, up to its constant."""

    def norms(values, gradient):
        squares = [measure.mean(values**2), measure.mean((gradient**2).sum(axis=0))]
        return np.array([measure.mean(abs(values)), *np.sqrt(squares)])

    values = values.reshape(field.values.shape) - measure.mean(values)
    gradient = gradient.T.reshape(-1, *values.shape)
    return norms(field.values - values, field.gradient() - gradient) / norms(values, gradient)


def assert_converges(counts, errors, orders, finest):
    """`errors[mesh, norm]` has the three `orders` to 0.2, and ends below `finest` in L²."""
    for column, order, most in zip(np.transpose(errors), orders, (np.inf, finest, np.inf), strict=True):
        assert_rate(1 / np.array(counts), column, order, finest=most)


def hierarchy(problem, cells, degree, order, frame=None):
    """The measure and μ_1..μ_order on any domain, whether or not it holds the mass."""
    frame = frame or Frame.identity(problem.dimension)
    levels, space = Levels(LossPotential(problem, frame), 0.0, frame), Space(cells, degree)
    measure = Measure(space, levels(space.points))
    coefficients = Coefficients(problem, order, frame)
    return measure, solve_hierarchy(Laplacian(measure), coefficients, levels, problem.beta).fields


def manufactured_errors(kind, count, degree, given):
    """With U = |x|² + Σx: a wave from its flux, or from −Lu a product of cosines, flat at the boundary."""
    dimension = DIMENSIONS[kind]
    axes = shear(dimension) if given == "flux" else turn(dimension)
    space = Space(box_cells(kind, count, axes), degree)
    x = space.points
    measure = Measure(space, (x**2 + x).sum(axis=1))
    if given == "flux":
        wave = np.array([4.0, -3.0, 2.0])[:dimension] / dimension
        values, gradient = np.sin(x @ wave), np.outer(np.cos(x @ wave), wave)
        field = Laplacian(measure).solve(flux=gradient.T.reshape(-1, *measure.masses.shape))
    else:
        angles = np.pi * x @ axes.T
        values = np.cos(angles).prod(axis=1)
        gradient = -np.pi * values[:, None] * np.tan(angles) @ axes
        source = ((2 * x + 1) * gradient).sum(axis=1) + dimension * np.pi**2 * values
        field = Laplacian(measure).solve(source=source.reshape(measure.masses.shape))
    return relative_errors(measure, field, values, gradient)


def check_manufactured(kind, degree, given, finest):
    counts = COUNTS[DIMENSIONS[kind]]
    errors = [manufactured_errors(kind, count, degree, given) for count in counts]
    assert_converges(counts, errors, [degree + 1, degree + 1, degree], finest)


def check_first_term(kind, degree, finest):
    """μ_1 = β|∇F|²/4 − ΔF/2 + const, on any domain, for F = |x|²/2 + cos(a·x)/2."""
    dimension, beta, errors = DIMENSIONS[kind], 3.0, []
    a, names = np.array([1.5, -1.0, 0.5])[:dimension], NAMES[:dimension]
    phase = " + ".join(f"({weight})*{name}" for weight, name in zip(a, names, strict=True))
    problem = Problem(names, " + ".join(f"{name}**2/2" for name in names) + f" + cos({phase})/2", beta=beta)
    for count in COUNTS[dimension]:
        measure, (field,) = hierarchy(problem, box_cells(kind, count), degree, 1)
        x = measure.space.points
        sine, cosine = np.sin(x @ a)[:, None], np.cos(x @ a)[:, None]
        slope = x - sine * a / 2
        values = beta * (slope**2).sum(axis=1) / 4 + cosine[:, 0] * (a @ a) / 4
        gradient = beta * (slope - cosine * np.outer(slope @ a, a) / 2) / 2 - sine * a * (a @ a) / 4
        errors.append(relative_errors(measure, field, values, gradient))
    assert_converges(COUNTS[dimension], errors, [degree + 1, degree + 1, degree], finest)


def periodic_terms(amplitudes, beta, order, count=64):
    """The cosine series of μ_0..μ_order for f = z cos x, with z drawn from `amplitudes` at each step.

    A step moves x by D = −ηf' + sqrt(2η/β) ξ. By Kramers and Moyal, Σ_m (−∂)^(m−1) (E[D^m] π)/m! = 0, whose
    term in η^(k+1) gives μ_k'. Every function is a trigonometric polynomial, so the FFT is exact.
    """
    x, waves = 2 * np.pi * np.arange(count) / count, np.arange(count // 2 + 1)
    drifts = np.outer(amplitudes, np.sin(x))
    slope, masses = -drifts.mean(axis=0), np.exp(-beta * np.mean(amplitudes) * np.cos(x))
    is_present = waves <= 2 * order + 2

    def filtered(values, factors):
        return np.fft.irfft(np.fft.rfft(values) * factors * is_present)

    terms = [np.ones(count)]
    for k in range(1, order + 1):
        flux = 0
        for power in range(2, k + 2):
            for pairs in range(power + 1):
                m = power + pairs
                moment = prod(range(2 * pairs - 1, 0, -2)) * (2 / beta) ** pairs * comb(m, 2 * pairs)
                part = moment / factorial(m) * (drifts ** (power - pairs)).mean(axis=0) * terms[k + 1 - power]
                for _ in range(m - 1):
                    part = beta * slope * part - filtered(part, 1j * waves)
                flux = flux + part
        term = filtered(beta * flux, 1 / (1j * waves.clip(1)))
        terms.append(term - np.average(term, weights=masses))
    return (np.fft.rfft(terms).real * np.where(waves, 2, 1) / count)[:, is_present]


def periodic_problem(dimension, is_noisy):
    """f = z cos x + 0.8 cos y − 0.6 cos w, and its amplitudes by axis."""
    amplitudes = [[0.2, 0.6, 2.2] if is_noisy else [1.0], [0.8], [-0.6]][:dimension]
    loss = " + ".join(["z*cos(x)", "0.8*cos(y)", "-0.6*cos(w)"][:dimension])
    problem = Problem(NAMES[:dimension], loss, data={"z": amplitudes[0]}, beta=0.5, batch_size=1)
    return problem, amplitudes


def periodic_errors(kind, counts, degree, order, is_noisy):
    """errors[k − 1, mesh, norm] for the periodic problem on [0, π]^d, with the axes turned.

    By symmetry the natural boundary condition is exact, and the law is the product of those on the axes.
    """
    dimension = DIMENSIONS[kind]
    (problem, amplitudes), axes = periodic_problem(dimension, is_noisy), turn(dimension)
    frame = Frame(np.zeros(dimension), axes, np.ones(dimension))
    series = [periodic_terms(each, problem.beta, order) for each in amplitudes]
    waves, errors = np.arange(series[0].shape[1])[:, None], []
    for count in counts:
        measure, fields = hierarchy(problem, box_cells(kind, count, np.pi * axes), degree, order, frame)
        x = frame.to_user(measure.space.points).T
        lines = [terms @ np.cos(waves * each) for terms, each in zip(series, x, strict=True)]
        slopes = [terms @ (-waves * np.sin(waves * each)) for terms, each in zip(series, x, strict=True)]
        values = reduce(_series_product, lines)
        gradients = [reduce(_series_product, lines[:a] + lines[a + 1 :], slopes[a]) for a in range(dimension)]
        gradients = np.stack(gradients, axis=2) @ axes
        errors.append(
            [relative_errors(measure, each, values[k], gradients[k]) for k, each in enumerate(fields, 1)]
        )
    return np.swapaxes(errors, 0, 1)


def check_periodic(kind, counts, degree, is_noisy, finest):
    """Each of μ_1..μ_N has the order that a mesh study predicts. `finest` bounds their errors."""
    problem, order = periodic_problem(DIMENSIONS[kind], is_noisy)[0], len(finest)
    predicted = np.transpose(list(predicted_orders(problem, order, degree).values()))[1:]
    errors = periodic_errors(kind, counts, degree, order, is_noisy)
    for term in zip(errors, predicted, finest, strict=True):
        assert_converges(counts, *term)


def _series_product(first, second):
    return np.array([sum(first[j] * second[k - j] for j in range(k + 1)) for k in range(len(first))])


def check_continuity(cells, degree):
    """A function with random coefficients has the same values from both sides of every facet."""
    space, random, mesh = Space(cells, degree), np.random.default_rng(degree), cells.mesh
    field = Field.from_vector(space, random.normal(size=space.size))
    is_inner = mesh.f2t[1] >= 0
    corners = cells.vertices[mesh.facets[:, is_inner]]
    points = np.einsum("fc,cfd->fd", random.dirichlet(np.ones(len(corners)), is_inner.sum()), corners)
    sides = []
    for owners in mesh.f2t[:, is_inner]:
        reference = np.einsum("fad,fd->fa", cells.inverses[owners], points - cells.origins[owners])
        sides.append(fields_at([field], owners, reference)[0])
    assert np.ptp(sides[0]) > 0.1
    assert abs(sides[0] - sides[1]).max() < 1e-10, "the space is not continuous"


def check_exactness(cells, degree):
    """A polynomial of the space's degree is found to rounding, with its gradient."""
    space = Space(cells, degree)
    measure = Measure(space, (space.points**2).sum(axis=1))
    slope = np.array([0.9, -0.7, 0.5])[: cells.dimension]
    line = 0.2 + space.points @ slope
    values, gradient = line**degree, np.outer(degree * line ** (degree - 1), slope)
    field = Laplacian(measure).solve(flux=gradient.T.reshape(-1, *measure.masses.shape))
    assert relative_errors(measure, field, values, gradient).max() < 1e-10, "a polynomial is not reproduced"
