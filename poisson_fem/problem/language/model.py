"""The loss apart from any particular rows: f = loss, or f = −log_likelihood − log_prior/n."""

import dataclasses
import numbers
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from poisson_fem.errors import InputError
from poisson_fem.problem import limits
from poisson_fem.problem.arguments import shown
from poisson_fem.problem.data.table import DataTable
from poisson_fem.problem.data.variables import Levels, Variables
from poisson_fem.problem.language import algebra, vectors
from poisson_fem.problem.language.formula.parser import parse
from poisson_fem.problem.language.tracing.calls import trace
from poisson_fem.problem.language.writing import written
from poisson_fem.problem.parameters import ParameterSpace
from sgld_kernels.expression import graph
from sgld_kernels.expression.graph import Node


@dataclass(frozen=True)
class Model:
    space: ParameterSpace
    columns: tuple[str, ...]  # those that are used, in the data's order
    root: Node  # with n still a name, and without the bounds' Jacobian
    sources: dict[str, str]  # what the user wrote, by key
    labels: dict[str, Levels] = dataclasses.field(default_factory=dict)  # of the columns of groups

    @classmethod
    def of(
        cls, space: ParameterSpace, parts: Mapping[str, Node], sources: dict[str, str], data: Variables
    ) -> Self:
        """`parts` has the loss, or the log likelihood and any log prior."""
        prior = parts.get("log_prior", algebra.ZERO)
        if prior.has_column:
            raise InputError("log_prior may not use the data. Move that term to log_likelihood.", "log_prior")
        share = algebra.multiply(algebra.power(graph.ROWS, algebra.MINUS_ONE), algebra.negate(prior))
        root = parts.get("loss") or algebra.add(algebra.negate(parts["log_likelihood"]), share)
        limits.enforce_operations(len(nodes := graph.walk(root)))
        columns, labels = data.used_in(nodes)
        return cls(space, columns, root, sources, labels)


def build_model(parameters: Any, given: Mapping[str, Any], data: DataTable | None) -> Model:
    """`given` holds the formulas or functions, by key."""
    space, columns = ParameterSpace.of(parameters), Variables(data)
    if ("loss" in given) == ("log_likelihood" in given):
        raise InputError("Give exactly one of loss and log_likelihood.", "loss")
    if "loss" in given and "log_prior" in given:
        raise InputError(
            "log_prior goes with log_likelihood. With loss, write the prior into it.", "log_prior"
        )
    parts = {key: term_of(spec, key, space, columns) for key, spec in given.items()}
    sources = {
        key: written(parts[key], space, columns.labels)
        if callable(spec) or isinstance(spec, Node)
        else str(spec)
        for key, spec in given.items()
    }
    return Model.of(space, parts, sources, columns)


def term_of(spec: Any, field: str, space: ParameterSpace, columns: Variables) -> Node:
    value = _value_of(spec, field, space, columns)
    if len(nodes := vectors.entries(value)) == 1:
        return nodes[0]
    if callable(spec):
        cause = f"The function for {field} returns an array of shape {vectors.shape_of(value)}."
        raise InputError(f"{cause} Return one number, such as its np.sum.", field)
    add = "write sum(...) around the part that is a vector, and only that part"
    if field != "log_prior" and columns.names:
        add = f"take each row's own entry with a column of groups, as in theta[group]; or {add}"
    raise InputError(
        f"{field} is {vectors.in_words(value)}, and must be one number. To make it one, {add}.", field
    )


def _value_of(spec: Any, field: str, space: ParameterSpace, columns: Variables) -> vectors.Value:
    if isinstance(spec, Node):  # translated already
        return spec
    if isinstance(spec, numbers.Real) and not isinstance(spec, bool):
        spec = shown(spec)
    if isinstance(spec, str):
        return parse(spec, field, space, columns)
    if callable(spec):
        return trace(spec, field, space, Variables() if field == "log_prior" else columns)
    raise InputError(f"{field} must be a formula in quotes or a Python function, not {shown(spec)}.", field)


def observables_of(spec: Any, space: ParameterSpace) -> list[tuple[str, Node]]:
    """The label and the graph of each entry. A formula's labels are formulas too."""
    if isinstance(spec, str) and spec in space.named_nodes:
        return [(spec, space.named_nodes[spec])]
    value = _value_of(spec, "observable", space, Variables())
    name = getattr(spec, "__name__", "") if callable(spec) else str(spec)
    if callable(spec) and not name.isidentifier():  # a lambda is known by what it computes
        return [(written(node, space), node) for node in vectors.entries(value)]
    if isinstance(value, Node):
        return [(name, value)]
    own = dict(zip(space.nodes, space.names, strict=True))
    stem = name if name.isidentifier() else f"({name})"
    return [
        (own.get(node) or f"{stem}[{','.join(map(str, place))}]", node)
        for place, node in np.ndenumerate(value)
    ]


def words_in(specs: Iterable[Any]) -> set[str]:
    """Whatever might be a column's name in these formulas and functions."""
    words: set[str] = set()
    for spec in specs:
        if isinstance(spec, str):
            words.update(
                word.strip("`") for word in re.findall(r"`[^`]+`|[\w.]+", spec[: limits.FORMULA_LENGTH])
            )
        elif code := getattr(spec, "__code__", None):
            words.update(code.co_names, (text for text in code.co_consts if isinstance(text, str)))
    return words
