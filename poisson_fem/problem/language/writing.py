"""A graph written as a formula, to show a Python function in labels and reports."""

from collections.abc import Mapping

from poisson_fem.problem.data.variables import Levels, is_text
from poisson_fem.problem.language.algebra import MINUS_ONE, ZERO, replaced
from poisson_fem.problem.language.declarations import quoted
from poisson_fem.problem.parameters import ParameterSpace
from sgld_kernels.expression.graph import Node, walk

_LONGEST = 200
_SUM, _PRODUCT, _POWER, _ATOM = range(4)


def written(root: Node, space: ParameterSpace, labels: Mapping[str, Levels] = {}) -> str:
    """The formula, cut short with ... if it is long."""
    texts: dict[Node, tuple[str, int]] = {}
    names = dict(zip(space.nodes, map(quoted, space.names), strict=True))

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
                text, binding = quoted(node.value), _ATOM
            case "is_zero", (a,):
                is_shifted = a.op == "add" and a.args[1].op == "number"
                tested, value = (a.args[0], -a.args[1].value) if is_shifted else (a, 0.0)
                levels = labels.get(tested.value, ()) if tested.op == "column" else ()
                right = repr(levels[int(value)] if is_text(levels) else value).removesuffix(".0")
                text, binding = f"({texts[tested][0]} == {right})", _ATOM
            case "indicator", (a,):
                text, binding = f"({texts[a][0]} > 0)", _ATOM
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
