"""Where an expression bends too sharply for a cell's samples to show it.

Every bump, spike and step comes from a function f(t) that leaves its asymptotes by some height, within some
width of t. Its sharpness along a cell's edge is the change of t along that edge, in such widths. If that
exceeds what the samples resolve, then up to height × |∂root/∂f| may lie between them.
"""

from collections.abc import Callable
from functools import cache, cached_property
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from poisson_fem.arrays import Floats, Integers
from poisson_fem.problem.bounds.intervals import Enclosure, gap, magnitude, prepared
from poisson_fem.problem.evaluation import Evaluator
from sgld_kernels.expression.arrays import slope_at
from sgld_kernels.expression.functions import PRIMITIVES
from sgld_kernels.expression.graph import Node
from sgld_kernels.expression.table import Bend

_GROUP = 16  # rows are bounded in groups, and a group with a sharp bend is cut into this many
_VALUES_AT_ONCE = 2**17
_NEGLIGIBLE = 1e-18
# A pole that the bounds reach is taken to lie this share of the argument's change away. It may be the tip of
# a cone, which the solver allows if it is e^7 lighter for each order.
_TOUCHING, _TIP_GROWTH = 1e-4, 1e3


class Sharp(NamedTuple):
    """For each cell, what may lie between its samples.

    `effects` (cells, edges) are the heights, each times (1/width)^2·order, by the edges that are too long.
    `unseen` is the share of `heights` that the values at the corners do not show.
    `slopes` (cells, edges) are those of the argument of the function with the largest effect.
    """

    effects: Floats
    heights: Floats
    unseen: Floats
    slopes: Floats


class _Found(NamedTuple):
    argument: Node
    height: Floats
    sharpness: Floats  # (edges, m)
    is_touching: Floats | bool = False


class Bends:
    """The sharp bends of `scale` times the mean over the rows. It is false if there can be none."""

    def __init__(self, evaluator: Evaluator, scale: float = 1.0) -> None:
        self._evaluator, self._scale = evaluator, scale
        self._hulls: dict[int, Floats] = {}

    @cached_property
    def _nodes(self) -> list[Node]:
        return prepared(self._evaluator.root)

    @cached_property
    def _bending(self) -> list[Node]:
        return [node for node in self._nodes if node.has_parameter and _can_bend(node)]

    def __bool__(self) -> bool:
        return bool(self._bending)

    def __call__(
        self, centres: Floats, edges: Floats, lengths: Floats, resolution: float, order: int
    ) -> Sharp:
        """`edges` is (cells, edges, coordinates), and `lengths` are theirs in the widths' unit."""
        count, rows = len(centres), len(self._evaluator.table)
        sharp = Sharp(np.zeros(lengths.shape), np.zeros(count), np.ones(count), np.zeros(lengths.shape))
        size = 1 if count * rows < 2000 else _GROUP ** int(np.ceil(np.log(rows) / np.log(_GROUP) + 1e-9))
        pending = [(size, *np.divmod(np.arange(count * -(-rows // size)), -(-rows // size)))]
        most = max(_VALUES_AT_ONCE // len(self._nodes), 256)
        with np.errstate(all="ignore"):
            while pending:
                size, cells, groups = pending.pop()
                if len(cells) > most:
                    pending.append((size, cells[most:], groups[most:]))
                    cells, groups = cells[:most], groups[:most]
                columns = dict(zip(self._evaluator.columns, self._hull(size)[:, :, groups], strict=True))
                enclosure = Enclosure(self._nodes, centres[cells], edges[cells], columns)
                each = self._sharp(enclosure, centres[cells], edges[cells], lengths[cells], resolution, order)
                found = np.flatnonzero(each.effects.max(axis=1) * self._scale > _NEGLIGIBLE)
                if size > 1 and len(found):
                    parts = (_GROUP * groups[found, None] + np.arange(_GROUP)).ravel()
                    exists = parts * (size // _GROUP) < rows
                    pending.append((size // _GROUP, cells[found].repeat(_GROUP)[exists], parts[exists]))
                elif len(found):
                    self._add(sharp, cells[found], Sharp(*(part[found] for part in each)))
        return sharp

    def _add(self, total: Sharp, cells: Integers, rows: Sharp) -> None:
        share = self._scale / len(self._evaluator.table)
        np.add.at(total.effects, cells, share * rows.effects)
        np.add.at(total.heights, cells, share * rows.heights)
        total.unseen[cells], total.slopes[cells] = rows.unseen, rows.slopes

    def _hull(self, size: int) -> Floats:
        """The least and the greatest entries in each group of `size` rows: (columns, 2, groups)."""
        if size not in self._hulls:
            table = self._evaluator.table
            table = table[self._neighbours] if len(table) > _GROUP and size < len(table) else table
            starts = np.arange(0, len(table), size)
            self._hulls[size] = np.stack([f.reduceat(table, starts).T for f in (np.minimum, np.maximum)], 1)
        return self._hulls[size]

    @cached_property
    def _neighbours(self) -> Integers:
        """An order of the rows in which neighbours are alike."""
        from scipy.spatial import KDTree

        table = self._evaluator.table
        return (
            KDTree(table / (np.ptp(table, axis=0) + 1e-300)).indices if table.size else np.arange(len(table))
        )

    def _sharp(
        self,
        bounds: Enclosure,
        centres: Floats,
        edges: Floats,
        lengths: Floats,
        resolution: float,
        order: int,
    ) -> Sharp:
        effects, slopes = np.zeros((2, *lengths.T.shape))
        heights = np.zeros(len(lengths))
        adjoints, largest = cache(bounds.adjoints), np.zeros(len(lengths))
        relative = cache(lambda: _relative_changes(bounds))
        corners = cache(lambda: self._at_corners(centres, edges))
        for node in self._bending:
            if node.op == "max":
                shown = np.ptp(corners(), axis=1) / adjoints()[node] if len(self._evaluator.table) == 1 else 0
                found = _kink(gap(node), bounds, resolution, shown)
            else:
                found = _smooth(node, bounds, resolution, relative)
            is_long = found.sharpness > resolution
            if not is_long.any():
                continue
            height = np.fmax(found.height * adjoints()[node], 0.0).clip(max=1e100) * is_long.any(axis=0)
            growth = np.where(found.is_touching, _TIP_GROWTH, (found.sharpness / lengths.T).clip(1, 1e9) ** 2)
            effect = np.where(is_long, height * growth**order, 0.0)
            effects, heights = effects + effect, heights + height
            slopes = np.where(
                effect.max(axis=0) > largest, bounds.slopes[found.argument].mean(axis=0), slopes
            )
            largest = np.maximum(largest, effect.max(axis=0))
        unseen = np.ones(len(lengths))
        if heights.any() and len(self._evaluator.table) == 1:
            low, high = bounds.values[self._nodes[-1]][:, 0]
            unseen = np.fmin(np.fmax(high - low - np.ptp(corners(), axis=1), 0 * high) / heights, 1.0)
        return Sharp(effects.T, heights, unseen, np.nan_to_num(slopes.T, posinf=0, neginf=0))

    def _at_corners(self, centres: Floats, edges: Floats) -> Floats:
        corners = centres[:, None] + np.array(list(product([-0.5, 0.5], repeat=edges.shape[1]))) @ edges
        return self._evaluator.mean_loss(corners.reshape(-1, centres.shape[1])).reshape(len(centres), -1)


def _can_bend(node: Node) -> bool:
    if node.op == "pow":
        return not (node.args[1].op == "number" and node.args[1].value >= 0 and node.args[1].value % 1 == 0)
    return node.op == "max" or (node.op in PRIMITIVES and PRIMITIVES[node.op].bend is not None)


def _kink(t: Node, bounds: Enclosure, resolution: float, shown: Floats | float) -> _Found:
    """Samples show a kink that cuts a good part off the cell, unless others cancel it: the corners' values
    then differ by far less than its height. On a line it is cheap to resolve every kink.
    """
    (low, high), change = bounds.values[t][:, 0], magnitude(bounds.slopes[t])
    height = np.minimum(-low, high)
    sharpness = np.where(height > 0, change / height, 0.0)
    is_masked = (height > resolution * shown) | (len(change) == 1)
    # The part that is cut off is the smaller the sharper the kink.
    return _Found(t, height / np.sqrt(sharpness.max(axis=0)), sharpness * np.where(is_masked, resolution, 1))


def _smooth(
    node: Node, bounds: Enclosure, resolution: float, relative: Callable[[], dict[Node, Floats]]
) -> _Found:
    t = gap(node) if PRIMITIVES[node.op].shifts else node.args[0]
    bend = _bend(node, bounds)
    nearest, change = np.clip(bend.centre, *bounds.values[t][:, 0]), magnitude(bounds.slopes[t])
    if bend.width:
        return _Found(t, bend.height(nearest), change / bend.width(nearest))
    distance = abs(nearest - bend.centre)
    is_touching = distance == 0
    distance = np.where(is_touching, _TOUCHING * change.max(axis=0), distance)
    sharpness = change / distance
    if bend.centre == 0 and (sharpness > resolution).any():
        sharpness = np.fmin(sharpness, relative()[t])
    return _Found(t, bend.height(distance), np.fmin(sharpness, np.where(change > 0, np.inf, 0)), is_touching)


def _bend(node: Node, bounds: Enclosure) -> Bend:
    if node.op == "pow":
        low, high = bounds.values[node.args[1]][:, 0]
        is_polynomial = (low == high) & (low >= 0) & (low % 1 == 0)
        return Bend(0.0, lambda t: np.where(is_polynomial, 0.0, np.maximum(t**low, t**high)))
    bend = PRIMITIVES[node.op].bend
    assert bend is not None
    return bend


def _relative_changes(bounds: Enclosure) -> dict[Node, Floats]:
    """Bounds on the slopes of each log|node|. That of erfc(t) is small, though its values span decades."""
    changes: dict[Node, Floats] = {}
    for node, slopes in bounds.slopes.items():
        values, parts = [bounds.values[arg] for arg in node.args], [changes.get(a, 0.0) for a in node.args]
        change: Any = np.inf
        if node.op == "mul":
            change = parts[0] + parts[1]
        elif node.op == "add":
            change = np.where(
                (values[0][0] >= 0) & (values[1][0] >= 0), np.maximum(parts[0], parts[1]), np.inf
            )
        elif node.op == "pow":
            change = magnitude(values[1]) * parts[0]
        elif node.op in PRIMITIVES and PRIMITIVES[node.op].has_monotone_log_slope:
            rate = abs(slope_at(node.op, values[0]) / PRIMITIVES[node.op].numpy(values[0])).max(axis=0)
            change = rate * magnitude(bounds.slopes[node.args[0]])
        plain = magnitude(slopes) / abs(np.clip(0.0, *bounds.values[node]))
        changes[node] = np.where(magnitude(slopes) > 0, np.fmin(plain, change), 0.0)
    return changes
