import json
import math
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

import poisson_fem as pf
from poisson_fem import options as tables
from poisson_fem.errors import InputError, LimitError
from poisson_fem.problem.arguments import checked
from poisson_fem.result import strict_json
from poisson_fem.service.schemas import model_for, requested
from poisson_fem.studies.registry import all_tasks, task_named

SolveOptions = model_for(task_named("solve"))
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner, max_size=2),
    max_leaves=3,
)


@pytest.mark.parametrize(
    "options",
    [{"order": "2"}, {"order": True}, {"tol": math.nan}, {"observe": "x"}, {"ordre": 2}, {"mesh": "m.msh"}],
)
def test_a_bad_option_is_refused_by_name(options):
    with pytest.raises(InputError) as refusal:
        SolveOptions.checked(options)
    assert [refusal.value.field] == list(options)


def test_a_file_is_a_path_or_inline_content():
    assert task_named("solve").files == ["mesh", "baseline"]
    options = SolveOptions.checked({"mesh": Path("m.msh"), "baseline": {"coefficients": {}}})
    assert (options.mesh, options.baseline) == (Path("m.msh"), {"coefficients": {}})


@pytest.mark.parametrize("task", all_tasks(), ids=lambda task: task.name)
def test_every_option_has_help_and_no_path_is_unmarked(task):
    for name, field in model_for(task).model_fields.items():
        assert field.description
        assert ("Path" in str(field.annotation)) == (name in task.files)


@given(st.dictionaries(st.sampled_from(list(SolveOptions.model_fields)), JSON, max_size=2))
def test_json_is_taken_or_refused_and_never_names_a_file(options):
    with suppress(InputError):
        assert not any(isinstance(value, Path) for _, value in SolveOptions.checked(options))


@pytest.mark.parametrize("task", all_tasks(), ids=lambda task: task.name)
def test_the_library_and_a_request_share_each_bound(task):
    table = task.table
    for name, schema in model_for(task).model_json_schema()["properties"].items():
        option = getattr(table, name, None) or getattr(tables.GateOptions, name)
        assert option.name == name
        if option.most is None:
            continue
        assert f'"maximum": {option.most}' in json.dumps(schema)
        edge, past = option.most, option.most + 1
        if option.longest:
            edge, past = [edge], [past]
        assert checked(option, np.array(edge) if option.most < 2**63 else edge) == edge
        with pytest.raises(LimitError) as refusal:
            checked(option, past)
        assert refusal.value.field == name
        with pytest.raises(ValidationError) as faults:
            model_for(task).model_validate({name: past})
        assert (name, "less_than_equal") in [(each["loc"][0], each["type"]) for each in faults.value.errors()]


def _outcome(check, *arguments):
    try:
        return repr(check(*arguments))
    except (InputError, LimitError) as refusal:
        return refusal.field


@pytest.mark.parametrize("task", all_tasks(), ids=lambda task: task.name)
def test_a_flag_and_a_request_take_the_same_values(task):
    """pydantic is the independent judge. The values are those that flags can have."""
    numbers = [-1, 0, 1, 3, 10**20, 0.01, 2.5, 1e-200, math.inf, math.nan, "two", ""]
    values = {int: numbers, float: [*numbers, 1e200], bool: [True, False], Path: [Path("a")]}
    values[str] = ["x", "", "x" * 100_001]
    usual = {float: 0.5, str: "x", Path: Path("a")}
    required = {
        name: [usual[option.kind]] if option.longest else usual[option.kind]
        for name, option in task.options.items()
        if option.default is tables.REQUIRED
    }
    cases = [{}, required]
    for name, option in task.options.items():
        singles = values.get(option.kind) or [*option.kind, "other"]
        lists = [*([each] for each in singles), singles[:1] * (option.longest + 1)]
        cases += [required | {name: value} for value in (lists if option.longest else singles)]
    for case in cases:
        assert _outcome(task.checked, case) == _outcome(requested, task, case), case


def test_the_largest_seed_runs():
    problem = pf.Problem(["x"], "x**2/2", beta=1)
    assert pf.sample(problem, 0.5, chains=np.int64(8), steps=200, seed=2**128).seed == 2**128


def test_documents_are_strict_json():
    document = strict_json({1: np.array([[1.0, np.inf]]), "b": (np.float64("nan"), np.True_, np.int64(2))})
    assert json.dumps(document, allow_nan=False) == '{"1": [[1.0, null]], "b": [null, true, 2]}'


def test_an_unknown_task_is_refused():
    with pytest.raises(InputError, match="mesh-study"):
        task_named("registry")
