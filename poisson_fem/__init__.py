"""The step-size bias of stochastic-gradient Langevin dynamics, by finite elements."""

import lazy_loader

# The public names are listed in __init__.pyi and load on first use, so that `--help` is instant.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
