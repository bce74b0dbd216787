"""The chain's exact law in one and two dimensions. It is independent of the solvers."""
