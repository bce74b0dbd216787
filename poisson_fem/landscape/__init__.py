"""The shape of a potential: its modes, its saddles and the extent of its mass."""
