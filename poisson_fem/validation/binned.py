"""Total variation between a distribution and chains, over the bins of their histogram.

With the mass outside as one more bin, it is ½ Σ|mass − share|. Chains that follow the distribution exactly
still give about ½ Σ sqrt(2/π) s, where s is a share's standard error among independent groups of chains.
"""

import math
from collections.abc import Iterable

import numpy as np

from poisson_fem.arrays import Floats
from poisson_fem.chains.run import Histogram


class Binned:
    """Histograms of one shape, from equal groups of chains. Each figure is that of the worst of them.

    `shares` and their `errors` are (histograms, bins + 1), with what fell outside last.
    """

    def __init__(self, histograms: Iterable[Histogram]) -> None:
        counts = np.stack(
            [
                np.column_stack([each.counts.reshape(len(each.counts), -1), each.outside])
                for each in histograms
            ],
            axis=1,
        )
        groups = counts / counts.sum(axis=2, keepdims=True)
        self.shares: Floats = groups.mean(axis=0)
        self.errors: Floats = groups.std(axis=0, ddof=1) / math.sqrt(len(groups))

    @property
    def noise_floor(self) -> float:
        """The distance that sampling noise alone would give, on average."""
        return float(self.errors.sum(axis=1).max() / math.sqrt(2 * math.pi))

    def distance(self, masses: Floats) -> float:
        """From a distribution with these masses in the bins: (histograms, bins)."""
        return float(
            abs(self.shares - np.column_stack([masses, 1 - masses.sum(axis=1)])).sum(axis=1).max() / 2
        )
