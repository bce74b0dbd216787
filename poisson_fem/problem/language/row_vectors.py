"""A vector with an entry for each row, written as in Stan: sum(normal(y, theta, sigma)).

A formula is for one row, so there each row would meet every entry. That shows in the graph, however it was
written: the terms with data fall apart into one set for each entry, and these sets are all alike.
"""

from collections import defaultdict
from typing import Any

from poisson_fem.errors import InputError
from poisson_fem.problem.language.model import Model
from poisson_fem.problem.language.vectors import entries, shape_of
from sgld_kernels.expression.graph import Node, walk

_SEVERAL = -1


def refuse_entry_for_each_row(model: Model, rows: int) -> None:
    vectors = {name: each for name, each in model.space.variables.items() if shape_of(each) == (rows,)}
    places = {node: (name, k) for name, each in vectors.items() for k, node in enumerate(entries(each))}
    if rows < 2 or not places:
        return
    terms = _terms_by_entry(model.root, places)
    if len(terms) == rows and all(each == terms[0] for each in terms.values()):
        used, field = set(walk(model.root)), next(iter(model.sources))
        name = next(name for node, (name, _) in places.items() if node in used)
        raise InputError(
            f"{name} has as many entries as the data have rows, and {field} sums over all of them in every "
            f"row. To give each row its own entry, leave the sum out and write {name}[group], with a column "
            f"group that holds 0 to {rows - 1}. If every row does bear on every entry, declare them as "
            "separate parameters.",
            field,
        )


def _terms_by_entry(root: Node, places: dict[Node, tuple[str, int]]) -> dict[int, set[int]]:
    """The forms of each entry's terms with data. It is empty if one term joins several entries."""
    nodes = walk(root)
    entry: dict[Node, int] = {}
    forms: dict[Node, int] = {}
    known: dict[Any, int] = {}
    for node in nodes:
        name, k = places.get(node, (None, None))
        forms[node] = known.setdefault(name or (node.op, node.value, *map(forms.get, node.args)), len(known))
        if held := {entry[arg] for arg in node.args if arg in entry} if k is None else {k}:
            entry[node] = held.pop() if len(held) == 1 else _SEVERAL
    terms, summed = defaultdict(set), {root}
    for node in reversed(nodes):
        if not (node in summed and node in entry and node.has_column):
            continue
        is_scaled = node.op == "mul" and not all(arg in entry for arg in node.args)
        if node.op == "add" or (entry[node] == _SEVERAL and is_scaled):
            summed.update(node.args)
        elif entry[node] == _SEVERAL:
            return {}
        else:
            terms[entry[node]].add(forms[node])
    return terms
