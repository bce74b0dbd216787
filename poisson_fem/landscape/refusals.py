"""The ways in which exp(−U) fails to be a density, each with its place and its remedy."""

import numpy as np

from poisson_fem.arrays import Floats
from poisson_fem.errors import LossError, UnconfinedError

_CONFINE = "Add a prior, or a penalty such as a small multiple of the parameters' squares."
_REPARAMETRIZE = (
    "Reparametrize so that every real value is allowed: for a positive parameter such as sigma, use "
    "log_sigma, write exp(log_sigma) in its place, and add the Jacobian, log_sigma, to the log prior; "
    "for one between 0 and 1, use sigmoid."
)


def place(names: tuple[str, ...], point: Floats) -> str:
    return ", ".join(f"{name} = {value + 0.0:.4g}" for name, value in zip(names, point, strict=True))


def heading(names: tuple[str, ...], vector: Floats) -> str:
    """Such as 'as x → −∞', or 'in the direction (a, b) = (1, -0.5)'."""
    unit = vector / np.abs(vector).max()
    moving = np.flatnonzero(np.abs(unit) > 1e-6)
    if len(moving) == 1:
        return f"as {names[moving[0]]} → {'+' if unit[moving[0]] > 0 else '−'}∞"
    parts = ", ".join(f"{unit[index]:.3g}" for index in moving)
    return f"in the direction ({', '.join(names[index] for index in moving)}) = ({parts})"


def singular(names: tuple[str, ...], point: Floats) -> LossError:
    return LossError(
        f"The loss has no smooth minimum: near {place(names, point)} it is unbounded below, or has a kink. "
        "Add a small constant inside the log, root or denominator that vanishes there, or put a scale "
        "parameter on its logarithm and give it a prior."
    )


def unbounded(names: tuple[str, ...], vector: Floats) -> UnconfinedError:
    return UnconfinedError(
        f"The loss does not confine: it is unbounded below {heading(names, vector)}, so exp(−βF) is not a "
        "density. Check its sign (a loss is minus a log likelihood), or add a prior or a penalty that grows "
        "faster than the loss falls."
    )


def no_minimum(names: tuple[str, ...], point: Floats) -> UnconfinedError:
    return UnconfinedError(
        f"The loss was still falling at {place(names, point)} when the search for a minimum ended. If it "
        f"has one, give a `start` near it. If not, it does not confine. {_CONFINE}"
    )


def flat(names: tuple[str, ...], vector: Floats) -> UnconfinedError:
    return UnconfinedError(
        f"The loss does not confine: it is flat {heading(names, vector)}, so the parameters are not "
        "identified and exp(−βF) is not a density. Remove a parameter that is unused or redundant, or add "
        "a prior or a penalty. A classifier needs one when its classes are separable."
    )


def levels_off(names: tuple[str, ...], vector: Floats, level: float) -> UnconfinedError:
    return UnconfinedError(
        f"The loss does not confine: it levels off {heading(names, vector)}, where βF is flat at "
        f"{level:.3g} above its minimum, so exp(−βF) is not a density. {_CONFINE}"
    )


def levels_off_into_noise(names: tuple[str, ...], point: Floats, level: float) -> UnconfinedError:
    return UnconfinedError(
        f"The loss does not confine as far as it can be computed: it levels off near {place(names, point)}, "
        f"where βF is {level:.3g} above its minimum, and further out its terms cancel or overflow. "
        "Add a prior, or narrow the one that it has."
    )


def blurred(names: tuple[str, ...], point: Floats, level: float) -> LossError:
    return LossError(
        f"The loss's terms cancel or overflow beyond {place(names, point)}, where βF is only "
        f"{level:.3g} above its minimum, so exp(−βF) has mass where it cannot be computed. Narrow the prior "
        "in that direction, or rewrite the terms that cancel."
    )


def heavy_tail(names: tuple[str, ...], vector: Floats) -> UnconfinedError:
    return UnconfinedError(
        f"The loss does not confine: it grows so slowly {heading(names, vector)} that the tail of "
        f"exp(−βF) is too heavy to integrate. {_CONFINE}"
    )


def recurring(names: tuple[str, ...], vector: Floats) -> UnconfinedError:
    return UnconfinedError(
        f"The loss does not confine: equally deep wells recur without end {heading(names, vector)}, so "
        f"exp(−βF) is not a density. {_CONFINE}"
    )


def endless_valley(names: tuple[str, ...], point: Floats) -> LossError:
    return LossError(
        f"The loss has a valley whose end was not found. It was followed as far as {place(names, point)}. "
        f"Reparametrize so that the valley is straighter, or make it shorter. {_CONFINE}"
    )


def undefined(names: tuple[str, ...], point: Floats) -> LossError:
    return LossError(
        f"The loss or one of its derivatives is undefined next to {place(names, point)}, where exp(−βF) "
        "still has mass: a log, a root or a power meets a negative number there, or a term overflows. "
        f"{_REPARAMETRIZE}",
        "loss",
    )


def rounded_away(names: tuple[str, ...], point: Floats) -> UnconfinedError:
    return UnconfinedError(
        f"The loss has no minimum that stands out from rounding error, downhill of {place(names, point)}: "
        "it does not confine, or large terms cancel there. Add a prior, give a `start` near the mode, "
        "centre the data, or rewrite those terms."
    )


def nowhere_defined(names: tuple[str, ...]) -> LossError:
    return LossError(
        f"The loss is undefined or infinite at every value of {', '.join(names)} that was tried. Check the "
        f"formula and the data, or give a `start` where it is finite. {_REPARAMETRIZE}"
    )
