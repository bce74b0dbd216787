"""High-order finite elements for Poisson equations weighted by exp(−U)."""
