"""ρ's own gap depends on no sampler, so the plain problem's is the reference."""

import numpy as np
import pytest

import poisson_fem as pf


def test_each_data_set_of_a_study_is_tuned_at_its_own_mode():
    # One row alone has no mode.
    loss, data = "(z*x - 1)**2/2", {"z": [0.0, *np.linspace(1, 2, 11)]}
    tuned = pf.Problem(
        ["x"], loss, data=data, beta=5, batch_size=2, control_variates=True, preconditioner="dense"
    )
    plain = tuned.changed(control_variates=False, preconditioner=None)
    found, expected = (
        pf.generalization_study(each, [8], eta=0.01, datasets=10, chains=False) for each in (tuned, plain)
    )
    assert found.mean_by_order[0] == pytest.approx(expected.mean_by_order[0], rel=1e-3)
