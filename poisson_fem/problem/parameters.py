"""The space in which the chain moves, as users name it. All other layers count its coordinates from 0."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from poisson_fem.arrays import Floats
from poisson_fem.errors import InputError
from poisson_fem.problem import arguments, limits
from poisson_fem.problem.arguments import listed, shown
from poisson_fem.problem.language.declarations import Declaration, split_declarations
from poisson_fem.problem.observable import Observable
from sgld_kernels.expression import graph

_MOST_DESCRIBED = 6


@dataclass(frozen=True)
class ParameterSpace:
    """`names` has one for each coordinate, such as "theta[2]"."""

    names: tuple[str, ...]
    declarations: tuple[Declaration, ...] = ()

    @classmethod
    def of(cls, raw: Any) -> Self:
        """From the `parameters` that a user gives."""
        if isinstance(raw, str):
            raw = split_declarations(raw)
        ordered = isinstance(raw, Iterable) and not isinstance(raw, set | frozenset | Mapping)
        texts = tuple(raw) if ordered else ()
        if not texts:
            raise InputError(
                f'parameters must be a list of names, such as ["a", "b"], not {shown(raw)}.', "parameters"
            )
        limits.enforce(len(texts), limits.PARAMETERS, "parameters", "Use a smaller model.", "parameters")
        return cls.declared([Declaration.parsed(text) for text in texts])

    @classmethod
    def declared(cls, declarations: Sequence[Declaration]) -> Self:
        size = sum(math.prod(each.shape) for each in declarations)
        limits.enforce(size, limits.PARAMETERS, "parameters", "Use a smaller model.", "parameters")
        names = tuple(name for each in declarations for name in each.names)
        for labels in ([each.name for each in declarations], names):
            name, count = Counter(labels).most_common(1)[0]
            if count > 1:
                raise InputError(
                    f"The parameter {shown(name)} is listed {count} times. List it once.", "parameters"
                )
        return cls(names, tuple(declarations))

    @cached_property
    def variables(self) -> dict[str, NDArray[np.object_]]:
        """Each declared parameter on the user's scale, as an array of graphs in its shape."""
        coordinates = map(graph.parameter, range(self.dimension))
        return {
            each.name: np.array([each.constrained(next(coordinates)) for _ in each.names]).reshape(each.shape)
            for each in self.declarations
        }

    @cached_property
    def nodes(self) -> list[graph.Node]:
        """The same, one for each of the `names`."""
        return [node for each in self.variables.values() for node in each.flat]

    def __reduce__(self) -> tuple:
        return type(self), (self.names, self.declarations)  # graphs are made anew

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
        return [Observable(name, node, self.names) for name, node in zip(self.names, self.nodes, strict=True)]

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
