"""Independent answers for the chain's law: enumerated batches, a dense kernel, and moment equations."""

import itertools

import numpy as np

from poisson_fem.problem.problem import Problem

TILTS = {"u": [0.9, -0.2, -0.4, 1.5, -0.6, -0.5], "v": [0.3, -0.4, 0.1, -0.2, 0.6, 0.0]}
TILTED_WELLS = "(x**2 - 1)**2/4 + u*x + v*x**2/2"


def problem_of(loss, beta=1.0, parameters="x", **keys):
    return Problem(parameters=list(parameters), loss=loss, beta=beta, **keys)


def batches(rows, size, replace):
    """Every batch, each as likely as the next."""
    rows = range(rows)
    return np.array(
        list(itertools.product(rows, repeat=size) if replace else itertools.combinations(rows, size))
    )


def dense_kernel(problem, eta, sources, grid):
    """The chance of an Euler step from each source to each cell of a fine grid on the line."""
    gradients = problem.row_gradients(sources[:, None])[..., 0]
    chosen = batches(problem.rows, problem.batch_size or problem.rows, problem.replace and problem.batch_size)
    means = sources[:, None] - eta * gradients[:, chosen].mean(axis=2)
    variance = 2 * eta / problem.beta
    kernel = np.exp(-((grid[:, None, None] - means) ** 2) / (2 * variance)).mean(axis=2)
    return kernel * (grid[1] - grid[0]) / np.sqrt(2 * np.pi * variance)


def dense_law(problem, eta, grid):
    """The stationary density on the grid, by repeated squaring of the kernel."""
    kernel = dense_kernel(problem, eta, grid, grid)
    for _ in range(20):
        kernel = kernel @ kernel
        kernel /= kernel.max()
    density = kernel[:, len(grid) // 2]
    return density / density.sum() / (grid[1] - grid[0])


def regression(rows, seed, **keys):
    generator = np.random.default_rng(seed)
    u = 1 + generator.standard_normal(rows)
    data = {"u": u, "t": 0.5 * u + generator.standard_normal(rows)}
    return problem_of("(t - a - b*u)**2/2", 5.0, "ab", data=data, **keys)


def regression_moments(problem, eta):
    """Mean and covariance from the closed equation of the second moments of (x − mode, 1)."""
    columns = dict(zip(problem.column_names, problem.table.T, strict=True))
    design = np.column_stack([np.ones(problem.rows), columns["u"]])
    mode = np.linalg.lstsq(design, columns["t"])[0]
    hessians = design[:, :, None] * design[:, None, :]
    gradients = design * (design @ mode - columns["t"])[:, None]
    factor = (
        1 if problem.replace else (problem.rows - problem.batch_size) / (problem.rows - 1)
    ) / problem.batch_size
    mean = hessians.mean(axis=0)
    spread = np.mean([np.kron(h - mean, h - mean) for h in hessians], axis=0)
    step = np.kron(np.eye(2) - eta * mean, np.eye(2) - eta * mean) + eta**2 * factor * spread
    source = 2 * eta / problem.beta * np.eye(2) + eta**2 * factor * gradients.T @ gradients / problem.rows
    return mode, np.linalg.solve(np.eye(4) - step, source.ravel()).reshape(2, 2)


class Mixture:
    """Gaussians that meet the Distribution protocol, with a plain rule on each one's own axes."""

    eta, negative_mass, truncation_error = 0.1, 0.0, 0.0

    def __init__(self, *components):
        """Each is (weight, mean, root of the covariance)."""
        self.components = [(w, np.atleast_1d(m), np.atleast_2d(root)) for w, m, root in components]
        names = "xyw"[: len(self.components[0][1])]
        self.problem = problem_of("+".join(f"{name}**2" for name in names), parameters=names)

    def _parts(self, points):
        return [
            weight
            * np.exp(-(np.linalg.solve(root, (points - mean).T) ** 2).sum(axis=0) / 2)
            / abs(np.linalg.det(np.sqrt(2 * np.pi) * root))
            for weight, mean, root in self.components
        ]

    def __call__(self, points):
        return sum(self._parts(self.problem.points(points)))

    unconstrained = __call__

    def quadrature(self, refinement=0):
        dimension, rules = self.problem.dimension, []
        axis, spacing = np.linspace(-8, 8, 24 * 2**refinement, retstep=True)
        grid = np.stack(np.meshgrid(*[axis] * dimension), axis=-1).reshape(-1, dimension)
        for index, (_, mean, root) in enumerate(self.components):
            parts = self._parts(points := mean + grid @ root.T)
            volumes = spacing**dimension * abs(np.linalg.det(root)) * parts[index] / sum(parts)
            rules.append((points, volumes, sum(parts)))
        return tuple(np.concatenate(part) for part in zip(*rules, strict=True))
