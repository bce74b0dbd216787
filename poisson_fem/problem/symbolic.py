"""A graph as an unevaluated SymPy expression: the same operations, in the same order, on the same numbers."""

from collections import Counter
from collections.abc import Mapping, Sequence

import sympy

from poisson_fem.problem.limits import enforce_depth
from sgld_kernels.expression.graph import CHAINED, Node, walk
from sgld_kernels.functions import KINKED, SMOOTH

_CLASSES = {"add": sympy.Add, "mul": sympy.Mul, "pow": sympy.Pow, **SMOOTH, **KINKED}


def expression(
    root: Node, symbols: Sequence[sympy.Symbol], columns: Mapping[str, sympy.Symbol]
) -> sympy.Expr:
    """A chain of sums or of products becomes one Add or Mul, unless a part of it is used elsewhere."""
    nodes = walk(root)
    uses = Counter(arg for node in nodes for arg in node.args)
    absorbed = {
        node.args[0]
        for node in nodes
        if node.op in CHAINED and node.args[0].op == node.op and uses[node.args[0]] == 1
    }
    built: dict[Node, sympy.Expr] = {}
    depths: Counter[Node] = Counter()
    for node in nodes:
        if node.op == "number":
            built[node] = _number(node.value)
        elif node.op in ("parameter", "column"):
            built[node] = symbols[node.value] if node.op == "parameter" else columns[node.value]
        elif node not in absorbed:
            args = list(reversed(node.args))
            while args[-1] in absorbed:
                args += reversed(args.pop().args)
            depths[node] = 1 + max(depths[arg] for arg in args)
            enforce_depth(depths[node])
            built[node] = _unevaluated(node.op, [built[arg] for arg in reversed(args)])
    return built[root]


def _number(value: float) -> sympy.Expr:
    numerator, denominator = value.as_integer_ratio()
    if denominator <= 1024 and abs(numerator) <= 2**53:
        return sympy.Rational(numerator, denominator)
    return sympy.Float(value, precision=53)


def _unevaluated(op: str, args: list[sympy.Expr]) -> sympy.Expr:
    # Even with evaluate=False the constructors consult SymPy's cache, which compares graphs as trees.
    result = sympy.Expr.__new__(_CLASSES[op], *args)
    if op in (*CHAINED, "pow"):
        result.is_commutative = True
    hash(result)  # remembered now, so that hashing never recurses
    return result
