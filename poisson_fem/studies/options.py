"""A task's table of options as a pydantic model, which checks requests and gives the flags and the schema."""

import difflib
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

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
from poisson_fem.options import REQUIRED, GateOptions, Option
from poisson_fem.problem.limits import FORMULA_LENGTH


def _not_a_name(value: Any) -> Any:
    """A file passes only as a `Path`, which the command line and an upload can make and JSON cannot."""
    if isinstance(value, str):
        raise ValueError("a request cannot name a file, so upload it")
    return value


class Options(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False)
    table: ClassVar[dict[str, Option]] = {}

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

    @classmethod
    def files(cls) -> list[str]:
        """The options that read a file."""
        return [name for name, option in cls.table.items() if option.kind is Path]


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
        default = default if default is REQUIRED else list(default or ())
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
    return kind, Field(default, description=option.help, exclude=option in vars(GateOptions).values())


def model_of(table: type, **more: Option) -> type[Options]:
    own = {name: each for name, each in vars(table).items() if name[0] != "_"} | more
    fields: dict[str, Any] = {name: _field(each) for name, each in own.items()}
    model = create_model(table.__name__, __base__=Options, __doc__=table.__doc__, **fields)
    model.table = own
    return model
