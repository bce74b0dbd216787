"""Python functions as graphs, by calling them on stand-ins for numbers."""
