"""Derivatives of a loss to any order, by Taylor arithmetic."""
