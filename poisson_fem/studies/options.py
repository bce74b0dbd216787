"""What the options of all tasks share. A field's description is its help, in every front."""

import difflib
from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
)

from poisson_fem.errors import InputError


def _not_a_name(value: Any) -> Any:
    if isinstance(value, str):
        raise ValueError("a request cannot name a file, so upload it")
    return value


# Marks an option that reads a file: Annotated[Path | None, FILE]. Only a `Path` passes, which the command
# line and an upload can make and JSON cannot. Any other type in the union is the content given inline.
FILE = BeforeValidator(_not_a_name)

Positive = Annotated[float, Field(gt=0)]
Order = Annotated[int, Field(ge=0, le=8)]
Formula = Annotated[str, Field(min_length=1, max_length=100_000)]

Tol = Annotated[
    Annotated[float, Field(gt=0, le=0.1)] | None,
    Field(description="Relative L¹(ρ) error allowed in each μ_k. By default 1e-6, 1e-4, 1e-2 in 1, 2, 3-D."),
]
Observe = Annotated[
    list[Formula],
    Field(max_length=256, description="A formula to average. By default each parameter and its square."),
]
Seed = Annotated[int, Field(ge=0, lt=2**63, description="The same seed gives the same result.")]


class Options(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False)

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
        return [name for name, field in cls.model_fields.items() if FILE in field.metadata]
