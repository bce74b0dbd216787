"""Every number in every task's document fails its baseline when it is wrong, or is known to have no bar."""

import json
from copy import deepcopy
from functools import cache, reduce
from operator import getitem
from pathlib import Path

import numpy as np
import pytest

from poisson_fem.studies.gates.baseline import compared, read_baseline
from poisson_fem.studies.gates.layouts import LAYOUTS
from poisson_fem.studies.gates.numbers import numbers_of
from poisson_fem.studies.registry import NAMES, task_named
from tests.cli.running import run
from tests.solvers.poisson.domains import interval_file

FILES = {
    "z.csv": "z\n-1\n-0.5\n0.5\n1\n",
    "line.toml": 'parameters=["x"]\nloss="(x-z)**2/2+x**4/10"\nbeta=2\ndata="z.csv"\nbatch_size=2\n',
    "kink.toml": 'parameters=["x"]\nloss="abs(x-z)+x**2/2"\nbeta=2\ndata="z.csv"\nsmoothing=0.2\n',
    "four.toml": 'parameters=["a","b","c","d"]\nloss="(a**2+2*b**2+3*c**2+4*d**2)/2+a**4/10"\nbeta=2\n',
    "interval.msh": interval_file(4),
    "draws.csv": "x\n" + "\n".join(map(str, np.random.default_rng(0).normal(0, 0.65, 400))),
}
# The first of each task is the one whose document the first release wrote, in release_documents.jsonl.
COMMANDS = [
    "solve line.toml --order 1 --eta 0.1 --poisson --precision 0.01",
    "solve kink.toml --order 1",
    "solve four.toml --order 1 --eta 0.1 --poisson --tol 0.05 --observe a**2",
    "poisson line.toml --right-side x --points 0.5 --exact 0-x",
    "poisson line.toml --right-side 1 --mesh interval.msh --boundary right=0",
    "sample line.toml --eta 0.2 --chains 64 --steps 500 --bins 4",
    "study line.toml --order 1 --etas 0.025,0.05,0.1 --effort 0.02 --observe x**2",
    "mesh-study line.toml --order 1 --degree 1 --meshes 3",
    "advise line.toml --step 0.1 --batch-sizes 1 --etas 0.02,0.1",
    "advise kink.toml",
    "compare kink.toml --batch-sizes 4",
    "debias line.toml --step 0.1 --draws draws.csv --cost --observe x**2",
    "transient line.toml --start 1 --eta 0.05 --steps 10 --order 1",
    "generalize line.toml --sizes 4 --datasets 10 --eta 0.1",
    "check line.toml",
]
SETTINGS = "format order tol seed effort degree unknowns cells stability_limit overhead width"
NO_BAR = {
    "solve": "norms error_estimate draws eta truncation_error negative_mass time steps",
    "poisson": "error_estimate errors points",
    "sample": "eta chains steps burn_in r_hat ess relaxation_steps histograms",
    "study": "etas expected_rates guaranteed expected chains/chains steps burn_in z_exact_law z_rho z_series",
    "mesh-study": "rates predicted degree_gains level_rates reference_degree boundary_level scales values",
    "advise": "last_batch_share libraries unbiased relative lyapunov lyapunov_eta confirmed_at burn_in steps "
    "gradient_evaluations limiting_direction geometry cost stability_limits safe_etas safe_costs total_costs "
    "cheapest_batch_size",
    "compare": "own recommended preconditioner control_point batch_size keys steps cost library",
    "debias": "eta ess cost",
    "transient": "start eta decay_rate",
    "generalize": "eta rate constant stability stability_constant datasets plan",
    "check": "modes levels masses curvatures barriers saddles constants far_constants centre deviations "
    "condition_number stiffest softest",
}
# Copies of numbers that are compared, and parts or sums of their bars.
REPEATS = {
    "study": "rates tv_rates",
    "debias": "total_error",
    "transient": "solver_error truncation_error",
    "generalize": "solver_error truncation_error",
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gates")
    for name, text in FILES.items():
        (folder / name).write_text(text)
    return folder


def run_in(folder, command, *more):
    words = [folder / word if word in FILES else word for word in command.split()]
    return run(*words, "--json", *more)


@cache
def document_of(folder, command):
    ran = run_in(folder, command)
    assert ran.code == 0, ran.err
    return ran.document


def leaves(node, path=()):
    if type(node) in (int, float):
        yield path
    elif isinstance(node, dict | list):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield from leaves(node[key], (*path, key))


def changed(document, path, value):
    copy = deepcopy(document)
    reduce(getitem, path[:-1], copy)[path[-1]] = value
    return copy


def unguarded(document):
    """The numbers that are not listed above, are no bar, and may be far off without a failure."""
    task = document["task"]
    known = f"{SETTINGS} {NO_BAR[task]} {REPEATS.get(task, '')}".split()
    known += [key for rule in LAYOUTS[task] for key in (rule.bound, rule.stderr, rule.relative) if key]
    for path in leaves(document):
        keys = "/".join(["", *(key for key in path if isinstance(key, str)), ""])
        far = changed(document, path, 1e6 * (1 + abs(reduce(getitem, path, document))))
        if not any(f"/{key}/" in keys for key in known) and compared(task, far, document)["passed"]:
            yield path


def test_every_task_is_tried():
    assert {command.split()[0] for command in COMMANDS} == set(NAMES) == set(LAYOUTS)


@pytest.mark.parametrize("command", COMMANDS)
def test_no_number_is_left_out(folder, command):
    left_out = list(unguarded(document_of(folder, command)))
    assert not left_out, "Give these a line in studies/gates/layouts.py, or list them here as having no bar."


def test_a_new_number_is_noticed(folder):
    document = document_of(folder, "check line.toml") | {"height": 1.0, "height_error": 0.1}
    assert list(unguarded(document)) == [("height",), ("height_error",)]


def test_every_line_of_the_layouts_finds_a_number(folder, monkeypatch):
    documents = [document_of(folder, command) for command in COMMANDS]
    for task, rules in list(LAYOUTS.items()):
        for rule in rules:
            monkeypatch.setitem(LAYOUTS, task, [rule])
            found = (numbers_of(task, each).values() for each in documents if each["task"] == task)
            assert any(number.is_barred for each in found for number in each), rule


@pytest.mark.parametrize("command", COMMANDS)
def test_a_fault_of_twenty_bars_or_a_null_in_any_number_fails(folder, command):
    document = document_of(folder, command)
    task, numbers, caught = document["task"], numbers_of(document["task"], document), set()
    for path in leaves(document):
        value = reduce(getitem, path, document)
        other = numbers_of(task, changed(document, path, value + 1))
        for name in numbers.keys() & other.keys():
            if (number := numbers[name]).is_barred and other[name].value != number.value:
                for wrong in value + 20 * (number.bound + number.stderr) + 1e-14, None:
                    faulty = changed(document, path, wrong)
                    assert not compared(task, faulty, document)["passed"], (name, wrong)
                    assert not compared(task, document, faulty)["passed"], (name, wrong)
                caught.add(name)
    assert caught and caught == {name for name, number in numbers.items() if number.is_barred}


@pytest.mark.parametrize("command", COMMANDS)
def test_a_rerun_passes_with_another_seed(folder, command):
    document = document_of(folder, command)
    (saved := folder / "saved.json").write_text(json.dumps(document))
    reseeded = ["--seed", 1] * ("seed" in task_named(document["task"]).options)
    ran = run_in(folder, command, "--baseline", saved, *reseeded)
    assert (ran.code, ran.document["passed"]) == (0, True), ran.err


@pytest.mark.parametrize(
    "line",
    Path(__file__).with_name("release_documents.jsonl").read_text(encoding="utf-8").splitlines(),
    ids=lambda line: json.loads(line)["task"],
)
def test_a_document_of_the_first_release_is_a_baseline(folder, line):
    task = json.loads(line)["task"]
    document = document_of(folder, next(each for each in COMMANDS if each.split()[0] == task))
    found = compared(task, read_baseline(json.loads(line), task), document)
    assert (found["passed"], found["offenders"], found["skipped"]) == (True, [], [])
