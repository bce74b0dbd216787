"""Kinks: places where the loss has no second derivative in the parameters, so that the μ_k do not exist.

They come from max, with which abs and min are written, and from a root of something that touches zero.
"""

from collections.abc import Callable, Sequence

import numpy as np

from poisson_fem.arrays import Floats
from poisson_fem.errors import RAMP, LossError, Remedy, setting
from poisson_fem.problem.arguments import listed
from poisson_fem.problem.bounds.intervals import gap
from poisson_fem.problem.bounds.signs import Sign, absolute_of, sign
from poisson_fem.problem.evaluation import Evaluator
from sgld_kernels.expression.graph import Node, is_jump, is_kink, parameters_in, walk

_STARTS = np.array([[0.37, 0.81, -0.59], [-1.93, 0.23, 2.71]])
_ROWS = 256
# By dimension. With these, lasso, hinge, Huber and quantile losses solve to order 2 at the default tol.
_SHARES, _SHARE_PAST_THREE = {1: 0.05, 2: 0.3, 3: 0.5}, 0.1


def refuse_kinks(
    loss: Evaluator,
    parameters: Sequence[str],
    signs: dict[Node, Sign],
    field: str,
    is_harmless: Callable[[Floats], bool] | None,
    width: float,
) -> None:
    """`signs` are those of the subexpressions that hold only data.

    A norm has its kink at one point, the tip of its cone. `is_harmless` may excuse that point.
    """
    for node in loss.nodes:
        if node.has_parameter and (found := _kink(node, loss, signs)):
            if is_harmless and (tip := _tip(node, loss)) is not None and is_harmless(tip):
                continue
            kind, remedy = found
            raise LossError(
                f"The loss has a kink in {listed(parameters[i] for i in parameters_in(node))}, from {kind}. "
                "The expansion needs a smooth loss.",
                field,
                [
                    *[setting("use {}", "problem", smoothing=width)] * (node.op == "max"),
                    f"write {remedy}, with a small width w",
                    Remedy("run chains with {} on the loss as it is", task="sample"),
                ],
            )


def smoothing_width(loss: Evaluator, points: Floats) -> float:
    """A round share of how much the kinks' arguments vary over points that are typical of ρ.

    The mesh must resolve the narrowest bend, so it is that of the widest argument whose kink ρ reaches.
    """
    rows, reached, spreads = loss.table[:: -(-len(loss.table) // _ROWS)], [], []
    for node in filter(is_kink, loss.nodes):
        argument = loss.of(absolute_of(node) or gap(node), rows)
        values = argument.row_losses(points)
        spread = np.nan_to_num(values.std(axis=0), posinf=0)
        spreads.append(spread.max())
        if len(near := spread[abs(values.mean(axis=0)) < 6 * spread]):
            reached.append(np.quantile(near, 0.9))
    share = _SHARES.get(loss.dimension, _SHARE_PAST_THREE)
    return float(f"{share * max(reached or spreads):.0e}") or 0.01


def refuse_jumps(root: Node, parameters: Sequence[str], field: str) -> None:
    if node := next(filter(is_jump, walk(root)), None):
        inside = listed(parameters[i] for i in parameters_in(node))
        raise LossError(
            f"The loss has a comparison or indicator in {inside}. "
            "A gradient cannot see a jump, so SGLD would sample another law.",
            field,
            [
                "write pieces that meet with max, min or abs",
                'declare a bound in parameters, as in "x > 0"',
                RAMP,
            ],
        )


def _tip(node: Node, loss: Evaluator) -> Floats | None:
    """Where a root's base vanishes, if that is a definite quadratic in two or three parameters alone."""
    if node.op != "pow" or node.args[0].has_column or not 2 <= loss.dimension <= _STARTS.shape[1]:
        return None
    base, points = Evaluator(node.args[0], loss.dimension), _STARTS[:, : loss.dimension]
    hessians = base.mean_hessian(points)
    if not np.allclose(hessians[0], hessians[1], rtol=1e-12, atol=0):
        return None
    curvatures = np.linalg.eigvalsh(hessians[0])
    if not curvatures[0] > 1e-12 * curvatures[-1] > 0:
        return None
    return points[0] - np.linalg.solve(hessians[0], base.mean_gradient(points)[0])


def _kink(node: Node, loss: Evaluator, signs: dict[Node, Sign]) -> tuple[str, str] | None:
    if absolute_of(node):
        return "abs(t) or sqrt(t**2)", "sqrt(t**2 + w**2) or w*log(cosh(t/w))"
    if node.op == "max":
        return "a max, min or hinge", "max(t, 0) as w*softplus(t/w), and max(a, b) as w*logaddexp(a/w, b/w)"
    if node.op == "pow":
        base, exponent = node.args
        if base.has_parameter and not (exponent.op == "number" and exponent.value.is_integer()):
            proved = sign(base, signs)
            if proved is Sign.NONNEGATIVE or (proved is Sign.UNKNOWN and _touches_zero(base, loss)):
                return "a root of some s that can vanish, as in a norm", "the root of s + w**2"
    return None


def _touches_zero(base: Node, loss: Evaluator) -> bool:
    """Whether Newton's method finds a minimum of height zero, as x² − 2x + 1 has, for the first row."""
    if loss.dimension > _STARTS.shape[1]:
        return False
    height = loss.of(base, loss.table[:1])
    points = _STARTS[:, : loss.dimension]
    initial = height.mean_loss(points)
    for _ in range(12):
        slopes, hessians = map(np.nan_to_num, (height.mean_gradient(points), height.mean_hessian(points)))
        with np.errstate(all="ignore"):
            steps = (np.linalg.pinv(hessians.clip(-1e100, 1e100)) @ slopes[:, :, None])[:, :, 0]
            points = points - steps
            settled = (np.abs(steps) <= 1e-9 * (1 + np.abs(points))).all(axis=1)
        if settled.all():
            break
    return bool((settled & (np.abs(height.mean_loss(points)) < 1e-14 * initial)).any())
