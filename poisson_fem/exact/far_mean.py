"""A mean that lies so far out in the plane that collocation's rounding drowns the density there.

Elimination gives each mass to full relative accuracy. So the mean is summed on its lattices, each wider and
finer than the last, until three in a row have little of it at their rims.
"""

import math

import numpy as np

from poisson_fem.arrays import Floats
from poisson_fem.exact import elimination
from poisson_fem.exact.expected_law import ExpectedLaw
from poisson_fem.exact.narrow_rule import narrow_rule
from poisson_fem.exact.step import Step
from poisson_fem.problem.observable import Observable

_CUTS = 35 * 1.2 ** np.arange(9)
_SLIGHT = 1e-4  # of φ's spread, at the rim and between lattices
_UNSEEN = 1e-7  # of it, in details between the points


def far_mean(step: Step, observable: Observable) -> tuple[float, float] | None:
    """With its error. None if it does not settle within the limits of work."""
    if step.has_stages or step.chances is None:
        return None
    expected = ExpectedLaw(step, negligible=math.exp(-_CUTS[-1]))

    def weighed(points: Floats) -> Floats:
        return np.exp(-expected.local_levels(step.frame.to_local(points)))

    spacing = np.minimum(0.85 * step.deviation, expected.finest / 2)
    means: list[float] = []
    last = math.inf
    for cut in _CUTS:
        plan = expected.plan(expected.highest_saddle + cut, spacing / 1.03 ** len(means))
        if plan is None or (law := elimination.stationary(step, plan.lattice, cut, 1.0)) is None:
            return None
        nodes = step.position(plan.lattice.points)
        if not np.isfinite(values := observable(step.frame.to_user(nodes))).all():
            return None
        shares = law.masses * abs(values - law.masses @ values)
        spread, tails = shares.sum(), 4 * shares[plan.lattice.rim].sum()
        if not tails < last:
            return None
        last, means = tails, [*means, float(law.masses @ values)] if tails <= _SLIGHT * spread else []
        if len(means) >= 3 and (change := np.ptp(means[-3:])) <= _SLIGHT * spread:
            # A sum on a lattice misses what is narrower than its cells.
            if narrow_rule(
                step.problem.parameter_space,
                observable,
                weighed,
                step.frame,
                nodes,
                plan.lattice.spacing,
                _UNSEEN,
            ):
                return None
            return means[-1], float(2 * change + tails + (_UNSEEN + law.rounding) * spread)
    return None
