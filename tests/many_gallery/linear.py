"""Family A: a linear gradient, whose moment equations close.

The mean has no bias. With H the Hessian, and K(S) + Σ the mean covariance of a batch's gradient under a
law of covariance S, Euler's chain has HS + SH = 2I + h (HSH + K(S) + Σ).
"""

from functools import cached_property

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg, eigsh
from scipy.special import ndtri

from tests.many_gallery import case as base
from tests.many_gallery.case import Case, Truth, dot, log_uniform, names, rounded

# The design's singular values are right to 1e-16 times the root of the condition, and so are the solves.
ACCURACY = 1e-10
# With the full gradient and z = hλ: λ times the excess of the variance, and its coefficients of z and z².
EXCESS = {
    "euler": (lambda z: z / (2 - z), (1 / 2, 1 / 4)),
    "implicit-euler": (lambda z: -z / (2 + z), (-1 / 2, 1 / 4)),
    "heun": (lambda z: -(z**2) / (4 - 2 * z + z**2), (0, -1 / 4)),
}


class LinearChain:
    """The chain on U = |design·w − y|²/2 + |prior·w|²/2. Matrices are in the Hessian's axes."""

    def __init__(self, design, y, prior, share, scheme):
        left, singular, right = np.linalg.svd(np.vstack([design, prior]), full_matrices=False)
        self.share, self.scheme, self.rows, self.axes = share, scheme, len(y), right.T
        self.curvatures, self.design = singular**2, left[: len(y)] * singular
        self.mean = self.axes @ (y @ left[: len(y)] / singular)
        self.gibbs, self.gram = np.diag(singular**-2.0), self.design.T @ self.design
        self.sds = np.sqrt(self.variances(self.gibbs))
        pulls = self.rows * self.design * (y - design @ self.mean)[:, None]
        self.noise = share * np.cov(pulls.T, bias=True)
        self.sums = np.add.outer(self.curvatures, self.curvatures)

    def variances(self, matrix):
        return ((self.axes @ matrix) * self.axes).sum(axis=1)

    def _growth(self, matrix):
        """HSH + K(S)."""
        forms = ((self.design @ matrix) * self.design).sum(axis=1)
        spread = self.rows * (self.design.T * forms) @ self.design - self.gram @ matrix @ self.gram
        return np.outer(self.curvatures, self.curvatures) * matrix + self.share * spread

    def _scaled(self, identity, growth):
        """The symmetric operator identity + growth·(HSH + K(S)), in units that make HS + SH the identity."""
        roots = np.sqrt(self.sums)

        def apply(vector):
            matrix = vector.reshape(roots.shape) / roots
            return identity * vector + growth * (self._growth((matrix + matrix.T) / 2) / roots).ravel()

        return LinearOperator((roots.size, roots.size), apply, dtype=float)

    @cached_property
    def limit(self):
        """The h from which there is no law with a variance."""
        if self.scheme == "implicit-euler":
            return np.inf
        start = np.eye(len(self.axes)).ravel()
        return 1 / eigsh(self._scaled(0, 1), 1, which="LA", v0=start)[0][0]

    def excess(self, h):
        """The chain's covariance less ρ's."""
        if not self.share:
            return self.gibbs * EXCESS[self.scheme][0](h * self.curvatures)
        roots = np.sqrt(self.sums)
        source = h * (self._growth(self.gibbs) + self.noise) / roots
        found, failed = cg(self._scaled(1, -h), source.ravel(), rtol=1e-14)
        assert not failed
        return found.reshape(roots.shape) / roots

    def series(self):
        """The covariance's coefficients of 1, h and h²."""
        if not self.share:
            factors = enumerate((1, *EXCESS[self.scheme][1]))
            return [self.gibbs * factor * self.curvatures**k for k, factor in factors]
        first = (self._growth(self.gibbs) + self.noise) / self.sums
        return [self.gibbs, first, self._growth(first) / self.sums]

    def sd_biases(self, h):
        return self.sds * np.expm1(np.log1p(self.variances(self.excess(h)) / self.sds**2) / 2)

    def step(self, level, share_of_limit):
        cap = min(share_of_limit * self.limit, 1e3 / self.curvatures[-1])
        start = min(cap / 2, 1 / self.curvatures[0])
        return base.first_step(lambda h: np.abs(self.sd_biases(h) / self.sds).max(), level, start, cap)

    def biases(self, h):
        found = {}
        for name, mean, sd, bias in zip(
            names(len(self.axes)), self.mean, self.sds, self.sd_biases(h), strict=True
        ):
            doubt, place_doubt = ACCURACY * sd, ACCURACY * (sd + abs(mean))
            found[f"mean of {name}"] = Truth(mean, place_doubt), Truth(0.0, 0.0)
            found[f"sd of {name}"] = Truth(sd, doubt), Truth(bias, doubt)
            for label, level in {} if self.share else base.LEVELS.items():  # else the law is not Gaussian
                z = ndtri(level)
                found[f"{label} of {name}"] = Truth(mean + z * sd, place_doubt), Truth(z * bias, 2 * doubt)
        return found

    def means(self, h):
        terms = [each / self.rows**k for k, each in enumerate(self.series())]
        terms.append(self.gibbs + self.excess(h))
        has_mean, d = np.array([1, 0, 0, 1]), len(self.axes)
        found = {"w1": [Truth(self.mean[0] * each, ACCURACY * abs(self.mean[0]) * each) for each in has_mean]}
        for i, j in ((0, 0), (0, 1), (d - 1, d - 1)):
            left, right, product = self.axes[i], self.axes[j], self.mean[i] * self.mean[j] * has_mean
            values = np.array([left @ each @ right for each in terms]) + product
            sizes = np.array([abs(left) @ abs(each) @ abs(right) for each in terms]) + abs(product)
            found[f"w{i + 1}*w{j + 1}"] = list(map(Truth, values, ACCURACY * sizes))
        return found


def regression(rng, d):
    """Columns that are correlated, uncentred or badly scaled, and perhaps an outlier and a leverage row."""
    rows, reach = round(d * log_uniform(rng, 2, 40)), np.sqrt(log_uniform(rng, 1, base.MOST_CONDITION))
    design = base.correlated(rng, rows, d, rng.choice([0, 0.5, 0.9, 0.99]))
    if rng.random() < 0.3:
        design[0] *= rng.uniform(3, 15)
    if rng.random() < 0.35:
        design += log_uniform(rng, 0.3, 50, d) * (rng.random(d) < 0.4)
    design[:, 0] = 1
    scales = rng.permutation(reach ** np.linspace(-0.3, 0.7, d))
    design, sigma = design * scales, rounded(log_uniform(rng, 0.2, 5))
    y = design @ (rng.normal(size=d) / scales) + sigma * rng.normal(size=rows)
    if rng.random() < 0.3:
        y[rng.integers(2)] += sigma * rng.uniform(8, 40)
    sd = rounded(log_uniform(rng, 2, 200))
    return _case(rng, design, y, sigma, np.eye(d) / sd, f"-{dot(names(d), names(d))}/(2*{sd}**2)")


def effects(rng, d):
    """Group means with a known spread about w1, centred or not, and covariates."""
    covariates = rng.integers(min(4, d - 2))
    groups, fixed = d - 1 - covariates, 1 + covariates
    rows, is_centred = round(d * log_uniform(rng, 2, 20)), rng.random() < 0.6
    sigma, tau = rounded(log_uniform(rng, 0.3, 3)), rounded(log_uniform(rng, 0.01, 10))
    members = base.memberships(rng, rows, groups)
    columns = rng.normal(size=(rows, covariates)) * log_uniform(rng, 0.1, 300, covariates)
    y = members @ rng.normal(2, tau, groups) + sigma * rng.normal(size=rows)
    design = np.column_stack([np.full(rows, 1.0 - is_centred), columns, members * (1 if is_centred else tau)])
    prior, parameters = np.diag([1 / 10] * fixed + [1 / tau if is_centred else 1] * groups), names(d)
    prior[fixed:, 0] = -1 / tau if is_centred else 0
    offsets = [f"(({name} - w1)/{tau})" if is_centred else name for name in parameters[fixed:]]
    formula = f"-{dot(parameters[:fixed], parameters[:fixed])}/200 - {dot(offsets, offsets)}/2"
    return _case(rng, design, y, sigma, prior, formula)


def _case(rng, design, y, sigma, prior, log_prior):
    rows, d = design.shape
    settings = base.batching(rng, rows) if rng.random() < 0.6 else {"scheme": str(rng.choice(list(EXCESS)))}
    share, scheme = base.noise_share(rows, **settings), settings.get("scheme", "euler")
    chain = LinearChain(design / sigma, y / sigma, prior, share, scheme)
    if (condition := chain.curvatures[0] / chain.curvatures[-1]) > base.MOST_CONDITION:
        return None
    arguments = {
        "parameters": names(d),
        "log_likelihood": f"-(y - {dot(names(d), names(d, 'x'))})**2/(2*{sigma}**2)",
        "log_prior": log_prior,
        "data": dict(zip(names(d, "x"), design.T, strict=True)) | {"y": y},
    }
    eta = rounded(rows * chain.step(base.wanted_bias(rng), 0.8))

    def advice():
        """Where no sd is 5% off before it, this is the stability limit."""
        step = rows * chain.step(base.TOLERANCE, 1 - 1e-7)
        return Truth(step, 2e-7 * step), False

    h = eta / rows
    return Case(arguments | settings, eta, condition, lambda: chain.biases(h), advice, lambda: chain.means(h))
