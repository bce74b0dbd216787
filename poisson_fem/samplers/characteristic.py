"""Characteristic functions of random moves, less one, so that small moves lose no digits.

One row moves the chain by m_i. With φ(k) = mean_i exp(−ik·m_i), a batch of b rows has φ^b when drawn with
replacement, and e_b(exp(−ik·m_i))/C(n, b) without. Newton's identities give the latter from φ(k), φ(2k), …

The rows enter through their weights at a few Chebyshev nodes, so the cost of a row does not grow with the
number of wavenumbers.
"""

import math
from functools import lru_cache

import numpy as np
from numpy.polynomial.chebyshev import chebpts1
from scipy import fft

from poisson_fem.arrays import Floats
from poisson_fem.compiled import kernel
from poisson_fem.errors import SAMPLE, LimitError

_NEGLIGIBLE = 1e-17
_BLOCK = 64
_MOST_NODES = 1500
_LONG_PHASE = 100.0
# A Gaussian of this variance, on a grid this much finer, is cut and aliased at e⁻³⁷.
_VARIANCE, _OVERSAMPLING, _HALF_WIDTH = 2.8, 3, 15


def compose(first: Floats, second: Floats) -> Floats:
    """(1 + first)(1 + second) − 1."""
    result = first * second
    result += first
    result += second
    return result


def node_count(phase: float, weight: float = 1.0) -> int:
    """How many Chebyshev nodes interpolate weight × exp(i phase t) on [−1, 1] to rounding."""
    count = max(3, int(phase))
    phase = max(phase, 1e-100)
    target = math.log(_NEGLIGIBLE * min(phase, 1.0) / weight)
    while count * math.log(phase / 2) - math.lgamma(count + 1) > target:
        count += 1
    return count


def harmonics(moves: Floats, shares: Floats, wavenumbers: list[Floats], weights: Floats) -> list[Floats]:
    """Σ_i shares_i exp(−i j k·moves_i) − 1 for j = 1, 2, …, the j-th to rounding over weights[j − 1].

    `moves` has shape (points, rows, d), and each result (points, *wavenumbers).
    """
    count, rows, dimension = moves.shape
    reach = np.array([max(np.abs(moves[..., axis]).max(), 1e-200) for axis in range(dimension)])
    # Rounded up, so that neighbouring points share their expansions.
    reach = 2 ** (np.ceil(4 * np.log2(reach)) / 4)
    phases = reach * [np.abs(k).max() for k in wavenumbers]
    if dimension == 1 and phases[0] > _LONG_PHASE:
        return [_gridded(j * moves[..., 0], shares, wavenumbers[0]) for j in range(1, len(weights) + 1)]
    sizes = [max(node_count(j * phase, w) for j, w in enumerate(weights, 1)) for phase in phases]
    if max(sizes) > _MOST_NODES or (math.prod(sizes) > 10_000 and rows * math.prod(sizes) > 10**8):
        raise LimitError(
            "Single rows, or a scheme's stages, move the chain too far beside the law's width for the exact "
            "law.",
            "batch_size",
            ["use a smaller step", "use a larger batch if there are batches", SAMPLE],
        )
    table = np.zeros((count, sizes[0], sizes[-1] if dimension == 2 else 1))
    block = max(1, 2**16 // max(sizes))
    for point in range(0, count, max(1, block // rows)):
        some = slice(point, point + max(1, block // rows))
        for row in range(0, rows, block):
            part = moves[some, row : row + block]
            left = _chebyshev(part[..., 0] / reach[0], np.ones(part.shape[1]), sizes[0])
            right = _chebyshev(part[..., -1] / reach[-1], shares[row : row + block], table.shape[2])
            table[some] += left @ right.transpose(0, 2, 1)

    results = []
    for j in range(1, len(weights) + 1):
        waves = [
            _expanded(tuple(j * k * r), size) for k, r, size in zip(wavenumbers, reach, sizes, strict=True)
        ]
        along_first = table[:, :, 0] @ waves[0]
        if dimension == 1:
            results.append(along_first)
            continue
        partial = (table.reshape(-1, sizes[1]) @ waves[1]).reshape(count, sizes[0], -1)
        # With a and b the two axes' waves less one, the terms are ab, b and a.
        results.append(waves[0].T @ partial + partial[:, :1] + along_first[:, :, None])
    return results


def _gridded(moves: Floats, shares: Floats, wavenumbers: Floats) -> Floats:
    """The first harmonic by a non-uniform FFT, for long moves on a line. The wavenumbers are 0, k, 2k, …"""
    size = fft.next_fast_len(2 * _OVERSAMPLING * len(wavenumbers), real=True)
    grid = _spread(np.nan_to_num(moves * wavenumbers[1] / (2 * np.pi)) % 1 * size, shares, size)
    angles = 2 * np.pi / size * np.arange(len(wavenumbers))
    found = fft.rfft(grid)[:, : len(wavenumbers)] * np.exp(_VARIANCE * angles**2 / 2)
    return shares.sum() * (found / found[:, :1] - 1)


@kernel()
def _spread(places: Floats, shares: Floats, size: int) -> Floats:
    grid, offsets = np.zeros((len(places), size)), np.arange(-_HALF_WIDTH, _HALF_WIDTH + 1)
    bell = np.exp(-(offsets**2) / (2 * _VARIANCE))
    for point in range(len(places)):
        for row in range(len(shares)):
            cell = round(places[point, row])
            rest = places[point, row] - cell
            factor = math.exp(rest / _VARIANCE)
            weight = shares[row] * math.exp(-rest * (rest / 2 + _HALF_WIDTH) / _VARIANCE)
            for k in range(len(bell)):
                index = cell + offsets[k]
                grid[point, index if 0 <= index < size else index % size] += weight * bell[k]
                weight *= factor
    return grid


@kernel(fastmath={"contract"})
def _chebyshev(places: Floats, scales: Floats, size: int) -> Floats:
    """scales × T_n(places) for n below `size`, of shape (points, size, rows)."""
    values = np.empty((len(places), size, len(scales)))
    for point in range(len(places)):
        t, table = places[point], values[point]
        for n in range(size):
            for i in range(len(t) if n < 2 else 0):
                table[n, i] = scales[i] * (t[i] if n else 1.0)
            for i in range(len(t) if n >= 2 else 0):
                table[n, i] = 2 * t[i] * table[n - 1, i] - table[n - 2, i]
    return values


@lru_cache(maxsize=4)
def _expanded(phases: tuple[float, ...], size: int) -> Floats:
    """The Chebyshev coefficients of t ↦ exp(−i phase t) − 1, of shape (size, phases)."""
    coefficients = fft.dct(np.expm1(-1j * np.outer(chebpts1(size)[::-1], phases)), axis=0) / size
    coefficients[0] /= 2
    return coefficients


def with_replacement(moves: Floats, size: int, wavenumbers: list[Floats]) -> Floats:
    rows = moves.shape[1]
    (single,) = harmonics(moves, np.full(rows, 1 / rows), wavenumbers, np.ones(1))
    result = single
    for digit in f"{size:b}"[1:]:
        result = result * (result + 2)
        if digit == "1":
            result = compose(result, single)
    return result


def newton_coefficients(rows: int, size: int, negligible: float = _NEGLIGIBLE) -> Floats:
    """c with ē_j = Σ_m c[j − 1, m − 1] φ(mk) ē_{j−m}, where ē_j = e_j/C(n, j). Each row sums to 1."""
    j = np.arange(1, size + 1)
    columns = [rows / (rows - j + 1)]
    for m in range(1, size):
        column = -columns[-1] * np.maximum(j - m, 0) / (rows - j + m + 1)
        if np.abs(column).max() * m < negligible:
            break
        columns.append(column)
    return np.stack(columns, axis=1)


def without_replacement(moves: Floats, size: int, wavenumbers: list[Floats]) -> Floats:
    """The rows' moves must sum to zero: then a large batch is the opposite of the rows left out."""
    rows = moves.shape[1]
    if 2 * size > rows:
        moves, size = -moves, rows - size
    coefficients = newton_coefficients(rows, size)
    weights = np.abs(coefficients).max(axis=0)
    powers = np.stack(harmonics(moves, np.full(rows, 1 / rows), wavenumbers, weights))
    return _newton(powers.reshape(len(powers), -1), coefficients).reshape(powers.shape[1:])


@kernel(fastmath={"contract"})
def _newton(powers: Floats, coefficients: Floats) -> Floats:
    """ē_b − 1 from the φ(mk) − 1, with real and imaginary parts apart so that the loops vectorize."""
    terms, count = powers.shape
    result = np.empty(count, np.complex128)
    power = np.zeros((terms, 2, _BLOCK))
    past = np.zeros((terms + 1, 2, _BLOCK))
    total = np.zeros((2, _BLOCK))
    for first in range(0, count, _BLOCK):
        width = min(_BLOCK, count - first)
        for m in range(terms):
            for i in range(width):
                power[m, 0, i], power[m, 1, i] = powers[m, first + i].real, powers[m, first + i].imag
        past.fill(0.0)
        for j in range(1, len(coefficients) + 1):
            total.fill(0.0)
            for m in range(min(j, terms)):
                c, slot = coefficients[j - 1, m], (j - 1 - m) % (terms + 1)
                for i in range(width):
                    a, b, u, v = power[m, 0, i], power[m, 1, i], past[slot, 0, i], past[slot, 1, i]
                    total[0, i] += c * (a + u + a * u - b * v)
                    total[1, i] += c * (b + v + a * v + b * u)
            slot = j % (terms + 1)
            for i in range(width):
                past[slot, 0, i], past[slot, 1, i] = total[0, i], total[1, i]
        for i in range(width):
            result[first + i] = complex(total[0, i], total[1, i])
    return result
