"""The one expression graph, and the one table of the functions that it may hold."""
