"""Taking many seeds down to their minima, with more patience for those that matter more."""

import numpy as np

from poisson_fem.arrays import Floats, Integers
from poisson_fem.landscape.potential import Frame, Potential
from poisson_fem.landscape.samples import Samples, stiffness, units
from poisson_fem.landscape.search.descent import Descent, descend, has_escaped
from poisson_fem.landscape.search.modes import NO_MASS

SETTLED = 1e-11
LEAPS = 2.0 ** np.arange(-1, 12)


def settle(
    potential: Potential, seeds: Samples, frame: Frame, radii: Floats, floor: float, steps: int
) -> Descent:
    """All go `steps` steps. Those that may yet matter go on, and one below `floor` goes to the end."""
    basis = units(frame)
    descent = descend(potential, seeds, basis, radii, tolerance=SETTLED, steps=steps)
    ends, settled, blocked = descent

    def go_on(rows: Integers, basis: Floats, radii: Floats | float, steps: int) -> None:
        later = descend(potential, ends[rows], basis, radii, tolerance=SETTLED, steps=steps)
        ends[rows], settled[rows], blocked[rows] = later

    curvatures, slopes, _ = ends.principal(basis)
    levels = ends.values - min(ends.values.min(), floor)
    nearly_there = (slopes**2 / stiffness(curvatures)).sum(axis=1) < 1e-2 * levels
    rows = np.flatnonzero(~settled & ((levels < NO_MASS) | nearly_there))
    rows = rows[np.argsort(levels[rows], kind="stable")][: max(8, len(seeds) // 4)]
    if len(rows):
        go_on(rows, basis, radii[rows] / 4, 30)
    for attempt in range(16):
        # Beside a huge curvature a slope is lost in rounding, except along a coordinate.
        diagonals = np.abs(np.diagonal(ends.hessians, axis1=1, axis2=2)) + 1e-18 / frame.widths.max() ** 2
        settled &= blocked | (ends.gradients**2 <= 0.01 * diagonals).all(axis=1)
        lowest = np.array([ends.values.argmin()])
        before = ends[lowest]
        if settled[lowest] or before.values > floor or has_escaped(before):
            break
        if attempt % 2:
            go_on(lowest, np.diag(diagonals[lowest[0]] ** -0.5), 1.0, 50)
        else:
            go_on(lowest, basis, radii[lowest] / 4, 50)
        if not settled[lowest]:
            ends[lowest] = _leap(potential, before, ends[lowest], basis)
    return descent


def _leap(potential: Potential, before: Samples, after: Samples, basis: Floats) -> Samples:
    """A winding valley is slow to follow: jump on in the direction come, and drop back into it."""
    shift = after.points - before.points
    landings = Samples.of(potential, after.points + LEAPS[:, None] * shift)
    radii = LEAPS * np.abs(np.linalg.solve(basis, shift[0])).max()
    return (after + descend(potential, landings, basis, radii, tolerance=SETTLED, steps=8).ends).lowest(1)
