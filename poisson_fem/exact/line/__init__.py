"""The law in one dimension, by a balance of fluxes on a graded lattice."""
