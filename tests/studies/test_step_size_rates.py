"""Verdicts on errors whose law is known, since they are made up."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from poisson_fem.studies.step_size.rates import measured_rate

ETAS = 0.1 / 2.0 ** np.arange(6)


def rate_of(errors, floor=1e-30):
    return measured_rate(2, 3, ETAS, errors, np.full(len(ETAS), floor))


@pytest.mark.parametrize(
    "power, verdict", [(4, "faster"), (3, "as expected"), (2, "slower"), (1, "below the guarantee")]
)
def test_a_power_law_gets_its_verdict(power, verdict):
    rate = rate_of(-7 * ETAS**power)
    assert (rate.slope, rate.verdict, rate.used.all()) == (pytest.approx(power), verdict, True)


def test_points_at_the_floor_are_marked_and_left_out():
    rate = rate_of(ETAS**3 + 5e-8, floor=1e-7)
    assert rate.at_floor.tolist() == (~rate.used).tolist() == [False] * 4 + [True] * 2
    assert rate.slope == pytest.approx(3, abs=0.02)


def test_two_points_resolve_nothing():
    rate = rate_of(ETAS**3, floor=1e-5)
    assert (rate.clear, rate.verdict, np.isnan(rate.slope)) == (2, "unresolved", True)


def test_steps_before_the_asymptotic_range_are_left_out():
    rate = rate_of(ETAS**3 * (1 + 20 * ETAS))
    assert not rate.used[0] and not rate.at_floor.any()
    assert rate.verdict == "as expected"


@given(st.floats(-150, 150))
def test_the_next_term_never_raises_a_false_alarm(next_term):
    assert rate_of(ETAS**3 * (1 + next_term * ETAS)).verdict in ("as expected", "unresolved")


def test_a_slope_that_rises_as_the_step_falls_is_not_put_down_to_the_next_term():
    assert rate_of(ETAS**4 / (1 + 0.5 * ETAS / ETAS[-2])).verdict == "faster"
