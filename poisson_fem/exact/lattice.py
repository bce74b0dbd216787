"""The part of a periodic grid that a law lives on, and trigonometric interpolation from it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import fft

from poisson_fem.arrays import Flags, Floats, Integers
from poisson_fem.compiled import kernel

# A 16-point stencil on a grid four times finer than the spectrum needs is exact to rounding.
_STENCIL = 16
_OVERSAMPLING = 4


@dataclass(frozen=True, eq=False)
class Lattice:
    """The points low + spacing × index of a box, of which those marked `inside` are used."""

    low: Floats
    spacing: Floats
    inside: Flags

    @classmethod
    def covering(cls, low: Floats, high: Floats, spacing: Floats) -> "Lattice":
        return cls(low, spacing, np.ones(np.ceil((high - low) / spacing).astype(int) + 1, bool))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.inside.shape

    @property
    def high(self) -> Floats:
        return self.low + self.spacing * (np.array(self.shape) - 1)

    @property
    def volume(self) -> float:
        return float(self.spacing.prod())

    @cached_property
    def indices(self) -> Integers:
        return np.argwhere(self.inside)

    @cached_property
    def points(self) -> Floats:
        return self.low + self.indices * self.spacing

    @property
    def wavenumbers(self) -> list[Floats]:
        """Along each axis, in the layout of a real transform."""
        rules = [fft.fftfreq] * (len(self.shape) - 1) + [fft.rfftfreq]
        return [2 * np.pi * rule(n, dx) for rule, n, dx in zip(rules, self.shape, self.spacing, strict=True)]

    @property
    def rim(self) -> Flags:
        """Which points have a neighbour that is not inside."""
        core = self.inside.copy()
        for axis in range(core.ndim):
            core &= np.roll(self.inside, 1, axis) & np.roll(self.inside, -1, axis)
        return ~core[self.inside]

    def restricted(self, keep: Flags) -> "Lattice":
        """The points marked `keep`, in a box with a margin that is quick to transform."""
        indices = self.indices[keep]
        corner = indices.min(axis=0) - 2
        inside = np.zeros([fft.next_fast_len(n) for n in indices.max(axis=0) - corner + 3], bool)
        inside[tuple((indices - corner).T)] = True
        return Lattice(self.low + corner * self.spacing, self.spacing, inside)

    def refined(self, factor: int) -> "Lattice":
        """`factor` points along each axis in the place of each one."""
        inside = np.kron(self.inside, np.ones((factor,) * self.inside.ndim, bool))
        return Lattice(self.low - self.spacing * (factor // 2) / factor, self.spacing / factor, inside)

    def on_box(self, values: Floats) -> Floats:
        box = np.zeros(self.shape)
        box[self.inside] = values
        return box

    def spectra(self, masses: Floats) -> list[Floats]:
        """For each axis, the largest Fourier coefficient at each wavenumber along it or beyond."""
        sizes = np.abs(fft.fftn(self.on_box(masses)))
        profiles = [np.moveaxis(sizes, a, 0).reshape(n, -1).max(axis=1) for a, n in enumerate(self.shape)]
        return [np.maximum.accumulate(p[len(p) // 2 :: -1])[::-1] for p in profiles]

    def top_modes(self, masses: Floats) -> Floats:
        """For each axis, the size of the Fourier coefficients that the grid barely resolves."""
        return np.array([spectrum[int(0.95 * (len(spectrum) - 1))] for spectrum in self.spectra(masses)])

    def spacing_for(self, masses: Floats, target: float) -> Floats:
        """The spacing at which the top modes of `masses` should fall to `target`."""
        ratios: list[float] = []
        for spectrum, top in zip(self.spectra(masses), self.top_modes(masses), strict=True):
            if top <= target:
                ratios.append((int(np.argmax(spectrum <= target)) + 0.5) / (0.95 * (len(spectrum) - 1)))
            else:
                ratios.append(min(2.0, 1.03 * (np.log(target) / np.log(min(top, 0.5))) ** 0.85))
        return self.spacing / ratios


class Interpolant:
    """The trigonometric polynomial through values on a lattice, and zero away from its points."""

    def __init__(self, lattice: Lattice, values: Floats) -> None:
        self.lattice = lattice
        fine = lattice.on_box(values)
        for axis, size in enumerate(lattice.shape):
            spectrum = fft.rfft(np.moveaxis(fine, axis, -1))
            if size % 2 == 0:
                spectrum[..., -1] /= 2
            fine = np.moveaxis(fft.irfft(spectrum, _OVERSAMPLING * size) * _OVERSAMPLING, -1, axis)
        self.fine = np.pad(fine, _STENCIL // 2, mode="wrap")

    def __call__(self, points: Floats) -> Floats:
        lattice = self.lattice
        position = (points - lattice.low) / lattice.spacing
        within = ((position >= 0) & (position <= np.array(lattice.shape) - 1)).all(axis=1)
        within[within] = lattice.inside[tuple(np.floor(position[within] + 0.5 + 1e-6).astype(int).T)]
        values = np.zeros(len(points))
        table = np.ascontiguousarray(self.fine.reshape(len(self.fine), -1))
        values[within] = _lagrange(table, np.ascontiguousarray(position[within] * _OVERSAMPLING))
        return values


def local_interpolant(values: Floats, indices: Floats) -> Floats:
    """Between values on a line, which are zero beyond its ends."""
    return _lagrange(np.pad(values, _STENCIL // 2)[:, None], np.ascontiguousarray(indices.clip(0)[:, None]))


@kernel(fastmath={"contract", "reassoc"}, error_model="numpy")
def _lagrange(table: Floats, positions: Floats) -> Floats:
    """Local polynomial interpolation in a padded table, along one axis or both."""
    count, dimension = positions.shape
    values = np.zeros(count)
    scales = np.ones(_STENCIL)
    for node in range(_STENCIL):
        for other in range(_STENCIL):
            if other != node:
                scales[node] /= node - other
    weights = np.ones((2, _STENCIL))
    first = np.zeros(2, np.int64)
    for point in range(count):
        for axis in range(dimension):
            first[axis] = int(positions[point, axis]) + 1
            offset = positions[point, axis] - first[axis] + _STENCIL // 2
            product = 1.0
            for node in range(_STENCIL):
                weights[axis, node] = product * scales[node]
                product *= offset - node
            product = 1.0
            for node in range(_STENCIL - 1, -1, -1):
                weights[axis, node] *= product
                product *= offset - node
        for row in range(_STENCIL):
            total = 0.0
            for column in range(_STENCIL if dimension == 2 else 1):
                total += weights[1, column] * table[first[0] + row, first[1] + column]
            values[point] += weights[0, row] * total
    return values
