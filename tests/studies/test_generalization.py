"""The generalization study against closed forms for Gaussian laws."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from math import comb

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import softmax
from scipy.stats import binom

import poisson_fem as pf
from poisson_fem import progress
from poisson_fem.studies.generalization import jobs as generalization_jobs
from poisson_fem.studies.generalization.controls import controls, reference_of
from poisson_fem.studies.generalization.estimates import Importance, controlled_mean
from poisson_fem.studies.generalization.population import Population, at_size
from tests.cli.running import run

CURVATURES = pf.Problem(["x"], "z*x**2/2", data={"z": [1, 3]}, beta=1)
MEANS = pf.Problem(["x"], "(x - z)**2/2", data={"z": [-1, 1]}, beta=2)


def binomial_gap(size, variance):
    """For f = z x²/2 with z = 1 or 3, from the variance of x at the mean curvature a."""
    means = 1 + 2 * np.arange(size + 1) / size
    chances = np.array([comb(size, k) for k in range(size + 1)]) / 2**size
    return chances @ ((2 - means) * variance(means) / 2)


def test_the_gap_that_depends_on_the_second_term():
    study = pf.generalization_study(CURVATURES, sizes=[10], eta=0.3, order=2, seed=0)
    exact = [
        binomial_gap(10, lambda a, n=n: sum((0.15 * a) ** k for k in range(n + 1)) / a) for n in range(3)
    ]
    assert exact == pytest.approx([0.013486, 0.013486, 0.012361], abs=5e-7)
    assert (abs(study.mean_by_order[:, 0] - exact) < 4 * study.stderr_by_order[:, 0]).all()
    assert study.stderr[0] < (exact[0] - exact[2]) / 20
    assert study.results[0].solves <= 11 and study.solver_error[0] < 1e-7
    of_chain = binomial_gap(10, lambda a: 1 / (a * (1 - 0.15 * a)))
    assert abs(of_chain - exact[2]) < study.truncation_error[0] < 3 * abs(of_chain - exact[2])
    assert abs(study.chain_mean[0] - of_chain) < 4 * study.chain_stderr[0] < 0.01


@pytest.mark.parametrize("order", [0, 2])
def test_the_truncation_error_sees_the_jumps_of_a_rare_row(order):
    """With batches of one from z x²/2, Var x = 1/(a(1 − r)), for a = mean(z) and r = η mean(z²)/(2a)."""
    problem = pf.Problem(["x"], "z*x**2/2", data={"z": [1] * 49 + [21]}, beta=1, batch_size=1)
    study = pf.generalization_study(problem, [20], 0.04, order, datasets=1000, chains=False)
    k = np.arange(21)
    a, r = 1 + k, 0.04 * (1 + 22 * k) / (2 * (1 + k))
    missed = abs(binom.pmf(k, 20, 0.02) @ ((1.4 - a) / (2 * a) * r ** (order + 1) / (1 - r)))
    assert missed < study.truncation_error[0] < 2 * missed


def test_a_population_of_one_row_has_no_gap():
    study = pf.generalization_study(CURVATURES.with_table([2.0]), [3], 0.1, datasets=10, chains=False)
    assert abs(study.mean[0]) + study.stderr[0] + study.truncation_error[0] < 1e-6


@pytest.fixture(scope="module")
def of_means():
    return pf.generalization_study(MEANS, sizes=[20, 5, 10], eta=0.2, order=1, datasets=200, epsilon=1e-3)


def test_a_mean_has_the_gap_of_variance_over_n(of_means):
    assert of_means.mean == pytest.approx([1 / 20, 1 / 5, 1 / 10], rel=1e-5)
    assert (abs(of_means.mean - 1 / of_means.sizes) < 4 * of_means.stderr).all()
    assert of_means.rate == pytest.approx(-1, abs=1e-4)
    assert (abs(of_means.chain_mean - of_means.mean) < 4 * of_means.chain_stderr).all()


def test_stability_of_a_mean(of_means):
    # Replacing a row moves the mean by 2/n, and a loss by that times 1 + |the mean of the two means|.
    halves = (of_means.sizes * of_means.stability / 2 - 1) * of_means.sizes
    assert halves == pytest.approx(halves.round(), abs=1e-5)
    assert (halves.round() % 2 != of_means.sizes % 2).all()
    assert 2 <= of_means.stability_constant <= 4


def test_the_plan_reaches_its_gap(of_means):
    for plan in (of_means.plan, of_means.reach(1e-5)):
        # The chain's mean has come the share 1 − (1 − η)^k of the way to the data's.
        left = (1 - plan.eta) ** plan.steps
        assert plan.epsilon / 3 < (1 - left) / plan.size < plan.epsilon
        assert left / np.sqrt(plan.size) < plan.epsilon / 4 and plan.steps < 150


def test_the_prior_and_beta_follow_n_with_a_sampler():
    problem = pf.Problem(["x"], log_likelihood="-(x - z)**2/2", log_prior="-5*x**2/2", data={"z": [0]})

    def sampler(rng, n):
        return {"z": rng.normal(1, 2, n)}

    study = pf.generalization_study(problem, [5, 20], eta=0.1, datasets=30, sampler=sampler, chains=False)
    n, a = study.sizes, 1 + 5 / study.sizes
    assert (abs(study.mean - 4 / (n + 5)) < 4 * study.stderr).all()
    assert (study.stderr < 0.04 * study.mean).all()
    excess = (1 + 0.1 * a / 2) / (2 * n) + 4 / (2 * a * n)
    assert (abs(study.suboptimality - excess) < 4 * study.suboptimality_stderr).all()
    assert (study.suboptimality_stderr < 0.25 * excess).all()
    # The prior held the measured gaps below 4/n, and will not at the planned size.
    assert 4 / (study.plan.size + 5) < 0.53 * study.plan.epsilon


def test_two_parameters_with_batches_on_a_long_table():
    table = np.random.default_rng(1).normal(size=(2, 500)) * [[1.0], [2.0]]
    loss = "(x - u)**2/2 + (y - v)**2/4"
    problem = pf.Problem(["x", "y"], loss, data={"u": table[0], "v": table[1]}, beta=3, batch_size=2)
    study = pf.generalization_study(problem, [8], eta=0.05, datasets=10, chains=False)
    assert abs(study.mean[0] - table.var(axis=1) @ [1, 0.5] / 8) < 4 * study.stderr[0] < 0.15 * study.mean[0]


@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.lists(st.floats(-1, 1), min_size=2, max_size=2, unique=True), st.integers(1, 6))
def test_controls_have_mean_zero_over_all_data_sets(values, size):
    problem = pf.Problem(
        ["x"], "(x**2 - 1)**2/4 + z*x + sin(z*x)/n", data={"z": values}, beta=3, batch_size=1
    )
    population = Population.of(problem, None, np.random.default_rng(0))
    reference = reference_of(1, at_size(problem, problem.table, size))
    members = [problem.with_table(np.repeat(values, [k, size - k])) for k in range(size + 1)]
    each = np.vstack([controls(reference, member, population.whole) for member in members])
    assert np.array([comb(size, k) for k in range(size + 1)]) @ each == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("draws", [30, 1000])
def test_standard_errors_are_calibrated(draws):
    """For f = z x²/2 with z ~ Gamma, the mean curvature is Gamma(40)/40, and the gap is 1/(2·39)."""
    scores = []
    for means in np.random.default_rng(0).gamma(40, 1 / 40, (150, draws)):
        variates = np.column_stack([(1 - means) / 2, ((1 - means) ** 2 - 1 / 40) / 2])
        mean, error = controlled_mean(
            (1 - means) / (2 * means), variates, 1.0, np.ones(draws), np.zeros(draws)
        )
        scores.append((mean - 1 / 78) / error)
    assert 0.8 < np.sqrt(np.mean(np.square(scores))) < 1.25


def test_a_rare_row_that_no_data_set_met_is_in_the_error():
    problem = pf.Problem(["x"], "(x - z)**2/2", data={"z": [0.0] * 9999 + [100.0]}, beta=2)
    study = pf.generalization_study(problem, [4], eta=0.1, datasets=20, chains=False)
    assert abs(study.mean[0] - problem.table.var() / 4) < 2 * study.stderr[0]


def test_results_do_not_depend_on_the_executor_or_the_other_sizes():
    arguments = {"eta": 0.1, "datasets": 12, "seed": 3}
    alone = pf.generalization_study(CURVATURES, [6], **arguments)
    with ThreadPoolExecutor(2) as executor:
        shared = pf.generalization_study(CURVATURES, [3, 6], executor=executor, **arguments)
    for name in ("mean", "stderr", "stability", "chain_mean", "suboptimality"):
        assert getattr(alone, name)[0] == getattr(shared, name)[1]


def test_an_interrupted_study_keeps_its_solves(tmp_path, monkeypatch):
    solves, tabulating_solver = [], generalization_jobs.tabulating_solver
    monkeypatch.setattr(
        generalization_jobs, "tabulating_solver", lambda each: solves.append(1) or tabulating_solver(each)
    )

    def study():
        return pf.generalization_study(CURVATURES, [10], 0.1, datasets=50, chains=False, checkpoint=tmp_path)

    def interrupt(stage, fraction):
        if stage.startswith("Solving data sets") and fraction > 0.5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), progress.listening(interrupt):
        study()
    before = len(solves)
    assert 0 < before < study().results[0].solves == len(solves)


@pytest.mark.parametrize(
    ("table", "eta", "kind"), [([-1, 3], 0.1, pf.LossError), ([1, 3], 0.8, pf.StabilityError)]
)
def test_a_refused_data_set_refuses_the_study(table, eta, kind):
    with pytest.raises(kind, match="A data set of 2 rows"):
        pf.generalization_study(CURVATURES.with_table(table), [2], eta)


@pytest.mark.parametrize(
    ("changes", "field"),
    [
        ({"sizes": []}, "sizes"),
        ({"sizes": [0]}, "sizes"),
        ({"sizes": [10**6], "datasets": 1000}, "sizes"),
        ({"problem": CURVATURES.changed(batch_size=2, replace=False), "sizes": [1]}, "sizes"),
        ({"problem": pf.Problem(["x"], "x**2", beta=1)}, "data"),
        ({"problem": "wells.toml"}, "problem"),
        ({"eta": np.nan}, "eta"),
        ({"datasets": 2}, "datasets"),
        ({"epsilon": 0}, "epsilon"),
        ({"chains": 100}, "chains"),
        ({"executor": 2}, "executor"),
        ({"sampler": [1, 2]}, "sampler"),
        ({"sampler": lambda n: n}, "sampler"),
        ({"sampler": lambda rng, n: {"y": np.ones(n)}}, "sampler"),
        ({"sampler": lambda rng, n: {"z": np.ones(3)}}, "sampler"),
    ],
)
def test_bad_arguments(changes, field):
    with pytest.raises(pf.Error) as refusal:
        pf.generalization_study(**{"problem": CURVATURES, "sizes": [4], "eta": 0.1} | changes)
    assert refusal.value.field == field


def test_command_line_and_page(tmp_path):
    path, page = tmp_path / "robust.toml", tmp_path / "page.html"
    path.write_text('parameters = ["x"]\nloss = "log(1 + (x - z)**2) + x**2/2"\nbeta = 3\ndata = "z.csv"')
    (tmp_path / "z.csv").write_text("z\n-1\n0.5\n2\n")
    outcome = run(
        "generalize", path, "--sizes", "4,8", "--datasets", "10", "--no-chains", "--json", "--report", page
    )
    study = pf.generalization_study(pf.Problem.from_file(path), [4, 8], datasets=10, chains=False)
    assert outcome.document["mean"] == pickle.loads(pickle.dumps(study)).mean.tolist()
    assert outcome.document["plan"]["size"] == study.plan.size
    assert "suboptimality" in repr(study) and "data:image" in page.read_text()


def binomial_scores(loss, values, share, size, beta, count, seeds):
    """The errors of the study's estimate in its own standard errors, with the trapezoidal rule for solves.

    A share of the rows has the second of two values, so the right mean is a binomial sum.
    """
    x, counts = np.linspace(-12, 12, 2001), np.arange(size + 1)
    table = np.repeat(values, [round(100 * (1 - share)), round(100 * share)])
    problem = pf.Problem(["x"], loss, data={"z": table}, beta=beta)
    population = Population.of(problem, None, None)
    reference = reference_of(1, at_size(problem, problem.table, size))
    members = [problem.with_table(np.repeat(values, [size - k, k])) for k in counts]
    own = np.array([member.mean_loss(x[:, None]) for member in members])
    gaps = (softmax(-beta * own, axis=1) * (problem.mean_loss(x[:, None]) - own)).sum(axis=1)
    variates = np.vstack([controls(reference, member, population.whole)[:, :2] for member in members])
    guess = Importance(members[0], problem, reference)
    scores = []
    for seed in range(seeds):
        draws = population.draws(np.random.default_rng(seed), size, count, guess)
        k = [(draws.tables[place] == values[1]).sum() for place in draws.which[:, 0]]
        mean, error = controlled_mean(gaps[k], variates[k], 1.0, draws.weights, draws.guesses)
        scores.append((mean - binom.pmf(counts, size, share) @ gaps) / error)
    return np.array(scores)


@pytest.mark.parametrize(
    "case",
    [
        ("z*x**2/2", [1.0, 3.0], 0.5, 10, 1),
        ("softplus(x) - z*x + x**2/50", [0.0, 1.0], 0.05, 10, 10),  # most data sets have no event, or one
        ("(x**2 - 1)**2 + z*x", [-0.4, 0.9], 0.5, 10, 10),  # a few data sets move ρ to the other well
        ("(x**2 - 1)**2 + z*x", [-1.0, 2.0], 0.5, 30, 30),  # where the population has no mass
    ],
)
def test_standard_errors_hold_with_ten_draws(case):
    scores = binomial_scores(*case, count=10, seeds=40)
    assert 0.5 < np.sqrt(np.mean(scores**2)) < 1.35
