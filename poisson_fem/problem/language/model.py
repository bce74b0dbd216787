"""The loss apart from any particular rows: f = loss, or f = −log_likelihood − log_prior/n."""

import numbers
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from poisson_fem.errors import InputError
from poisson_fem.problem import limits
from poisson_fem.problem.arguments import shown
from poisson_fem.problem.language import algebra, formula, tracing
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


def build_model(parameters: Any, given: Mapping[str, Any], columns: Sequence[str] | None) -> Model:
    """`given` holds the formulas or functions, by key. Without data, `columns` is None."""
    space = ParameterSpace.of(parameters)
    if ("loss" in given) == ("log_likelihood" in given):
        raise InputError("Give exactly one of loss and log_likelihood.", "loss")
    if "loss" in given and "log_prior" in given:
        raise InputError(
            "log_prior goes with log_likelihood. With loss, write the prior into it.", "log_prior"
        )
    parts = {key: graph_of(spec, key, space, columns) for key, spec in given.items()}
    prior = parts.get("log_prior", algebra.ZERO)
    if prior.has_column:
        raise InputError("log_prior may not use the data. Move that term to log_likelihood.", "log_prior")
    share = algebra.multiply(algebra.power(graph.ROWS, algebra.MINUS_ONE), algebra.negate(prior))
    root = parts["loss"] if "loss" in parts else algebra.add(algebra.negate(parts["log_likelihood"]), share)
    limits.enforce_operations(len(nodes := graph.walk(root)))
    used = {node.value for node in nodes if node.op == "column"}
    sources = {
        key: written(parts[key], space) if callable(spec) else str(spec) for key, spec in given.items()
    }
    return Model(space, tuple(name for name in dict.fromkeys(columns or ()) if name in used), root, sources)


def graph_of(spec: Any, field: str, space: ParameterSpace, columns: Sequence[str] | None) -> Node:
    if isinstance(spec, numbers.Real) and not isinstance(spec, bool):
        spec = shown(spec)
    if isinstance(spec, str):
        return formula.parse(spec, field, space, columns or ())
    if callable(spec):
        return tracing.trace(spec, field, space, None if field == "log_prior" else columns)
    raise InputError(f"{field} must be a formula in quotes or a Python function, not {shown(spec)}.", field)


def label_of(spec: Any, root: Node, space: ParameterSpace) -> str:
    """A formula's text, a function's name, or for a lambda the formula that it computes."""
    if not callable(spec):
        return str(spec)
    name = getattr(spec, "__name__", "")
    return name if name.isidentifier() else written(root, space)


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
