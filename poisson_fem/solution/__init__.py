"""The hierarchy μ_1..μ_N, and what is made from it."""
