"""Refusals. Each message names the cause and the remedy."""


class Error(Exception):
    """A refusal. `field` is the problem key or option at fault, where there is one."""

    def __init__(self, message: str, field: str | None = None) -> None:
        super().__init__(message)
        self.field = field


class InputError(Error):
    """A formula, table, file or option is not valid."""


class LimitError(Error):
    """The input, or the work that it needs, is past a documented limit."""


class LossError(Error):
    """The loss is outside the theory: not confining, not smooth, or not defined everywhere."""


class UnconfinedError(LossError):
    """The loss was not found to rise in every direction, so exp(−βF) is no density and no chain settles."""


class MeshError(Error):
    """A mesh cannot be read, or cannot carry the solution."""


class AccuracyError(Error):
    """The answer could not be had to the accuracy that was asked for."""


class StabilityError(Error):
    """The step size is past the chain's stability limit."""
