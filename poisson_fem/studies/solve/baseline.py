"""A solve against a saved one: two numbers agree if their error bars overlap."""

import json
from collections.abc import Iterator
from math import inf
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from poisson_fem.errors import InputError, LimitError
from poisson_fem.result import FORMAT

_MOST_BYTES = 2**25
_REMEDY = "Give the JSON document of an earlier solve."


Bar = Annotated[float, Field(ge=0)]


class _Part(BaseModel):
    model_config = ConfigDict(strict=True, allow_inf_nan=False)


class _Variance(_Part):
    asymptotic_variance: float
    asymptotic_variance_error: Bar | None


class _Interval(_Part):
    ends: list[float | None]
    errors: list[Bar | None]


class _Density(_Part):
    eta: Annotated[float, Field(gt=0)]
    mean: dict[str, float | None]
    mean_errors: dict[str, Bar | None]
    intervals: dict[str, _Interval] = {}


class Baseline(_Part):
    format: Annotated[int, Field(ge=FORMAT, le=FORMAT)] = FORMAT
    coefficients: Annotated[
        dict[str, Annotated[list[float], Field(min_length=1)]], Field(min_length=1, max_length=1000)
    ]
    method: Literal["auto", "mesh", "polynomial"] = "auto"
    coefficient_errors: dict[str, list[Bar]]
    spectral_gap: float | None = None
    spectral_gap_error: Bar | None = None
    poisson: dict[str, _Variance] = {}
    density: _Density | None = None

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

    def compared(self, document: dict[str, Any], gap_tol: float) -> dict[str, Any]:
        """Over the numbers with a bar that both have. `gap_tol` is the relative error of a mesh's gap."""
        saved = {name: rest for name, *rest in _barred(self.model_dump(), gap_tol)}
        entries = []
        for name, new, new_bar in _barred(document, gap_tol):
            old, old_bar = saved.get(name, (None, None))
            if old is not None and old_bar is not None and new_bar < inf:
                entry = dict(zip(("quantity", "observable", "k"), name, strict=True))
                values = {"baseline": old, "value": new}
                entries.append(entry | values | {"difference": new - old, "allowed": old_bar + new_bar})
        offenders = [entry for entry in entries if not abs(entry["difference"]) <= entry["allowed"]]
        return {"passed": not offenders, "compared": len(entries), "offenders": offenders}


def _barred(document: dict[str, Any], gap_tol: float) -> Iterator[tuple[tuple, Any, Any]]:
    """A solve's numbers as ((quantity, observable, k), value, bar)."""
    for key, row in document["coefficients"].items():
        for k, (value, bar) in enumerate(zip(row, document["coefficient_errors"][key], strict=True)):
            yield ("coefficient", key, k), value, bar
    if (gap := document["spectral_gap"]) is not None:
        yield ("spectral gap", None, None), gap, document.get("spectral_gap_error") or gap_tol * abs(gap)
    for key, entry in document.get("poisson", {}).items():
        yield (
            ("asymptotic variance", key, None),
            entry["asymptotic_variance"],
            entry["asymptotic_variance_error"],
        )
    if density := document.get("density"):
        at = f"at η = {density['eta']}"
        for key, value in density["mean"].items():
            yield (f"mean {at}", key, None), value, density["mean_errors"].get(key)
        for key, interval in density["intervals"].items():
            for end, value, bar in zip(
                ("lower", "upper"), interval["ends"], interval["errors"], strict=False
            ):
                yield (f"{end} end {at}", key, None), value, bar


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
