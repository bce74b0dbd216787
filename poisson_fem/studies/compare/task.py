"""The task `compare`: which sampler and batch size to use."""

from dataclasses import replace
from typing import Any

import poisson_fem as pf
from poisson_fem.options import CompareOptions
from poisson_fem.studies.options import Options
from poisson_fem.studies.task import Context, Outcome, Task, observed


@Task.of("compare", CompareOptions)
def task(problem: "pf.Problem", options: Options, context: Context) -> Outcome:
    """Compare samplers and batch sizes, and recommend the cheapest within a tolerance."""
    lists: dict[str, Any] = {
        "observe": observed(problem, options.observe) if options.observe else None,
        "batch_sizes": options.batch_sizes or None,
    }
    comparison = pf.compare_samplers(problem, **options.keywords() | lists)
    return Outcome.of(replace(comparison, preamble=context.preamble))
