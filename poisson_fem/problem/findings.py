"""What has been worked out about a problem: computed on first use, kept by the problem, and freed with it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import wraps
from typing import Any, TypeVar, cast

Compute = TypeVar("Compute", bound=Callable[..., Any])


@dataclass(frozen=True)
class Findings:
    """Problems that differ only in their sampler share the findings `of_target`, which depend on ρ alone.

    A finding that held its problem would make a cycle, and keep a large table until the collector runs.
    It holds `problem.without_findings()` instead.
    """

    of_target: dict = field(default_factory=dict)
    of_chain: dict = field(default_factory=dict)


def remembered(
    *, depends_on_sampler: bool, depends_on_metric: bool = False, keyed: bool = True
) -> Callable[[Compute], Compute]:
    """Decorates f(problem, *others). Unless it is `keyed` by the others, their first values serve for all.

    What depends on the metric alone is shared by the samplers that have the same preconditioner.
    """

    def decorate(compute: Compute) -> Compute:
        @wraps(compute)
        def recall(problem: Any, *others: Any) -> Any:
            known = problem.findings.of_chain if depends_on_sampler else problem.findings.of_target
            metric = problem.sampler.metric.key if depends_on_metric else None
            if (key := (compute, metric, others if keyed else ())) not in known:
                known[key] = compute(problem, *others)
            return known[key]

        return cast(Compute, recall)

    return decorate
