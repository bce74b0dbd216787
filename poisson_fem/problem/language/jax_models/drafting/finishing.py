"""From a draft to the graph itself, which is built as a formula's is."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from poisson_fem.errors import InputError, LossError
from poisson_fem.problem.bounds.signs import absolute_of
from poisson_fem.problem.language import algebra, stable, vectors
from poisson_fem.problem.language.jax_models.drafting import switches
from poisson_fem.problem.language.jax_models.drafting.false_kinks import without_cancelling_kinks
from poisson_fem.problem.language.jax_models.drafting.special_nodes import (
    HELD,
    can_be_infinite,
    is_infinite,
    parts,
)
from poisson_fem.problem.language.vocabulary import build
from sgld_kernels.expression.graph import Node, walk

if TYPE_CHECKING:
    from poisson_fem.problem.language.jax_models.drafting.draft import Draft

_ARITHMETIC: dict[str, Callable[..., Node]] = {
    "add": algebra.add,
    "mul": algebra.multiply,
    "div": stable.divide,
    "is_zero": partial(algebra.call, "is_zero"),
}


def finished(draft: "Draft", root: Node, allows_held: bool) -> Node:
    nodes = walk(root)
    for node in reversed(nodes):
        _refuse_obstacle(draft, node, allows_held)
    built: dict[Node, Node] = {}
    for node in nodes:
        args = [built[arg] for arg in node.args]
        if not args or node.op == HELD:
            built[node] = args[0] if args else node
        elif node.op == "pick":
            built[node] = vectors.inner(*parts(args))
        elif node.op == "add" and algebra.coefficient(node.args[1])[0] == -1:
            built[node] = algebra.subtract(args[0], built[node.args[1].args[1]])
        elif absolute_of(node):
            built[node] = algebra.absolute(args[0])
        else:
            built[node] = _ARITHMETIC[node.op](*args) if node.op in _ARITHMETIC else build(node.op, *args)
    return without_cancelling_kinks(built[root], lambda node: draft.range_of(node) == (0, 0))


def _refuse_obstacle(draft: "Draft", node: Node, allows_held: bool) -> None:
    if node.op == "switch":
        node = switches.jump(draft, node)
    if node.op == "refused":
        kind, message = node.value
        raise kind(message)
    if node.op == HELD and not allows_held:
        raise LossError(
            f"It applies stop_gradient to a function of {draft.names_in(node)}{draft.lines.get(node, '')}, "
            "so SGLD would not follow the gradient of this density. Remove it."
        )
    if can_be_infinite(node):
        flag = next(flag for flag, branch in zip(*parts(node.args), strict=True) if is_infinite(branch))
        raise InputError(
            f"It is infinite or undefined in row {draft.rows.values(flag).argmax() + 1} of the data, as a "
            "density is outside its support. Correct or remove that row."
        )
    if is_infinite(node):
        raise InputError(
            f"It holds the constant {node.value}, whatever the position. Check the arguments of its "
            "distributions, and that the data lie in their support."
        )
