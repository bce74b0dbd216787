"""Meshes: reading, checking, splitting and refining them."""
