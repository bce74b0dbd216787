"""Chains as vector code: steps, batches and the sums over a run."""
