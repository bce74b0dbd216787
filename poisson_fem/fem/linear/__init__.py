"""The weighted Laplacian: its factors, solves and lowest eigenvalue."""
