import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import poisson_fem as pf
from poisson_fem.studies.advice.conventions import CONVENTIONS, eta_from, library_steps

DATA = {"z": [0.3, -1.0, 2.0, 0.5, 1.1]}
POSTERIOR = pf.Problem(["x"], log_likelihood="-(x - z)**2/2", log_prior="-x**2/8", data=DATA)
LOSS = pf.Problem(["x"], loss="(x - z)**2/2 + x**4", data=DATA, beta=7)
BARE = pf.Problem(["x"], loss="x**4", beta=3)


def test_the_table_for_a_posterior():
    steps = library_steps(POSTERIOR, 0.1)
    found = {units: (each.step, each.temperature) for units, each in steps.items()}
    assert found == {
        "blackjax": (0.02, 1),
        "sgmcmcjax": (0.02, None),
        "welling-teh": (0.04, None),
        "posteriors": (0.1, 0.2),
    }


@pytest.mark.parametrize("problem", [POSTERIOR, POSTERIOR.changed(beta=2.5), LOSS, BARE])
@given(eta=st.floats(1e-9, 10))
def test_each_library_has_our_drift_and_noise(problem, eta):
    """From each one's own update: the factor of ∇ℓ, and the variance of the noise."""
    for units, each in library_steps(problem, eta).items():
        if units == "welling-teh":
            drift, variance = each.step / 2, each.step
        else:
            drift, variance = each.step, 2 * each.step * (each.temperature or 1)
        assert (drift * each.scale, variance) == pytest.approx((eta, 2 * eta / problem.beta), rel=1e-12)
        assert eta_from(problem, each.step, units, each.temperature) == pytest.approx(eta, rel=1e-12)


def test_blackjax_itself_takes_our_step():
    jax, blackjax = pytest.importorskip("jax"), pytest.importorskip("blackjax")
    problem, key, x = POSTERIOR.changed(beta=2.5), jax.random.key(0), jax.numpy.array([0.7])
    setting = library_steps(problem, 0.1)["blackjax"]
    gradient = blackjax.sgmcmc.gradients.grad_estimator(
        lambda x: -(x[0] ** 2) / 8, lambda x, z: -((x[0] - z) ** 2) / 2, problem.rows
    )
    moved = blackjax.sgld(gradient).step(key, x, np.array(DATA["z"]), setting.step, setting.temperature)
    noise = blackjax.util.generate_gaussian_noise(key, x)
    ours = x - 0.1 * problem.mean_gradient([0.7])[0] + np.sqrt(2 * 0.1 / 2.5) * noise
    assert np.asarray(moved) == pytest.approx(np.asarray(ours), rel=1e-5)


def test_a_loss_may_be_given_to_a_library_at_any_scale():
    assert eta_from(LOSS, 0.01, "BlackJAX", temperature=1) == pytest.approx(0.07)
    assert eta_from(POSTERIOR, 0.01, "posteriors", temperature=1) == pytest.approx(0.05)


@pytest.mark.parametrize(
    ("arguments", "field", "words"),
    [
        ((POSTERIOR, 0.01, "blackjack"), "units", "Did you mean 'blackjax'"),
        ((POSTERIOR, -1.0, "blackjax"), "step", "above zero"),
        ((POSTERIOR, 0.01, "blackjax", 0.5), "temperature", "β = 10"),
        ((POSTERIOR, 0.01, "sgmcmcjax", 1.0), "temperature", "no temperature"),
        ((LOSS, 0.01, "blackjax"), "temperature", "how its log density is scaled"),
        ((BARE.changed(scheme="heun"), 0.01, "welling-teh"), "units", "Euler steps"),
        ((None, 0.01), "problem", "must be a Problem"),
    ],
)
def test_an_ambiguous_or_wrong_step_is_refused(arguments, field, words):
    with pytest.raises(pf.InputError, match=words) as refusal:
        eta_from(*arguments)
    assert refusal.value.field == field


def test_other_schemes_have_no_counterpart():
    assert library_steps(BARE.changed(scheme="heun"), 0.1) == {}


def test_the_tasks_offer_every_convention():
    from poisson_fem.options import UNITS

    assert UNITS.kind == ("eta", *CONVENTIONS)
