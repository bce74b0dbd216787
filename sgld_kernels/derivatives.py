"""The batch gradient by a reverse sweep, and its derivative along a direction by a forward one.

The mean over rows is taken where the sweep leaves the nodes that hold data. So a prior, or the exp of a
parameter, costs once a step and not once a row.
"""

import math

from sgld_kernels.graph import Graph

_SLOPE_NAMES = {
    "exp": "exp",
    "expm1": "exp",
    "log": "log_slope",  # NaN where the logarithm is
    "sin": "cos",
    "sinh": "cosh",
    "cosh": "sinh",
    "lgamma": "digamma",
    "digamma": "trigamma",
    "softplus": "sigmoid",
    "sigmoid": "bell",
}


def slope(graph: Graph, place: int, which: int) -> int:
    """A node's derivative by one of its arguments."""
    make, scale, multiply, one = graph.make, graph.scale, graph.multiply, graph.one
    op, args, _ = graph.nodes[place]
    t, other = args[which], args[which - 1]
    match op:
        case "add":
            return one
        case "mul":
            return other
        case "step" | "is_zero":
            return graph.zero
        case "max":
            return make("step", graph.subtract(t, other))
        case "logaddexp":
            return make("complement" if which else "sigmoid", graph.subtract(*args))  # they share one exp
        case "complement":
            return scale(-1, make("bell", t))
        case "pow" if which == 1:
            return multiply(place, make("log", graph.add(other, make("is_zero", other))))
        case "pow":
            lower = graph.subtract(other, one)
            if graph.constant(other) is None:
                lower = graph.add(lower, make("is_zero", other))
            return multiply(other, graph.power(t, lower))
        case "log1p":
            return make("log_slope", graph.add(one, t))
        case "log_slope":
            return scale(-1, multiply(place, place))
        case "cos":
            return scale(-1, make("sin", t))
        case "tan":
            return graph.add(one, multiply(place, place))
        case "atan":
            return graph.power(graph.add(one, multiply(t, t)), graph.number(-1))
        case "tanh":
            return scale(4, make("bell", scale(2, t)))
        case "bell":
            return scale(-1, multiply(place, make("tanh", scale(0.5, t))))
        case "asinh":
            return graph.power(make("hypot", t), graph.number(-1))
        case "hypot":
            return multiply(t, graph.power(place, graph.number(-1)))
        case "erf" | "erfc":
            factor = (2 if op == "erf" else -2) / math.sqrt(math.pi)
            return scale(factor, make("exp", scale(-1, multiply(t, t))))
    return make(_SLOPE_NAMES[op], t)


def gradient(graph: Graph, loss: int, dimension: int) -> list[int]:
    """The gradient of the loss's mean over a batch."""
    adjoints = {loss: graph.one}
    for place in reversed(graph.needed([loss])):
        if place in adjoints:
            for which, arg in enumerate(graph.nodes[place].args):
                if graph.moves[arg]:
                    share = graph.multiply(adjoints[place], slope(graph, place, which))
                    if graph.by_row[place] and not graph.by_row[arg]:
                        share = graph.mean(share)
                    adjoints[arg] = graph.add(adjoints.get(arg, graph.zero), share)
    return [adjoints.get(graph.make("parameter", value=i), graph.zero) for i in range(dimension)]


def along_direction(graph: Graph, roots: list[int]) -> list[int]:
    """The roots' derivatives as the parameters move along the "direction" leaves."""
    tangents: dict[int, int] = {}
    for place in graph.needed(roots):
        op, args, value = graph.nodes[place]
        tangent = graph.make("direction", value=value) if op == "parameter" else graph.zero
        if op == "mean":
            tangent = graph.mean(tangents[args[0]])
        else:
            for which, arg in enumerate(args):
                if tangents[arg] != graph.zero:
                    tangent = graph.add(tangent, graph.multiply(slope(graph, place, which), tangents[arg]))
        tangents[place] = tangent
    return [tangents[root] for root in roots]
