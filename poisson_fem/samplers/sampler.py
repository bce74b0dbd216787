"""What a problem's settings say of its chain, as one value."""

from dataclasses import dataclass
from typing import Any

from poisson_fem.samplers.dynamics import Dynamics
from poisson_fem.samplers.gradients import GradientEstimator


@dataclass(frozen=True)
class Sampler:
    dynamics: Dynamics
    estimator: GradientEstimator

    @property
    def gradients_per_step(self) -> int:
        """Of single rows. An implicit step needs that many for each Newton iteration."""
        return self.estimator.size * self.dynamics.stages

    @property
    def kernel_options(self) -> dict[str, Any]:
        """For the SIMD kernel's `Ensemble`."""
        return {"scheme": self.dynamics.name, **self.estimator.kernel_options}

    def __str__(self) -> str:
        return f"{self.estimator}, {self.dynamics.name} steps"
