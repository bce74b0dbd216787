"""The generalization gap against the size of the data set."""
