"""What a problem's settings say of its chain, as one value."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from poisson_fem.arrays import Floats
from poisson_fem.samplers.dynamics import Dynamics
from poisson_fem.samplers.gradients import GradientEstimator
from poisson_fem.samplers.linear import LinearChain
from poisson_fem.samplers.metric import Metric


@dataclass(frozen=True, eq=False)
class Sampler:
    """The rows' gradients may be centred at a `control_point`.

    With a `root` B, the chain is the same sampler's in the coordinates w of x = Bw. So it has the
    preconditioner P = B Bᵀ.
    """

    dynamics: Dynamics
    estimator: GradientEstimator
    control_point: Floats | None = None
    root: Floats | None = None

    @cached_property
    def metric(self) -> Metric:
        return Metric(self.root)

    @property
    def has_expansion(self) -> bool:
        """Whether each step is a small move that depends on the position alone, as the μ_k need."""
        return not (self.dynamics.has_momentum or self.estimator.has_memory)

    @property
    def preconditioning(self) -> str | None:
        if self.root is None:
            return None
        return "diagonal" if np.count_nonzero(self.root) == len(self.root) else "dense"

    @property
    def gradients_per_step(self) -> float:
        """Of single rows. An implicit step needs that many for each Newton iteration.

        Control variates take each row's gradient at the control point too, as BlackJAX does.
        """
        return self.estimator.mean_size * self.dynamics.stages * (1 + (self.control_point is not None))

    @property
    def kernel_options(self) -> dict[str, Any]:
        """For the SIMD kernel's `Ensemble`."""
        return self.dynamics.kernel_options | self.estimator.kernel_options

    def linear(self, eta: float, curvatures: Floats, beta: float) -> LinearChain:
        """On a quadratic F with these curvatures, along axes that are orthonormal in w."""
        return LinearChain(self.dynamics.recursion(eta, curvatures, beta), self.estimator)

    def tamed(self, eta: float, curvatures: Floats, share: float) -> Floats:
        """The curvatures, cut down so that η is about this share of their longest step at most."""
        return np.minimum(curvatures, curvatures.max() * share * self.dynamics.longest_step(curvatures) / eta)

    def __str__(self) -> str:
        parts = [str(self.estimator), *["control variates"] * (self.control_point is not None)]
        parts += [f"a {self.preconditioning} preconditioner"] * bool(self.preconditioning)
        return ", ".join([*parts, str(self.dynamics)])
