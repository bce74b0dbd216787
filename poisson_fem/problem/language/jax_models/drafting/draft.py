"""The draft: a graph as JAX spells it, before the rewritings that keep it stable.

Beside the table's functions it has infinite numbers, and four kinds of node that `finishing.py` removes:

    held(t)                      stop_gradient
    pick(c_1..c_k, a_1..a_k)     the a_i of the rows in which the data's flag c_i is 1
    switch(t, a, b)              a where t > 0 and b elsewhere, while it is not known to be continuous
    refused                      what we cannot translate, which matters only if it reaches the result

A truth value is 0 or 1. An operation on a switch moves into its branches, since r·(τ − [r < 0]) is continuous
though its second factor is not.
"""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce

import numpy as np

from poisson_fem.arrays import Floats
from poisson_fem.errors import InputError, LossError
from poisson_fem.problem.bounds.signs import Sign, absolute_of, sign, sign_of
from poisson_fem.problem.language import conditions
from poisson_fem.problem.language.algebra import TWO, coefficient
from poisson_fem.problem.language.jax_models.drafting import finishing, picks, switches
from poisson_fem.problem.language.jax_models.drafting.false_kinks import as_variance, idle_shifts
from poisson_fem.problem.language.jax_models.drafting.known_rows import KnownRows
from poisson_fem.problem.language.jax_models.drafting.ranges import Ranges
from poisson_fem.problem.language.jax_models.drafting.special_nodes import (
    HELD,
    can_be_infinite,
    constant,
    is_infinite,
    parts,
)
from poisson_fem.problem.language.sums import terms
from poisson_fem.problem.language.writing import written
from poisson_fem.problem.parameters import ParameterSpace
from sgld_kernels.expression.arrays import features_of, of_numbers
from sgld_kernels.expression.functions import FUNCTIONS, PRIMITIVES
from sgld_kernels.expression.graph import (
    MINUS_ONE,
    ONE,
    ZERO,
    Node,
    interpret,
    is_kink,
    make,
    parameters_in,
    walk,
    walk_until,
)

COMPARISONS = {
    ">": operator.gt, ">=": operator.ge, "<": operator.lt, "<=": operator.le,
    "==": operator.eq, "!=": operator.ne,
}  # fmt: skip

# A clamp this near to where its argument ends anyway guards against rounding, as NumPyro's of probabilities.
_ROUNDING, _UNDERFLOW = 5e-16, 1e-300


class Draft:
    """Arithmetic on drafts. Identities are tested at the `probes`, which are points in general position."""

    def __init__(self, space: ParameterSpace, rows: KnownRows, probes: Floats) -> None:
        self.space, self.rows, self.probes, self.range_of = space, rows, probes, Ranges(rows)
        self.where: Callable[[], str] = str  # the user's line, for messages
        self.lines: dict[Node, str] = {}  # those of held nodes
        self.untaken: dict[Node, None] = {}  # the flags of dropped branches, which other rows could take
        self.relies_on_rows = False  # whether the graph needs these rows for a reason that has no flag
        self._positive: dict[Node, bool] = {}

    def apply(self, op: str, *args: Node) -> Node:
        if op not in PRIMITIVES:
            return self.absolute(*args) if op == "abs" else interpret(FUNCTIONS[op].rule, args, self.apply)
        if all(arg.op == "number" for arg in args):
            return constant(of_numbers(op, args))
        if op == "mul" and ZERO in args:
            return ZERO
        if found := self.around(partial(self.apply, op), args):
            return found
        # A term that the data mask with −∞ adds nothing to a sum of exponentials.
        masked = [arg for arg in args if can_be_infinite(arg)]
        if len(masked) == 1 and op in ("add", "exp"):
            return picks.inside(
                self, masked[0], lambda new: self.apply(op, *(new if a in masked else a for a in args))
            )
        match op, args:
            case "add", (a, b):
                endless = next(filter(is_infinite, args), None)
                return b if a is ZERO else a if b is ZERO else endless or make(op, a, b)
            case "mul", (a, b):
                return self._product(*((b, a) if b.op == "number" else (a, b)))
            case "div", (a, b) if a.has_parameter and b.op == "number" and b.value:
                return self._product(constant(1 / b.value), a)
            case "pow", (a, b) if b in (ZERO, ONE):
                return a if b is ONE else ONE
            case "max", (a, b) if a.has_parameter or b.has_parameter:
                return self._maximum(a, b)
            case "log", (a,) if a.op == "pick":
                return picks.inside(self, a, partial(self.apply, op))
        return make(op, *args)

    def around(self, operation: Callable[..., Node], args: Sequence[Node]) -> Node | None:
        """The operation's result if an argument is refused or a switch, and otherwise None."""
        if found := next((arg for arg in args if arg.op == "refused"), None):
            return found
        return switches.lifted(self, operation, args) if any(arg.op == "switch" for arg in args) else None

    def negate(self, a: Node) -> Node:
        return self.apply("mul", MINUS_ONE, a)

    def subtract(self, a: Node, b: Node) -> Node:
        return self.apply("add", a, self.negate(b))

    def absolute(self, a: Node) -> Node:
        return self.apply("max", a, self.negate(a))

    def hold(self, a: Node) -> Node:
        held = self.around(self.hold, [a]) or (make(HELD, a) if a.has_parameter else a)
        self.lines.setdefault(held, self.where())
        return held

    def _product(self, a: Node, b: Node) -> Node:
        factor, rest = coefficient(b)
        if a.op == "number" and (b.has_parameter or abs(a.value * factor) == abs(a.value)):
            a, b = constant(a.value * factor), rest
        return b if a is ONE else make("pow", a, TWO) if a is b else make("mul", a, b)

    def _maximum(self, a: Node, b: Node) -> Node:
        for one, other in ((a, b), (b, a)):
            high = self.range_of(other)[1]
            if other.op == "number" and one.has_parameter and math.isfinite(high):
                high -= _ROUNDING * abs(high) + _UNDERFLOW
            if one is other or self.range_of(one)[0] >= high:
                self.relies_on_rows |= other.has_column and not other.has_parameter
                return one
            if other is ZERO and (variance := as_variance(one, self.apply)):
                return variance
        factor, rest = coefficient(a)
        if coefficient(b) == (-factor, rest):
            return self._product(constant(abs(factor)), make("max", rest, self.negate(rest)))
        return make("max", a, b)

    def compare(self, relation: str, a: Node, b: Node) -> Node:
        if found := self.around(partial(self.compare, relation), [a, b]):
            return found
        if a.op == b.op == "number":
            return constant(COMPARISONS[relation](a.value, b.value))
        if not (a.has_parameter or b.has_parameter):
            if not (a.args or b.args) and np.isfinite([self.range_of(a), self.range_of(b)]).all():
                return conditions.compare(relation, a, b)
            name = f"{self.text(a)} {relation} {self.text(b)}"
            return self.rows.derived(name, COMPARISONS[relation](self.rows.values(a), self.rows.values(b)))
        gap = terms(a, b)
        if not any(term.has_parameter for term in gap):  # the parameters cancel
            rest = (self.apply("mul", constant(factor), term) for term, factor in gap.items())
            return self.compare(relation, reduce(partial(self.apply, "add"), rest, ZERO), ZERO)
        if is_infinite(a) or is_infinite(b):
            return self.compare(relation, *(node if is_infinite(node) else ZERO for node in (a, b)))
        t = self.subtract(a, b) if relation in (">", "<=") else self.subtract(b, a)
        if relation in (">", "<"):
            return self._is_above_zero(t)
        if relation in (">=", "<="):
            return self.subtract(ONE, self._is_above_zero(t))
        differ = ONE
        if self._may_rest(t):
            differ = self.apply("add", self._is_above_zero(t), self._is_above_zero(self.negate(t)))
        return differ if relation == "!=" else self.subtract(ONE, differ)

    def _is_above_zero(self, t: Node) -> Node:
        low, high = self.range_of(t)
        if low > 0 or high <= 0 or (low == 0 and not self._may_rest(t)):
            return constant(high > 0)
        return switches.switch(self, t, ONE, ZERO)

    def _may_rest(self, t: Node) -> bool:
        """Whether t may be zero on a whole region, as a hinge is. What has no kink is so only at points."""
        if not _has_hinge(t) or self.is_positive(t) or self.is_positive(self.negate(t)):
            return False
        return _has_hinge(self.tried(t) or t)

    def is_positive(self, t: Node) -> bool:
        """Whether that is proved for all parameters and rows."""
        if t not in self._positive:
            self._positive[t] = self.range_of(t)[0] > 0
            if not self._positive[t] and (graph := self.tried(t)):
                known = {node: sign_of(self.range_of(node)[0]) for node in features_of(graph)}
                self._positive[t] = sign(graph, known) is Sign.POSITIVE
        return self._positive[t]

    def choose(self, flag: Node, a: Node, b: Node) -> Node:
        """`a` where the flag is 1, and `b` where it is 0."""
        if flag.op == "number" or a is b:
            return a if flag is not ZERO else b
        if not flag.has_parameter:
            return picks.pick(self, [flag, self.subtract(ONE, flag)], [a, b])
        if flag.op == "pick":
            return picks.inside(self, flag, lambda each: self.choose(each, a, b))
        if flag.op != "refused" and (is_infinite(a) or is_infinite(b)):
            return switches.guarded(self, flag, a, b)
        return self.around(self.choose, [flag, a, b]) or self.choose(self.compare(">", flag, ZERO), a, b)

    def both(self, a: Node, b: Node) -> Node:
        if a.has_parameter or b.has_parameter or "number" in (a.op, b.op):
            return self.choose(b, a, ZERO) if a.has_parameter or b.op == "number" else self.choose(a, b, ZERO)
        return self.apply("mul", a, b)

    def replaced(self, root: Node, new: Mapping[Node, Node]) -> Node:
        """The root with some nodes replaced. Their replacements are left as they are."""
        new, in_data = dict(new), not all(node.has_parameter for node in new)

        def is_end(node: Node) -> bool:
            # A held shift has to cancel, so it stays one node whatever data its branches are given.
            return node in new or (node.op == HELD if in_data else not node.has_parameter)

        for node in walk_until(is_end, root):
            if any(arg in new for arg in node.args):
                new[node] = self._again(node, [new.get(arg, arg) for arg in node.args])
        return new.get(root, root)

    def _again(self, node: Node, args: list[Node]) -> Node:
        if node.op == "pick":
            return picks.pick(self, *parts(args))
        return self.apply(node.op, *args) if node.op in PRIMITIVES else make(node.op, *args, value=node.value)

    def finished(self, root: Node, allows_held: bool = False) -> Node:
        """The graph itself, or the refusal of whatever stands in its way."""
        while idle := idle_shifts(root):
            root = self.replaced(root, dict.fromkeys(idle, ZERO))
        return finishing.finished(self, root, allows_held)

    def tried(self, root: Node) -> Node | None:
        """A graph with the same values, if there is one."""
        try:
            return self.finished(root, allows_held=True)
        except (InputError, LossError):
            return None

    def text(self, node: Node) -> str:
        return written(node, self.space).replace("`", "") if node.op != "column" else node.value

    def names_in(self, root: Node) -> str:
        stems = dict.fromkeys(self.space.names[index].partition("[")[0] for index in parameters_in(root))
        return ", ".join(list(stems)[:6]) or "the parameters"


def _has_hinge(t: Node) -> bool:
    return any(is_kink(node) and not absolute_of(node) for node in walk(t))
