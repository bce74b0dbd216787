"""The ways in which exp(−U) fails to be a density, each with its place and its remedy."""

import numpy as np

from poisson_fem.arrays import Floats
from poisson_fem.errors import LossError, UnconfinedError
from poisson_fem.landscape.potential import Coordinates

_CONFINE = "Add a prior, or a penalty such as a small multiple of the parameters' squares."
_REPARAMETRIZE = (
    'If a parameter has bounds, declare them in `parameters`, as in "sigma > 0" or "0 < p < 1". Otherwise '
    "reparametrize, so that every value is allowed."
)


def _unconfined(space: Coordinates, vector: Floats, cause: str, remedy: str) -> UnconfinedError:
    """Along a bounded parameter the loss is not the one that the user wrote, and squares may not help."""
    moving = np.flatnonzero(abs(vector) > 1e-6 * abs(vector).max())
    if bounded := [k for k in moving if space.labels[k] != space.names[k]][:3]:
        names, labels = (", ".join(each[k] for k in bounded) for each in (space.names, space.labels))
        remedy = (
            f"That is on the chain's scale, {labels}, with the Jacobian. Check the loss's sign, and give "
            f"{names} a proper prior, whose density has a finite integral out to each end."
        )
    return UnconfinedError(f"The loss does not confine: {cause}. {remedy}")


def singular(space: Coordinates, point: Floats) -> LossError:
    return LossError(
        f"The loss has no smooth minimum: near {space.describe(point)} it is unbounded below, or has a kink. "
        "Add a small constant inside the log, root or denominator that vanishes there, or declare a scale "
        'parameter as "sigma > 0" and give it a prior. If effects are drawn with that scale, write each '
        "as the scale times a new parameter."
    )


def unbounded(space: Coordinates, vector: Floats) -> UnconfinedError:
    return _unconfined(
        space,
        vector,
        f"it is unbounded below {space.heading(vector)}, so exp(−βF) is not a density",
        "Check its sign (a loss is minus a log likelihood), or add a prior or a penalty that grows faster "
        "than the loss falls.",
    )


def no_minimum(space: Coordinates, point: Floats) -> UnconfinedError:
    return UnconfinedError(
        f"The loss was still falling at {space.describe(point)} when the search for a minimum ended. If it "
        f"has one, give a `start` near it. If not, it does not confine. {_CONFINE}"
    )


def flat(space: Coordinates, vector: Floats) -> UnconfinedError:
    return _unconfined(
        space,
        vector,
        f"it is flat {space.heading(vector)}, so the parameters are not identified and exp(−βF) is not a "
        "density",
        "Remove a parameter that is unused or redundant, or add a prior or a penalty. A classifier needs one "
        "when its classes are separable.",
    )


def levels_off(space: Coordinates, vector: Floats, level: float) -> UnconfinedError:
    cause = (
        f"it levels off {space.heading(vector)}, where βF is flat at {level:.3g} above its minimum, so "
        "exp(−βF) is not a density"
    )
    return _unconfined(space, vector, cause, _CONFINE)


def levels_off_into_noise(space: Coordinates, point: Floats, level: float) -> UnconfinedError:
    return UnconfinedError(
        f"The loss does not confine as far as it can be computed: it levels off near "
        f"{space.describe(point)}, where βF is {level:.3g} above its minimum, and further out its terms "
        "cancel or overflow. Add a prior, or narrow the one that it has."
    )


def blurred(space: Coordinates, point: Floats, level: float) -> LossError:
    return LossError(
        f"The loss's terms cancel or overflow beyond {space.describe(point)}, where βF is only "
        f"{level:.3g} above its minimum, so exp(−βF) has mass where it cannot be computed. Narrow the prior "
        "in that direction, or rewrite the terms that cancel."
    )


def heavy_tail(space: Coordinates, vector: Floats) -> UnconfinedError:
    cause = f"it grows so slowly {space.heading(vector)} that the tail of exp(−βF) is too heavy to integrate"
    return _unconfined(space, vector, cause, _CONFINE)


def recurring(space: Coordinates, vector: Floats) -> UnconfinedError:
    return UnconfinedError(
        f"The loss does not confine: equally deep wells recur without end {space.heading(vector)}, so "
        f"exp(−βF) is not a density. {_CONFINE}"
    )


def endless_valley(space: Coordinates, point: Floats) -> LossError:
    return LossError(
        f"The loss has a valley whose end was not found. It was followed as far as {space.describe(point)}. "
        f"Reparametrize so that the valley is straighter, or make it shorter. {_CONFINE}"
    )


def funnel(space: Coordinates, scale: int, place: float, growth: float) -> LossError:
    name, label = space.names[scale], space.labels[scale]
    return LossError(
        f"The law is a funnel: near {label} = {place:.3g}, where it still has mass, the curvature is over "
        f"{growth:,.0f} times that in its bulk, so no one step suits both. If effects are drawn with that "
        "scale, use the non-centred form: write each as its mean plus the scale times a new parameter with a "
        f"standard normal prior. Otherwise, give {name} a prior that keeps it away from there."
    )


def endless_scale(space: Coordinates, scale: int, side: int) -> UnconfinedError:
    name, heading = space.names[scale], space.heading(side * np.eye(space.dimension)[scale])
    jacobian = (
        " A prior on a scale needs its Jacobian when the parameter is the scale's logarithm: declare the "
        'scale itself, as in "sigma > 0", and that is added for you.'
    )
    return UnconfinedError(
        f"The loss does not confine: the mass of exp(−βF) does not fall off {heading}, as far as it can be "
        f"computed. Give {name} a prior, or narrow the one that it has."
        + jacobian
        * (space.labels[scale] == name)
    )


def undefined(space: Coordinates, point: Floats) -> LossError:
    return LossError(
        f"The loss or one of its derivatives is undefined next to {space.describe(point)}, where exp(−βF) "
        "still has mass: a log, a root or a power meets a negative number there, or a term overflows. "
        f"{_REPARAMETRIZE}",
        "loss",
    )


def rounded_away(space: Coordinates, point: Floats) -> UnconfinedError:
    return UnconfinedError(
        f"The loss has no minimum that stands out from rounding error, downhill of {space.describe(point)}: "
        "it does not confine, or large terms cancel there. Add a prior, give a `start` near the mode, "
        "centre the data, or rewrite those terms."
    )


def nowhere_defined(space: Coordinates) -> LossError:
    return LossError(
        f"The loss is undefined or infinite at every value of {', '.join(space.names)} that was tried. Check "
        f"the formula and the data, or give a `start` where it is finite. {_REPARAMETRIZE}"
    )
