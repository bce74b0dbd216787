"""Numba chains for stochastic-gradient Langevin dynamics, from SymPy expressions and arrays."""
