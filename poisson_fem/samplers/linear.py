"""Any sampler's chain on a quadratic loss whose batch noise is the same everywhere, in closed form.

On axis a the state follows s' = M_a s + w + g_a δ_a. Averaged over the place in an epoch of R steps, δ has
the autocovariance c_τ N, where N is its covariance, c_0 = 1, and c_τ = r (1 − τ/R) for 0 < τ < R. With
X_ab = Σ_i M_a^i g_a g_bᵀ M_bᵀ^i and T_a = Σ_τ c_τ M_a^τ, the batches add N_ab (X_ab + T_a X_ab + X_ab T_bᵀ)
to the covariance that w gives.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from poisson_fem.arrays import Floats
from poisson_fem.samplers.dynamics import Recursion
from poisson_fem.samplers.gradients import GradientEstimator


@dataclass(frozen=True, eq=False)
class LinearChain:
    step: Recursion
    estimator: GradientEstimator

    @property
    def is_stable(self) -> bool:
        if not abs(self.step.change).max() < 1e100:
            return False
        changes = np.linalg.eigvals(self.step.change)
        return bool((2 * changes.real + abs(changes) ** 2 < 0).all())

    @cached_property
    def quiet_states(self) -> Floats:
        """The covariance (d, k, k) of each axis's state, without batch noise."""
        return _summed(self.step.change, self.step.change, self.step.source)

    @cached_property
    def response(self) -> Floats:
        """The factor by which each entry of N adds to the positions' covariance."""
        change, _, gain = self.step
        sums = _summed(change[:, None], change, gain[:, None, :, None] * gain[:, None, :])
        lagged = np.einsum("ak,abk->ab", self._memory[:, 0], sums[:, :, :, 0])
        return sums[:, :, 0, 0] + lagged + lagged.T

    def covariance(self, noise: Floats) -> Floats:
        """Of the positions, where one batch gradient has the covariance `noise` (..., d, d)."""
        return np.diag(self.quiet_states[:, 0, 0]) + self.response * noise

    def variances(self, noise: Floats) -> Floats:
        """Its diagonal, from that of the noise."""
        return self.quiet_states[:, 0, 0] + np.diag(self.response) * noise

    @cached_property
    def times(self) -> tuple[Floats, Floats]:
        """The sums over all lags of each axis's autocorrelation, and of the product of any two."""
        change, lagged = self.step.change, self.quiet_states[:, :, 0] / self.quiet_states[:, :1, 0]
        singles = np.linalg.solve(-change, lagged[:, :, None])[:, 0, 0]
        pairs = _summed(change[:, None], change, lagged[:, None, :, None] * lagged[:, None, :])[:, :, 0, 0]
        return 2 * singles - 1, 2 * pairs - 1

    @cached_property
    def _memory(self) -> Floats:
        """T. A power of [[M, M, 0], [0, I, I], [0, 0, I]] holds Σ (R − τ) M^τ in its corner."""
        estimator, change = self.estimator, self.step.change
        if not estimator.epoch_covariance:
            return np.zeros_like(change)
        k = change.shape[1]
        blocks = np.tile(np.eye(3 * k) + np.eye(3 * k, k=k), (len(change), 1, 1))
        blocks[:, :k, : 2 * k] += np.tile(change, 2)
        share = estimator.epoch_covariance / estimator.variance_factor / estimator.epoch
        return share * np.linalg.matrix_power(blocks, estimator.epoch)[:, :k, 2 * k :]


def _summed(left: Floats, right: Floats, source: Floats) -> Floats:
    """Σ_i (I + left)^i source (I + right)ᵀ^i. The identity cancels by hand, so soft axes lose no digits."""
    k, identity = left.shape[-1], np.eye(left.shape[-1])
    if k == 1:
        return -source / (left + right + left * right)
    pairs = (left, identity), (identity, right), (left, right)
    operator = sum(np.einsum("...ik,...jl->...ijkl", *pair) for pair in pairs)
    shape = source.shape[:-2]
    sums = np.linalg.solve(-np.reshape(operator, (*shape, k * k, k * k)), source.reshape(*shape, k * k, 1))
    return sums.reshape(source.shape)
