"""A step's bias to a precision that was asked for."""

import pytest

import poisson_fem as pf
from tests.studies.test_advice_many import with_gaussians


def test_a_precision_is_met_or_refused_with_one_that_is():
    """Against the exact law of x0's own chain. Without a precision, the bar is wider."""
    loss = "x0**2/2 + logcosh(x0 - 1)"
    truth = pf.step_bias(pf.Problem(["x0"], loss, beta=1), 0.15, sd_precision=1e-4).biases["sd of x0"]
    problem = with_gaussians(loss)
    with pytest.raises(pf.AccuracyError, match="known to") as caught:
        pf.step_bias(problem, 0.15, sd_precision=1e-3, effort=1e-4)
    for options in {"sd_precision": 1e-3}, {"effort": 1e-4, **caught.value.remedies[0].options}:
        found = pf.step_bias(problem, 0.15, **options).biases["sd of x0"]
        assert abs(found.bias - truth.bias) <= found.error <= options["sd_precision"] * found.unbiased
        assert abs(found.unbiased - truth.unbiased) <= found.error
