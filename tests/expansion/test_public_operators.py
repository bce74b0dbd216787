import pytest
import sympy

import poisson_fem as pf

Y = sympy.Symbol("y")


def test_the_modified_drift_of_a_decay():
    """Euler on y' = −y follows the rate log(1 − h)/h."""
    assert pf.modified_drift([-Y], [Y], 2) == [[-Y], [-Y / 2], [-Y / 3]]


@pytest.mark.parametrize(
    ("call", "field"),
    [
        (lambda: pf.modified_drift(["y**2"], [Y], 2), "drift"),
        (lambda: pf.generators(["y"], 1), "symbols"),
        (lambda: pf.generators([Y], -1), "order"),
        (lambda: pf.step_operators([Y], 1, "rk4"), "scheme"),
        (lambda: pf.step_operators([Y], 1, "heun", is_noisy=True), "is_noisy"),
    ],
)
def test_bad_arguments(call, field):
    with pytest.raises(pf.InputError) as refusal:
        call()
    assert refusal.value.field == field
