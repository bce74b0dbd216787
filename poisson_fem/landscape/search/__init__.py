"""The search for the minima."""
