"""A polynomial solution loads and unpickles as it was, and its seed alone decides its numbers."""

import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import poisson_fem as pf
from tests.solvers.test_storage import edited, npy

VERSION_2 = Path(__file__).with_name("version_2.pfem")
ROWS = {"u": [0.5, -1, 2, 0.1, -0.4, 1], "v": [1, 1, -1, 0.3, -2, 0]}
PROBLEM = {
    "parameters": list("abcd"),
    "loss": "softplus(a*u + b*v + c) + (a**2 + b**2 + c**2 + (d - a)**2)/2",
    "data": ROWS,
    "beta": 2,
    "batch_size": 2,
}


def answers(solution):
    density, points = solution.density(0.6), np.linspace(-1, 1, 12).reshape(3, 4)
    ends, mean = density.interval("a"), density.chain_mean("exp(b/2)")
    assert ends.source == mean.source == "chains"
    parts = [solution.coefficients("a*b"), solution.coefficient_errors("a*b"), solution.mu(2)(points)]
    parts += [solution.error_estimate, solution.interval("d"), ends, ends.error, mean[:2], solution.settings]
    return np.concatenate(parts).tolist()


def test_a_loaded_or_unpickled_solution_gives_the_same_bits(tmp_path):
    solution = pf.solve(pf.Problem(**PROBLEM), seed=3, effort=0.5)
    solution.save(first := tmp_path / "first")
    expected = answers(solution)
    for each in pf.load(first), pickle.loads(pickle.dumps(solution)):
        assert isinstance(each, pf.PolynomialSolution)
        each.density(0.2).expect("a**4")  # what was asked before has no part in an answer
        assert answers(each) == expected
        each.save(tmp_path / "again")
        assert (tmp_path / "again").read_bytes() == first.read_bytes()


def test_version_2_opens_whole():
    """f = x²/2 + zx with z = ±½, β = 2: Var = (1 + η/4)/(2 − η), and μ_1 = 3(2x² − 1)/8."""
    solution, x = pf.load(VERSION_2), np.linspace(-2, 2, 9)
    assert (solution.problem.table.tolist(), solution.settings) == ([[-0.5], [0.5]], (2, 0.01, 7, 1.0))
    np.testing.assert_allclose(solution.coefficients("x**2"), [1 / 2, 3 / 8, 3 / 16], rtol=1e-5)
    np.testing.assert_allclose(solution.mu(1)(x), 3 * (2 * x**2 - 1) / 8, atol=1e-6)
    assert solution.density(0.4).expect("x**2") == pytest.approx(1.1 / 1.6)
    assert abs(solution.unbiased("x**4").values[0] - 0.75) < solution.unbiased("x**4").errors[0] < 0.5
    assert abs(solution.quantile("x", 0.975) - 1.959964 / 2**0.5) < 1e-6


@pytest.mark.parametrize(
    "edit",
    [
        *(
            {"header": {key: value}}
            for key, value in [("version", 1), ("order", 3), ("seed", -1), ("seed", None)]
        ),
        *({"header": {key: value}} for key, value in [("effort", 1e9), ("tol", 1e-9), ("kicks", 10**9)]),
        {"header": {"leftover": -1}},
        {"header": {"chains": 10**12}},
        {
            "points": npy(np.zeros((3, 1, 1))).replace(
                b"(3, 1, 1), }" + b" " * 12, b"(3000000000000, 1, 1), }"
            )
        },
        {"points": npy(np.zeros((10**12, 0, 1)))},
        {"base": npy(np.zeros((64, 1, 1)))},
        {"scores": npy(np.zeros((64, 1, 1)))},
        {"base_widths": npy(np.zeros(1))},
        {"base_axes": npy(np.full((1, 1), 1e200))},
        {"centre": npy(np.array([np.nan]))},
    ],
    ids=lambda edit: str(edit.get("header") or next(iter(edit))),
)
def test_parts_that_do_not_fit_are_refused(edit, tmp_path):
    with pytest.raises(pf.InputError, match="damaged"):
        pf.load(edited(tmp_path, source=VERSION_2, **edit))


SCRIPT = """
import json, numba, poisson_fem as pf
from tests.solvers.polynomial.test_storage import PROBLEM, answers

problem, found = pf.Problem(**PROBLEM), {"threads": numba.get_num_threads()}
for seed in SEEDS:
    biases = pf.step_bias(problem, 0.6, seed=seed).biases.values()
    assert {each.source for each in biases} == {"chains"}
    found[seed] = [answers(pf.solve(problem, tol=0.02, seed=seed))[:-4], [each.bias for each in biases]]
print(json.dumps(found))
"""


def test_the_seed_decides_the_numbers_and_the_threads_do_not():
    def on(threads, seeds):
        pools = {f"{name}_NUM_THREADS": str(threads) for name in ("NUMBA", "OMP", "OPENBLAS", "MKL")}
        command = [sys.executable, "-c", SCRIPT.replace("SEEDS", seeds)]
        printed = subprocess.check_output(command, env=os.environ | pools, cwd=Path(__file__).parents[3])
        return json.loads(printed)

    one, two = on(1, "[5]"), on(2, "[6, 5]")
    assert (one["threads"], two["threads"]) == (1, 2) and one["5"] == two["5"]
    for same, other in zip(two["5"], two["6"], strict=True):
        assert np.mean(np.not_equal(same, other)) > 0.9
