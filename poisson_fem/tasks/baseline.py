"""A solve against a saved one: two coefficients agree if their error bars overlap."""

import json
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from poisson_fem.errors import InputError, LimitError
from poisson_fem.tasks.task import FORMAT

_MOST_BYTES = 2**25
_REMEDY = "Save one with: poisson-fem solve PROBLEM.toml --json > baseline.json"


class Baseline(BaseModel):
    model_config = ConfigDict(strict=True, allow_inf_nan=False)

    format: Annotated[int, Field(ge=FORMAT, le=FORMAT)] = FORMAT
    coefficients: Annotated[
        dict[str, Annotated[list[float], Field(min_length=1)]], Field(min_length=1, max_length=256)
    ]
    coefficient_errors: dict[str, list[Annotated[float, Field(ge=0)]]]

    @model_validator(mode="after")
    def _has_every_bar(self) -> Self:
        if any(
            len(self.coefficient_errors.get(key, ())) != len(row) for key, row in self.coefficients.items()
        ):
            raise ValueError("some coefficients have no error bar")
        return self

    @classmethod
    def read(cls, source: Path | dict[str, Any]) -> Self:
        try:
            return cls.model_validate(_parsed(source) if isinstance(source, Path) else source)
        except ValidationError as error:
            fault = error.errors()[0]
            cause = f"{'.'.join(map(str, fault['loc']))[:100] or 'the document'}: {fault['msg']}"
            raise InputError(
                f"The baseline is not the result of a solve with error bars ({cause}). {_REMEDY}", "baseline"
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

    def compared(self, coefficients: dict[str, Any], errors: dict[str, Any]) -> dict[str, Any]:
        """Over the observables and orders that both have."""
        entries = []
        for key in filter(self.coefficients.__contains__, coefficients):
            columns = self.coefficients[key], self.coefficient_errors[key], coefficients[key], errors[key]
            for k, (old, old_bar, new, new_bar) in enumerate(zip(*columns, strict=False)):
                entry = {"observable": key, "k": k, "baseline": old, "value": new}
                entries.append(entry | {"difference": new - old, "allowed": old_bar + new_bar})
        offenders = [entry for entry in entries if not abs(entry["difference"]) <= entry["allowed"]]
        return {"passed": not offenders, "compared": len(entries), "offenders": offenders}


def _parsed(path: Path) -> Any:
    try:
        with open(path, "rb") as file:
            content = file.read(_MOST_BYTES + 1)
        if len(content) > _MOST_BYTES:
            raise LimitError(f"The baseline is larger than {_MOST_BYTES:,} bytes. {_REMEDY}", "baseline")
        return json.loads(content)
    except OSError as error:
        raise InputError(
            f"Cannot read the baseline {path}: {error.strerror}. Check the path.", "baseline"
        ) from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"The baseline is not JSON ({error}). {_REMEDY}", "baseline") from None
