"""Marginals, quantiles and moments of any distribution, and its affine stretch to other moments.

A marginal is integrated in coordinates z, with x = mean + z R and R a triangular root of the covariance.
The first moves the parameter, and the others run over its slices at their own scale, however thin.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from numpy.polynomial import chebyshev

from poisson_fem.arrays import Floats, Integers
from poisson_fem.distribution import Distribution
from poisson_fem.errors import SAMPLE, SMALLER, AccuracyError, InputError, setting
from poisson_fem.landscape.potential import Frame
from poisson_fem.laws.panels import Panels, resolve
from poisson_fem.problem import arguments
from poisson_fem.problem.language.declarations import Declaration
from poisson_fem.problem.problem import Problem

# By dimension: first panels per axis, halvings, the tolerance of a panel, and that of the total mass.
_EFFORT = {1: (16, 20, 1e-12, 1e-8), 2: (4, 8, 3e-8, 1e-6), 3: (2, 4, 1e-5, 1e-5)}
_BLOCK = 2**17


def moments(distribution: Distribution) -> tuple[Floats, Floats]:
    """The mean and covariance of the chain's coordinates."""
    points, volumes, values = distribution.quadrature()
    mean, centred, masses = _centred(points, volumes * values)
    return mean, centred.T * masses @ centred


def _centred(points: Floats, masses: Floats) -> tuple[Floats, Floats, Floats]:
    """The mean, the points less the mean, and the masses scaled to sum to 1."""
    masses, peak = masses / masses.sum(), points[np.argmax(masses)]
    shift = masses @ (points - peak)
    return peak + shift, points - peak - shift, masses


def _triangular_root(centred: Floats, masses: Floats) -> Floats:
    """R with RᵀR the second moments of |masses|, found without squaring their condition number."""
    root = np.linalg.qr(np.sqrt(np.abs(masses))[:, None] * centred, mode="r")
    return root * np.sign(np.diag(root))[:, None]


def checked_numbers(raw: Any, field: str) -> Floats:
    try:
        numbers = np.asarray(raw, float)
    except (TypeError, ValueError):
        raise InputError(f"{field} must be numbers, not {arguments.shown(raw)}.", field) from None
    if np.isnan(numbers).any():
        raise InputError(f"{field} must be numbers, and NaN is none.", field)
    return numbers


def checked_levels(raw: Any) -> Floats:
    levels = checked_numbers(raw, "levels")
    if not ((levels > 0) & (levels < 1)).all():
        raise InputError("Quantile levels must lie strictly between 0 and 1, such as 0.975.", "levels")
    return levels


@dataclass(frozen=True, eq=False)
class MarginalLaw:
    """One parameter's law on the chain's scale. Its calls keep the shape of their argument."""

    name: str
    centre: float
    scale: float
    panels: Panels
    """The density of (parameter − centre)/scale."""

    @classmethod
    def of(cls, distribution: "Distribution | Stretched", name: str, slack: float = 0.0) -> "MarginalLaw":
        """The mass may miss 1 by `slack` more, for a density whose own rule is no better than that."""
        space = distribution.problem.parameter_space
        order = np.argsort(np.arange(space.dimension) != space.index(name), kind="stable")
        points, volumes, values = distribution.quadrature()
        total = float(volumes @ values)
        mean, centred, masses = _centred(points, volumes * values)
        root = _triangular_root(centred[:, order], masses)
        cloud = np.linalg.solve(root.T, centred[:, order].T).T
        to_user, volume = root[:, np.argsort(order)], np.diag(root).prod() / total
        first_panels, depth, tol, mass_tol = _EFFORT[space.dimension]
        # A rule's points are dense where its density needs them, so their ranks place the first panels.
        lightest = np.argsort(np.abs(masses))
        cloud = cloud[lightest[np.cumsum(np.abs(masses[lightest])) > 1e-4 * tol]]

        def slices(fixed: Floats, edges: Floats) -> Panels:
            """The density along the next coordinate, with the earlier ones fixed and the later integrated."""

            def density(owners: Integers, places: Floats) -> Floats:
                inner = np.column_stack([fixed[owners], places])
                size = _BLOCK // 64 ** (space.dimension - inner.shape[1])
                return np.concatenate(
                    [integrated(part, edges) for part in np.split(inner, range(size, len(inner), size))]
                )

            return resolve(density, len(fixed), edges[fixed.shape[1]], tol, depth)

        def integrated(fixed: Floats, edges: Floats) -> Floats:
            if fixed.shape[1] == space.dimension:
                return volume * distribution.unconstrained(mean + fixed @ to_user)
            panels = slices(fixed, edges)
            return np.bincount(panels.owners, panels.integrals, len(fixed))

        for effort in (1, 2, 4, 16)[: 5 - space.dimension]:
            edges = np.quantile(cloud, np.linspace(0, 1, effort * first_panels + 1), axis=0).T
            edges[:, [0, -1]] += 0.05 * np.ptp(edges, axis=1)[:, None] * [-1, 1]
            panels = slices(np.empty((1, 0)), edges)
            if abs((mass := panels.integrals.sum()) - 1) <= mass_tol + slack:
                panels = Panels(panels.owners, panels.centres, panels.radii, panels.coefficients / mass)
                return cls(name, float(mean[order[0]]), float(root[0, 0]), panels)
        raise AccuracyError(
            f"The marginal of {name} could not be integrated: its mass came to {mass:.9g}. The density is "
            "too rough or too thin a ridge.",
            remedies=[setting("solve with a smaller {}", tol=SMALLER), SAMPLE],
        )

    @cached_property
    def _primitives(self) -> Floats:
        """The distribution function's Chebyshev coefficients, a column for each panel."""
        primitives = chebyshev.chebint(self.panels.coefficients.T, lbnd=-1) * self.panels.radii
        primitives[0] += np.cumsum(self.panels.integrals) - self.panels.integrals
        return primitives

    def _locate(self, values: Any) -> tuple[Integers, Floats]:
        """Each value's panel, and its place there, from −1 to 1 if it is inside."""
        places, panels = (checked_numbers(values, "values") - self.centre) / self.scale, self.panels
        index = np.searchsorted((panels.centres + panels.radii)[:-1], places)
        return index, (places - panels.centres[index]) / panels.radii[index]

    def __call__(self, values: Any) -> Floats:
        index, places = self._locate(values)
        density = chebyshev.chebval(
            np.clip(places, -1, 1), self.panels.coefficients.T[:, index], tensor=False
        )
        return np.where(np.abs(places) <= 1 + 1e-9, density / self.scale, 0.0)

    def cdf(self, values: Any) -> Floats:
        index, places = self._locate(values)
        return chebyshev.chebval(np.clip(places, -1, 1), self._primitives[:, index], tensor=False)

    def quantile(self, levels: Any) -> Floats:
        levels = checked_levels(levels)
        index = np.searchsorted(np.maximum.accumulate(np.cumsum(self.panels.integrals))[:-1], levels)
        places, primitives = np.zeros(levels.shape), self._primitives[:, index]
        for halving in range(1, 50):
            places = (
                places - np.sign(chebyshev.chebval(places, primitives, tensor=False) - levels) / 2**halving
            )
        return self.centre + self.scale * (self.panels.centres[index] + self.panels.radii[index] * places)


class Curve(Protocol):
    """A law on the line, with no error bars."""

    @property
    def name(self) -> str: ...

    def __call__(self, values: Any) -> Floats: ...

    def cdf(self, values: Any) -> Floats: ...

    def quantile(self, levels: Any) -> Floats: ...


@dataclass(frozen=True, eq=False)
class _Bounded:
    """The law of a bounded parameter, from that of its `coordinate`."""

    coordinate: Curve
    declared: Declaration

    @property
    def name(self) -> str:
        return self.coordinate.name

    def _places(self, values: Any) -> Floats:
        declared = self.declared
        return declared.unconstrain(checked_numbers(values, "values").clip(declared.low, declared.high))

    def __call__(self, values: Any) -> Floats:
        inside = np.isfinite(places := self._places(values))
        densities = self.coordinate(places := np.where(inside, places, 0.0))
        with np.errstate(all="ignore"):
            return np.where(inside & (densities != 0), densities / abs(self.declared.slope(places)), 0.0)

    def cdf(self, values: Any) -> Floats:
        inside = np.isfinite(places := self._places(values))
        below = np.where(inside, self.coordinate.cdf(np.where(inside, places, 0.0)), places > 0)
        return 1 - below if self.declared.falls else below

    def quantile(self, levels: Any) -> Floats:
        levels = checked_levels(levels)
        mirrored = np.minimum(1 - levels, np.nextafter(1, 0)) if self.declared.falls else levels
        return self.declared.constrain(self.coordinate.quantile(mirrored))


def on_users_scale(problem: Problem, law: Curve) -> Curve:
    """From the law of the named parameter's coordinate."""
    declared = problem.parameter_space.entries[problem.parameter_space.index(law.name)]
    return _Bounded(law, declared) if declared.is_bounded else law


def marginal_law(distribution: "Distribution | Stretched", name: str, slack: float = 0.0) -> Curve:
    return on_users_scale(distribution.problem, MarginalLaw.of(distribution, name, slack))


class Stretched:
    """The law of mean + C^(1/2) C_0^(−1/2) (X − mean_0), for X from `base`.

    The square roots are symmetric in the chain's metric.
    """

    def __init__(self, base: Distribution, mean: Floats, covariance: Floats) -> None:
        self.base, self.problem, self.mean = base, base.problem, mean
        points, volumes, values = base.quadrature()
        base_mean, centred, masses = _centred(points, volumes * values)
        first = _triangular_root(centred, masses)
        whitened = np.linalg.solve(first.T, centred.T)
        try:
            roots = (
                first.T @ np.linalg.cholesky(whitened * masses @ whitened.T),
                np.linalg.cholesky(covariance),
            )
        except np.linalg.LinAlgError:
            raise AccuracyError(
                "The covariance to stretch to is not positive definite, as happens when η is past the "
                "range of the series.",
                "eta",
                ["use a smaller step", SAMPLE],
            ) from None
        # The symmetric root of LLᵀ is U S Uᵀ, where L = U S Vᵀ. The factors are applied one at a time.
        metric = self.problem.sampler.metric
        self._old, self._new = (
            Frame.principal(base_mean, roots[0], metric),
            Frame.principal(mean, roots[1], metric),
        )
        self._turn = self._old.dual.T @ self._new.axes
        self._expansion = float(np.prod(self._new.widths / self._old.widths))

    def unconstrained(self, points: Floats) -> Floats:
        whitened = self._new.to_local(points) / self._new.widths
        origins = self._old.to_user(whitened @ self._turn.T * self._old.widths)
        return self.base.unconstrained(origins) / self._expansion

    def quadrature(self, refinement: int = 0) -> tuple[Floats, Floats, Floats]:
        points, volumes, values = self.base.quadrature(refinement)
        whitened = self._old.to_local(points) / self._old.widths
        images = self._new.to_user(whitened @ self._turn * self._new.widths)
        return images, volumes * self._expansion, values / self._expansion

    def expect(self, observable: Any) -> float:
        points, volumes, values = self.quadrature()
        return float(volumes * values @ self.problem.observable(observable)(points) / (volumes @ values))
