"""Which samplers are worth a row. Linear chains rank them all at once, and advice confirms only these few.

A candidate is the keys in which it differs from the problem. The first rows are the problem's own sampler and
the usual changes to plain SGLD, one at a time. The others are the combinations that seem cheapest.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import product
from typing import Any

from poisson_fem.errors import Error
from poisson_fem.problem.problem import Problem
from poisson_fem.problem.settings import SAMPLER_DEFAULTS
from poisson_fem.stability.linearized import Linearized
from poisson_fem.studies.advice.cost import step_cost
from poisson_fem.studies.advice.geometry import run_length, safe_step

Keys = dict[str, Any]

_USUAL_BATCH, _SMALLEST_BATCH = 32, 8
_FLOOR = 1 / 3  # the share of the tolerance that SGHMC's fresh momenta may take
_CHEAPEST = 3


def candidates(
    problem: Problem,
    linearized: Callable[[Problem], Linearized],
    sizes: list[int | None] | None,
    *,
    tolerance: float,
    overhead: float,
    keeps_momenta: bool,
) -> list[Problem]:
    """With `sizes`, all but the problem's own have one of those batch sizes."""
    usual_size = _usual_size(problem, sizes)
    base = {"batch_size": usual_size, "replace": problem.replace}
    refresh = None if keeps_momenta else math.ceil(1 / (2 * _FLOOR * tolerance))
    rows = [base | change for change in _single_changes(problem, usual_size, refresh)]
    ranked = sorted(
        _estimates(problem, linearized, sizes or _ladder(problem), tolerance, overhead),
        key=lambda each: each[0],
    )
    # Each family of samplers, at its best batch size.
    families: dict[tuple, Keys] = {}
    for _, keys in ranked:
        family = (
            keys["batch_size"] is None,
            keys["reshuffle"],
            keys["control_variates"],
            keys["preconditioner"],
        )
        families.setdefault(family, keys)
    rows += [keys for family, keys in families.items() if not any(family[1:])]
    rows += [base | {"batch_size": size} for size in sizes or ()] + list(families.values())[:_CHEAPEST]
    return list(_distinct(problem, rows))


def _usual_size(problem: Problem, sizes: list[int | None] | None) -> int | None:
    """For the changes that are made one at a time. An epoch cuts a batch to the table, and so must they."""
    size: int | None = problem.sampler.estimator.size
    if problem.rows == 1:
        size = None
    elif problem.batch_size is None:
        size = min(_USUAL_BATCH, max(problem.rows // 4, 1))
    return sizes[0] if sizes and size not in sizes else size


def _single_changes(problem: Problem, size: int | None, refresh: int | None) -> Iterator[Keys]:
    yield {}
    if size and size < problem.rows:
        yield {"reshuffle": True}
        if problem.rows % size:
            yield {"reshuffle": True, "drop_last": True}
        yield {"control_variates": True}
    yield from ({"preconditioner": kind} for kind in _preconditioners(problem)[1:])
    yield {"scheme": "sghmc", "refresh": refresh}


def _preconditioners(problem: Problem) -> list[str | None]:
    """With one parameter, a preconditioner only changes the units of the step."""
    return [None, "diagonal", "dense"] if problem.dimension > 1 else [None]


def _ladder(problem: Problem) -> list[int | None]:
    """Powers of two up to half the table, and the full gradient."""
    powers = (2**k for k in range(math.floor(math.log2(problem.rows))))
    return [*(size for size in powers if size >= min(_SMALLEST_BATCH, problem.rows // 4)), None]


def _estimates(
    problem: Problem,
    linearized: Callable[[Problem], Linearized],
    sizes: list[int | None],
    tolerance: float,
    overhead: float,
) -> Iterator[tuple[float, Keys]]:
    """Costs up to a constant. The batches only scale the noise, so one pass over ρ serves them all."""
    for is_centred, kind in product((False, True)[: 1 + (problem.rows > 1)], _preconditioners(problem)):
        family = {"control_variates": is_centred, "preconditioner": kind}
        single = problem.changed(
            **SAMPLER_DEFAULTS | family | {"batch_size": 1 if problem.rows > 1 else None}
        )
        linear = linearized(single)
        for size, reshuffle in product(sizes, (False, True)):
            if (size is None or size >= problem.rows) and (is_centred or reshuffle):
                continue
            drawing = {"reshuffle": reshuffle, "drop_last": reshuffle and bool(size and problem.rows % size)}
            keys = family | drawing | {"batch_size": size, "replace": problem.replace}
            other = single.changed(**keys)
            scaled = replace(
                linear, problem=other, noise=linear.noise * other.sampler.estimator.variance_factor
            )
            yield run_length(scaled, safe_step(scaled, tolerance)) * step_cost(other, overhead), keys


def _distinct(problem: Problem, rows: list[Keys]) -> Iterator[Problem]:
    yield problem
    seen = {_identity(problem)}
    for keys in rows:
        try:
            other = problem.changed(**SAMPLER_DEFAULTS | keys)
        except Error:  # as where the tolerance needs more of SGHMC's updates than their limit
            continue
        if (identity := _identity(other)) not in seen:
            seen.add(identity)
            yield other


def _identity(problem: Problem) -> tuple:
    """Without noise, it makes no difference how the batches are drawn."""
    sampler, point = problem.sampler, problem.sampler.control_point
    drawing = str(sampler.estimator) if problem.is_noisy else problem.batch_size
    return drawing, str(sampler.dynamics), sampler.metric.key, point is None or point.tobytes()
