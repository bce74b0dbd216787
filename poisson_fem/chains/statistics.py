"""Means, standard errors, R-hat, and the time that chains take to forget, from a record's segments."""

import math
from functools import cached_property

import numpy as np
from scipy.special import stdtrit

from poisson_fem.arrays import Floats
from sgld_kernels.chain.ensemble import Record

# Fewer chains than this give too rough a standard error, and are each cut into batches.
MANY_CHAINS = 16  # a standard error from n means is itself uncertain by 1/sqrt(2(n − 1)): 18%
_BATCHES = 32  # likewise 13%
_FALSE_ALARM = 1e-4  # for a whole run's tests of drift
_SIGNIFICANT = 5.0  # standard errors of a correlation, which chance exceeds once in two million
_CACHED_VALUES = 2**16


def segment_lengths(steps: int, chains: int) -> Floats:
    """Nearly equal segments, a power of two in number, with at least 256 among all the chains."""
    wanted = max(4, 2 ** math.ceil(math.log2(256 / chains)))
    count = min(wanted, 2 ** (steps.bit_length() - 1))
    return np.diff([steps * k // count for k in range(count + 1)])


def _ratio(top: Floats, bottom: Floats, otherwise: float) -> Floats:
    return np.divide(top, bottom, out=np.full_like(top, otherwise), where=bottom > 0)


class Statistics:
    """Arrays have one entry for each quantity."""

    def __init__(self, record: Record) -> None:
        self.record = record
        self.steps = int(record.lengths.sum())
        self.segments, _, self.chains = record.means.shape
        # About a nearby value, so that no digits go to the distance from zero.
        centre = record.means[-1, :, :1]
        offsets = record.means - centre
        shift = self._merged(offsets, 1)[0].mean(axis=1, keepdims=True)
        self.mean = (centre + shift)[:, 0]
        self.offsets = np.subtract(offsets, shift, out=offsets)
        self.squares = offsets * offsets
        self.squares += record.variances
        self.chain_offsets, self.chain_squares = (
            self._merged(self.offsets, 1)[0],
            self._merged(self.squares, 1)[0],
        )
        self.variance = self.chain_squares.mean(axis=1)
        self.batches = 1
        if self.chains < MANY_CHAINS:
            self.batches = min(self.segments, 2 ** math.ceil(math.log2(_BATCHES / self.chains)))

    def _merged(self, values: Floats, parts: int) -> Floats:
        """Time averages over so many runs of neighbouring segments: (parts, quantities, chains)."""
        lengths = self.record.lengths.reshape(parts, 1, -1)
        weights = lengths / lengths.sum(axis=2, keepdims=True)
        return (weights @ values.reshape(parts, lengths.shape[2], -1)).reshape(parts, *values.shape[1:])

    @cached_property
    def stderr(self) -> Floats:
        return self._error(self.offsets, self.chain_offsets)

    @property
    def variance_error(self) -> Floats:
        """The variance's standard error, relative to it. It is near 1 if one excursion made the variance."""
        unit = np.where(self.variance > 0, self.variance, 1.0)[:, None]  # fourth powers could overflow
        return self._error(self.squares, self.chain_squares, unit)

    def _error(self, by_segment: Floats, by_chain: Floats, unit: Floats | float = 1.0) -> Floats:
        """From the chains' means; with few chains, from batch means too, whichever is larger."""
        samples = [by_chain[None] / unit] if self.chains > 1 else []
        samples += [self._merged(by_segment, self.batches) / unit] if self.batches > 1 else []
        errors = [each.var(axis=(0, 2), ddof=1) / (len(each) * self.chains) for each in samples]
        return np.sqrt(np.max(errors, axis=0)) if errors else np.full_like(self.mean, np.inf)

    @cached_property
    def ess(self) -> Floats:
        return _ratio(self.variance, self.stderr**2, self.chains * self.steps)

    @property
    def r_hat(self) -> Floats:
        """Split R-hat, which is infinite if the halves are too short to vary."""
        if self.segments < 2:
            return np.full_like(self.mean, np.inf)
        between = self._merged(self.offsets, 2).var(axis=(0, 2))
        within = np.maximum(self.variance - between, 0)
        excess = _ratio(between * 2 * self.chains / (2 * self.chains - 1), within, np.inf)
        return np.where(self.variance > 0, np.sqrt((1 + excess) * (1 - 2 / max(self.steps, 4))), 1.0)

    @property
    def integrated_times(self) -> Floats:
        """Half the steps for one effective draw. It cannot exceed half a chain's length."""
        return np.minimum(self.chains / np.maximum(self.ess, 1e-300), 1) * self.steps / 2

    def drifts(self, dimension: int) -> Floats:
        """The change from early to late in each mean and parameter's variance, over what chance allows."""
        worst = np.zeros_like(self.mean)
        if self.segments < 4:
            return worst
        for values in (self.offsets, self.squares[:, :dimension]):
            if self.chains >= MANY_CHAINS:
                quarters = self._merged(values, 4)
                late = quarters[2] + quarters[3]
                changes = np.stack([2 * quarters[0] - late, quarters[0] + quarters[1] - late])
                change, variance, count = changes.mean(axis=2), changes.var(axis=2, ddof=1), self.chains
            else:
                halves = self._merged(values, self.batches).reshape(2, -1, *values.shape[1:])
                change, count = np.diff(halves.mean(axis=(1, 3)), axis=0), self.batches * self.chains // 2
                variance = halves.var(axis=(1, 3), ddof=1).sum(axis=0, keepdims=True)
            chance = -stdtrit(count - 1, _FALSE_ALARM / (8 * len(worst))) * np.sqrt(variance / count)
            scores = _ratio(np.abs(change), chance, 0.0).max(axis=0)
            worst[: len(scores)] = np.maximum(worst[: len(scores)], scores)
        return worst


def correlation_times(snapshots: Floats, spacing: float) -> Floats:
    """−lag/log|r| at the lag where it is largest, among those with a significant correlation r, or zero."""
    parts = np.array_split(snapshots, min(snapshots.size // _CACHED_VALUES + 1, snapshots.shape[1]), axis=1)
    return np.concatenate([_correlation_times(part, spacing) for part in parts])


def _correlation_times(snapshots: Floats, spacing: float) -> Floats:
    values = snapshots - snapshots.mean(
        axis=2 if snapshots.shape[2] >= MANY_CHAINS else (0, 2), keepdims=True
    )
    values *= 1 / np.maximum(np.ptp(values, axis=(0, 2), keepdims=True), 1e-300)
    squares = values * values
    powers = squares.sum(axis=2)
    times = np.zeros(snapshots.shape[1])
    ceiling = 1 - 0.1 / snapshots.shape[2]  # if no chain has moved, that is all that can be said
    for lag in (2**k for k in range((len(snapshots) - 1).bit_length())):
        product, scatter = (np.einsum("sqc,sqc->q", each[lag:], each[:-lag]) for each in (values, squares))
        size = _ratio(np.abs(product), np.sqrt(powers[lag:].sum(axis=0) * powers[:-lag].sum(axis=0)), 0.0)
        time = -lag * spacing / np.log(np.clip(size, 1e-9, ceiling))
        times = np.maximum(times, time * (product**2 > _SIGNIFICANT**2 * scatter))
    return times
