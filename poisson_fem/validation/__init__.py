"""Distances between laws, fits of rates, and the exact law after k steps."""
