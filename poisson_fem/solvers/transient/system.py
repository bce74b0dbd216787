"""The modified Kolmogorov equations on one finite-element space, in the units U = βF and h = η/β:

    ∂_t v_m − L v_m = Σ_{l=1..m} L_l v_{m−l},    v_0(0) = φ,    v_m(0) = 0.

The system is block triangular, so one factorization of σ − L gives its resolvent. L is taken in weak form,
and the L_l cell by cell. A state holds every v_m at the quadrature points, and then every v_m at the start.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from poisson_fem.arrays import Floats
from poisson_fem.expansion.coefficients import Coefficients
from poisson_fem.expansion.indices import multi_indices
from poisson_fem.fem.elements.measure import Levels, Measure
from poisson_fem.fem.elements.space import Field, fields_at
from poisson_fem.fem.linear.laplacian import Laplacian
from poisson_fem.problem.observable import Observable
from poisson_fem.solvers.mesh.integrals import as_source
from poisson_fem.solvers.transient.krylov import Krylov

_FADING = 0.01  # of each term's weight in the Krylov method, lest the later terms' noise steer it


class Window(NamedTuple):
    """v_m at the start, as (times, terms), with the error of the time integration.

    `smoothed` is the resolvent of the mean of the first and last states: all that the mesh had to resolve.
    """

    values: Floats
    errors: Floats
    has_converged: bool
    smoothed: list[Field]
    laplacian: Laplacian


class System:
    """Each v_m is held times `unit`^m, which gives the terms like sizes, and v_0 less ρ(φ), the `centre`."""

    def __init__(
        self,
        measure: Measure,
        coefficients: Coefficients,
        levels: Levels,
        observable: Observable,
        start: Floats,
        unit: float,
    ) -> None:
        self._measure, self._start = measure, start
        space, masses = measure.space, measure.masses
        self._place = space.cells.locate(start[None])
        with np.errstate(over="ignore", invalid="ignore"):
            tables = coefficients.generator(space.points)
            for term, table in enumerate(tables, 1):
                table[:, masses.ravel() == 0] = 0
                table *= unit**term
                if not np.isfinite(table.sum()):
                    raise levels.undefined_at(space.points[np.argmin(np.isfinite(table).all(axis=0))])
        self._tables, self._terms = tables, len(tables) + 1
        phi = as_source(observable, levels, measure)
        # Less one of its own values, a constant gives exactly zero.
        typical = phi.flat[masses.argmax()]
        self.centre = typical + measure.mean(phi - typical)
        self.spread = measure.mean(abs(phi - self.centre))
        self._initial = np.zeros(self._terms * (masses.size + 1))
        self._initial[: masses.size] = (phi - self.centre).ravel()
        self._initial[-self._terms] = observable(levels.frame.to_user(start[None]))[0] - self.centre
        # ρ would not see a start in the tail. Everything below the start's level counts alike.
        weights = space.volumes * np.exp(-np.maximum(measure.levels - levels(start), 0)) * (masses > 0)
        self._weights = np.append(
            np.outer(_FADING ** np.arange(self._terms), weights / weights.sum()), np.zeros(self._terms)
        )

    def window(self, times: Floats, shift: float, allowed: Callable[[Floats], Floats]) -> Window:
        """For increasing times that are not too far from 1/`shift`. `allowed` maps values to errors."""
        laplacian = Laplacian(self._measure, shift=shift)

        def resolvent(state: Floats) -> Floats:
            fields = self._resolved(laplacian, state)
            return np.concatenate(
                [*(f.values.ravel() for f in fields), fields_at(fields, *self._place)[:, 0]]
            )

        krylov = Krylov(resolvent, laplacian.shift, self._initial, self._weights, slice(-self._terms, None))
        values, errors = krylov.converged(times, allowed)
        smoothed = self._resolved(laplacian, (self._initial + krylov.whole(times[-1])) / 2)
        # Times between those that were watched may do a little worse.
        has_converged = bool((errors <= 8 * allowed(values)).all())
        return Window(values, errors, has_converged, smoothed, laplacian)

    def visits(self, laplacian: Laplacian) -> Field:
        """The density, against ρ, of the diffusion from the start at an exponential time of mean 1/σ."""
        masses, cell = self._measure.masses, self._place[0][0]
        points = self._measure.space.points.reshape(*masses.shape, -1)[cell]
        nearest = np.linalg.norm(points - self._start, axis=1).argmin()
        source = np.zeros_like(masses)
        source[cell, nearest] = laplacian.shift / masses[cell, nearest]
        return laplacian.solve(source=source)

    def couplings(self, fields: list[Field]) -> Floats:
        """Σ_l L_l v_{m−l} at the quadrature points, for each m."""
        sources = np.zeros((self._terms, self._measure.masses.size))
        for m, field in enumerate(fields):
            self._pass_on(field, sources[m + 1 :])
        return sources.reshape(self._terms, *self._measure.masses.shape)

    def _resolved(self, laplacian: Laplacian, state: Floats) -> list[Field]:
        sources = laplacian.shift * state[: -self._terms].reshape(self._terms, -1)
        fields = []
        for m, source in enumerate(sources):
            fields.append(laplacian.solve(source=source.reshape(self._measure.masses.shape)))
            self._pass_on(fields[-1], sources[m + 1 :])
        return fields

    def _pass_on(self, field: Field, sources: Floats) -> None:
        """Add L_1, L_2, … of a term to the sources of those after it."""
        indices, shape = multi_indices(len(self._start), len(sources) + 1), self._measure.masses.shape

        def add(part: slice) -> None:
            derivatives = field.derivatives(indices, part)
            for table, source in zip(self._tables, sources.reshape(-1, *shape), strict=False):
                own = table.reshape(-1, *shape)[1:, part]
                source[part] += np.einsum("acm,acm->cm", own, derivatives[1 : len(table)])

        if len(sources):
            field.space.in_batches(add)
