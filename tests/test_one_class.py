"""A solution, a density, a law and a marginal are each of one class, wherever they are made."""

import json
import pickle

import pytest

import poisson_fem as pf

PROBLEM = pf.Problem(["x"], "x**2/2", beta=1)


def test_they_are_exported_and_survive_pickle_and_json():
    solution = pf.advise(PROBLEM).solution
    results = {
        pf.Solution: solution,
        pf.Density: solution.density(0.1),
        pf.ExactLaw: pf.exact_law(PROBLEM, 0.1),
        pf.PoissonSolution: pf.solve_poisson(PROBLEM, "x"),
        pf.Marginal: solution.marginal("x"),
    }
    for kind, result in results.items():
        document, copy = json.loads(json.dumps(result.to_document())), pickle.loads(pickle.dumps(result))
        assert type(result) is type(copy) is kind
        assert copy.to_document().keys() == document.keys()
        assert repr(copy) == repr(result)
    assert type(solution.interval("x")) is pf.Quantiles
    assert solution.to_document()["coefficients"]["x**2"] == pytest.approx([1, 0.5, 0.25])


def test_no_density_has_an_unstable_step():
    with pytest.raises(pf.StabilityError):
        pf.Density(pf.solve(PROBLEM), 2.5, 2)
