"""Draws of ρ and of the chain, and how long to run for them."""
