"""What is stated of a function, and the two ways to enter one. The entries are in functions.py."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from sgld_kernels.expression.graph import Node, as_node, interpret, operation, parameter, walk

Rule = Node | float  # an expression whose parameters stand for a function's arguments


class Bend(NamedTuple):
    """Near t a function departs from its asymptotes by `height(t)`, within a distance `width(t)`.

    It does so most at `centre`. Without a `width` that is a pole, and the width is the distance from it.
    """

    centre: float
    height: Callable[[Any], Any]
    width: Callable[[Any], Any] | None = None


@dataclass(frozen=True)
class Primitive:
    """A function that may stand in a graph. It has one argument or two."""

    numpy: Callable[..., Any]
    # Its value across SIMD lanes: code on `Vector`s, or a rule, through which related functions share work.
    vector: Callable[..., Any] | Node
    slopes: tuple[Node, ...]  # its derivative by each argument, from which all higher ones follow
    range: tuple[float, float] = (-math.inf, math.inf)  # an end at zero is never reached
    monotone: int = 0  # 1 if it rises with each argument, and −1 if it falls
    exponential: tuple[Rule, Rule] | None = None  # (w, e): it is w·exp(e), and w is of moderate size
    complements: Mapping[float, Node] = field(default_factory=dict)  # 1 + k·f by k, where that sum cancels
    shifts: bool = False  # whether f(a + c, b + c) = f(a, b) + c
    cost: int = 10  # roughly, in multiplications
    # For bounds over a cell. On t ≥ `least`, a function of one argument is monotone between its `turns`, and
    # its slope between its `inflections`. Both repeat with the `period`, as the `poles` do.
    least: float = -math.inf
    turns: tuple[float, ...] = ()
    inflections: tuple[float, ...] = ()
    poles: tuple[float, ...] = ()
    period: float = 0.0
    bend: Bend | None = None  # none if samples always show what it does; for one that `shifts`, in a − b
    has_monotone_log_slope: bool = False  # and is positive


class Function(NamedTuple):
    """A function that users may call. One that `folds` takes any number of arguments, two at a time."""

    rule: Node
    arguments: int
    folds: bool


PRIMITIVES: dict[str, Primitive] = {}
FUNCTIONS: dict[str, Function] = {}


def define(names: str, rule: Node, folds: bool = False) -> None:
    """A function that is written with others."""
    arguments = sum(node.op == "parameter" for node in walk(rule))
    FUNCTIONS.update(dict.fromkeys(names.split(), Function(rule, arguments, folds)))


def primitive(
    names: str,
    numpy: Callable[..., Any],
    vector: Callable[..., Any] | Node,
    *slopes: Rule,
    public: bool = True,
    folds: bool = False,
    **facts: Any,
) -> None:
    """A function of its own, which graphs know by the first of its names."""
    op = names.split()[0]
    PRIMITIVES[op] = Primitive(numpy, vector, tuple(map(as_node, slopes)), **facts)
    if public:
        define(names, operation(op, *map(parameter, range(len(slopes)))), folds)


def across_lanes(op: str, *args: Any) -> Any:
    """Write the vector code of a primitive."""
    vector = PRIMITIVES[op].vector
    return interpret(vector, args, across_lanes, float) if isinstance(vector, Node) else vector(*args)


class _Calls:
    """F.exp(t) is the node exp(t), so that a rule may name a function that is entered later, or itself."""

    def __getattr__(self, op: str) -> Callable[..., Node]:
        return partial(operation, op)


F = _Calls()
