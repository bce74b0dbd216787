import json
import pickle

import numpy as np
import pytest

import poisson_fem as pf
from poisson_fem.studies.registry import task_named

PROBLEM = pf.Problem(["x"], "x**2/2", beta=1)
DRAWS = np.random.default_rng(0).normal(size=500)
CALLS = {
    "check": (pf.Check, {}, lambda: pf.check(PROBLEM)),
    "advise": (pf.Advice, {}, lambda: pf.advise(PROBLEM)),
    "sample": (
        pf.Run,
        {"eta": 0.5, "chains": 16, "steps": 200},
        lambda: pf.sample(PROBLEM, 0.5, chains=16, steps=200),
    ),
    "transient": (
        pf.Transient,
        {"start": [1.0], "eta": 0.1, "steps": [3]},
        lambda: pf.transient(PROBLEM, "x", start=[1.0], eta=0.1, steps=[3]),
    ),
    "debias": (
        pf.Debiased,
        {"draws": {"x": DRAWS.tolist()}, "step": 0.1, "observe": ["x**2"]},
        lambda: pf.debias(pf.solve(PROBLEM), {"x": DRAWS}, "x**2", 0.1),
    ),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_result_pickles_and_gives_its_tasks_document(name):
    kind, options, call = CALLS[name]
    task, result = task_named(name), pickle.loads(pickle.dumps(call()))
    document = result.to_document()
    assert type(result) is kind and result.describe().title in repr(result)
    assert (document["task"], document["format"], document["parameters"]) == (name, 1, ["x"])
    assert json.loads(json.dumps(document, allow_nan=False)) == document
    assert document == task.run(PROBLEM, task.checked(options)).document
