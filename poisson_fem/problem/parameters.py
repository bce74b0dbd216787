"""The space in which the chain moves, as users name it. All other layers count its coordinates from 0.

They all work on the chain's scale u, where a bounded parameter x is free. Points change scale where they
come from the user or go back, and only here. A density in x is that in u, divided by |dx/du|.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from poisson_fem.arrays import Floats
from poisson_fem.errors import InputError
from poisson_fem.problem import arguments, limits
from poisson_fem.problem.arguments import listed, shown
from poisson_fem.problem.language import algebra
from poisson_fem.problem.language.declarations import Declaration, split_declarations
from poisson_fem.problem.observable import Observable
from sgld_kernels.expression import graph

_MOST_DESCRIBED = 6


@dataclass(frozen=True)
class ParameterSpace:
    """`names` has one for each coordinate, such as "theta[2]"."""

    names: tuple[str, ...]
    declarations: tuple[Declaration, ...]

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
        limits.enforce_parameters(len(texts))
        return cls.declared([Declaration.parsed(text) for text in texts])

    @classmethod
    def declared(cls, declarations: Sequence[Declaration]) -> Self:
        limits.enforce_parameters(sum(math.prod(each.shape) for each in declarations))
        limits.enforce_axes(max(len(each.shape) for each in declarations), "parameters")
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
        return [node for each in self.variables.values() for node in each.ravel().tolist()]

    @cached_property
    def named_nodes(self) -> dict[str, graph.Node]:
        return dict(zip(self.names, self.nodes, strict=True))

    @cached_property
    def entries(self) -> list[Declaration]:
        """The declaration behind each of the `names`, which holds its map."""
        return [each for each in self.declarations for _ in range(math.prod(each.shape))]

    @cached_property
    def bounded(self) -> list[int]:
        """The places of the parameters that have a bound."""
        return [place for place, each in enumerate(self.entries) if each.is_bounded]

    @cached_property
    def labels(self) -> tuple[str, ...]:
        """The names of the chain's coordinates, such as "mu" and "log(tau)"."""
        return tuple(map(Declaration.chain_label, self.entries, self.names))

    @cached_property
    def unbounded(self) -> "ParameterSpace":
        """The space of those coordinates."""
        return ParameterSpace(self.labels, tuple(map(Declaration, self.labels))) if self.bounded else self

    @property
    def log_jacobian(self) -> graph.Node:
        terms = [self.entries[place].log_jacobian(graph.parameter(place)) for place in self.bounded]
        return reduce(algebra.add, terms, graph.ZERO)

    def constrain(self, points: Any) -> Floats:
        """Points (..., d) of the chain, on the user's scale."""
        return self._mapped(Declaration.constrain, points)

    def unconstrain(self, points: Any) -> Floats:
        """Points (..., d) on the chain's scale. On a bound they are infinite, and past it NaN."""
        return self._mapped(Declaration.unconstrain, points)

    def slopes(self, points: Any) -> Floats:
        """dx/du for each coordinate, at points (..., d) of the chain."""
        slopes = np.ones(np.shape(points))
        slopes[..., self.bounded] = self._mapped(Declaration.slope, points)[..., self.bounded]
        return slopes

    def _mapped(self, function: Callable[[Declaration, Floats], Floats], points: Any) -> Floats:
        if not self.bounded:
            return np.asarray(points, dtype=float)
        mapped = np.array(points, dtype=float)
        for place in self.bounded:
            mapped[..., place] = function(self.entries[place], mapped[..., place])
        return mapped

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

    def coordinates(self) -> list[Observable]:
        """Each of the chain's coordinates, under its label."""
        return [Observable(label, graph.parameter(i), self.names) for i, label in enumerate(self.labels)]

    def points(self, raw: Any, field: str = "points") -> Floats:
        """Users' points on the chain's scale, as a finite array (m, d)."""
        points = self.unconstrain(given := arguments.points(raw, self.dimension, field))
        if self.bounded and not np.isfinite(points).all():
            row, place = np.argwhere(~np.isfinite(points))[0]
            raise InputError(
                f"{field} must lie strictly within the bounds {self.entries[place]}, but point {row + 1} "
                f"has {self.names[place]} = {given[row, place]:.15g}. Give the parameter's own value, and "
                f"not {self.labels[place]}.",
                field,
            )
        return points

    def values_at(self, raw: Any, function: Callable[[Floats], Floats], outside: float | None) -> Floats:
        """A `function` of the chain's points, at the user's. Those out of bounds get `outside`, if given."""
        if outside is None or not self.bounded:
            return function(self.points(raw))
        points = self.unconstrain(arguments.points(raw, self.dimension, "points"))
        values, inside = np.full(len(points), outside, float), np.isfinite(points).all(axis=1)
        if inside.any():
            values[inside] = function(points[inside])
        return values

    def density_at(self, raw: Any, unconstrained: Callable[[Floats], Floats]) -> Floats:
        """A density of the chain's coordinates, as that of the parameters at the user's points."""
        return self.values_at(raw, lambda points: self.per_volume(unconstrained(points), points), 0.0)

    def per_volume(self, densities: Floats, points: Floats) -> Floats:
        """Densities at the chain's points (m, d), for each unit of the parameters' own volume."""
        if not self.bounded:
            return densities
        with np.errstate(all="ignore"):
            return np.where(densities == 0, 0.0, densities / abs(self.slopes(points)).prod(axis=-1))

    def constrain_box(self, box: Floats) -> Floats:
        """The (low, high) of each coordinate, (d, 2), on the user's scale and strictly within the bounds."""
        ends = np.sort(self.constrain(box.T).T)
        for place in self.bounded:
            low, high = self.entries[place].low, self.entries[place].high
            ends[place] = ends[place].clip(np.nextafter(low, high), np.nextafter(high, low))
        return ends

    def arrays(self, values: Floats) -> dict[str, Floats]:
        """Values (..., d) by declared parameter, each with its own shape last."""
        ends = np.cumsum([math.prod(each.shape) for each in self.declarations])
        parts = zip(self.declarations, np.split(values, ends[:-1], axis=-1), strict=True)
        return {each.name: part.reshape(part.shape[:-1] + each.shape) for each, part in parts}

    @property
    def scale_note(self) -> str:
        """Such as 'log(tau), logit(p)': what the chain moves on in place of the bounded parameters."""
        return listed([each.chain_label(each.name) for each in self.declarations if each.is_bounded])

    def describe(self, point: Floats, digits: int = 4) -> str:
        """A point of the chain, such as 'x = 1, y = 2'. Of many coordinates, the first few."""
        values = self.constrain(point)
        parts = [f"{name} = {value + 0.0:.{digits}g}" for name, value in zip(self.names, values, strict=True)]
        for place in self.bounded:  # where the digits do not tell it from its bound, the chain's scale does
            ends = self.entries[place].constrain(np.array([-np.inf, np.inf]))
            if parts[place] in [f"{self.names[place]} = {end + 0.0:.{digits}g}" for end in ends]:
                parts[place] = f"{self.labels[place]} = {point[place]:.{digits}g}"
        return ", ".join(parts[:_MOST_DESCRIBED]) + ", ..." * (len(parts) > _MOST_DESCRIBED)

    def heading(self, vector: Floats) -> str:
        """Such as 'as x → −∞', or 'in the direction (a, b) = (1, -0.5)'."""
        unit = vector / np.abs(vector).max()
        moving = np.flatnonzero(np.abs(unit) > 1e-6)
        if len(moving) == 1:
            end = self.entries[moving[0]].constrain(unit[moving[0]] * np.inf) + 0.0
            return f"as {self.names[moving[0]]} → " + {np.inf: "+∞", -np.inf: "−∞"}.get(end, f"{end:.15g}")
        largest = np.sort(np.argsort(-np.abs(unit), kind="stable")[: min(len(moving), _MOST_DESCRIBED)])
        names = ", ".join(self.labels[k] for k in largest)
        parts = ", ".join(f"{unit[k]:.3g}" for k in largest)
        rest = f", with smaller parts of {len(moving) - len(largest)} more" * (len(moving) > len(largest))
        return f"in the direction ({names}) = ({parts}){rest}"
