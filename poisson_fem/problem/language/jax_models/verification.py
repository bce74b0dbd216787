"""A translation against JAX's own values, in every row, and its gradients, in some rows.

Near the position both must agree. A custom derivative may differ only far out, as a clipped one does. There
JAX's formulas may round or overflow where ours do not, so only the rows whose values agree are judged.
"""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from poisson_fem.arrays import Floats
from poisson_fem.errors import InputError, LossError
from poisson_fem.problem.evaluation import Evaluator
from poisson_fem.problem.language.jax_models.drafting.draft import Draft
from poisson_fem.problem.language.jax_models.source_lines import quoted
from poisson_fem.problem.language.jax_models.trees import Tree
from sgld_kernels.expression.graph import Node, columns_in, walk

# The rough one is for single precision, and for JAX's betaln, whose slopes were seen to be 1e-6 off.
_TOLERANCE, _ROUGH_TOLERANCE, _FAR_TOLERANCE = 1e-7, 1e-4, 1e-3
_ROUNDING = 1e-12
_NEAR, _FAR = (0.3, 1.0), (1.0, 5.0, 30.0)
_GRADIENT_ROWS, _BLOCK = 256, 2**14
_HASTY = {"xla_backend_optimization_level": 0}  # on so few rows, compiling is all the cost


class Verification:
    def __init__(
        self, function: Callable, root: Node, draft: Draft, position: Tree, data: Tree | None, is_rough: bool
    ) -> None:
        self._root, self._space, self._rows, self._has_data = root, draft.space, draft.rows, data is not None
        self._tolerance = _ROUGH_TOLERANCE if is_rough else _TOLERANCE
        self._rng, self._start = np.random.default_rng(0), position.flat()
        count = draft.rows.count if data else 1
        self._sample = np.sort(self._rng.choice(count, min(count, _GRADIENT_ROWS), replace=False))
        self._theirs = _Jax(function, position, data, self._sample)
        names = columns_in(root)
        table = np.array([draft.rows.columns[name][self._sample] for name in names], float)
        self._ours = Evaluator(root, len(self._start), names, table.reshape(-1, len(self._sample)).T)

    def near(self) -> None:
        """The steps change a row's value by about 1, whatever the units of the data."""
        slopes = abs(self._ours.row_gradients(self._start + abs(self._steps([1e-6])))[0])
        steepest = slopes.max(axis=0, initial=1, where=np.isfinite(slopes))
        steps = self._steps(_NEAR) / steepest / np.sqrt(len(self._start))
        points = self._start + np.vstack([abs(steps[0]), steps[1:]])  # a scale that is 0 becomes positive
        self._compare_values(points)
        for point in points:
            self._compare_gradients(point, self._tolerance, self._tolerance)

    def far(self) -> None:
        for point in self._start + self._steps(_FAR):
            self._compare_gradients(point, _ROUNDING, _FAR_TOLERANCE)

    def _steps(self, sizes: Any) -> Floats:
        return np.array(sizes)[:, None] * self._rng.standard_normal((len(sizes), len(self._start)))

    def _compare_values(self, points: Floats) -> None:
        found = np.concatenate([block for [block] in self._rows.blocks([self._root], points)], axis=1)
        wanted = np.array([self._theirs.values(point) for point in points])
        found, is_finite = np.broadcast_to(found, wanted.shape), np.isfinite(wanted)
        if not is_finite.any(axis=0).all():
            row = int(is_finite.any(axis=0).argmin())
            raise InputError(
                f"It is {wanted[0, row]} near the position{self._in_row(row)}. Give a position at which it "
                f"is finite{', or correct that row' * self._has_data}."
            )
        # Terms as large as the data may have cancelled, as the lgammas of a count do.
        ranges = (self._rows.range_of(node) for node in walk(self._root) if node.op == "column")
        floor = _ROUNDING * max((abs(end) for each in ranges for end in each if np.isfinite(end)), default=0)
        agrees = np.isclose(found, wanted, self._tolerance, self._tolerance + min(floor, _ROUGH_TOLERANCE))
        for place, row in np.argwhere(~agrees & (is_finite | np.isfinite(found)))[:1]:
            raise InputError(
                f"Our translation gives {found[place, row]:.9g}, but JAX gives {wanted[place, row]:.9g}"
                f"{self._in_row(row)}, at {self._space.describe(points[place])}. If JAX rounds or overflows "
                "there, give a position nearer to the mode. Otherwise write the model with plainer "
                "operations, or as a formula."
            )

    def _compare_gradients(self, point: Floats, same_value: float, tolerance: float) -> None:
        values, wanted = self._theirs.gradients(point)
        found = self._ours.row_gradients(point[None])[0]
        is_same = np.isclose(self._ours.row_losses(point[None])[0], values, same_value, same_value)
        is_judged = np.isfinite(wanted) & (is_same & np.isfinite(values))[:, None]
        sizes = np.where(is_judged, abs(wanted), 0)
        allowed = tolerance * (sizes + sizes.mean(axis=0)) + _ROUNDING * (1 + sizes.max())
        with np.errstate(invalid="ignore"):
            is_wrong = is_judged & ~(abs(found - wanted) <= allowed)
        for row, entry in np.argwhere(is_wrong)[:1]:
            raise LossError(
                f"Its derivative by {self._space.names[entry]} is {found[row, entry]:.9g}, but jax.grad "
                f"gives {wanted[row, entry]:.9g}{self._in_row(self._sample[row])}, at "
                f"{self._space.describe(point)}. So SGLD would not follow the gradient of this density. "
                "Remove any custom_jvp or custom_vjp that changes the gradient. If JAX only rounds there, "
                "give a position nearer to the mode."
            )

    def _in_row(self, row: int) -> str:
        return f" in row {row + 1} of the data" * self._has_data


class _Jax:
    """The user's function, on a flat point."""

    def __init__(self, function: Callable[..., Any], position: Tree, data: Tree | None, sample: Any) -> None:
        def one_row(point: Any, row: list[Any]) -> Any:
            args = [position.rebuilt(position.split(point)), *([data.rebuilt(row)] if data else [])]
            return jax.numpy.reshape(function(*args), ()).astype(float)

        self._leaves, self._sample = data.leaves if data else [np.zeros(1)], sample
        self._values = jax.jit(jax.vmap(one_row, (None, 0)))
        self._gradients = jax.jit(jax.vmap(jax.value_and_grad(one_row), (None, 0)), compiler_options=_HASTY)

    def values(self, point: Floats) -> Floats:
        count = len(self._leaves[0])
        if count == len(self._sample):
            return self.gradients(point)[0]
        size = min(count, _BLOCK)  # the last block wraps round, so that one compilation serves
        blocks = (np.arange(first, first + size) % count for first in range(0, count, size))
        values = [self._values(point, [a[each] for a in self._leaves]) for each in blocks]
        return np.concatenate(values)[:count]

    def gradients(self, point: Floats) -> tuple[Floats, Floats]:
        """The sample's values and gradients."""
        try:
            values, gradients = self._gradients(point, [leaf[self._sample] for leaf in self._leaves])
        except Exception as error:  # the user's derivative rules can raise anything
            raise InputError(f"Under jax.grad and jax.vmap it raised {quoted(error)}.") from error
        return np.asarray(values), np.asarray(gradients)
