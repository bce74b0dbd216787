"""Remedies are data: none is written into prose, a call shows those that it takes, and they work.

Closed forms: under the unit Gaussian E exp(9x) = exp(40.5), and Heun's chain on x²/2 has the variance
2η(1 − η/2)²/(1 − (1 − η + η²/2)²).
"""

import ast
import pickle
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import poisson_fem as pf
from poisson_fem.cli.flags import WORDING
from poisson_fem.errors import RAISE_TOL, SAMPLE, carrying_offers, noted, offering, setting

SOURCE = Path(pf.__file__).parent
GAUSSIAN = pf.Problem(["x"], "x**2/2", beta=1)
FRONTS_WORDS = re.compile(
    r"\bpf\.|poisson[-_]fem[ .](solve|sample|check)|(?<![\w-])--[a-z]|\b[a-z_]{2,}=|memory_limit"
    r"|\b([Rr]aise|[Ll]ower the|larger|smaller) `?(tol|cut|effort|order)\b"
)
# These refuse a Python object, which only the library can be given.
OF_PYTHON = re.compile(r"pf\.Problem|must come from pf\.solve|needs two densities")


def sentences(path):
    """Each string of several words, but for docstrings and reprs."""
    tree = ast.parse(path.read_text())
    skipped = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            skipped.add(node.value)
        elif isinstance(node, ast.FunctionDef) and node.name == "__repr__":
            skipped.update(ast.walk(node))
        elif isinstance(node, ast.JoinedStr) and node not in skipped:
            skipped.update(node.values)
            yield "".join(part.value if isinstance(part, ast.Constant) else "{}" for part in node.values)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in skipped:
            yield node.value


def test_no_call_or_flag_is_written_into_prose():
    found = [
        (path.name, text)
        for path in SOURCE.rglob("*.py")
        if path.relative_to(SOURCE).parts[0] not in ("cli", "service") and path.name != "blackjax_code.py"
        for text in sentences(path)
        if text.count(" ") > 2 and FRONTS_WORDS.search(text) and not OF_PYTHON.search(text)
    ]
    assert found == []


def test_a_refusal_pickles_whole():
    refusal = pickle.loads(pickle.dumps(pf.LimitError("Too {large}.", "tol", [RAISE_TOL, "wait", SAMPLE])))
    assert (type(refusal), refusal.field, refusal.remedies[0]) == (pf.LimitError, "tol", RAISE_TOL)
    assert str(refusal) == "Too {large}. Raise tol, wait, or run chains with pf.sample."


def test_a_refusal_is_never_left_without_a_remedy():
    with pytest.raises(pf.Error, match=r"^Too hard\. Reparametrize") as refusal, offering("advise", ["seed"]):
        raise pf.AccuracyError("Too hard.", "tol", [RAISE_TOL])
    assert refusal.value.field is None


def test_a_calls_option_is_not_taken_for_anothers_of_the_same_name():
    with offering("study", ["chains"]):
        assert noted("Unmixed.", setting("use {}", "sample", chains=64), "wait") == "Unmixed. Wait."


def test_a_note_from_a_worker_is_in_the_fronts_terms():
    with offering("solve", ["tol"], WORDING), ThreadPoolExecutor(1) as pool:
        job = pickle.loads(pickle.dumps(carrying_offers(str)))
        note = pool.submit(job, pf.Error("Rough.", None, [setting("use {}", cut=9), RAISE_TOL])).result()
    assert note == "Rough. Raise --tol."


def test_the_order_that_a_refusal_gives_works_and_advice_names_no_option_of_the_solver():
    with pytest.raises(pf.InputError) as refusal:
        pf.solve(GAUSSIAN, 0).mu(1)
    higher = pf.solve(GAUSSIAN, **refusal.value.remedies[0].options)
    assert higher.mu(1)([3.0]) == pytest.approx((3**2 - 1) / 4)
    with pytest.raises(pf.AccuracyError, match="grows more slowly") as refusal:
        pf.advise(pf.Problem(["x"], "1.25*log(1 + x**2)", beta=1))
    assert not any(each.options for each in refusal.value.remedies)


def test_the_effort_that_advice_asks_for_is_enough():
    """Four copies of a loss on a line, where the exact law gives the step."""
    well = "{0}**2/8 + logcosh(2*{0})"
    problem = pf.Problem(list("abcd"), " + ".join(map(well.format, "abcd")), beta=1)
    with pytest.raises(pf.AccuracyError, match=r"Use effort=") as refusal:
        pf.advise(problem, 0.2, effort=1e-7)
    advice = pf.advise(problem, 0.2, **refusal.value.remedies[0].options)
    exact = pf.advise(pf.Problem(["x"], well.format("x"), beta=1), 0.2)
    assert abs(advice.eta - exact.eta) <= advice.eta_error < 0.1 * exact.eta
