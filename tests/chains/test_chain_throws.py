"""Chains are held against the long jumps that are too rare for them to meet."""

import re

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit

import poisson_fem as pf

# A logistic regression whose last row has high leverage. It acts only from x = −0.3 on, four deviations out.
SLOPES, COPIES = np.array([-0.31, 1.07, 0.38, 14.466]), np.array([41, 82, 82, 1])
ETA, RUN = 1.84, {"chains": 256, "steps": 4000}


def regression(x="x", others="0", names="x", **sampler):
    loss = f"softplus(p*{x}) + 0.00345*{x}**2/2 + {others}"
    return pf.Problem(list(names), loss, data={"p": SLOPES.repeat(COPIES)}, beta=206, batch_size=1, **sampler)


def stationary_moment(eta, power):
    """E (x + 3)^power, from the kernel's fixed vector on an even grid."""
    x = np.arange(-45, 8, 0.06)
    landings = x - eta * (SLOPES[:, None] * expit(SLOPES[:, None] * x) + 0.00345 * x)
    kernel = np.tensordot(COPIES, stats.norm.pdf(x, landings[:, :, None], np.sqrt(2 * eta / 206)), 1)
    masses = np.linalg.matrix_power(kernel / kernel.sum(axis=1, keepdims=True), 2**13)[-150]
    return masses @ (x + 3) ** power


def claimed_doubt(run):
    assert not run.mixed and "a chain is carried" in run.mixing_note
    return float(re.search(r"by (\S+) or more", run.mixing_note)[1])


def test_a_mean_that_unmet_throws_carry_has_no_standard_error():
    run = pf.sample(regression(), ETA, observe=["x", "(x + 3)**4"], **RUN)
    missing = stationary_moment(ETA, 4) - run.mean["(x + 3)**4"]
    assert missing > 10 * run.chain_means["(x + 3)**4"].std() / 16
    assert claimed_doubt(run) == pytest.approx(missing, rel=0.4) and run.stderr["(x + 3)**4"] == np.inf
    assert abs(run.mean["x"] + 3 - stationary_moment(ETA, 1)) < 4 * run.stderr["x"] < 0.02


def test_a_smaller_step_is_a_remedy():
    run = pf.sample(regression(), ETA / 3, observe="(x + 3)**4", **RUN)
    assert run.mixed
    assert abs(run.mean["(x + 3)**4"] - stationary_moment(ETA / 3, 4)) < 4 * run.stderr["(x + 3)**4"]


@pytest.mark.parametrize("sampler", [{}, {"reshuffle": True}, {"preconditioner": np.eye(6)}])
def test_throws_are_found_along_a_direction_that_is_no_axis(sampler):
    """The other five directions are Gaussian, and do not feel the batches."""
    x, names = "((a + b + c + d + e + f)/sqrt(6))", "abcdef"
    others = f"0.05*({' + '.join(f'{name}**2' for name in names)} - {x}**2)"
    run = pf.sample(regression(x, others, names, **sampler), ETA, observe=f"({x} + 3)**4", **RUN)
    doubt, missing = claimed_doubt(run), stationary_moment(ETA, 4) - run.mean[f"({x} + 3)**4"]
    assert missing / 4 < doubt < 2 * missing


SHELF = "-logaddexp(-(x/46)**2/2 - 33.5, -x**2/2)"


@pytest.mark.parametrize(("names", "others"), [("x", "0"), ("xyw", "y**2/8 + logcosh(w)/2")])
def test_a_shelf_that_only_a_long_step_reaches_is_not_left_out(names, others):
    """ρ gives it 1e-13. The exact law's second moment is 2.5% above the narrow component's 1/(1 − η/2)."""
    missing = pf.exact_law(pf.Problem(["x"], SHELF, beta=1), 1.3).expect("x**2") - 1 / (1 - 1.3 / 2)
    problem = pf.Problem(list(names), f"{SHELF} + {others}", beta=1)
    runs = [pf.sample(problem, 1.3, observe="x**2", seed=seed, **RUN) for seed in range(4)]
    assert all(run.stderr["x**2"] == np.inf for run in runs)
    unmet = [claimed_doubt(run) for run in runs if "heavy tail" not in run.mixing_note]
    assert missing / 4 < np.median(unmet) < 2 * missing
    remedied = pf.sample(problem, 0.8, observe="x**2", **RUN)
    assert abs(remedied.mean["x**2"] - 1 / (1 - 0.8 / 2)) < 4 * remedied.stderr["x**2"] < 0.02


def test_chains_that_would_diverge_are_no_part_of_the_law():
    """From x = 6.3 on, each step overshoots further. The exact law is that of the chains that stay."""
    problem = pf.Problem(["x"], "x**4/4", beta=1)
    run = pf.sample(problem, 0.05, observe="x**4", **RUN)
    assert run.mixed
    assert abs(run.mean["x**4"] - pf.exact_law(problem, 0.05).expect("x**4")) < 4 * run.stderr["x**4"]
