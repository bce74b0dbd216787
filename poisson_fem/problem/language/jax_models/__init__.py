"""Models written in JAX, translated from their jaxpr into the graph. `translation.py` is the way in."""
