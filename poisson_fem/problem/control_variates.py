"""Control variates at x̂ are plain batches of the loss f(x, z) − (∇f(x̂, z) − ∇F(x̂))·x, which has the same F.

The linear term is written on the loss's own linear predictors t, as ∂f/∂t at x̂ times t. So it costs one
more number in each row, and not one for each parameter.
"""

from functools import reduce

import numpy as np

from poisson_fem.arrays import Floats
from poisson_fem.errors import InputError
from poisson_fem.problem.bounds.degrees import polynomial_degrees
from poisson_fem.problem.evaluation import Evaluator
from sgld_kernels.expression import derivatives
from sgld_kernels.expression.arithmetic import add, apply, multiply
from sgld_kernels.expression.graph import MINUS_ONE, ONE, ZERO, Node, number, parameter


def centred(loss: Evaluator, point: Floats) -> Evaluator:
    with np.errstate(all="ignore"):
        tangent = _tangent(loss, point)
    if not np.isfinite(mean := loss.of(tangent).mean_gradient(point[None])[0]).all():
        raise InputError(
            "The gradient of some row is not finite at the control point. Give another point.",
            "control_variates",
        )
    shared = reduce(add, (multiply(number(slope), parameter(i)) for i, slope in enumerate(mean)))
    return loss.of(add(add(loss.root, multiply(MINUS_ONE, tangent)), shared))


def _tangent(loss: Evaluator, point: Floats) -> Node:
    """∇f(x̂, z)·x, up to terms that no row's gradient differs in."""
    degrees, adjoints, terms = polynomial_degrees(loss.root), {loss.root: ONE}, [ZERO]
    frozen: dict[Node, Node] = {}
    for node in loss.nodes:
        if node.has_parameter and node.args:
            frozen[node] = apply(node.op, *[frozen[arg] for arg in node.args])
        else:
            frozen[node] = number(point[node.value]) if node.has_parameter else node
    for node in reversed(loss.nodes):
        adjoint = adjoints.get(node, ZERO)
        if not (adjoint.has_column or node.has_column) or adjoint is ZERO:
            continue
        if degrees[node] == 1:
            terms.append(multiply(adjoint, node))
            continue
        for place, arg in enumerate(node.args):
            if arg.has_parameter:
                slope = derivatives.slope_at(node.op, [frozen[each] for each in node.args], place)
                adjoints[arg] = add(adjoints.get(arg, ZERO), multiply(adjoint, slope))
    return reduce(add, terms)
