"""The reference problems, and values for them from methods that share nothing with the solver.

In NAME.json, `coefficients[φ][k]` is ∫ φ μ_k dρ by Galerkin's method on global orthonormal polynomials with
the raw one-step operators, good to `relative_accuracy[k]`. `exact_law.means` are stationary means at
`exact_law.eta`, and `spectral_gap` is that of −L. NAME.toml is here, or among the examples.
"""

import json
import tomllib
from pathlib import Path

import pytest

import poisson_fem as pf

HERE = Path(__file__).parent
NAMES = sorted(path.stem for path in HERE.glob("*.json"))


def reference_file(name):
    """Two of them read real data that is not ours to ship. Without it, the test is skipped."""
    path = HERE / f"{name}.toml"
    if not path.exists():
        return HERE.parents[1] / "examples" / path.name
    if not (HERE / tomllib.loads(path.read_text())["data"]).exists():
        pytest.skip("needs ../shared/data")
    return path


def reference_problem(name):
    return pf.Problem.from_file(reference_file(name))


def reference_values(name):
    return json.loads((HERE / f"{name}.json").read_text())
