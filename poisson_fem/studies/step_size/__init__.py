"""Measured against predicted rates in η."""
