"""The formula language: its tokens, its names and its grammar."""
