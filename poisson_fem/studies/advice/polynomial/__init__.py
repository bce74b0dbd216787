"""Advice from the polynomial solver."""
