"""The operators of the weak expansion, and their coefficients for a given loss."""
