"""A graph written as a formula, to show a Python function in labels and reports."""

from poisson_fem.problem.language.algebra import MINUS_ONE, ZERO, replaced
from poisson_fem.problem.parameters import ParameterSpace
from sgld_kernels.expression.graph import Node, walk

_LONGEST = 200
_SUM, _PRODUCT, _POWER, _ATOM = range(4)


def written(root: Node, space: ParameterSpace) -> str:
    """The formula, cut short with ... if it is long."""
    texts: dict[Node, tuple[str, int]] = {}
    names = dict(zip(space.nodes, space.names, strict=True))

    def operand(node: Node, least: int) -> str:
        text, binding = texts[node]
        return text if binding >= least else f"({text})"

    root = replaced(root, {node: ZERO for node in walk(root) if node.op == "require"})
    for node in walk(root):
        match node.op, node.args:
            case _ if node in names:
                text, binding = names[node], _ATOM
            case "number", _:
                text, binding = repr(node.value).removesuffix(".0"), _ATOM if node.value >= 0 else _PRODUCT
            case "parameter", _:
                text, binding = space.labels[node.value], _ATOM
            case "column", _:
                text, binding = node.value if node.value.isidentifier() else f"`{node.value}`", _ATOM
            case "add", (a, b):
                right = operand(b, _PRODUCT)
                text = operand(a, _SUM) + (f" - {right[1:]}" if right[0] == "-" else f" + {right}")
                binding = _SUM
            case "mul", (a, b):
                left = "-" if a is MINUS_ONE else operand(a, _PRODUCT) + "*"
                text, binding = left + operand(b, _PRODUCT), _PRODUCT
            case "pow", (a, b):
                text, binding = f"{operand(a, _ATOM)}**{operand(b, _ATOM)}", _POWER
            case _:
                text, binding = f"{node.op}({', '.join(texts[arg][0] for arg in node.args)})", _ATOM
        texts[node] = (text if len(text) <= _LONGEST else text[:_LONGEST] + "..."), binding
    return texts[root][0]
