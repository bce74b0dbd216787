"""The options that a solve takes from its baseline, unless they are given."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from poisson_fem.errors import InputError


class _Density(BaseModel):
    eta: Annotated[float, Field(gt=0, strict=True, allow_inf_nan=False)]


class SavedSolve(BaseModel):
    model_config = ConfigDict(strict=True)

    coefficients: Annotated[
        dict[str, Annotated[list[float], Field(min_length=1)]], Field(min_length=1, max_length=1000)
    ]
    method: Literal["auto", "mesh", "polynomial"] = "auto"
    poisson: dict[str, Any] = {}
    density: _Density | None = None

    @classmethod
    def of(cls, document: dict[str, Any]) -> Self:
        try:
            return cls.model_validate(document)
        except ValidationError as error:
            fault = error.errors()[0]
            raise InputError(
                f"The baseline is not the result of a solve ({'.'.join(map(str, fault['loc']))[:100]}: "
                f"{fault['msg']}). Give the JSON document of an earlier solve.",
                "baseline",
            ) from None

    @property
    def order(self) -> int:
        return max(map(len, self.coefficients.values())) - 1

    def require_overlap(self, observables: list[str]) -> None:
        if not set(observables) & set(self.coefficients):
            raise InputError(
                f"The baseline has none of these observables, only {', '.join(self.coefficients)[:200]}. "
                "Leave out observe, to use the baseline's.",
                "baseline",
            )
