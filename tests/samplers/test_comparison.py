"""Which rows a comparison of samplers has at the edges: tiny tables, no data, and extreme tolerances."""

import pickle
import sys

import pytest

import poisson_fem as pf

NORMAL = pf.Problem(["x"], "x**2/2", beta=1)
THREE = pf.Problem(["m"], log_likelihood="-(z - m)**2/2", data={"z": [1.0, 2.0, 4.0]})


def test_no_two_rows_are_the_same_chain():
    """Control variates leave this loss no noise, and so a reshuffled epoch changes nothing."""
    rows = pf.compare_samplers(THREE.changed(batch_size=2)).to_document()["rows"]
    names = [(row["name"], row["batch_size"]) for row in rows]
    assert ("SGLD, CV", 1) in names and len(set(names)) == len(names)


def test_an_epochs_batch_that_is_larger_than_the_table_loses_no_row():
    comparison = pf.compare_samplers(THREE.changed(batch_size=5, reshuffle=True, replace=False))
    assert "sghmc" in {row.problem.scheme for row in comparison.rows}
    assert comparison.own.eta == pytest.approx(2 * (1 - 1.05**-2), rel=1e-3)  # the sd is (1 − η/2)^(−1/2)
    assert pickle.loads(pickle.dumps(comparison)).to_document() == comparison.to_document()


def test_a_tolerance_beyond_sghmcs_most_updates_loses_only_that_row():
    (row,) = pf.compare_samplers(NORMAL, 1e-4).rows
    assert row.eta == pytest.approx(2 * (1 - 1.0001**-2), rel=1e-2)


def test_it_says_why_a_cheaper_sampler_of_ones_own_is_not_recommended():
    assert (
        "but BlackJAX lacks it" in pf.compare_samplers(NORMAL.changed(scheme="heun")).to_document()["summary"]
    )


def test_a_batch_that_cannot_be_drawn_is_blamed_on_the_option_that_gave_it():
    with pytest.raises(pf.InputError, match="only 3 rows") as caught:
        pf.compare_samplers(THREE.changed(replace=False), batch_sizes=[2, 5])
    assert caught.value.field == "batch_sizes"


def test_the_functions_for_its_code_name_the_extra_that_they_need(monkeypatch):
    monkeypatch.setitem(sys.modules, "jax", None)
    with pytest.raises(pf.InputError, match="pip install jax"):
        THREE.to_jax()


def test_a_refused_row_asks_for_the_effort_that_the_comparison_needs():
    """A row gets a quarter of it."""
    problem = pf.Problem(["x"], "exp(x) - 5*x", beta=1, scheme="sghmc")
    with pytest.raises(pf.AccuracyError, match="effort=1 "):
        pf.advise(problem, effort=1e-9)
    assert "effort=4 " in pf.compare_samplers(problem, effort=1e-9).own.refusal
