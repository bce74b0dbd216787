"""Formulas, functions and tables, turned into one validated problem."""
