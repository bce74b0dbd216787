"""Which solver answers. The mesh is sharper, and the polynomials serve wherever it gives out.

With one well their chains are the better ones, since they have control variates and do not wait on slow axes.
They alone take momenta and reshuffled epochs.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from poisson_fem.errors import (
    AccuracyError,
    Error,
    InputError,
    LimitError,
    LossError,
    StabilityError,
    UnconfinedError,
)
from poisson_fem.problem.bounds.shapes import log_scales
from poisson_fem.problem.problem import Problem
from poisson_fem.solvers.choice import takes_series
from poisson_fem.solvers.polynomial.gibbs import heavy_wells
from poisson_fem.solvers.sharp_bends import sharp_bends
from poisson_fem.studies.advice.referees import NO_CHAINS

Answer = TypeVar("Answer")


def routed(
    problem: Problem,
    on_mesh: Callable[[], Answer],
    by_polynomials: Callable[[], Answer],
    is_whole: Callable[[Answer], bool] = lambda answer: True,
    is_hurried: bool = False,
) -> Answer:
    """An answer that is not whole stands unless theirs is."""
    if not takes_series(problem):
        return by_polynomials()
    if _mesh_is_slow(problem, is_hurried):
        with suppress(AccuracyError, LimitError):
            return by_polynomials()
    partial: Answer | Error
    try:
        if is_whole(partial := on_mesh()):
            return partial
    except (InputError, StabilityError, UnconfinedError):
        raise
    except (AccuracyError, LimitError, LossError) as refusal:
        if refusal.field == "observable":  # its mean may not exist, which draws cannot see
            raise
        partial = refusal
    try:
        if len(heavy_wells(problem)) == 1:
            answer = by_polynomials()
            if is_whole(answer) or isinstance(partial, Error):
                return answer
    except (AccuracyError, LimitError, LossError):
        # The mesh's refusal is the more telling, unless it only left the work to them.
        if isinstance(partial, LimitError) or getattr(partial, "field", None) == NO_CHAINS:
            raise
    if isinstance(partial, Error):
        raise partial
    return partial


def _mesh_is_slow(problem: Problem, is_hurried: bool) -> bool:
    """An unknown scale makes a funnel, which in 3-D takes a large mesh and then chains anyway.

    Sharp bends in many directions take a large mesh even for ρ alone.
    """
    is_costly = problem.dimension > 1 if is_hurried else problem.dimension == 3 and bool(log_scales(problem))
    is_costly = is_costly or bool((bends := sharp_bends(problem)) and bends.are_oblique)
    return is_costly and len(heavy_wells(problem)) == 1
