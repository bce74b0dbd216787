"""The task `sample`, with the step and the length chosen so that the chains can see their bias.

At the advised step η*, S steps give standard errors of a fifth of the tolerance. The bias falls as η and the
time to forget grows as 1/η, so a step η needs S (η*/η)³ for the same ratio of bias to noise.
"""

import math
from dataclasses import replace
from typing import TYPE_CHECKING

import poisson_fem as pf
from poisson_fem.errors import Error, InputError
from poisson_fem.options import EFFORT, ORDER, SampleOptions
from poisson_fem.rendering.text import rounded_down
from poisson_fem.studies.options import Options
from poisson_fem.studies.sample.task import task as plain
from poisson_fem.studies.task import Context, Outcome, Task

if TYPE_CHECKING:
    from poisson_fem.studies.advice.advise import Advice

# With 16 S, a bin that holds a tenth of the mass has a sixth of the noise that would hide a bias of 5%.
_LONGER, _BINS = 16, 32
_LEAST = 2  # times S. If the work does not allow even that at a trusted step, a larger step is taken.
_CHAINS = (1024, 512, 256, 128, 64, 32)
_BURN_INS = 6  # in the kept steps of each chain


class PlannedOptions:
    eta = replace(SampleOptions.eta, help="The step size. By default, one whose bias shows.", default=None)
    chains = replace(SampleOptions.chains, default=None)
    steps = replace(SampleOptions.steps, default=None)
    burn_in = SampleOptions.burn_in
    seed = SampleOptions.seed
    observe = SampleOptions.observe
    bins = replace(SampleOptions.bins, default=_BINS)
    order = replace(ORDER, help="The step is one at which π^order is trusted, if the bias shows there.")
    effort = replace(EFFORT, help="Multiplies the work that is planned.")


@Task.of("sample", PlannedOptions)
def task(problem: "pf.Problem", options: Options, context: Context) -> Outcome:
    """Run chains at a step and for a length at which their bias shows."""
    given = options.keywords(exclude={"order", "effort"}, exclude_none=True)
    if not (options.eta and options.steps):
        try:
            given = _plan(problem, options, pf.advise(problem, effort=options.effort)) | given
        except Error as refusal:
            if not options.eta:
                cause = f"No step could be chosen for the chains. {refusal.cause}"
                raise InputError(cause, "eta", ["give a step of your own"]) from None
    return plain.work(problem, plain.checked({"chains": _CHAINS[2]} | given), context)


def _plan(problem: "pf.Problem", options: Options, advice: "Advice") -> dict[str, float]:
    from poisson_fem.studies.step_size.chains import affordable_steps

    needed, affordable = _LONGER * advice.steps, options.effort * affordable_steps(problem)
    least = advice.eta * (_LEAST * advice.steps / affordable) ** (1 / 3)
    eta = options.eta or rounded_down(min(advice.eta, max(least, _trusted(problem, options.order))), 2)
    slower = advice.eta / eta
    total = max(min(options.effort * needed * max(slower, 1) ** 3, affordable), min(advice.steps, affordable))
    shortest = _BURN_INS * advice.burn_in * max(slower, 1)
    chains = options.chains or next((count for count in _CHAINS if total >= count * shortest), _CHAINS[-1])
    steps = max(total / chains, min(shortest, 4 * affordable / chains), 200)
    return {"eta": eta, "chains": chains, "steps": math.ceil(rounded_down(steps, 2))}


def _trusted(problem: "pf.Problem", order: int) -> float:
    """The largest step at which π^order is trusted, or infinity if there is no such density."""
    from poisson_fem.service.jobs.evaluation import SolutionReader
    from poisson_fem.solvers.choice import solver_for

    if not problem.sampler.has_expansion or solver_for(problem).method != "mesh":
        return math.inf
    try:
        solution = pf.solve(problem, order)
    except Error:
        return math.inf
    assert isinstance(solution, pf.Solution)
    return SolutionReader(solution).trusted_eta(order) or math.inf
