"""Elements, quadrature, and spaces of piecewise polynomials."""
