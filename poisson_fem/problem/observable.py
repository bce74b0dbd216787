"""A function φ(x) of the parameters, whose mean is wanted."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from poisson_fem.arrays import Floats
from poisson_fem.problem import arguments
from poisson_fem.problem.bounds.bends import Bends
from poisson_fem.problem.bounds.intervals import Enclosure, prepared
from poisson_fem.problem.bounds.jumps import Jumps
from poisson_fem.problem.evaluation import Evaluator
from poisson_fem.problem.language import algebra, documents
from sgld_kernels.expression import derivatives
from sgld_kernels.expression.arrays import on_columns
from sgld_kernels.expression.graph import Node, parameters_in


class Observable:
    """Made by `Problem.observable`. Two are equal when they have one label and one expression.

    Its formula is in the parameters. Like `Problem.mean_loss`, it is evaluated at the chain's coordinates.
    """

    def __init__(self, label: str, root: Node, parameters: Sequence[str]) -> None:
        self.label, self.root, self.parameters = label, root, tuple(parameters)
        self._identity = label, root, self.parameters
        self._evaluator = Evaluator(root, len(parameters))

    @cached_property
    def bends(self) -> Bends:
        return Bends(self._evaluator)

    @cached_property
    def jumps(self) -> Jumps:
        return Jumps(self.root)

    def __call__(self, points: Any) -> Floats:
        """φ at points of shape (m, d), as an array (m,)."""
        return self._evaluator.row_losses(arguments.points(points, len(self.parameters), "points"))[:, 0]

    def reach(self, points: Floats) -> float:
        """A bound on how far φ varies around these points, out to where a Gaussian on them underflows."""
        nodes, low, high = prepared(self.root), points.min(axis=0), points.max(axis=0)
        bounds = Enclosure(nodes, (low + high)[None] / 2, 8 * np.diag(high - low)[None], {})
        return float(np.ptp(bounds.values[nodes[-1]]))

    def gradient(self, points: Any) -> Floats:
        """∇φ, of shape (m, d)."""
        return self._evaluator.row_gradients(arguments.points(points, len(self.parameters), "points"))[:, 0]

    @cached_property
    def support(self) -> list[int]:
        """The places of the parameters on which it depends."""
        return parameters_in(self.root)

    def on_columns(self, points: Floats) -> Floats:
        """φ at trusted points (..., d), of which only its own coordinates are read."""
        return on_columns([self.root], points)[0]

    def slopes_on_columns(self, points: Floats) -> Floats:
        """Its derivatives by those coordinates, at points (m, d), for a fit. A jump counts as a ramp."""
        root = self.jumps.blurred(points) if self.jumps else self.root
        slopes = derivatives.gradient(root, len(self.parameters))
        return np.array(on_columns([slopes[i] for i in self.support], points)).reshape(-1, len(points)).T

    def standardized(self, mean: float, unit: float) -> tuple["Observable", "Observable"]:
        """y = (φ − mean)/unit, and y²."""
        root = algebra.multiply(algebra.number(1 / unit), algebra.subtract(self.root, algebra.number(mean)))
        return (
            Observable(f"the mean of {self.label}", root, self.parameters),
            Observable(
                f"the variance of {self.label}", algebra.power(root, algebra.number(2)), self.parameters
            ),
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Observable) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    def __reduce__(self) -> tuple:
        return _restore, (self.label, documents.encode(self.root), self.parameters)

    def __repr__(self) -> str:
        return f"Observable({self.label!r})"


def _restore(label: str, entries: list, parameters: Sequence[str]) -> Observable:
    return Observable(label, documents.decode(entries, len(parameters), ()), parameters)
