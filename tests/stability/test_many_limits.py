"""The stability limit with more than three parameters."""

import numpy as np
import pytest
from scipy.linalg import eigh

import poisson_fem as pf
from poisson_fem.analysis import wells_of
from poisson_fem.stability.limit import stability_limit
from tests.landscape.models import regression, simulated


def kronecker_limit(hessians, batch):
    """From the rows' Hessians, by the dense matrix of the map of second moments."""
    mean, unit = hessians.mean(axis=0), np.eye(hessians.shape[1])
    rows = np.einsum("rij,rkl->ikjl", hessians, hessians, optimize=True).reshape(unit.size, -1) / len(
        hessians
    )
    squares = rows / batch + (1 - 1 / batch) * np.kron(mean, mean)
    return 1 / eigh(squares, np.kron(mean, unit) + np.kron(unit, mean), eigvals_only=True)[-1]


def outers(design):
    return design[:, :, None] * design[:, None]


@pytest.mark.parametrize(("d", "scale", "batch"), [(4, 1, 1), (12, 1, 4), (12, 1e3, 32)])
def test_a_linear_regression_has_the_limit_of_its_second_moments(d, scale, batch):
    design, y = simulated("normal", 300, d, scales=np.geomspace(1, scale, d), shift=1)
    limit = stability_limit(regression("normal", design, y, prior_sd=1, batch_size=batch))
    assert limit.eta == pytest.approx(kronecker_limit(outers(design) + np.eye(d) / 300, batch), rel=1e-3)


def test_a_thinned_table_keeps_the_row_that_sets_the_limit(monkeypatch):
    monkeypatch.setattr("poisson_fem.stability.mean_square._MOST_VALUES", 1e4)
    design, y = simulated("normal", 40_000, 5)
    design[777] *= 30
    limit = stability_limit(regression("normal", design, y, prior_sd=None, batch_size=2))
    assert limit.eta == pytest.approx(kronecker_limit(outers(design), 2), rel=0.1)


def test_runs_of_a_poisson_regression_diverge_near_the_limit_of_its_well():
    design, y = simulated("poisson", 500, 5)
    problem = regression("poisson", design, y, prior_sd=None, batch_size=8)
    rates = np.exp(design @ wells_of(problem, problem.start)[0].frame.origin)
    limit = stability_limit(problem)
    assert limit.eta == pytest.approx(kronecker_limit(rates[:, None, None] * outers(design), 8), rel=1e-4)
    assert pf.sample(problem, limit.eta / 5, chains=16, steps=2000, observe="w1").mixed
    with pytest.raises(pf.StabilityError, match="diverge"):
        pf.sample(problem, limit.eta, chains=16, steps=2000, observe="w1")


@pytest.mark.parametrize("weight", [0, 400])
def test_far_out_the_limit_is_the_priors_unless_one_row_grows_too(weight):
    """The logistic terms are bounded, so the far curvature is (3 + weight)/n."""
    rng = np.random.default_rng(0)
    data = {"X": rng.normal(size=(50, 20)), "c": weight * (np.arange(50) == 7)}
    keys = {"log_likelihood": "-softplus(X @ w) - c*w[4]**2/2", "log_prior": "-1.5*sum(w**2)", "data": data}
    assert stability_limit(pf.Problem(["w[20]"], **keys)).eta == pytest.approx(2 * 50 / (3 + weight))


def test_a_flat_bottom_is_judged_by_its_walls():
    """On a line, chains under x⁴/4 begin to escape at η = 0.133."""
    problem = pf.Problem(list("abcd"), "(a**4 + b**4 + c**4 + d**4)/4", beta=1)
    assert 0.133 / 3 < stability_limit(problem).eta < 3 * 0.133


def test_a_chain_with_an_unknown_sigma_leaves_its_well_at_the_limit_and_is_not_refused():
    """At the mode the curvatures are those of XᵀX/(nσ²), and 2 for log σ."""
    design, y = simulated("sigma", 2000, 5)
    problem = regression("sigma", design, y / 10, prior_sd=None)
    variance = np.linalg.lstsq(design, y / 10)[1][0] / 2000
    limit = stability_limit(problem).eta
    assert limit == pytest.approx(2 * variance / np.linalg.eigvalsh(design.T @ design / 2000)[-1], rel=1e-3)
    below, above = (
        pf.sample(problem, share * limit, chains=8, steps=1500, burn_in=500, observe="exp(2*s)").mean[
            "exp(2*s)"
        ]
        for share in (0.8, 1.5)
    )
    assert below == pytest.approx(variance, rel=0.03) and above > 1.45 * variance
