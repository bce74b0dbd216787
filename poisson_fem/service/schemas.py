"""A table of options as a pydantic model, which checks requests and gives their schema."""

import difflib
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    create_model,
    field_validator,
)

from poisson_fem.errors import InputError
from poisson_fem.options import Option, options_in
from poisson_fem.problem.limits import FORMULA_LENGTH
from poisson_fem.studies.options import Options
from poisson_fem.studies.task import Task


def _not_a_name(value: Any) -> Any:
    """A file passes only as a `Path`, which an upload can make and JSON cannot."""
    if isinstance(value, str):
        raise ValueError("a request cannot name a file, so upload it")
    return value


class Shape(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    @field_validator("*")
    @classmethod
    def _has_room_for_products(cls, value: Any, info: ValidationInfo) -> Any:
        if info.field_name in ("start", "points"):  # coordinates may have any size
            return value
        for item in value if isinstance(value, list) else [value]:
            if isinstance(item, float) and item and not 1e-100 <= abs(item) <= 1e100:
                raise ValueError("its size should be between 1e-100 and 1e100")
        return value

    @classmethod
    def checked(cls, given: Mapping[str, Any]) -> Self:
        """The options, or a refusal that names the first one at fault."""
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            fault = error.errors()[0]
        field = str(fault["loc"][0])[:100] if fault["loc"] else None
        if fault["type"] == "extra_forbidden":
            close = difflib.get_close_matches(field or "", cls.model_fields, n=1)
            advice = f"Did you mean {close[0]}?" if close else f"Choose from {', '.join(cls.model_fields)}."
            raise InputError(f"Unknown option {field!r}. {advice}", field)
        if fault["type"] == "missing":
            raise InputError(f"The option {field} is required. Give it a value.", field)
        cause = fault["msg"].removeprefix("Value error, ").replace("Input should", "it should").rstrip(".")
        raise InputError(f"{field} is not valid: {cause}." if field else f"{cause}.", field)


def _bounds(option: Option) -> Any:
    """Those of one value, as pydantic's constraints."""
    if option.kind is str:
        return Field(min_length=1, max_length=FORMULA_LENGTH)
    if option.kind is int:
        return Field(ge=option.least, le=option.most)
    return Field(gt=option.least, le=option.most) if option.kind is float else Field()


def _field(option: Option) -> tuple[Any, Any]:
    kind, default = option.kind, option.default
    kind = Literal[kind] if isinstance(kind, tuple) else Annotated[kind, _bounds(option)]
    if option.inline:
        kind |= option.inline
    if option.longest:
        kind = Annotated[list[kind], Field(min_length=1 if default else None, max_length=option.longest)]  # type: ignore[valid-type]
    elif default is None:
        kind |= None
    if option.is_keyed:
        kind |= Annotated[
            dict[str, Annotated[str, _bounds(option)] | int | float], Field(max_length=option.longest)
        ]
    if option.kind is Path and option.longest:
        kind = Annotated[
            kind, BeforeValidator(lambda value: [value] if isinstance(value, Path) else value or [])
        ]
    if option.kind is Path:
        kind = Annotated[kind, BeforeValidator(_not_a_name)]
    return kind, Field(option.unset, description=option.help)


def model_of(table: type, **more: Option) -> type[Shape]:
    fields: dict[str, Any] = {name: _field(each) for name, each in (options_in(table) | more).items()}
    return create_model(table.__name__, __base__=Shape, __doc__=table.__doc__, **fields)


@cache
def model_for(task: Task) -> type[Shape]:
    return model_of(task.table, **task.options)


def requested(task: Task, given: Mapping[str, Any]) -> Options:
    return Options(**dict(model_for(task).checked(given)))
