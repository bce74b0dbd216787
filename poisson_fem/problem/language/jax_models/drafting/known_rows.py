"""The rows, while a model is translated. Whatever holds data alone is known by its values.

So a test on the data, or an operation that the graph lacks, becomes one more column.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from poisson_fem.arrays import Floats, slices
from poisson_fem.problem.data.table import enforce_size
from sgld_kernels.expression import graph
from sgld_kernels.expression.arrays import compute
from sgld_kernels.expression.graph import Node, walk

_VALUES_IN_MEMORY = 2**23
_LONGEST_NAME = 80


class KnownRows:
    def __init__(self, columns: Mapping[str, NDArray[Any]], count: int) -> None:
        self.columns, self.count = dict(columns), count
        self.given = frozenset(columns)
        self.choices: dict[Node, Sequence[Node]] = {}  # the branches of each column that a `where` made
        self._ranges: dict[Node, tuple[float, float]] = {}

    def blocks(self, roots: Sequence[Node], points: Floats) -> Iterator[list[Floats]]:
        """The roots' values (points, rows), for a few rows at a time."""
        nodes = walk(*roots)
        step = max(_VALUES_IN_MEMORY // (len(nodes) * len(points)), 64)
        count = self.count if any(root.has_column for root in roots) else 1
        for rows in slices(count, step):
            values = {n: self.columns[n.value][rows].astype(float) for n in nodes if n.op == "column"}
            values |= {n: points[:, n.value, None] for n in nodes if n.op == "parameter"}
            with np.errstate(all="ignore"):
                compute(nodes, values)
            yield [np.broadcast_to(values[root], (len(points), rows.stop - rows.start)) for root in roots]

    def values(self, node: Node) -> Floats:
        """Of a node without parameters, in each row."""
        if not node.args:
            return np.broadcast_to(self.columns[node.value] if node.has_column else node.value, self.count)
        return np.concatenate([block[0] for [block] in self.blocks([node], np.empty((1, 0)))])

    def range_of(self, node: Node) -> tuple[float, float]:
        """Its least and largest value, or NaN if it is undefined in some row."""
        if node not in self._ranges:
            values = self.values(node)
            self._ranges[node] = float(values.min()), float(values.max())
        return self._ranges[node]

    def is_given(self, node: Node) -> bool:
        """Whether it reads only the user's own columns."""
        return all(each.value in self.given for each in walk(node) if each.op == "column")

    def derived(self, name: str, values: NDArray[Any]) -> Node:
        """A column with these values. Its name gains a number if other values have it already."""
        stem = name = name if len(name) <= _LONGEST_NAME else name[:_LONGEST_NAME] + "..."
        count = 1
        while name in self.columns and not np.array_equal(self.columns[name], values, equal_nan=True):
            name = f"{stem} #{(count := count + 1)}"
        self.columns.setdefault(name, values)
        enforce_size(self.count, len(self.columns))
        return graph.column(name)
