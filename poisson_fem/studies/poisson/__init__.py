"""The Poisson equation with any right side, as a task."""
