"""Runs of the sampler itself, and whether they have mixed."""
