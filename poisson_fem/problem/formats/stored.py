"""A problem as a document in JSON's types, for pickles, saved solutions and the service's jobs."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from poisson_fem.arrays import Floats
from poisson_fem.problem.arguments import shown
from poisson_fem.problem.data import rows
from poisson_fem.problem.formats.problem_files import SETTINGS
from poisson_fem.problem.language import documents
from poisson_fem.problem.language.model import Model
from poisson_fem.problem.parameters import ParameterSpace
from poisson_fem.problem.tuning import Tuned

if TYPE_CHECKING:
    from poisson_fem.problem.problem import Problem

_VERSION = 2  # 1 had no lengths or bounds, and fewer keys of the sampler


def without_data(problem: "Problem") -> dict[str, Any]:
    """The document but for its key "data", which a binary format stores as an array."""
    labels = {name: list(each) for name, each in problem.labels.items()}
    return {
        "version": _VERSION,
        "parameters": list(map(str, problem.parameter_space.declarations)),
        "sources": problem.sources,
        "nodes": documents.encode(problem._model.root),
        "columns": list(problem.column_names),
        **({"labels": labels} if labels else {}),
        "rows": problem.rows,
        "settings": _in_lists(problem._settings),
        "tuned": _in_lists(problem._tuned._asdict()),
    }


def parts_of(document: Any) -> tuple[Model, Floats, dict[str, Any], dict[str, Any]]:
    """The model, its table, the settings, and the values that those took from the lowest mode."""
    match document:
        case {
            "version": version,
            "parameters": parameters,
            "sources": dict(sources),
            "nodes": nodes,
            "columns": list(columns),
            "rows": count,
            "settings": dict(settings),
            "data": data,
        } if (
            version in (1, _VERSION)
            and {"beta", "batch_size", "replace", "scheme", "start"} <= set(settings) <= set(SETTINGS)
            and isinstance(tuned := document.get("tuned", {} if version == 1 else None), dict)
            and set(tuned) <= set(Tuned._fields)
            and sources.keys() & {"loss", "log_likelihood", "regression"}
            and all(isinstance(text, str) for text in (*columns, *sources.values()))
        ):
            space = ParameterSpace.of(parameters)
            root = documents.decode(nodes, space.dimension, set(columns))
            labels = rows.stored_labels(document.get("labels", {}), columns)
            model = Model(space, tuple(columns), root, sources, labels)
            return model, rows.stored_table(data, columns, labels, count), settings, tuned
        case {"version": version} if version not in (1, _VERSION):
            raise documents.damaged(
                f"it has format {shown(version)}, and this program reads up to {_VERSION}"
            )
    raise documents.damaged("a part of it is missing or has the wrong type")


def _in_lists(values: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value.tolist() if isinstance(value, np.ndarray) else value for key, value in values.items()}
