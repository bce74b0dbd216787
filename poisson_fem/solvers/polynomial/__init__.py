"""The solver for any number of parameters: polynomials as test functions, and draws as the quadrature."""
