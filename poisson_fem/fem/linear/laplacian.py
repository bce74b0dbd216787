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
        loads = (unknowns.assembled(self._cell_loads(*self._applied(one))) for one in self._indicators)
        self._projections = [self._factorization.solve(load) for load in loads]
        self._extensions = [
            one.plus(self.space.field(projection), -1)
            for one, projection in zip(self._indicators, self._projections, strict=True)
        ]
        if self._indicators:
            roots = np.array([self._energy_root(extension) for extension in self._extensions])
            self._well_scales = np.linalg.norm(roots, axis=1)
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
            correction = self._solve_once(*map(_less, (flux, source), self._applied(solution)))
            solution = solution.plus(correction)
            previous, change = change, self._size(correction) / size
            if previous == np.inf and change < _HARMLESS and not self.accuracy:
                self._must_correct = False
            if change < (self.accuracy or _HARMLESS) or change > previous / 2:
                break
        self.rounding = max(self.rounding, change)
        return solution

    def _size(self, field: Field) -> float:
        return self.measure.mean(abs(field.values - (0.0 if self.shift else self.measure.mean(field.values))))

    def _applied(self, field: Field) -> tuple[Floats, Floats | None]:
        source = self.shift * self.measure.masses * field.values if self.shift else None
        flux = field.gradient()
        flux *= self.measure.stiffness
        return flux, source

    def _energy_root(self, field: Field) -> Floats:
        root = np.sqrt(self.measure.stiffness) * field.gradient()
        if self.shift:
            root = np.concatenate([root, [np.sqrt(self.shift * self.measure.masses) * field.values]])
        return root.ravel()

    def _cell_loads(self, flux: Floats | None, source: Floats | None) -> Floats:
        loads = np.zeros(self.space.dofs.shape) if flux is None else self.space.tested(flux)
        return loads if source is None else loads + self.space.element.tested(source)

    def _solve_once(self, flux: Floats | None, source: Floats | None) -> Field:
        cell_loads = self._cell_loads(flux, source)
        load = self.space.unknowns.assembled(cell_loads)
        solution = self.space.field(self._factorization.solve(load))
        if self._indicators:
            totals = np.zeros(len(cell_loads)) if source is None else source.sum(axis=1)
            well_loads = [
                np.vdot(one.variation, cell_loads) + one.offset @ totals - projection @ load
                for one, projection in zip(self._indicators, self._projections, strict=True)
            ]
            heights = self._well_inverse @ (well_loads / self._well_scales) / self._well_scales
            for height, extension in zip(heights, self._extensions, strict=True):
                solution = solution.plus(extension, height)
        return solution


def _less(first: Floats | None, second: Floats | None) -> Floats | None:
    """It overwrites `second`."""
    return first if second is None else np.subtract(0.0 if first is None else first, second, out=second)
