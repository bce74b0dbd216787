"""Sums over many rows, interpolated between a few points."""
