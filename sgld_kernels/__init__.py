"""Expression graphs, and Numba chains for stochastic-gradient Langevin dynamics on them."""
