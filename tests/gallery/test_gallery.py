"""A slice of the gallery, and the trial's own teeth."""

import numpy as np
import pytest

import poisson_fem as pf
from tests.gallery import draws
from tests.gallery.judges import CALLS, trial
from tests.gallery.ledger import Bar, Ledger
from tests.gallery.trial import main, median_slack

SEED = 0
# By index, the calls that run on it.
SLICE = {
    0: "coefficients solve_poisson",
    1: "coefficients density quantile step_bias exact_law",
    2: "coefficients",
    3: "coefficients density spectral_gap transient",
    4: "coefficients",
    5: "coefficients density advise sample",
    6: "coefficients density",
    7: "coefficients density quantile",
    8: "coefficients density",
    9: "coefficients spectral_gap",
    10: "coefficients",
    12: "coefficients solve_poisson",
    19: "coefficients density",
    34: "coefficients spectral_gap solve_poisson",
    46: "coefficients density",
    57: "coefficients",
    72: "coefficients",
    96: "coefficients",
    423: "coefficients",
}


def test_the_slice_has_every_family_and_call():
    assert {draws.family_of(index) for index in SLICE} == set(draws.SHARES)
    assert {call for calls in SLICE.values() for call in calls.split()} == set(CALLS)


def test_no_true_error_exceeds_its_bar_and_the_bars_are_tight():
    ledgers = [trial(SEED, index, calls.split()) for index, calls in SLICE.items()]
    assert [(ledger.index, fault) for ledger in ledgers for fault in ledger.faults] == []
    for kind in ("error_estimate", "coefficient_errors", "expect_error", "truncation_error"):
        assert median_slack([bar for ledger in ledgers for bar in ledger.bars if bar.kind == kind]) < 100


def test_every_stretch_of_the_gallery_holds_each_familys_share():
    for size in (30, 50, 170, draws.SIZE):
        families = [draws.family_of(index) for index in range(size)]
        assert all(
            abs(families.count(name) - share * size / 100) < 1.5 for name, share in draws.SHARES.items()
        )


def test_a_seed_has_losses_of_its_own():
    first, again, other = (draws.case(seed, 3).formulas for seed in (1, 1, 2))
    assert first == again != other


def test_only_an_infinite_bar_covers_an_infinite_moment():
    assert not Bar("", "", 1.0, 1e300, np.inf, 0.0, 1.0).holds
    assert Bar("", "", 1.0, np.inf, np.inf, 0.0, 1.0).holds
    assert not Bar("", "", np.nan, 1.0, 1.0, 0.0, 1.0).holds


def _wrong(*arguments, solve=pf.solve):
    """The solution for a β that is off by 1e-4."""
    problem, order = arguments
    return solve(problem.changed(beta=problem.beta * (1 + 1e-4)), order)


def _raising(error):
    def solve(*_):
        raise error

    return solve


@pytest.mark.parametrize(
    ("solve", "verdict"),
    [
        (_wrong, "exceeded: "),
        (_raising(pf.LossError("No.")), "refused: "),
        (_raising(KeyError()), "crashed: "),
    ],
)
def test_a_planted_fault_fails_the_trial(monkeypatch, capsys, solve, verdict):
    arguments = ["--family", "regression", "--size", "1", "--calls", "coefficients"]
    assert main(arguments) == 0
    monkeypatch.setattr(pf, "solve", solve)
    assert main(arguments) == 1
    printed = capsys.readouterr().out
    assert verdict in printed and f"--only {draws.SCHEDULE.index('regression')}" in printed


@pytest.mark.parametrize(
    ("seed", "index", "call"), [(1, 20, "coefficients"), (1, 18, "solve_poisson"), (49, 174, "exact_law")]
)
def test_an_observable_that_outgrows_the_first_domain_is_answered(seed, index, call):
    assert trial(seed, index, [call]).faults == []


def test_a_term_that_overflows_far_out_is_no_heavy_tail():
    """A negative binomial's loss is −∞ at one probe, just before it is undefined."""
    ledger = trial(74, 722, ["exact_law"])
    assert ledger.faults == [] and len(ledger.bars) > 5


def test_a_bar_that_seems_exceeded_is_judged_on_finer_lattices(monkeypatch):
    """At this spike the first two lattices share an error of 5e-6, far above that of the planted step."""
    exact_law = pf.exact_law
    monkeypatch.setattr(pf, "exact_law", lambda problem, eta: exact_law(problem, eta * (1 + 1e-8)))
    square = trial(49, 108, ["exact_law"]).bars[1]
    assert square.truth == pytest.approx(1.88634605383, abs=5e-11)  # the flux balance's, at the true step
    assert not square.holds


def test_the_second_answer_follows_the_noise_far_into_its_tail():
    """The value is from power iteration on a uniform grid, with the whole Gaussian kernel."""
    bars = trial(73, 48, ["exact_law"]).bars
    (exponential,) = (bar for bar in bars if bar.what.startswith("exponential"))
    assert exponential.truth == pytest.approx(3.30511359788775e22, rel=1e-12) and exponential.holds


def test_the_second_answer_resolves_where_rare_jumps_land():
    """A rare row's jumps alias the cosine. The value is from power iteration on a uniform grid over ±500."""
    ledger = trial(75, 25, ["exact_law"])
    (cosine,) = (bar for bar in ledger.bars if bar.what.startswith("cosine"))
    assert [cosine.value, cosine.truth] == pytest.approx([0.1627385] * 2, abs=2e-7) and ledger.faults == []


def test_an_answer_that_finer_lattices_refute_is_listed():
    exceeded = Bar("", "", 1.0, 0.1, 2.0, 0.5, 1.0)
    ledger, second = Ledger(0, bars=[exceeded]), exceeded._replace(truth=1.0, doubt=0.6)
    ledger.sharpen([second])
    assert ledger.bars == [second] and ledger.unsettled == [exceeded]


def test_a_rougher_answer_clears_no_bar():
    exceeded = Bar("", "", 1.0, 0.1, 2.0, 0.5, 1.0)
    ledger = Ledger(0, bars=[exceeded])
    ledger.sharpen([exceeded._replace(doubt=5.0)])
    assert ledger.bars == [exceeded]
