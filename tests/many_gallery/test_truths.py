"""The truths against each other, and the judge on a problem small enough for the mesh."""

import dataclasses

import numpy as np
import pytest
from scipy.integrate import quad
from scipy.special import ndtri

import poisson_fem as pf
from tests.many_gallery import draws, linear, models, runs, trial
from tests.many_gallery.case import noise_share
from tests.many_gallery.hmc import Hamiltonian
from tests.many_gallery.judge import Verdict, judge
from tests.many_gallery.line import Line, quantiles


def mild(family, d, is_wanted=lambda case: True):
    """A case whose chains mix fast."""
    cases = (draws.drawn(family, np.random.default_rng(seed), d) for seed in range(1000))
    return next(case for case in cases if case.condition < 8 and is_wanted(case))


@pytest.mark.parametrize(
    ("family", "key", "value"),
    [
        ("A-linear", "replace", False),
        ("A-effects", "scheme", "heun"),
        ("B-aligned", "replace", False),
        ("B-turned", "replace", True),
    ],
)
def test_calculated_laws_match_chains(family, key, value):
    case = mild(family, 4, lambda case: case.arguments.get(key) == value)
    points = pf.sample(pf.Problem(**case.arguments), case.eta, chains=256, steps=10_000, thin=20).draws
    rows = {label: (gibbs.value, gibbs.value + bias.value) for label, (gibbs, bias) in case.biases().items()}
    scores = []
    for label, both in rows.items():
        kind, _, name = label.split()
        own, mean = points[..., int(name[1:]) - 1], rows[f"mean of {name}"][1]
        if kind == "mean":
            misses = [own - each for each in both]
        elif kind == "sd":
            misses = [(own - mean) ** 2 - each**2 for each in both]
        else:
            misses = [(own < each) - float(kind[:-1]) / 100 for each in both]
        scores.append([16 * abs(each.mean()) / each.mean(axis=1).std() for each in misses])
    against_gibbs, against_chain = np.max(scores, axis=0)
    assert against_chain < 4 < against_gibbs


def test_a_line_matches_the_moment_equations():
    """Two rows (x, y) = (1, 0) and (2, 3), one to a batch, and the prior u²/2."""
    x, y, h = np.array([1.0, 2.0]), np.array([0.0, 3.0]), 0.03
    chain = linear.LinearChain(x[:, None], y, np.eye(1), 1.0, "euler")
    line = Line(lambda u: 2 * x[:, None] * (np.outer(x, u) - y[:, None]) + u, np.full(2, 0.5))
    laws = line.laws(0.0)[-1], line.laws(h)[-1]
    variances = np.concatenate([law.masses @ (law.nodes - chain.mean) ** 2 for law in laws])
    assert variances == pytest.approx(np.ravel([*chain.series(), chain.gibbs + chain.excess(h)]), rel=1e-7)


def test_a_line_matches_quadrature_and_sums_have_gaussian_quantiles():
    law = Line(lambda u: u[None] ** 3 + u - 1, np.ones(1)).laws(0.0)[-1]
    mass, first = (quad(lambda u, k=k: u**k * np.exp(u - u**2 / 2 - u**4 / 4), -9, 9)[0] for k in (0, 1))
    assert law.masses[0] @ law.nodes == pytest.approx(first / mass, abs=1e-10)
    law = Line(lambda u: u[None] - 1, np.ones(1)).laws(0.4)[-1]  # its variance is 1/(1 − 0.4/2)
    assert quantiles([law, law], [3, -4], [0.025]) == pytest.approx([-1 + 5 * ndtri(0.025) / 0.8**0.5])


@pytest.mark.parametrize("response", ["LOGISTIC", "PROBIT", "POISSON", "NORMAL", "STUDENT"])
def test_gradients_are_those_of_the_formulas(response):
    rng = np.random.default_rng(0)
    model, points = models.nested(rng, 7, getattr(models, response)), rng.normal(0, 0.3, (3, 7))
    problem = pf.Problem(**model.arguments)
    assert np.diff(model.potential(points)) == pytest.approx(
        problem.beta * np.diff(problem.mean_loss(points))
    )
    assert model.gradient(points) == pytest.approx(problem.beta * problem.mean_gradient(points))


@pytest.mark.parametrize("replace", [True, False])
def test_runs_match_the_moment_equations(replace):
    rng, rows, eta, settings = np.random.default_rng(1), 12, 0.15, {"batch_size": 6, "replace": replace}
    design, y = rng.normal(size=(rows, 4)), rng.normal(size=rows)
    known_sigma = models.Response("-(y - {t})**2/2", lambda t, y: (t - y) ** 2 / 2, np.subtract, None)
    model = models.Model(known_sigma, design, y, np.ones(4))
    pilot = Hamiltonian(model, rng.normal(size=(48, 4)), rng)
    pilot.tune(4, 10)
    found = runs.biases(model, settings, eta, pilot, 5000, seed=0, effort=0.25)
    chain = linear.LinearChain(design, y, np.eye(4), noise_share(rows, **settings), "euler")
    for label, exact in chain.biases(eta / rows).items():
        for run, truth in zip(found[label], exact, strict=True):
            assert abs(run.value - truth.value) <= run.doubt + truth.doubt
            assert run.doubt < chain.sd_biases(eta / rows).min() / 3


def test_the_judge_passes_the_mesh_solver_and_catches_a_wrong_step(tmp_path):
    case = mild("A-linear", 2, lambda case: "scheme" in case.arguments)
    truths = draws.stored_truths(case, ["step_bias", "advise", "solve"], tmp_path, "one")
    right = judge(case, truths, Verdict(0))
    assert right.bars and not trial.fails([right])
    wrong = judge(dataclasses.replace(case, eta=1.1 * case.eta), truths, Verdict(1))
    assert trial.fails([wrong]) and "exceeded: sd bias" in trial.line(wrong)
    assert "Exceeded: [1]" in trial.summary([right, wrong])
