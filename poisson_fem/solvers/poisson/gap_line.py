"""The spectral gap in one dimension, where the slowest mode lies so high that ρ underflows.

−L is similar to −d²/dx² + U′²/4 − U″/2, which holds only differences of U. Finite volumes give its second
eigenvalue with an error in even powers of the spacing, which Romberg's rule removes.
"""

import numpy as np
from scipy.linalg import eigh_tridiagonal

from poisson_fem.arrays import Floats
from poisson_fem.fem.elements.measure import Levels

_CELLS = 2 ** np.arange(10, 20)


def gap_on_line(levels: Levels, ends: Floats, tol: float) -> float | None:
    """Between `ends` that the slowest mode does not reach. None if refinement does not settle to `tol`."""
    scale, row = np.sqrt(levels.frame.widths[0] * np.abs(ends).max()), [np.inf]
    low, high = np.arcsinh(ends / scale)
    for count in _CELLS:
        # Edges and nodes in turn, finest at the mode.
        places = scale * np.sinh(np.linspace(low, high, 2 * count + 1))
        nodes, lengths = places[1::2], np.diff(places[::2])
        rises = np.diff(levels(nodes[:, None])).clip(-1e50, 1e50) / 2
        links = 1 / np.diff(nodes)
        ahead, behind = (links * (1 + side * rises + rises**2 / 2) for side in (-1, 1))
        diagonal = (np.append(ahead, 0.0) + np.append(0.0, behind)) / lengths
        couplings = links / np.sqrt(lengths[1:] * lengths[:-1])
        gap = eigh_tridiagonal(diagonal[1:-1], -couplings[1:-1], True, "i", (1, 1), tol=1e-300)[0]
        last, row = row, [float(gap)]
        for order, before in enumerate(last[: 2 * (count > _CELLS[0])], 1):
            row.append(row[-1] + (row[-1] - before) / (4**order - 1))
        if abs(row[-1] - last[-1]) < tol * row[-1] / 2:
            return row[-1]
    return None
