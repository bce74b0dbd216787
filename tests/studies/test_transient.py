"""The transient against the Ornstein–Uhlenbeck closed form, the exact k-step law, and chains."""

import pickle
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import poisson_fem as pf
from poisson_fem.chains.sample import ensemble_for
from poisson_fem.solvers.transient.terms import transient_terms
from poisson_fem.studies.transient.transient import _within_reach
from poisson_fem.testing import assert_rate
from poisson_fem.validation.k_step_law import exact_means_from
from tests.cli.running import EXAMPLES, run

WELLS = "(x**2 - 1)**2/4 + z*x + z*x**2/4"
TILTS = {"z": [-0.5, 0.1, 0.7]}


def gaussian_square(eta, time, start, curvature, beta, noise=0.0):
    """E X_k² for X' = (1 − ηa) X + noise, as an analytic function of η at a fixed t = kη."""
    variance = (2 / beta + eta * noise) / (curvature * (2 - eta * curvature))
    return variance + (start**2 - variance) * np.exp(2 * time / eta * np.log(1 - eta * curvature))


def gaussian_terms(order, time, start, curvature, beta, noise=0.0):
    """Its Taylor coefficients in η, by Cauchy's integral."""
    circle = 0.2 / curvature * np.exp(2j * np.pi * np.arange(64) / 64)
    values = gaussian_square(circle, time, start, curvature, beta, noise)
    return np.array([np.mean(values / circle**m).real for m in range(order + 1)])


@settings(max_examples=12, deadline=None, derandomize=True)
@given(
    level=st.sampled_from([0.0, 2.0, 30.0, 300.0]),
    curvature=st.floats(0.01, 100),
    beta=st.floats(0.1, 1e4),
    first=st.integers(1, 30),
)
def test_terms_of_a_noisy_gaussian_are_within_their_bars(level, curvature, beta, first):
    spread = np.sqrt(curvature**2 / (beta * curvature))
    problem = pf.Problem(
        ["x"], f"{curvature}*x**2/2 + z*x", data={"z": [-spread, spread]}, beta=beta, batch_size=1
    )
    start, eta = np.sqrt(2 * level / (beta * curvature)), 0.03 / curvature
    result = pf.transient(problem, "x**2", start=[start], eta=eta, steps=[first, 200, 10**15], order=3)
    case = start, curvature, beta, spread**2
    exact = np.array([gaussian_terms(3, time, *case) for time in result.times]).T
    sizes = (1 + 2 * level) / (beta * curvature) * curvature ** np.arange(4)[:, None]
    assert (abs(result.terms - exact) <= result.term_errors + 1e-12 * sizes).all()
    assert (result.term_errors < 1e-5 * sizes).all()
    assert (abs(result.mean - gaussian_square(eta, result.times, *case)) <= result.error).all()
    assert abs(result.mean[-1] - result.limit) <= result.solver_error[-1] + 1e-9 * sizes[0]


def test_steps_keep_their_order_and_zero_is_the_start():
    problem = pf.Problem(["x"], "x**2/2", beta=2)
    result = pf.transient(problem, "x**2", start=[1.5], eta=0.05, steps=[100, 0, 10, 100], order=2)
    assert result.mean[1] == 2.25 and result.error[1] == 0
    assert result.mean == pytest.approx(gaussian_square(0.05, result.times, 1.5, 1, 2), abs=3e-5)
    assert result.error.max() < 2e-4
    assert pf.transient(problem, "3", start=1.0, eta=0.05, steps=7).mean == pytest.approx([3], abs=1e-14)


def k_step_errors(problem, observable, start, time, etas, order):
    terms = pf.transient(problem, observable, start, etas[0], [round(time / etas[0])], order).terms[:, 0]
    exact = [exact_means_from(problem, eta, start, [round(time / eta)], observable)[0][0] for eta in etas]
    return abs(np.cumsum(terms * etas[:, None] ** np.arange(order + 1), axis=1).T - exact)


@pytest.mark.parametrize(
    ("chain", "rates", "finest"),
    [
        ({}, [1, 2, 3, 4], 1e-8),
        ({"batch_size": 1}, [1, 2, 3, 4], 1e-8),
        ({"batch_size": 2, "replace": False}, [1, 2, 3, 4], 1e-8),
        ({"scheme": "implicit-euler"}, [1, 2, 3, 4], 1e-8),
        ({"scheme": "heun"}, [2, 2, 3, 4], 1e-8),  # of weak order two, so v_1 = 0
    ],
)
def test_rates_against_the_exact_k_step_law(chain, rates, finest):
    problem = pf.Problem(["x"], WELLS, data=TILTS, beta=4, **chain)
    etas = np.array([0.02, 0.01, 0.005])
    errors = k_step_errors(problem, "x**2", [1.3], 0.8, etas, 3)
    for n, rate in enumerate(rates):
        assert_rate(etas, errors[n], rate, tolerance=0.15, finest=finest if n == 3 else np.inf)


def test_rates_in_two_dimensions():
    loss = "x**2/2 + x**4/20 + (y - x/2)**2/2 + z*x*y/2"
    problem = pf.Problem(["x", "y"], loss, data=TILTS, beta=2, batch_size=1)
    etas = np.array([0.05, 0.025])
    for n, errors in enumerate(k_step_errors(problem, "x*y", [1.0, -0.5], 0.2, etas, 2)):
        assert_rate(etas, errors, n + 1, finest=2e-6 if n == 2 else np.inf)


def test_three_dimensions_against_the_closed_form():
    problem = pf.Problem(["x", "y", "w"], "(x**2 + 2*y**2 + 3*w**2)/2", beta=2)
    start, phi = np.array([1.0, -0.5, 0.3]), problem.observable("x**2 + y**2 + w**2")
    terms = transient_terms(problem, phi, start, np.array([0.5]), 1, 1e-2)
    exact = sum(gaussian_terms(1, 0.5, x, a, 2) for x, a in zip(start, [1, 2, 3], strict=True))
    assert (abs(terms.values[:, 0] - exact) <= terms.errors[:, 0]).all()
    assert terms.errors.max() < 1e-2


@pytest.mark.parametrize(
    ("loss", "beta", "start", "eta", "steps", "largest"),
    [
        ("x**4/4 + x**2/2", 4, 3.0, 0.001, [1, 10], 1e-5),  # βF is 99, and the mesh too coarse for such times
        ("sqrt(1 + x**2)", 4, 30.0, 0.1, [10, 290, 400], 1e-3),  # a long ride down a straight slope
        ("(x**2 - 1)**2/4 + x/100", 30, 1.0, 0.05, [10, 10**4, 10**5], 1e-3),  # behind a barrier
        ("(x**2 - 1)**2/4 + x/3", 40, 0.8, 0.05, [10, 300], 1e-3),  # in a well that has no mass
    ],
)
def test_hard_starts_against_the_exact_k_step_law(loss, beta, start, eta, steps, largest):
    problem = pf.Problem(["x"], loss, beta=beta)
    result = pf.transient(problem, "x", start=[start], eta=eta, steps=steps)
    exact, errors = exact_means_from(problem, eta, [start], steps, "x")
    assert (abs(result.mean - exact) <= result.error + errors).all()
    assert result.error.max() < largest


def test_bars_hold_where_two_degrees_agree_by_luck():
    loss = "-logaddexp(-(x - 1 - z)**2, -2*(x + 1)**2)"
    problem = pf.Problem(["x"], loss, data={"z": [-0.6, 0.1, 0.7]}, beta=10, scheme="heun")
    result = pf.transient(problem, "x", [-0.8], 0.086, [1, 3, 10, 30, 100, 1000, 10**6])
    finer = transient_terms(problem, result.observable, result.start, result.times, 2, 1e-8)
    assert (abs(result.terms - finer.values) <= result.term_errors).all()
    stationary = pf.solve(problem, 2, tol=1e-9).coefficients("x")
    assert (abs(result.terms[:, -1] - stationary) <= result.term_errors[:, -1]).all()


def test_a_deep_well_empties_at_the_rate_of_the_spectral_gap():
    problem = pf.Problem(["x"], "(x**2 - 1)**2/4", beta=120)
    steps = np.array([10**4, 10**14, 3 * 10**14])
    result = pf.transient(problem, "x", start=[1.0], eta=0.05, steps=steps, order=1)
    # Kramers' rate for the barrier of 30, which is right to O(1/30).
    assert result.decay_rate == pytest.approx(np.sqrt(2) / np.pi * np.exp(-30), rel=0.03)
    diffusion = result.terms[0]
    assert diffusion == pytest.approx(diffusion[0] * np.exp(-result.spectral_gap * result.times), rel=1e-5)


def test_decay_rate_is_that_of_the_slowest_mode_that_is_excited():
    problem = pf.Problem(["x"], "3*x**2/2", beta=2)
    odd, even = (pf.transient(problem, phi, start=[1.0], eta=0.01, steps=[5]) for phi in ("x", "x**2"))
    assert (odd.spectral_gap, odd.decay_rate, even.decay_rate) == pytest.approx((3, 3, 6), rel=1e-2)


def test_chains_follow_the_series_and_not_the_diffusion():
    problem = pf.Problem(["x"], WELLS, data=TILTS, beta=4, batch_size=1)
    result = pf.transient(problem, "x**2", start=[1.6], eta=0.05, steps=[3, 20, 100])
    chains = ensemble_for(problem, 0.05, np.full((200_000, 1), 1.6), 0, [problem.observable("x**2")])
    squares = chains.advance(np.diff([0, 3, 20, 100])).snapshots[1:, -1]
    means, errors = squares.mean(axis=1), squares.std(axis=1, ddof=1) / np.sqrt(200_000)
    assert (abs(means - result.mean) < 4 * errors).all()
    assert abs(means - result.terms[0])[0] > 10 * errors[0]


@pytest.mark.parametrize(
    ("changes", "kind", "field"),
    [
        ({"start": [1.0, 2.0]}, pf.InputError, "start"),
        ({"start": [np.nan]}, pf.InputError, "start"),
        ({"start": [50.0], "eta": 1e-6}, pf.LimitError, "start"),
        ({"start": [3.0]}, pf.AccuracyError, "eta"),
        ({"eta": 2.5}, pf.StabilityError, "eta"),
        ({"eta": -1}, pf.InputError, "eta"),
        ({"steps": []}, pf.InputError, "steps"),
        ({"steps": [1.5]}, pf.InputError, "steps"),
        ({"steps": "10"}, pf.InputError, "steps"),
        ({"steps": range(10**6)}, pf.LimitError, "steps"),
        ({"order": 9}, pf.LimitError, "order"),
        ({"observable": "log(x)"}, pf.InputError, "observable"),
    ],
)
def test_refusals(changes, kind, field):
    arguments = {"observable": "x", "start": [1.0], "eta": 0.05, "steps": [10]} | changes
    with pytest.raises(kind) as refusal:
        pf.transient(pf.Problem(["x"], "x**4/4 + x**2/2", beta=2), **arguments)
    assert refusal.value.field == field


def test_command_line_and_page(tmp_path):
    path, page = EXAMPLES / "double_well.toml", tmp_path / "page.html"
    outcome = run(
        "transient", path, "--start", "1", "--eta", "0.05", "--steps", "0,40", "--json", "--report", page
    )
    result = pickle.loads(pickle.dumps(pf.transient(pf.Problem.from_file(path), "x", [1.0], 0.05, [0, 40])))
    assert outcome.document["mean"] == pytest.approx(result.mean, rel=1e-12)
    assert "spectral gap" in repr(result) and "data:image" in page.read_text()


def test_the_bars_hold_on_ripples_whose_third_term_vanishes():
    """Against the exact k-step law. The series diverges from η = 2π/20²."""
    problem = pf.Problem(["x"], "x**2/2 + cos(20*x)/100", beta=1)
    found = pf.transient(problem, "x**2", start=[0.3], eta=0.01, steps=[1, 5, 300], order=2)
    exact, _ = exact_means_from(problem, 0.01, start=[0.3], steps=[1, 5, 300], observable="x**2")
    assert (abs(found.mean - exact) <= found.error).all()
    with pytest.raises(pf.AccuracyError, match="finest features"):
        pf.transient(problem, "x**2", start=[0.3], eta=0.03, steps=[1], order=2)


MIXTURE = pf.Problem(
    ["x"],
    "-logaddexp(0.407 - ((x - p - 2.392)/0.578)**2/2, -(x - p + 2.392)**2/2)",
    data={"p": [0.12, 0.25, 0.56, -0.12, -0.21, 0.13, -0.31]},
    beta=1.56,
)
RIPPLED = pf.Problem(
    ["x"],
    "(x - p)**2/2 + 0.385*cos(4.247*x + q)",
    data={"p": [0.2, 1.49, 0.86, 0.85, -0.48], "q": [1.209, 1.799, 1.139, 1.609, 2.359]},
    beta=3.336,
    batch_size=1,
)


@pytest.mark.parametrize(
    ("problem", "phi", "start", "eta", "steps", "order"),
    [
        (MIXTURE, "cos(0.6*x + 0.4862)", [-4.6565], 0.06662, [1, 2, 7, 30], 1),
        (RIPPLED, "exp(2.79*(x - 0.517)/0.48)", [2.1319], 0.01674, [1, 4, 13, 55], 3),
    ],
    ids=["another well", "the far tail"],
)
def test_cells_that_the_diffusion_reaches_late_are_refined(problem, phi, start, eta, steps, order):
    """Against the dense kernel."""
    result = pf.transient(problem, phi, start, eta, steps, order, tol=1e-6)
    assert (abs(result.mean - exact_means_from(problem, eta, start, steps, phi)[0]) <= result.error).all()
    assert result.solver_error.max() < 1e-5


def test_by_default_a_term_that_rounding_limits_need_only_be_right_in_the_sum():
    """Against the dense kernel of the same loss about zero."""
    far, near = (pf.Problem(["x"], f"(x - {at})**2/2 + (x - {at})**4/4", beta=1) for at in (1e8, 0))
    request = far, "(x - 1e8)**2", [1e8 + 1], 0.01, [1, 4, 55], 4
    with pytest.raises(pf.AccuracyError, match="cannot be met for v_4"):
        pf.transient(*request, tol=1e-6)
    result, exact = pf.transient(*request), exact_means_from(near, 0.01, [1.0], [1, 4, 55], "x**2")[0]
    assert (abs(result.mean - exact) <= result.error).all()
    assert result.tol == 1e-6 and result.solver_error.max() < 1e-6


def test_a_default_tol_that_is_out_of_reach_rises_to_a_hundredth_at_most():
    def terms(floor, tol, eta=None):
        if tol < floor:
            raise pf.AccuracyError("Out of reach.", "tol")
        return "terms"

    assert _within_reach(partial(terms, 3e-5), 1e-6, 0.1) == ("terms", 1e-4)
    with pytest.raises(pf.AccuracyError, match="Out of reach"):
        _within_reach(partial(terms, 0.02), 1e-6, 0.1)
