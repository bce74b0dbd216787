"""Subtracting the step's bias from draws."""
