"""Each task on a bounded parameter, against scipy.stats and against the problem transformed by hand."""

import meshio
import numpy as np
import pytest
import skfem
from scipy import special, stats

import poisson_fem as pf
from poisson_fem.service.jobs.evaluation import reader_of
from poisson_fem.service.shapes import Query
from poisson_fem.validation.k_step_law import exact_means_from

COUNTS = {"data": {"y": [3, 5, 8, 4]}, "batch_size": 2}
RATE = pf.Problem(["r > 0"], log_likelihood="y*log(r) - r", **COUNTS)
BY_HAND = pf.Problem(["u"], log_likelihood="y*u - exp(u)", log_prior="u", **COUNTS)
POSTERIOR = stats.gamma(21, scale=1 / 4)
FALLING = pf.Problem(["x < 2"], "(2 - x) - 5*log(2 - x)", beta=1)  # 2 − x is gamma(6)
SHARE = pf.Problem(["-1 < x < 3"], "-3*log(x + 1) - 6*log(3 - x)", beta=1)
LEVELS, ETA = np.array([0.01, 0.3, 0.975]), 0.01


@pytest.fixture(scope="module")
def rate():
    return pf.solve(RATE, 2)


def test_rho_and_its_marginal_are_the_gamma_posterior(rate):
    x = np.array([-1, 0, 3, 5.5, 9])
    assert rate.rho(x) == pytest.approx(POSTERIOR.pdf(x), rel=1e-6)
    assert rate.marginal("r")(x) == pytest.approx(POSTERIOR.pdf(x), rel=1e-6)
    assert rate.marginal("r").cdf(x) == pytest.approx(POSTERIOR.cdf(x), abs=1e-7)
    found = rate.quantile("r", LEVELS)
    assert (abs(found - POSTERIOR.ppf(LEVELS)) <= found.error).all() and found.error.max() < 1e-4
    assert rate.coefficients("r")[0] == pytest.approx(21 / 4, rel=1e-7)


def test_two_bounds_give_the_beta_law_and_an_upper_one_its_mirror_image():
    share, beta = pf.solve(SHARE, 0), stats.beta(4, 7, loc=-1, scale=4)
    assert share.rho([-1, 0.5, 2, 3, 4]) == pytest.approx(beta.pdf([-1, 0.5, 2, 3, 4]), rel=1e-6)
    assert share.quantile("x", LEVELS).tolist() == pytest.approx(beta.ppf(LEVELS), rel=1e-6)
    marginal, x = pf.solve(FALLING, 0).marginal("x"), np.array([-np.inf, -7, -2, 2, 5])
    assert marginal.cdf(x) == pytest.approx(stats.gamma(6).sf(2 - x), abs=1e-7)
    assert marginal(x[1:]) == pytest.approx(stats.gamma(6).pdf(2 - x[1:]), rel=1e-6)
    assert marginal.quantile(LEVELS).tolist() == pytest.approx(2 - stats.gamma(6).isf(LEVELS), rel=1e-6)


def test_functions_and_densities_at_points_are_those_by_hand(rate):
    hand, x = pf.solve(BY_HAND, 2), np.array([3.0, 5.5, 8])
    assert rate.mu(2)(x) == pytest.approx(hand.mu(2)(np.log(x)), rel=1e-6)
    assert rate.density(ETA)(x) == pytest.approx(hand.density(ETA)(np.log(x)) / x, rel=1e-6)
    law, other = pf.exact_law(RATE, ETA), pf.exact_law(BY_HAND, ETA)
    assert law(x) == pytest.approx(other(np.log(x)) / x, rel=1e-8)
    assert law.expect("r") == pytest.approx(other.expect("exp(u)"), rel=1e-9)
    assert law.interval("r").tolist() == pytest.approx(np.exp(other.interval("u")), rel=1e-8)
    assert pf.solve_poisson(RATE, "r")(x) == pytest.approx(pf.solve_poisson(BY_HAND, "exp(u)")(np.log(x)))
    assert rate.mu(1)([-1.0], outside=7).tolist() == [7]
    with pytest.raises(pf.InputError, match="within the bounds r > 0"):
        rate.mu(1)([-1.0])


def test_total_variation_is_on_the_users_scale_when_the_bounds_differ(rate):
    normal = pf.solve(pf.Problem(["r"], "(r - 5)**2/2", beta=1), 0).density(1e-9)
    x = np.linspace(-3, 20, 20001)
    expected = np.trapezoid(abs(POSTERIOR.pdf(x) - stats.norm(5).pdf(x)), x) / 2
    assert pf.total_variation(rate.density(1e-9, 0), normal) == pytest.approx(expected, rel=0.01)


def test_the_export_and_the_services_answers_hold_the_parameters_own_density(rate, tmp_path):
    pf.solve(FALLING, 1).export(tmp_path / "x.vtu")
    mesh = meshio.read(tmp_path / "x.vtu")
    x = mesh.points[:, 0]
    assert mesh.point_data["rho"] == pytest.approx(stats.gamma(6).pdf(2 - x), rel=1e-5)
    assert (np.diff(x[mesh.cells[0].data]) > 0).all()
    answer = reader_of(rate).answer(Query(points=[4.0, -1], eta=ETA), ["r"])
    assert answer["rho"] == pytest.approx(POSTERIOR.pdf([4.0, -1]), rel=1e-6)
    assert answer["mu"][1] == pytest.approx([*rate.mu(1)([4.0]), np.nan], nan_ok=True)
    assert answer["pi"] == pytest.approx(rate.density(ETA)([4.0, -1]))
    assert answer["peak"] == pytest.approx([5.25], rel=0.02)
    assert 0 < answer["box"][0, 0] < POSTERIOR.ppf(1e-4) and answer["box"][0, 1] > POSTERIOR.isf(1e-4)


def test_a_mesh_on_the_wrong_scale_is_told_so():
    with pytest.raises(pf.MeshError, match=r"a mesh is on the chain's scale: log\(r\)"):
        pf.solve(RATE, 1, mesh=skfem.MeshLine(np.linspace(2, 12, 20)))


def test_check_gives_points_on_the_users_scale_and_names_the_coordinates():
    found = pf.check(RATE)
    assert [*found.modes[0], *found.centre] == pytest.approx([21 / 4, 21 / 4])
    assert found.deviations == pytest.approx([POSTERIOR.std()])
    assert found.to_document()["coordinates"] == ["log(r)"]
    assert "coordinates" not in pf.check(BY_HAND).to_document()


def test_chains_start_and_report_on_the_users_scale():
    options = {"eta": 0.02, "chains": 64, "steps": 2000, "thin": 50}
    run = pf.sample(FALLING, **options, start=[-3], ranges=[-20, 2])
    by_hand = pf.Problem(["u"], "exp(u) - 6*u", beta=1)
    assert abs(run.mean["x"] - pf.exact_law(by_hand, 0.02).expect("2 - exp(u)")) < 4 * run.stderr["x"]
    assert run.draws == pytest.approx(2 - np.exp(run.unconstrained_draws))
    (edges,), histogram = run.marginals["x"].edges, run.marginals["x"]
    assert edges[0] == pytest.approx(-20) and 1 < edges[-1] < 2
    assert np.cumsum(histogram.probabilities) == pytest.approx(stats.gamma(6).sf(2 - edges[1:]), abs=0.03)
    assert histogram.density * np.diff(edges) == pytest.approx(histogram.probabilities)
    for key, value in (("start", [2.0]), ("ranges", [2, 3])):
        with pytest.raises(pf.InputError, match=r"bounds,? x < 2"):
            pf.sample(FALLING, 0.02, **{key: value})


def test_debias_takes_draws_on_the_users_scale(rate):
    run = pf.sample(RATE, ETA, chains=64, steps=4000, thin=20)
    found = pf.debias(rate, {"r": run.draws[:, :, 0]}, "1/r", ETA)
    assert found.raw_mean == pytest.approx(np.mean(1 / run.draws))
    assert found.raw_mean == pytest.approx(pf.debias(rate, run, "1/r").raw_mean)
    assert abs(found.mean - 4 / 20) < found.total_error < 0.002
    with pytest.raises(pf.InputError, match=r"and not the log\(r\)"):
        pf.debias(rate, run.unconstrained_draws - 1.5, "r", ETA)


def test_the_transient_starts_on_the_users_scale():
    found = pf.transient(RATE, "r", [3.0], eta=ETA, steps=[0, 5], order=1)
    assert (found.start.tolist(), found.mean[0]) == ([3.0], pytest.approx(3))
    (exact,), _ = exact_means_from(BY_HAND, ETA, [np.log(3)], [5], "exp(u)")
    assert abs(found.mean[1] - exact) <= found.error[1] < 0.01
    assert "r = 3" in repr(found)


def test_a_steps_bias_is_that_of_the_exact_law_by_hand():
    biases, law = pf.step_bias(RATE, ETA).biases, pf.exact_law(BY_HAND, ETA)
    mean, ends = law.expect("exp(u)"), np.exp(law.interval("u"))
    expected = {
        "mean of r": (POSTERIOR.mean(), mean),
        "sd of r": (POSTERIOR.std(), np.sqrt(law.expect("exp(2*u)") - mean**2)),
        "2.5% of r": (POSTERIOR.ppf(0.025), ends[0]),
        "97.5% of r": (POSTERIOR.ppf(0.975), ends[1]),
    }
    for label, (unbiased, biased) in expected.items():
        assert biases[label].unbiased == pytest.approx(unbiased, rel=1e-5)
        assert abs(biases[label].bias - (biased - unbiased)) <= biases[label].error < 1e-3
    # The linearized chain has log r normal, with this variance. The curvature is 21/4, and the noise 3.5/2.
    variances = [(2 / 4 + eta * 1.75) / (5.25 * (2 - eta * 5.25)) for eta in (0, ETA)]
    before, after = (stats.lognorm(np.sqrt(each), scale=5.25) for each in variances)
    assert biases["mean of r"].lyapunov == pytest.approx(after.mean() - before.mean(), rel=1e-6)
    assert biases["sd of r"].lyapunov == pytest.approx((after.std() / before.std() - 1) * POSTERIOR.std())
    assert biases["97.5% of r"].lyapunov == pytest.approx(after.ppf(0.975) - before.ppf(0.975), rel=0.1)


def test_the_population_risk_has_no_jacobian_in_it():
    problem = pf.Problem(["r > 0"], log_likelihood="y*log(r) - r", data={"y": [4, 4]})
    found = pf.generalization_study(problem, sizes=[3, 6], eta=1e-3, order=0, datasets=10, chains=False)
    for size in found.results:
        shape, n = 4 * size.size + 1, size.size
        risk = shape / n - 4 * (special.digamma(shape) - np.log(n))
        assert size.suboptimality.mean[0] == pytest.approx(risk - (4 - 4 * np.log(4)), rel=1e-4)


def test_advice_is_refused_for_a_parameter_with_no_variance_and_the_remedies_work():
    loss = "2.5*log(x) + 2/x"  # an inverse gamma of shape 1.5
    with pytest.raises(pf.AccuracyError, match=r"standard deviation of x, whose tail.*lighter.*second bound"):
        pf.advise(pf.Problem(["x > 0"], loss, beta=1))
    for declared, prior in (("x > 0", " + x**2/200"), ("0 < x < 100", "")):
        assert pf.advise(pf.Problem([declared], loss + prior, beta=1)).limited_by == "sd of x"


@pytest.mark.parametrize(
    ("declared", "loss", "cause"),
    [("x > 0", "x + log(x)", r"as x → 0.*log\(x\)"), ("0 < x < 1", "log(1 - x)", r"as x → 1.*logit\(x\)")],
)
def test_an_improper_density_is_refused_at_its_bound(declared, loss, cause):
    with pytest.raises(pf.UnconfinedError, match=f"{cause}.*give x a proper prior"):
        pf.solve(pf.Problem([declared], loss, beta=1))
