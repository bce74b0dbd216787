"""The named groups of a mesh's elements: meshio's sets and numbers, and scikit-fem's boundaries."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import skfem

from poisson_fem.arrays import Integers

# A group's elements, in blocks: their dimension, and their nodes as (elements, nodes).
Group = list[tuple[int, Integers]]

NUMBER_FIELDS = ("gmsh:physical", "medit:ref")  # in which meshio has each element's group


def groups_of(source: Any) -> dict[str, Group]:
    """Of a scikit-fem or meshio mesh. A set of nodes is one element of dimension −1."""
    if isinstance(source, skfem.Mesh):
        d = source.p.shape[0]
        regions = {str(name): [(d, source.t.T[which])] for name, which in (source.subdomains or {}).items()}
        sides = (source.boundaries or {}).items()
        return regions | {str(name): [(d - 1, source.facets.T[np.asarray(which)])] for name, which in sides}
    groups: dict[str, Group] = {
        str(name): [(-1, np.asarray(nodes)[None])] for name, nodes in source.point_sets.items()
    }
    fields = source.field_data.items()
    names = {(int(pair[1]), int(pair[0])): name for name, pair in fields if np.shape(pair) == (2,)}
    numbers: list = next((source.cell_data[key] for key in NUMBER_FIELDS if key in source.cell_data), [])
    for name, chosen in (as_sets(source, list(numbered(numbers)), names) | source.cell_sets).items():
        if not str(name).startswith("gmsh:"):
            pairs = zip(source.cells, chosen, strict=False)
            groups[str(name)] = [
                (block.dim, block.data[which]) for block, which in pairs if which is not None and len(which)
            ]
    return groups


def as_sets(
    mesh: Any, members: list[tuple[int, int, Integers]], names: dict[tuple[int, int], str]
) -> dict[str, list[Integers]]:
    """A group of facets that has no name is known by its number."""
    facet = max((block.dim for block in mesh.cells), default=0) - 1
    sets: dict[str, list[Integers]] = {}
    for place, number, which in members:
        dimension = mesh.cells[place].dim
        if name := names.get((dimension, number), str(number) if dimension == facet else None):
            blocks = sets.setdefault(name, [np.empty(0, int)] * len(mesh.cells))
            blocks[place] = np.concatenate([blocks[place], which])
    return sets


def numbered(numbers: list[Integers]) -> Iterator[tuple[int, int, Integers]]:
    for place, each in enumerate(numbers):
        for number in np.unique(each[each != 0]).tolist():
            yield place, abs(int(number)), np.flatnonzero(each == number)
