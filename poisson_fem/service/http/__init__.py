"""The routes, their guards and their description."""
