"""The modified Kolmogorov equations, by finite elements."""
