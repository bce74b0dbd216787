"""The OpenAPI schemas of the bodies that workers parse, made from the tasks' own options."""

from typing import Any

from poisson_fem.problem.settings import PRECONDITIONERS, SCHEMES
from poisson_fem.service.schemas import model_for
from poisson_fem.service.shapes import Companion, Inline, Refusal, Uploaded
from poisson_fem.studies.registry import all_tasks
from poisson_fem.studies.task import Task

Schema = dict[str, Any]

REFUSALS: dict[Any, Schema] = {
    status: {"model": Refusal, "description": description}
    for status, description in {
        422: "The input is refused. `field` names the key or option at fault.",
        "4XX": "Any other refusal, with its cause and remedy.",
        507: "The store's disk is full.",
    }.items()
}

_FILES = [Uploaded.model_json_schema(), Inline.model_json_schema()]
_NUMBERS = {"type": "array", "items": {"type": "number"}}
_COLUMN = {
    "anyOf": [_NUMBERS, *({"type": "array", "items": each} for each in ({"type": "string"}, _NUMBERS))]
}
_PROBLEM = {
    "type": "object",
    "description": "The keys of a problem file.",
    "anyOf": [{"required": ["parameters"]}, {"required": ["regression", "data"]}],
    "additionalProperties": False,
    "properties": {
        "parameters": {"type": "array", "items": {"type": "string"}, "minItems": 1},
        "loss": {"type": "string", "description": "f(x, z). It needs beta."},
        "log_likelihood": {"type": "string", "description": "Of one row, in place of loss."},
        "log_prior": {"type": "string"},
        "regression": {
            "type": "string",
            "description": "Such as y ~ a + b, in place of the parameters and loss.",
        },
        "family": {"type": "string", "default": "gaussian"},
        "prior_sd": {"type": "number", "exclusiveMinimum": 0},
        "data": {"anyOf": [{"type": "object", "title": "Columns", "additionalProperties": _COLUMN}, *_FILES]},
        "beta": {"type": "number", "exclusiveMinimum": 0},
        "smoothing": {"type": "number", "minimum": 0, "description": "The width of smoothed kinks."},
        "batch_size": {"type": "integer", "minimum": 1},
        "replace": {"type": "boolean", "default": True},
        "reshuffle": {"type": "boolean", "default": False},
        "drop_last": {"type": "boolean", "default": False},
        "control_variates": {"anyOf": [{"type": "boolean"}, _NUMBERS], "default": False},
        "preconditioner": {
            "anyOf": [{"enum": list(PRECONDITIONERS)}, _NUMBERS, {"type": "array", "items": _NUMBERS}]
        },
        "scheme": {"enum": list(SCHEMES), "default": "euler"},
        "friction": {"type": "number", "exclusiveMinimum": 0},
        "refresh": {"type": "integer", "minimum": 2},
        "start": {"type": "array", "items": _NUMBERS},
    },
}
_EXAMPLE = {
    "task": "solve",
    "problem": {"parameters": ["x"], "loss": "(x**2 - 1)**2/4", "beta": 4},
    "options": {"order": 2, "observe": ["x**2"]},
}


def options_schema(task: Task) -> Schema:
    """With the ways to give a file in place of each path."""
    schema = model_for(task).model_json_schema()
    for name in task.files:
        option = schema["properties"][name]
        others = [each for each in option.get("anyOf", []) if each.get("format") != "path"]
        if most := task.options[name].longest:
            others = [{"type": "array", "items": {"anyOf": _FILES}, "maxItems": most}]
        schema["properties"][name] = {"description": option.get("description", ""), "anyOf": _FILES + others}
    return schema


def _submission(task: Task) -> Schema:
    options = options_schema(task)
    return {
        "type": "object",
        "title": task.name,
        "description": task.help,
        "required": ["task", "problem", *(["options"] if "required" in options else [])],
        "additionalProperties": False,
        "properties": {"task": {"const": task.name}, "problem": _PROBLEM, "options": options}
        | (
            {"planned": Companion.model_json_schema()["properties"]["planned"]}
            if task.name == "sample"
            else {}
        ),
    }


def taking(schema: Schema, **more: Any) -> Schema:
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": schema, **more}}}}


def giving(media_type: str) -> dict[int | str, Schema]:
    return {200: {"content": {media_type: {}}}}


SUBMISSION = taking({"oneOf": [_submission(task) for task in all_tasks()]}, example=_EXAMPLE)
_BYTES = {"type": "string", "format": "binary"}
FILE = {
    "requestBody": {
        "required": True,
        "content": {
            "application/octet-stream": {"schema": _BYTES},
            "multipart/form-data": {
                "schema": {"type": "object", "required": ["file"], "properties": {"file": _BYTES}}
            },
        },
    }
}
