"""Solvers for the terms of the expansion."""
