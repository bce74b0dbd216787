"""The weighted Poisson problem with the natural boundary condition: find u with

    ∫ ρ (∇u·∇v + shift·u v) = ∫ ρ (flux·∇v + source·v)    for all v,

and with ∫ ρ u = 0 when there is no shift. One factorization serves every right side.
"""

import numpy as np

from poisson_fem.arrays import Floats, Integers
from poisson_fem.fem.elements.measure import Measure
from poisson_fem.fem.elements.space import Field
from poisson_fem.fem.linear.factorization import Factorization
from poisson_fem.fem.linear.wells import pins_and_indicators

_MOST_CORRECTIONS = 6
_HARMLESS = 1e-9


class Laplacian:
    """Solutions are corrected until they change by under `accuracy`, and `rounding` is the worst last change.

    With no `accuracy` they are corrected only for as long as more than a few digits are seen to be at stake.
    `held` unknowns are for `BoundaryLaplacian`.
    """

    def __init__(
        self,
        measure: Measure,
        shift: float = 0.0,
        accuracy: float | None = None,
        held: Integers | None = None,
    ) -> None:
        self.measure, self.space = measure, measure.space
        self.shift, self.accuracy = shift, accuracy
        self.rounding, unknowns = 0.0, self.space.unknowns
        pins, self._indicators = pins_and_indicators(measure, held)
        if shift:
            self._indicators.append(Field.from_vector(self.space, np.ones(self.space.size)))
        mass = shift * measure.masses if shift else None
        self._factorization = Factorization(unknowns, pins, measure.stiffness, mass)
        self._must_correct = bool(accuracy or self._indicators or self._factorization.is_delicate)
        # Each indicator, less its projection on the pinned space, is orthogonal to that space in energy.
        loads = (-self._loads(None, None, one)[0] for one in self._indicators)
        self._projections = [self._factorization.solve(load) for load in loads]
        self._extensions = [
            one.plus(self.space.field(projection), -1)
            for one, projection in zip(self._indicators, self._projections, strict=True)
        ]
        if self._indicators:
            roots = self.space.filled(self._energy_roots).reshape(len(self._extensions), -1)
            self._well_scales = np.sqrt(np.einsum("ij,ij->i", roots, roots))
            roots /= self._well_scales[:, None]
            self._well_inverse = np.linalg.inv(roots @ roots.T)

    def solve(self, flux: Floats | None = None, source: Floats | None = None) -> Field:
        """Both are given at the quadrature points. Without a shift, the source's mean is taken out."""
        masses = self.measure.masses
        if source is not None:
            source = masses * (source if self.shift else source - self.measure.mean(source))
        flux = None if flux is None else self.measure.weighted(flux)
        solution = self._solve_once(flux, source)
        if self._must_correct:
            solution = self._corrected(solution, flux, source)
        return solution if self.shift else self.measure.centred(solution)

    def _corrected(self, solution: Field, flux: Floats | None, source: Floats | None) -> Field:
        """Iterative refinement. The residual is formed at the quadrature points, where nothing cancels."""
        size = self._size(solution) or 1.0
        change = np.inf
        for _ in range(_MOST_CORRECTIONS):
            correction = self._solve_once(flux, source, solution)
            solution = solution.plus(correction)
            previous, change = change, self._size(correction) / size
            if previous == np.inf and change < _HARMLESS and not self.accuracy:
                self._must_correct = False
            if change < (self.accuracy or _HARMLESS) or change > previous / 2:
                break
        self.rounding = max(self.rounding, change)
        return solution

    def _size(self, field: Field) -> float:
        return self.measure.distance(field, 0.0 if self.shift else self.measure.mean_of(field))

    def _energy_roots(self, part: slice) -> Floats:
        weights = np.sqrt(self.measure.stiffness[part])
        roots = np.array([weights * each.gradient_in(part) for each in self._extensions])
        if not self.shift:
            return roots
        weights = np.sqrt(self.shift * self.measure.masses[part])
        return np.concatenate(
            [roots, [[weights * each.values_in(part)] for each in self._extensions]], axis=1
        )

    def _loads(
        self, flux: Floats | None, source: Floats | None, field: Field | None
    ) -> tuple[Floats, list[float]]:
        """On the unknowns and on the wells' indicators: those of weighted data, less the form of `field`."""
        space, measure, unknowns = self.space, self.measure, self.space.unknowns

        def of_cells(part: slice) -> tuple[Floats, list[float]]:
            own_flux = None if flux is None else flux[:, part]
            own_source = None if source is None else source[part]
            if field is not None:
                own_flux = _less(own_flux, measure.stiffness[part], field.gradient_in(part))
                if self.shift:
                    own_source = _less(own_source, self.shift * measure.masses[part], field.values_in(part))
            if own_source is None:
                assert own_flux is not None
                loads, wells = space.tested(own_flux, part), [0.0] * len(self._indicators)
            else:
                loads = space.element.tested(own_source) + (
                    0 if own_flux is None else space.tested(own_flux, part)
                )
                wells = [one.offset[part] @ own_source.sum(axis=1) for one in self._indicators]
            wells = [
                np.vdot(one.variation[part], loads) + well
                for one, well in zip(self._indicators, wells, strict=True)
            ]
            return unknowns.loads(loads), wells

        loads, wells = zip(*space.in_batches(of_cells), strict=True)
        return unknowns.assembled(np.concatenate(loads)), list(map(sum, zip(*wells, strict=True)))

    def _solve_once(self, flux: Floats | None, source: Floats | None, field: Field | None = None) -> Field:
        """What `field` lacks of the solution."""
        load, well_loads = self._loads(flux, source, field)
        solution = self.space.field(self._factorization.solve(load))
        if self._indicators:
            rests = np.subtract(well_loads, [projection @ load for projection in self._projections])
            heights = self._well_inverse @ (rests / self._well_scales) / self._well_scales
            for height, extension in zip(heights, self._extensions, strict=True):
                solution.offset[:] += height * extension.offset

            def add(part: slice) -> None:
                for height, extension in zip(heights, self._extensions, strict=True):
                    solution.variation[part] += height * extension.variation[part]

            self.space.in_batches(add)
        return solution


def _less(first: Floats | None, weights: Floats, second: Floats) -> Floats:
    """first − weights·second. It overwrites `second`."""
    second *= weights
    return np.subtract(0.0 if first is None else first, second, out=second)
