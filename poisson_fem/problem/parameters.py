"""The space in which the chain moves, as users name it. All other layers count its coordinates from 0."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from poisson_fem.arrays import Floats
from poisson_fem.errors import InputError
from poisson_fem.problem import arguments, limits
from poisson_fem.problem.arguments import listed, shown
from poisson_fem.problem.observable import Observable
from sgld_kernels.expression import graph

_MOST_DESCRIBED = 6


@dataclass(frozen=True)
class ParameterSpace:
    names: tuple[str, ...]

    @classmethod
    def of(cls, raw: Any) -> Self:
        """From the `parameters` that a user gives."""
        if isinstance(raw, str):
            raw = raw.replace(",", " ").split()
        ordered = isinstance(raw, Iterable) and not isinstance(raw, set | frozenset | Mapping)
        names = tuple(raw) if ordered else ()
        if not names:
            raise InputError(
                f'parameters must be a list of names, such as ["a", "b"], not {shown(raw)}.', "parameters"
            )
        limits.enforce(len(names), limits.PARAMETERS, "parameters", "Use a smaller model.", "parameters")
        for name in names:
            if not isinstance(name, str) or not name.isidentifier():
                raise InputError(
                    f"{shown(name)} cannot name a parameter. Use letters, digits and _, and start with a "
                    "letter.",
                    "parameters",
                )
        name, count = Counter(names).most_common(1)[0]
        if count > 1:
            raise InputError(
                f"The parameter {shown(name)} is listed {count} times. List it once.", "parameters"
            )
        return cls(tuple(map(str, names)))

    @property
    def dimension(self) -> int:
        return len(self.names)

    def index(self, name: Any) -> int:
        if not isinstance(name, str) or name not in self.names:
            raise InputError(
                f"{shown(name)} is not a parameter. Choose from {listed(self.names)}.", "parameter"
            )
        return self.names.index(name)

    def observables(self) -> list[Observable]:
        """Each parameter, labelled by its name."""
        return [Observable(name, graph.parameter(i), self.names) for i, name in enumerate(self.names)]

    def points(self, raw: Any, field: str = "points") -> Floats:
        """Users' points as a finite array (m, d)."""
        return arguments.points(raw, self.dimension, field)

    def describe(self, point: Floats, digits: int = 4) -> str:
        """Such as 'x = 1, y = 2'. Of many coordinates, the first few."""
        parts = [f"{name} = {value + 0.0:.{digits}g}" for name, value in zip(self.names, point, strict=True)]
        return ", ".join(parts[:_MOST_DESCRIBED]) + ", ..." * (len(parts) > _MOST_DESCRIBED)

    def heading(self, vector: Floats) -> str:
        """Such as 'as x → −∞', or 'in the direction (a, b) = (1, -0.5)'."""
        unit = vector / np.abs(vector).max()
        moving = np.flatnonzero(np.abs(unit) > 1e-6)
        if len(moving) == 1:
            return f"as {self.names[moving[0]]} → {'+' if unit[moving[0]] > 0 else '−'}∞"
        largest = np.sort(np.argsort(-np.abs(unit), kind="stable")[: min(len(moving), _MOST_DESCRIBED)])
        names, parts = ", ".join(self.names[k] for k in largest), ", ".join(f"{unit[k]:.3g}" for k in largest)
        rest = f", with smaller parts of {len(moving) - len(largest)} more" * (len(moving) > len(largest))
        return f"in the direction ({names}) = ({parts}){rest}"
