"""Smooth functions that libraries spell with max and abs, so that nothing overflows. Three proofs undo that.

A shift m cancels, as in log Σ exp(a_i − m) + m. Each node is followed as v + c·m or as v·exp(c·m), where v is
free of m. If the root has c = 0, then m may as well be 0.

Kinks on one seam cancel, as in max(t, 0) + softplus(−|t|). Each is smooth but for a multiple of |t|. If those
multiples add up to zero, the sum's form for t < 0 holds everywhere.

A variance is clipped at zero only against rounding: mean(x²) − mean(x)² is mean((x − mean(x))²).
"""

from collections import defaultdict
from collections.abc import Callable
from functools import partial, reduce

from poisson_fem.problem.bounds.signs import absolute_of
from poisson_fem.problem.language import algebra
from poisson_fem.problem.language.jax_models.drafting.special_nodes import HELD, is_infinite
from poisson_fem.problem.language.sums import Seam, seam, terms, with_sums_rewritten
from sgld_kernels.expression.graph import ONE, ZERO, Node, is_kink, number, walk, walk_until
from sgld_kernels.expression.predictors import is_linear, terms_of

_ROUNDING = 1e-12

Rates = dict[Node, float]  # c, by the shift m


def idle_shifts(root: Node) -> set[Node]:
    """The maxima and held values on which the root does not depend."""
    nodes = [node for node in walk(root) if node.has_parameter]
    shifts = {node for node in nodes if node.op in ("max", HELD)}
    if not shifts or not any(node.op in ("exp", "logaddexp", HELD) for node in nodes):
        return set()
    added: dict[Node, Rates] = defaultdict(dict)
    scaled: dict[Node, Rates] = defaultdict(dict)
    for node in nodes:
        plus, times, lost = _followed(node, [added[a] for a in node.args], [scaled[a] for a in node.args])
        shifts.difference_update(*lost)
        added[node] = {m: c for m, c in plus.items() if c and m in shifts}
        scaled[node] = {m: c for m, c in times.items() if c and m in shifts}
        if node in shifts:
            added[node][node] = 1.0
    return shifts.difference(added[root], scaled[root])


def _followed(node: Node, plus: list[Rates], times: list[Rates]) -> tuple[Rates, Rates, list[Rates]]:
    """The node's rates of both kinds, and the shifts that can be followed no further."""
    match node.op, node.args:
        case "add", _:
            return _combined(plus[0], plus[1]), *_common(times)
        case "mul", (factor, _) if factor.op == "number":
            return _combined({}, plus[1], factor.value), times[1], []
        case "mul" | "div", _:
            return {}, _combined(times[0], times[1], 1 if node.op == "mul" else -1), plus
        case "pow", (_, exponent) if exponent.op == "number":
            return {}, _combined({}, times[0], exponent.value), plus
        case "exp", _:
            return {}, plus[0], times
        case "log", _:
            return times[0], {}, plus
        case "logaddexp" | "max", _:
            shared, lost = _common(plus)
            return shared, {}, lost + times
        case "pick", args:  # zero takes any factor, and infinity any shift
            places = range(len(args) // 2, len(args))
            shared, lost = _common([plus[k] for k in places if not is_infinite(args[k])])
            factors, others = _common([times[k] for k in places if args[k] is not ZERO])
            return shared, factors, lost + others
    return {}, {}, plus + times


def _combined(a: Rates, b: Rates, factor: float = 1) -> Rates:
    return a | {m: a.get(m, 0) + factor * c for m, c in b.items()}


def _common(each: list[Rates]) -> tuple[Rates, list[Rates]]:
    shared = {m: c for m, c in each[0].items() if all(other.get(m) == c for other in each)}
    return shared, [{m: c for m, c in other.items() if m not in shared} for other in each]


def without_cancelling_kinks(root: Node, vanishes: Callable[[Node], bool]) -> Node:
    """`vanishes` says whether a node of data alone is zero in every row."""
    if not any(map(is_kink, walk(root))):
        return root
    return with_sums_rewritten(root, is_linear, lambda total: _cancelled(total, vanishes))


def _cancelled(total: Node, vanishes: Callable[[Node], bool]) -> Node:
    kinks: dict[frozenset, list[tuple[Node, Node, Seam]]] = defaultdict(list)
    for term, factor in terms_of(total).items():
        if term.has_parameter and (found := _seam_of(term)):
            kinks[found.key].append((term, factor, found))
    new: dict[Node, Node] = {}
    for group in (group for group in kinks.values() if len(group) > 1):
        strengths = (algebra.multiply(factor, _strength(term, at)) for term, factor, at in group)
        if vanishes(reduce(algebra.add, strengths)):
            # The side on which the last softplus has its argument as the user wrote it.
            side = next((at.scale for term, _, at in reversed(group) if term.op != "max"), group[0][2].scale)
            new |= {term: _branch(term, at.scale * side < 0) for term, _, at in group}
    links = walk_until(lambda node: not is_linear(node), total) if new else []
    return algebra.rebuilt(links, new).get(total, total)


def _seam_of(term: Node) -> Seam | None:
    if term.op == "max":
        return seam(*term.args)
    if term.op == "softplus" and (inside := absolute_of(algebra.coefficient(term.args[0])[1])):
        return seam(inside, ZERO)
    return None


def _strength(term: Node, at: Seam) -> Node:
    """The jump of its slope."""
    return algebra.number(abs(at.scale) * (1 if term.op == "max" else algebra.coefficient(term.args[0])[0]))


def _branch(term: Node, is_first: bool) -> Node:
    """The term, with its max replaced by one argument."""
    if term.op == "max":
        return term.args[not is_first]
    factor, size = algebra.coefficient(term.args[0])
    return algebra.call("softplus", algebra.multiply(algebra.number(factor), size.args[not is_first]))


def as_variance(t: Node, apply: Callable[..., Node]) -> Node | None:
    """Σ w_i (x_i − m)² in this arithmetic, if t is Σ w_i x_i² − m² for the mean m = Σ w_i x_i."""
    squares = terms(t)
    constant = squares.pop(ONE, 0.0)
    if not all(node.op == "pow" and node.args[1] is algebra.TWO for node in squares):
        return None
    weights = {node.args[0]: weight for node, weight in squares.items() if weight > 0}
    if [weight for weight in squares.values() if weight < 0] != [-1]:
        return None
    mean = min(squares, key=squares.__getitem__).args[0]
    parts = (apply("mul", number(weight), x) for x, weight in weights.items())
    own, rest = terms(mean), terms(mean, reduce(partial(apply, "add"), parts, ZERO))
    # Entries that are numbers have been folded into one, which has the weight that is left.
    left, floor = 1 - sum(weights.values()), 0.0
    if left > _ROUNDING:
        entry = rest.pop(ONE, 0.0) / left
        weights[number(entry)], floor = left, left * entry**2
    is_mean = all(abs(gap) <= _ROUNDING * abs(own.get(term, 0.0)) for term, gap in rest.items())
    if not is_mean or left < -_ROUNDING or constant < floor * (1 - _ROUNDING):
        return None
    total = number(max(constant - floor, 0.0))
    for x, weight in weights.items():
        deviation = apply("add", x, apply("mul", algebra.MINUS_ONE, mean))
        total = apply("add", total, apply("mul", number(weight), apply("pow", deviation, algebra.TWO)))
    return total
