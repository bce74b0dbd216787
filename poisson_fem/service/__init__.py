"""The tasks over HTTP."""
