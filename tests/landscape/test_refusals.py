"""A loss for which exp(−βF) is no density is refused with its cause, wherever it is placed."""

import pytest

from poisson_fem.errors import LossError
from tests.landscape.losses import PLACEMENTS, SEPARABLE, UNMOVED

LOGISTIC = "softplus(-label*({x} + {y}*u))"


@pytest.mark.parametrize("placement", PLACEMENTS)
@pytest.mark.parametrize(
    ("formula", "cause"),
    [
        ("-{x}**2", "unbounded below"),
        ("{x} + {y}**2", "unbounded below"),
        ("{x}**2 - {x}**3/1000", "unbounded below"),
        ("{x}**2 - {x}**3/1e6 + {y}**2", "unbounded below"),
        ("-10*exp(-{x}**2)", "levels off"),
        ("500*{x}**2/(1 + {x}**2) + {y}**2", "levels off"),
        ("exp({x}) + {y}**2", "flat"),
        ("log(1 + {x}**2)/2", "too heavy"),
        ("0.9*log(1 + {x}**2 + {y}**2)", "too heavy"),
        ("log(1 + {x}**2)/2 + {y}**2", "too heavy"),
        ("({x} + {y} - 1)**2", "flat"),
        ("({x}*{y} - 1)**2", "flat"),
        ("({y} - {x}**2)**2", "flat"),
        ("{y}**2 - 2*{y}*{x}**2 + {x}**4", "flat"),
        ("{x}**2 + 2*{x}*{y} + {y}**2", "flat"),
        ("{x}/1e4 + {y}**2", "unbounded below"),
        ("sin({x})", "recur without end"),
        (LOGISTIC, "separable"),
        ("{x} - log({x})", "undefined.*sigma > 0"),
        ("{x} + sqrt({x})", "undefined.*sigma > 0"),
        ("({x} - 3)**2 + sqrt({x}) + {y}**2", "undefined"),
        ("{x}**2 + {y}**2 - sqrt({x}**2 + {y}**2 - 0.1)", "undefined"),
        ("log(-1 - exp({x}))", "undefined or infinite at every"),
    ],
)
def test_the_cause_is_named(placement, formula, cause):
    with pytest.raises(LossError, match=cause):
        placement.landscape(formula, data=SEPARABLE)


@pytest.mark.parametrize(
    ("formula", "direction"),
    [
        ("{x}**2 + 0*{y}", r"as y → "),
        ("({x} + 2*{y})**2", r"\(x, y\) = \(1, -0.5\)"),
        ("{x}**2 + {x}**3/1000", "as x → −∞"),
        ("{x}**2 + ({y} - 3)**2 + sqrt({y} - 2)", "y = 2,"),
    ],
)
def test_the_place_is_named(formula, direction):
    with pytest.raises(LossError, match=direction):
        UNMOVED.landscape(formula)


@pytest.mark.parametrize(
    ("formula", "mode"),
    [
        ("{x} - 400*log({x})", 400),
        ("20*log({x}) + 40/{x}**2", 2),
        ("({x} - 40)**2 + 1e-9*sqrt({x})", 40),
        ("exp(2*{x}) - 2*exp({x}) + ({x}**2)", 0),
        ("{x}**2 + log(2 + sinh({x})**2/cosh({x})**2)", 0),
        ("0.55*log(1 + {x}**2)", 0),
    ],
)
def test_trouble_far_beyond_the_mass_is_no_reason_to_refuse(formula, mode):
    assert UNMOVED.landscape(formula).frame.origin == pytest.approx([mode], abs=1e-6)
