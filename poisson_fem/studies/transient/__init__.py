"""Means after k steps from a start."""
