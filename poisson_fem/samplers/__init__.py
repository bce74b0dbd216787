"""A sampler is dynamics and a gradient estimator. Each declares what it can do, and callers ask it."""

from typing import TYPE_CHECKING

import lazy_loader

if TYPE_CHECKING:
    from poisson_fem.samplers import batches as batches
    from poisson_fem.samplers import characteristic as characteristic
    from poisson_fem.samplers import cumulants as cumulants
else:
    __getattr__, __dir__, __all__ = lazy_loader.attach(__name__, ["batches", "characteristic", "cumulants"])
