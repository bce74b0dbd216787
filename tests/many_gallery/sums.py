"""Family B: sums of losses in orthogonal directions, w = Σ_j q_j s_j (u_j − c_j).

Each u_j is a chain of its own, with the step h/s_j². Either the q_j are the axes, or at most one direction
feels the batches, so that the directions which make up any one parameter are independent.
"""

from dataclasses import dataclass
from functools import cache, partial

import numpy as np
from scipy.linalg import block_diag
from scipy.special import expit
from scipy.stats import binom, hypergeom, ortho_group

from tests.many_gallery import case as base
from tests.many_gallery.case import Case, Truth, dot, log_uniform, names, rounded
from tests.many_gallery.line import Line, quantiles

# A row's U and its slope. z marks a few rows, and is 0 in the others. A prior adds p u²/2.
SHAPES = {
    "events": ("{n}*(softplus({u}) - {z}*{u})", lambda u, z, n, a: n * (expit(u) - z)),
    "counts": ("{n}*(exp({u})/4 - {a}*{z}*{u})", lambda u, z, n, a: n * (np.exp(u) / 4 - a * z)),
    "separable": (
        "{a}*softplus(-(1 + {z})*{u})",
        lambda u, z, n, a: -a * (1 + z) * expit(-(1 + z) * u),
    ),
    "robust": (
        "(2 + {a})*log1p(({u} - 3*{z})**2/4)",
        lambda u, z, n, a: (2 + a) * 2 * (u - 3 * z) / (4 + (u - 3 * z) ** 2),
    ),
    "logcosh": ("{a}*logcosh({u} - 2*{z})", lambda u, z, n, a: a * np.tanh(u - 2 * z)),
    "quartic": ("{u}**4/4 - {a}*{z}*{u}", lambda u, z, n, a: u**3 - a * z),
    "gaussian": ("(1 + {z})*({u} - {a}*{z})**2/2", lambda u, z, n, a: (1 + z) * (u - a * z)),
}
SYMMETRIC = "robust", "logcosh", "quartic"
MOST_LINES = 10  # further directions repeat these, with rows and centres of their own
WITH_QUANTILES = 4  # the first parameters, among which is the stiffest direction
ROUNDING = 1e-10  # of a grid's equations, relative to the terms that are summed
AMPLIFICATION = 100.0  # of that by each power of h, which brings a frequency's square


@dataclass
class Sum:
    lines: list
    scales: np.ndarray
    centres: np.ndarray
    axes: np.ndarray

    def laws(self, h, grid):
        return [line.laws(h / scale**2)[grid] for line, scale in zip(self.lines, self.scales, strict=True)]

    def moments(self, h, grid):
        """The parameters' means and sds."""
        first, second = (
            np.array([law.masses[0] @ law.nodes**k for law in self.laws(h, grid)]) for k in (1, 2)
        )
        weights = self.axes * self.scales
        return weights @ (first - self.centres), np.sqrt(weights**2 @ (second - first**2))

    def _summary(self, h, grid):
        found, laws = {}, self.laws(h, grid)
        for i, (mean, sd) in enumerate(zip(*self.moments(h, grid), strict=True)):
            own, weights = {"mean": mean, "sd": sd}, self.axes[i] * self.scales
            if i < WITH_QUANTILES:
                ends = quantiles(laws, weights, base.LEVELS.values()) - weights @ self.centres
                own |= dict(zip(base.LEVELS, ends, strict=True))
            found |= {f"{kind} of w{i + 1}": np.array([value, sd]) for kind, value in own.items()}
        return found

    def biases(self, h):
        gibbs, chain = ([self._summary(step, grid) for grid in range(3)] for step in (0.0, h))
        found = {}
        for label, (_, sd) in gibbs[-1].items():
            unbiased, biased = (_truth([grid[label][0] for grid in law], sd) for law in (gibbs, chain))
            found[label] = unbiased, Truth(biased.value - unbiased.value, biased.doubt + unbiased.doubt)
        return found

    def advice(self, start, cap, beta):
        @cache
        def worst_bias(h, grid=-1):
            return np.abs(self.moments(h, grid)[1] / self.moments(0.0, grid)[1] - 1).max()

        h = base.first_step(worst_bias, base.TOLERANCE, start, cap)
        # A bias grows about as h does, so the two have the same relative error.
        doubt = _truth([worst_bias(h, grid) for grid in range(3)], 1).doubt / base.TOLERANCE + 1e-7
        return Truth(beta * h, beta * h * doubt), bool(h == cap)

    def direction(self, j):
        used = np.flatnonzero(self.axes[:, j])
        terms = dot((self.axes[used, j] / self.scales[j]).tolist(), [f"w{i + 1}" for i in used])
        return f"({terms} + {self.centres[j]})"

    def means(self, h, beta):
        found = {}
        for j, text, phi in (
            (0, "{}", np.positive),
            (0, "{}**2", np.square),
            (0, "cos({})", np.cos),
            (1, "{}**3", lambda u: u**3),
        ):
            line, unit = self.lines[j], self.scales[j] ** -2
            factors = np.array([*(unit / beta) ** np.arange(base.ORDER + 1), 1])
            values = []
            for laws in zip(line.laws(0.0), line.laws(h * unit), strict=True):
                values.append(factors * np.concatenate([law.masses @ phi(law.nodes) for law in laws]))
                sizes = factors * np.concatenate([abs(law.masses) @ abs(phi(law.nodes)) for law in laws])
            sizes[1:-1] *= AMPLIFICATION ** np.arange(1, base.ORDER + 1)
            found[text.format(self.direction(j))] = list(map(_truth, np.transpose(values), sizes))
        return found


def _truth(on_the_grids, size):
    return Truth(on_the_grids[-1], 3 * np.ptp(on_the_grids) + ROUNDING * size)


def _line(rng, rows, batch_size=None, replace=True):
    """A Line, its formula with {u} and perhaps {z} left open, and how many rows are marked."""
    shape = rng.choice(list(SHAPES))
    (formula, slope), marked = SHAPES[shape], int(rng.integers(1, 5))
    a, p = rounded(rng.uniform(1, 4)), rounded(log_uniform(rng, 0.06, 1))
    slope = partial(slope, n=rows, a=a)
    if batch_size is None:
        z = 0.0 if shape in SYMMETRIC else marked / rows
        line = Line(lambda u: (slope(u, z) + p * u)[None], np.ones(1))
    else:
        z, taken = "{z}", np.arange(batch_size + 1)
        law = binom(batch_size, marked / rows) if replace else hypergeom(rows, marked, batch_size)
        chances = law.pmf(taken)
        shares = taken[chances > 0, None] / batch_size
        line = Line(lambda u: shares * slope(u, 1) + (1 - shares) * slope(u, 0) + p * u, chances[chances > 0])
    return line, formula.format(n=rows, a=a, z=z, u="{u}") + f" + {p}*{{u}}**2/2", marked


def _case(rng, d, is_turned, batched):
    """The first `batched` directions feel the batches."""
    rows = int(rng.integers(12, 60))
    settings = {"batch_size": int(rng.integers(1, 9)), "replace": bool(rng.random() < 0.5)} if batched else {}
    count = min(d, MOST_LINES)
    kinds = [_line(rng, rows, **(settings if j < batched else {})) for j in range(count)]
    chosen = np.concatenate([np.arange(count), rng.integers(1, count, d - count)])
    lines, formulas, marked = zip(*(kinds[j] for j in chosen), strict=True)

    # Turned directions come in blocks. The first block is about as stiff as its stiffest direction in most
    # cases, since otherwise no parameter would show that direction's bias.
    block = min(d - 1, rng.choice([2, 3, 5, 9, 12])) if is_turned else 1
    softness = rng.random(count)
    softness[:2] *= 0.1
    softness[-1] = 1
    if rng.random() < 0.85:
        softness[: min(block, count - 1)] *= 0.05
    softness[0] = 0
    spectrum = log_uniform(rng, 0.1, 1e4) / log_uniform(rng, 1, base.MOST_CONDITION) ** softness
    curvatures = spectrum[chosen]
    scales = np.sqrt([line.curvature for line in lines] / curvatures)
    sizes = np.diff([*range(0, d, block), d])
    axes = block_diag(*(ortho_group.rvs(size, random_state=rng) if size > 1 else 1.0 for size in sizes))
    total = Sum(lines, scales, rng.normal(0, 3, d).round(2), axes)

    beta = float(rows) if batched else rounded(log_uniform(rng, 1, 100))
    terms = (formula.format(u=total.direction(j), z=f"z{j + 1}") for j, formula in enumerate(formulas))
    arguments = {"parameters": names(d), "loss": f"({' + '.join(terms)})/{beta}", "beta": beta} | settings
    if batched:
        arguments["data"] = {f"z{j + 1}": 1.0 * (rng.permutation(rows) < marked[j]) for j in range(batched)}
    cap = ([line.safe_step for line in lines] * scales**2).min()
    noise = np.diag([line.noise for line in lines] / scales**2)
    eta = rounded(beta * base.lyapunov_step(curvatures, axes, noise, base.wanted_bias(rng), 0.9 * cap))
    h = eta / beta
    calls = partial(total.biases, h), partial(total.advice, h, cap, beta), partial(total.means, h, beta)
    return Case(arguments, eta, curvatures.max() / curvatures.min(), *calls)


def aligned(rng, d):
    return _case(rng, d, is_turned=False, batched=d)


def turned(rng, d):
    return _case(rng, d, is_turned=True, batched=int(rng.random() < 0.6))
