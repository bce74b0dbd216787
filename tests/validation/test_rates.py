import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from poisson_fem.validation.rates import fit_rate

SIZES = 0.5 ** np.arange(8)


@given(st.floats(-5, 5), st.floats(1e-6, 1e6))
def test_recovers_a_power_law(slope, constant):
    fit = fit_rate(SIZES, -constant * SIZES**slope)
    assert (fit.slope, fit.constant) == (pytest.approx(slope, abs=1e-9), pytest.approx(constant))
    assert fit.verdict(slope) == "as expected"


def test_points_at_the_floor_are_left_out():
    fit = fit_rate(SIZES, SIZES**4 + 1e-6, floors=2e-6)
    assert fit.used.tolist() == [True] * 4 + [False] * 4
    assert fit.slope == pytest.approx(4, abs=0.01)
    assert (fit.verdict(3), fit.verdict(5)) == ("faster", "slower")
    assert fit_rate(SIZES, SIZES**-2).verdict(-1) == "faster"


@pytest.mark.parametrize("errors", [[1, 0.1, 1e-9], [1, 0.1, np.nan], [0, 0, 0]])
def test_too_few_points_are_unresolved(errors):
    assert fit_rate(SIZES[:3], errors, floors=1e-9).verdict(2) == "unresolved"
