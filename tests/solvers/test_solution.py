import inspect
import pickle

import numpy as np
import pytest
from pytest import approx

import poisson_fem as pf

GAUSSIAN = pf.Problem(["x"], "x**2/2", beta=2)


@pytest.fixture(scope="module")
def solution():
    return pf.solve(GAUSSIAN, 2)


def test_public_calls_keep_their_signatures_and_pickle():
    assert inspect.signature(pf.solve).parameters["order"].default == 2
    for call in (pf.solve, pf.load, pf.sample, pf.exact_law, pf.solve_poisson):
        assert call.__doc__ and pickle.loads(pickle.dumps(call)) is call


def test_results_print_and_pickle(solution):
    density = solution.density(0.02)
    results = {
        "order 2": solution,
        "truncation error": density,
        "series": density.marginal("x"),
        "exact stationary law": pf.exact_law(GAUSSIAN, 0.1),
        "asymptotic variance": pf.solve_poisson(GAUSSIAN, "x"),
        "R-hat": pf.sample(GAUSSIAN, 0.1, chains=32, steps=500),
    }
    for words, result in results.items():
        copy = pickle.loads(pickle.dumps(result))
        assert type(copy) is type(result)
        assert words in repr(copy) and words in copy._repr_html_()


def test_bad_arguments_are_refused_by_name(solution, tmp_path):
    density = solution.density(0.02)
    for call, field in [
        (lambda: solution.density(-1), "eta"),
        (lambda: solution.density(2.5), "eta"),
        (lambda: solution.density(0.1, order=3), "order"),
        (lambda: solution.export(tmp_path / "f.vtu", eta=2.5), "eta"),
        (lambda: solution.plot(tmp_path / "plot.doc"), "path"),
        (lambda: density.quantile("y", 0.5), "parameter"),
        (lambda: density.quantile("x", [0.5, 1]), "levels"),
        (lambda: density.interval("x", 95), "probability"),
        (lambda: pf.solve_poisson(GAUSSIAN, "x").chain_length(0.01, 2.5), "eta"),
    ]:
        with pytest.raises(pf.Error) as refusal:
            call()
        assert refusal.value.field == field


def test_the_plot_is_of_the_closed_form(solution, tmp_path):
    x, mu_1 = solution.plot(tmp_path / "plot.png").axes[1].lines[0].get_data()
    assert mu_1 == approx((2 * x**2 - 1) / 4, abs=1e-6)
    assert x[-1] == approx(3.29 / np.sqrt(2), rel=0.01)


@pytest.mark.parametrize(
    ("names", "loss"), [("xy", "(x - 5)**2/2 + 1e8*(y - 3*x)**2/2"), ("xyz", "(x - 5)**2/2 + y**2 + z**2/2")]
)
def test_maps_find_the_mass_even_on_a_thin_ridge(names, loss):
    from poisson_fem.rendering.figures import figure_of

    figure = figure_of(pf.solve(pf.Problem(list(names), loss, beta=1), 0).describe().plots)
    rho = figure.axes[0].images[0].get_array()
    assert np.mean(figure.axes[0].get_xlim()) == approx(5, abs=0.2)
    assert (rho > rho.max() / 100).mean() > 0.3


def test_a_plot_marks_a_density_outside_its_range(solution):
    from matplotlib import pyplot

    for eta, is_marked in [(0.02, False), (1.0, True)]:
        figure = solution.density(eta).plot()
        assert figure is pyplot.gcf()
        assert ("not to be trusted" in figure.axes[0].lines[1].get_label()) == is_marked
        pyplot.close(figure)
