"""The report and the task of a solve."""

import lazy_loader

# Each report brings the laws that it shows, so it is loaded on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach(
    __name__, ["density_report", "polynomial_report", "report"]
)
