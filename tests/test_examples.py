"""Each script in examples/ runs, saves its plot, and is held to an independent answer by `check_NAME`."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import sympy
from matplotlib import pyplot
from scipy.stats import chi2, chisquare, multivariate_t, norm

import poisson_fem as pf
from tests.solvers.exact import box, first_term_answer, true_errors

ROOT = Path(__file__).parents[1]
SCRIPTS = sorted(ROOT.glob("examples/**/*.py"))
SMALLER = {"breast_cancer": ["--covariates", "4", "--length", "2"]}


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.stem)
def test_the_example_is_right(script, tmp_path, monkeypatch):
    check = globals().get(f"check_{script.stem}")
    assert check, f"{script.name} needs a function check_{script.stem} here"
    assert f"{script.name})" in (ROOT / "examples/README.md").read_text(encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", [script.name, *SMALLER.get(script.stem, [])])
    example = SimpleNamespace(**runpy.run_path(str(script), run_name="__main__"))
    pyplot.close("all")
    assert [path.name for path in tmp_path.iterdir()] == [f"{script.stem}.png"]
    check(example)


def gibbs_mean(potential, values):
    """By the trapezoidal rule, on equally spaced points."""
    return np.average(values, axis=0, weights=np.exp(potential.min() - potential))


def check_figure_2a(example):
    """Hairer, Lubich and Wanner's series, as the paper quotes it. Cut at η^N, it leaves O(η^(N+1))."""
    weights = [1, -1, sympy.Rational(3, 2), sympy.Rational(-8, 3), sympy.Rational(31, 6)]
    assert example.drifts == [weight * example.y ** (power + 2) for power, weight in enumerate(weights)]
    assert example.modified(1 / 6, 0, [0.25, 0.75]) == pytest.approx([4 / 3, 4], rel=1e-10)
    assert example.rates == pytest.approx([1, 2, 3, 4, 5], abs=0.1)
    assert example.errors[4, -1] < 1e-9


def check_figure_2b(example):
    """The chain's law is Gaussian with the variance 2/(β(2 − η)), whose slope in η gives μ_1."""
    x, beta, eta = example.x, example.beta, example.eta
    law = norm(scale=np.sqrt(2 / (beta * (2 - eta))))
    corrected = norm.pdf(x, scale=beta**-0.5) * (1 + eta * (beta * x**2 - 1) / 4)
    assert example.curves["π¹"] == pytest.approx(corrected, abs=1e-6)
    assert example.law(x) == pytest.approx(law.pdf(x), abs=1e-9)
    # The positions that are counted lie ten steps apart, so they are nearly independent.
    histogram = example.histogram
    counts, expected = histogram.counts.sum(axis=0), np.diff(law.cdf(*histogram.edges))
    assert chisquare(counts, expected * counts.sum() / expected.sum()).pvalue > 1e-3
    assert example.distances["the paper's π¹"] > 4 * example.distances["π¹"] > 16 * example.distances["π²"]


def check_proposition_a1(example):
    """π¹ = ρ (1 + η (s − d)/4), where s = β|x|² is χ² with d degrees of freedom."""
    assert example.thresholds == pytest.approx({1: 4, 2: 2, 3: 4 / 3}, rel=1e-6)
    eta = example.density.eta
    mass = chi2(3).expect(lambda s: -1 - eta * (s - 3) / 4, ub=3 - 4 / eta)
    assert example.density.negative_mass == pytest.approx(mass, rel=0.03)


def check_mixture_lyapunov(example):
    """At the advised step, chains are 5% wider than a quadrature of ρ. SciPy solves for the shortcut."""
    problem, advice = example.problem, example.advice
    points = box((-3, 4, 141), (-6, 6, 121))
    potential = problem.beta * problem.mean_loss(points)
    centre = gibbs_mean(potential, points[:, 0])
    variance = gibbs_mean(potential, (points[:, 0] - centre) ** 2)
    phi = f"(s - {centre})**2"
    run = pf.sample(problem, advice.eta, chains=512, steps=100_000, observe=[phi])
    assert run.mixed
    assert abs(run.mean[phi] / variance - 1.05**2) < 4 * run.stderr[phi] / variance < 0.03
    assert example.series_bias(advice.eta).max() == pytest.approx(0.05, rel=0.01)
    assert example.linearized_bias(advice.lyapunov_eta).max() == pytest.approx(0.05, rel=1e-3)
    assert advice.eta / advice.lyapunov_eta == pytest.approx(3, abs=0.1)


def check_breast_cancer(example):
    """BlackJAX's HMC gives the posterior, and its SGLD the bias, which the run is long enough to see."""
    unbiased, errors = np.array([(row.unbiased, row.error) for row in example.rows]).T
    assert (abs(example.posterior - unbiased) < 4 * example.posterior_errors * unbiased + errors).all()
    assert (abs(example.measured - example.predicted) < 4 * example.stderrs + example.bars).all()
    worst = example.order[0]
    assert example.predicted[worst] == pytest.approx(5, abs=example.bars[worst])
    assert example.measured[worst] > 5 * example.stderrs[worst]


def check_against_blackjax(example):
    """BlackJAX's chains follow the series, and neither ρ nor the series in Welling and Teh's units."""
    assert example.runs.dtype == np.float64
    assert example.etas == pytest.approx(example.ROWS * example.step_sizes)
    for density, mean, stderr in zip(example.densities, example.means, example.stderrs, strict=True):
        assert abs(mean - density.expect("b**2")) < 4 * stderr + density.expect_error("b**2")
    halved = example.solution.density(example.etas[-1] / 2)
    assert example.means[-1] - halved.expect("b**2") > 10 * example.stderrs[-1]


def check_samplers_in_blackjax(example):
    """ρ is by importance sampling from a Student's t. Each run is long enough to see its bias."""
    problem = example.plain
    mode = problem.changed(control_variates=True).control_point
    proposal = multivariate_t(mode, np.linalg.inv(problem.beta * problem.mean_hessian(mode)[0]), df=8, seed=0)
    points = proposal.rvs(200_000)
    levels = problem.beta * problem.mean_loss(points) + proposal.logpdf(points)
    posterior = np.sqrt(gibbs_mean(levels, (points - gibbs_mean(levels, points)) ** 2))
    for unbiased, predicted, bars, deviations, stderrs in example.results.values():
        assert (abs(unbiased - posterior) < bars + 0.006 * posterior).all()
        assert (abs(deviations - unbiased - predicted) < 4 * stderrs + bars).all()
        worst = (predicted / unbiased).argmax()
        assert predicted[worst] == pytest.approx(example.TOLERANCE * unbiased[worst], abs=bars[worst])
        assert predicted[worst] > 8 * max(stderrs[worst], bars[worst])


def check_arviz_export(example):
    """ArviZ's mean is that of the exact law, and the debiased one that of a quadrature of ρ."""
    problem, debiased = example.problem, example.debiased
    mean, stderr = example.summary.loc["square", ["mean", "mcse_mean"]]
    x = np.linspace(-4, 4, 401)
    unbiased = gibbs_mean(problem.beta * problem.mean_loss(x), x**2)
    assert example.summary["r_hat"].max() < 1.01
    assert abs(mean - pf.exact_law(problem, example.eta).expect("x**2")) < 4 * stderr
    assert abs(debiased.mean - unbiased) < 4 * stderr < abs(mean - unbiased)
    assert debiased.stderr == pytest.approx(stderr, rel=0.1)


def check_on_meshes(example):
    """With the full gradient, μ_1 = β|∇F|²/4 − ΔF/2 + const."""
    assert set(example.solutions) == {path.stem for path in ROOT.glob("meshes/*.msh")}
    grids = {1: [(-4, 4, 401)], 2: [(-6, 6, 201), (-6, 24, 501)], 3: [(-4, 4, 41)] * 3}
    for solution in example.solutions.values():
        points, masses, mu = first_term_answer(solution.problem, box(*grids[solution.problem.dimension]))
        error = abs(solution.coefficients("x**2")[1] - masses @ (points[:, 0] ** 2 * mu[1]))
        assert error <= solution.coefficient_errors("x**2")[1] < solution.tol


def check_local_refinement(example):
    """Both refinements meet tol against the closed form of μ_1, local with under half the unknowns."""
    grids = {
        "Prinz potential": [(-1.5, 1.5, 3001)],
        "Curved valley": [(-7, 7, 141), (-3, 52, 551)],
        "Müller–Brown": [(-3, 2, 301), (-1.5, 3.5, 301)],
    }
    for name, (problem, tol) in example.cases.items():
        answer = first_term_answer(problem, box(*grids[name]))
        for refinement in ("local", "uniform"):
            assert true_errors(example.solutions[name, refinement], answer)[1] < tol
        # On the line, the first mesh is already fitted to the narrow wells, which helps uniform refinement.
        # From a plain one it needs 1,545 unknowns.
        uniform = 1545 if problem.dimension == 1 else example.needed[name, "uniform"]
        assert example.needed[name, "local"] < min(uniform / 2, example.needed[name, "uniform"])
