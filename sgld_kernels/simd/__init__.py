"""Vector code: lanes, elementary functions and random streams."""
