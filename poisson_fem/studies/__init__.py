"""Questions that take many solves or runs."""
