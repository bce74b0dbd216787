import numpy as np
import pytest

from poisson_fem.errors import InputError
from poisson_fem.problem.parameters import ParameterSpace
from poisson_fem.problem.problem import Problem

SPACE = ParameterSpace.of("a, b")


def test_a_problem_shows_its_space_as_a_tuple_of_names():
    problem = Problem(["a", "b"], "a**2 + b**2", beta=1)
    assert (problem.parameters, problem.parameter_space) == (("a", "b"), SPACE)
    assert SPACE.observables() == [problem.observable("a"), problem.observable("b")]


@pytest.mark.parametrize("name", ["c", 0, ["a"]])
def test_only_a_parameters_name_has_an_index(name):
    assert SPACE.index("b") == 1
    with pytest.raises(InputError, match=r"is not a parameter.* a, b"):
        SPACE.index(name)


def test_points_and_directions_are_worded_by_name():
    assert SPACE.describe(np.array([-0.0, 2 / 3])) == "a = 0, b = 0.6667"
    assert ParameterSpace.of(list("abcdefg")).describe(np.arange(7.0)).endswith("f = 5, ...")
    assert SPACE.heading(np.array([0.0, -3.0])) == "as b → −∞"
    assert SPACE.heading(np.array([4.0, -2.0])) == "in the direction (a, b) = (1, -0.5)"


def test_a_wrong_point_names_its_field():
    with pytest.raises(InputError, match="2 numbers for each point") as refusal:
        SPACE.points([1, 2, 3], "start")
    assert refusal.value.field == "start"
