"""Solutions on disk: saved whole, or exported for a viewer."""
