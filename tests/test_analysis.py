"""From a problem to its landscape: limits, memory and long tables."""

import gc
import pickle
import weakref

import numpy as np
import pytest

from poisson_fem.analysis import MANY_ROWS, landscape_of
from poisson_fem.errors import LimitError, LossError
from poisson_fem.expansion.potential import LossPotential
from poisson_fem.problem.problem import Problem
from poisson_fem.stability.limit import stability_limit


def test_four_parameters_are_sent_to_the_chains():
    with pytest.raises(LimitError, match=r"pf\.sample"):
        landscape_of(Problem(list("abcd"), "a**2 + b**2 + c**2 + d**2", beta=1))


def test_a_kink_is_refused():
    with pytest.raises(LossError):
        landscape_of(Problem(["x"], "abs(x)", beta=1))


def test_a_landscape_is_remembered_for_as_long_as_its_problem_lives():
    problem = Problem(["x"], "x**2", beta=1)
    assert landscape_of(problem) is landscape_of(problem)
    landscape = weakref.ref(landscape_of(problem))
    del problem
    gc.collect()
    assert landscape() is None


def test_only_what_the_sampler_does_not_touch_is_shared_with_a_changed_problem():
    """For f = z x²/2 the mean square grows from η = 2 E[z]/E[z_batch²]: 2·2/4 in full, 2·2/5 for one row."""
    problem = Problem(["x"], "z*x**2/2", data={"z": [1, 3]}, beta=1)
    assert stability_limit(problem).eta == pytest.approx(1, rel=0.01)
    batched = problem.changed(batch_size=1)
    assert stability_limit(batched).eta == pytest.approx(0.8, rel=0.01)
    assert landscape_of(batched) is landscape_of(problem)
    assert landscape_of(problem.changed(beta=4)).modes[0].hessian[0, 0] == pytest.approx(8)
    assert not pickle.loads(pickle.dumps(problem)).findings.of_target


def test_findings_do_not_keep_their_problem_until_the_collector_runs():
    problem = Problem(["x"], "x**2", beta=1)
    landscape_of(problem), stability_limit(problem)
    alive = weakref.ref(problem)
    del problem
    assert alive() is None


def test_a_long_table_gives_the_modes_of_all_its_rows_in_few_passes(monkeypatch):
    """The mean of (x² − z)² is least at x² = mean z."""
    rows = np.random.default_rng(0).normal(4, 1, MANY_ROWS + 1)
    problem, passes, derivatives = (
        Problem(["x"], log_likelihood="-(x**2 - z)**2", data={"z": rows}),
        [],
        LossPotential.derivatives,
    )
    monkeypatch.setattr(
        LossPotential,
        "derivatives",
        lambda self, points: passes.append(len(points)) or derivatives(self, points),
    )
    modes = landscape_of(problem).modes
    assert sorted(mode.point[0] for mode in modes) == pytest.approx(np.sqrt(rows.mean()) * np.array([-1, 1]))
    assert sum(passes) < 3000


def test_one_row_that_a_sample_misses_can_still_confine_the_loss():
    present = np.arange(MANY_ROWS + 1) == 7
    problem = Problem(["a", "b"], log_likelihood="-a**2 - z*(b - 3)**2", data={"z": present.astype(float)})
    assert landscape_of(problem).frame.origin == pytest.approx([0, 3], abs=1e-8)
