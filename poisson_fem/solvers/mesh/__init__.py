"""The μ_k by finite elements, in up to three dimensions."""
