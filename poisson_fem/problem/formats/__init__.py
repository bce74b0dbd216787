"""A problem written down: its TOML file, its JSON document, and its printed summary."""
