"""Orders of convergence in the cell size and the degree."""
