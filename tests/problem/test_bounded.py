"""Bounded parameters in the loss: the Jacobian, stable forms far out, and points on the user's scale."""

import json
import pickle

import numpy as np
import pytest
from scipy import stats

import poisson_fem as pf
from poisson_fem.problem.bounds.shapes import log_scales
from sgld_kernels.expression import graph

BOUNDS = ["x > 0", "x > -2.5", "x < 0", "x < 3", "0 < x < 1", "-1 < x < 1", "2 < x < 3", "0.1 < x < 7"]
U = np.linspace(-3, 3, 7)[:, None]


@pytest.mark.parametrize("declared", BOUNDS)
def test_the_maps_agree_with_each_other_and_with_their_labels(declared):
    problem = pf.Problem([declared], "x**2", beta=3)
    space, x = problem.parameter_space, problem.parameter_space.constrain(U)
    assert problem.points(x) == pytest.approx(U, abs=1e-13)
    assert problem.observable("x").on_columns(U) == pytest.approx(x[:, 0], rel=1e-15, abs=1e-15)
    assert problem.observable(space.labels[0]).on_columns(U) == pytest.approx(U[:, 0], abs=1e-13)
    differences = (space.constrain(U + 1e-6) - space.constrain(U - 1e-6)) / 2e-6
    assert space.slopes(U) == pytest.approx(differences, rel=1e-7)
    assert 3 * problem.mean_loss(U) == pytest.approx((3 * x**2 - np.log(abs(differences)))[:, 0], abs=1e-7)


def test_the_jacobian_follows_beta_and_the_table():
    first = pf.Problem(["r > 0"], log_likelihood="y*log(r) - r", data={"y": [1, 2]})
    hot, longer = first.changed(beta=0.5), first.with_table({"y": [3, 0, 4]})
    stored = pf.Problem.from_document(json.loads(json.dumps(hot.to_document())))
    cases = [
        (first, 4, 2),
        (hot, 1.75, 0.5),
        (stored, 1.75, 0.5),
        (longer, 8, 3),
        (hot.changed(beta=2), 4, 2),
    ]
    for problem, shape, rate in cases:
        of_log = stats.loggamma(shape, loc=-np.log(rate)).logpdf(U[:, 0])
        assert np.ptp(problem.beta * problem.mean_loss(U) + of_log) < 1e-12


@pytest.mark.parametrize(
    ("declared", "formula", "by_hand"),
    [
        ("x > 0", "log(x) + 1/x**2", lambda u: u + np.exp(-2 * u)),
        ("x > 1.1", "log(x - 1.1)", lambda u: u),
        ("x < 3", "log(3 - x)", lambda u: u),
        ("0 < x < 1", "log(x) - log(1 - x)", lambda u: u),
        ("0 < x < 1", "log1p(-x)", lambda u: -np.logaddexp(0, u)),
        ("0.1 < x < 7", "log((x - 0.1)/(7 - x))", lambda u: u),
        ("-1 < x < 1", "atanh(x)", lambda u: u / 2),
        ("-1 < x < 1", "log(1 - x**2)", lambda u: np.log(4) - np.logaddexp(0, u) - np.logaddexp(0, -u)),
        ("0 < x < 1", "log(1 - x**2)", lambda u: np.logaddexp(0, u + np.log(2)) - 2 * np.logaddexp(0, u)),
    ],
)
def test_formulas_keep_their_digits_next_to_a_bound(declared, formula, by_hand):
    u = np.array([-300.0, -50, 0.3, 50, 800])
    phi = pf.Problem([declared], "x", beta=1).observable(formula)
    assert phi.on_columns(u[:, None]) == pytest.approx(by_hand(u), rel=1e-13, abs=1e-15)


def test_a_positive_scale_is_a_log_scale_written_by_hand():
    bounded = pf.Problem(["m", "s > 0"], "log(s) + (y - m)**2/(2*s**2)", data={"y": [1, 2]}, beta=2)
    by_hand = pf.Problem(["m", "u"], "u + (y - m)**2/(2*exp(2*u))", data={"y": [1, 2]}, beta=2)
    assert bounded.stated_root is by_hand.root
    assert log_scales(bounded) == [1]


def test_a_function_gets_the_users_scale():
    problem = pf.Problem(["s > 0"], lambda x: x[0] - np.log(x[0]), beta=2)
    assert problem.root is pf.Problem(["s > 0"], "s - log(s)", beta=2).root
    assert problem.sources == {"loss": "s - log(s)"}
    assert problem.observable(lambda x: np.log(x[0])).root is graph.parameter(0)


def test_given_points_are_on_the_users_scale_and_survive_a_document():
    keys = {"log_likelihood": "y*log(r) - r", "data": {"y": [1, 2, 6]}, "batch_size": 1}
    given = pf.Problem(["r > 0"], **keys, start=[0.3], control_variates=[2.7])
    found = given.changed(control_variates=True)
    assert given.sampler.control_point == pytest.approx(np.log([2.7]))
    assert given.chain_starts == pytest.approx(np.log([[0.3]]))
    assert found.control_point == pytest.approx([10 / 3])  # the mode of log(r)'s density
    for problem in (given, found):
        again = pickle.loads(pickle.dumps(problem))
        assert again.to_document() == problem.to_document()
        assert again.sampled_root is problem.sampled_root
        assert again.start.tolist() == [[0.3]]
    for key in ("start", "control_variates"):
        with pytest.raises(pf.InputError, match="within the bounds r > 0, but point 1 has r = 0") as refusal:
            given.changed(**{key: [0.0]})
        assert refusal.value.field == key


def test_messages_speak_on_the_users_scale():
    space = pf.Problem(["m", "s > 0", "0 < p < 1"], "m", beta=1).parameter_space
    assert space.describe(np.array([1, np.log(2), 0])) == "m = 1, s = 2, p = 0.5"
    assert space.describe(np.array([1, 800, 30])) == "m = 1, log(s) = 800, logit(p) = 30"
    headings = [space.heading(np.array(each)) for each in ([0, -1, 0], [0, 1, 0], [0, 0, 1], [1, 1, 0])]
    assert headings == ["as s → 0", "as s → +∞", "as p → 1", "in the direction (m, log(s)) = (1, 1)"]
