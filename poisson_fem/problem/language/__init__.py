"""Formulas and Python functions, read into the expression graph."""
