"""Python functions to graphs."""

from poisson_fem.errors import InputError


def trace(function, field, parameters, columns):
    raise InputError(f"{field} must be a formula.", field)
