"""What the graph proves of a loss: its signs, kinks, ranges and rounding."""
