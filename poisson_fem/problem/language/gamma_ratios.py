"""Differences of lgamma in a form that does not cancel. With G(t) = lgamma(t) − t log t + t, which is small,

    lgamma(a + k) − lgamma(a) = a log1p(k/a) + k log(a + k) − k + G(a + k) − G(a).

Count models hold such pairs, with k from the data. As written they lose all digits by a = 10¹⁵, and under a
weak prior on log a there is mass that far out.
"""

from collections import defaultdict
from functools import reduce

from poisson_fem.problem.language import algebra, sums
from poisson_fem.problem.language.algebra import MINUS_ONE, ZERO, add, call, multiply, number, subtract
from sgld_kernels.expression.graph import Node, walk

Sum = dict[Node, float]  # terms and their factors


def without_cancelling_gammas(root: Node) -> Node:
    if not any(node.op == "lgamma" and node.has_parameter for node in walk(root)):
        return root
    return sums.with_sums_rewritten(root, sums.is_sum, _paired)


def _total(terms: Sum) -> Node:
    return reduce(add, (multiply(number(factor), term) for term, factor in terms.items()), ZERO)


def _paired(root: Node) -> Node:
    """The sum, with lgammas rewritten whose arguments differ by data alone, and whose factors add up to 0."""
    terms = sums.terms(root)
    groups: dict[frozenset[tuple[Node, float]], dict[Node, Sum]] = defaultdict(dict)
    for term in terms:
        if term.op == "lgamma" and term.has_parameter:
            parts = sums.terms(term.args[0]).items()
            shared = frozenset(part for part in parts if part[0].has_parameter)
            groups[shared][term] = {node: factor for node, factor in parts if not node.has_parameter}
    cancelling = [group for group in groups.values() if abs(sum(terms[term] for term in group)) < 1e-300]
    for group in cancelling:
        base = min(group, key=lambda term: len(group[term]))
        for term, shift in group.items():
            factor = terms.pop(term)
            if term is not base:
                ratio = _log_ratio(term.args[0], base.args[0], subtract(_total(shift), _total(group[base])))
                terms[ratio] = factor
    return _total(terms) if cancelling else root


def _log_ratio(shifted: Node, a: Node, k: Node) -> Node:
    growth = multiply(a, call("log1p", multiply(k, algebra.power(a, MINUS_ONE))))
    leading = add(growth, multiply(k, add(call("log", shifted), MINUS_ONE)))
    return add(leading, subtract(call("lgamma_rest", shifted), call("lgamma_rest", a)))
