"""Other libraries' step sizes. Each runs X' = X + s∇ℓ + sqrt(2sT) ξ on a log density ℓ.

To sample exp(−βF) it must be given ℓ = −βT·F, and then η = βT·s. Welling and Teh's ε is 2s. BlackJAX is
usually given the sum over the rows (βT = n) and posteriors their mean (βT = 1). The others have T = 1.
"""

import math
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from poisson_fem.chains.options import check_problem
from poisson_fem.errors import InputError, setting
from poisson_fem.problem.arguments import hint, positive, shown
from poisson_fem.problem.problem import Problem
from poisson_fem.samplers.dynamics import EULER

OURS = "eta"


class _Convention(NamedTuple):
    library: str
    keyword: str
    per_step: float
    density: Literal["sum", "mean", "target"]

    def usual_temperature(self, problem: Problem) -> float:
        return {"sum": problem.rows, "mean": 1.0, "target": problem.beta}[self.density] / problem.beta


CONVENTIONS = {
    "blackjax": _Convention("BlackJAX", "step_size", 1.0, "sum"),
    "sgmcmcjax": _Convention("SGMCMCJax", "dt", 1.0, "target"),
    "welling-teh": _Convention("Welling–Teh", "ε", 2.0, "target"),
    "posteriors": _Convention("posteriors", "lr", 1.0, "mean"),
}


@dataclass(frozen=True)
class LibraryStep:
    """Set `keyword` to `step`, for the log density −`scale`·F. Not every library has a `temperature`."""

    library: str
    keyword: str
    step: float
    temperature: float | None
    scale: float


def library_steps(problem: Problem, eta: float) -> dict[str, LibraryStep]:
    """The settings with which other libraries run this chain.

    Parameters:
        problem: A `Problem`.
        eta: The step η.

    Returns:
        Each library's `step` and `temperature`, by its units. It is empty unless the scheme is Euler's.

    >>> pf.library_steps(pf.Problem.from_file("examples/trial.toml"), eta=0.2)["blackjax"].step
    0.001
    """
    check_problem(problem)
    eta, steps = positive(eta, "eta"), {}
    for units, each in CONVENTIONS.items():
        temperature = each.usual_temperature(problem)
        scale = problem.beta * temperature
        option = None if each.density == "target" else temperature
        steps[units] = LibraryStep(each.library, each.keyword, each.per_step * eta / scale, option, scale)
    return steps if problem.sampler.dynamics == EULER else {}


def eta_from(problem: Problem, step: float, units: str = OURS, temperature: float | None = None) -> float:
    """Convert another library's step to η.

    Parameters:
        problem: A `Problem`.
        step: The step, in these `units`.
        units: "eta", "blackjax", "sgmcmcjax", "welling-teh" or "posteriors".
        temperature: The one given to BlackJAX or posteriors. It is asked for where it would be a guess.

    Returns:
        η.

    >>> pf.eta_from(pf.Problem.from_file("examples/trial.toml"), 1e-3, "blackjax")  # 200 rows
    0.2
    """
    check_problem(problem)
    step, known = positive(step, "step"), [OURS, *CONVENTIONS]
    if not isinstance(units, str) or units.lower() not in known:
        raise InputError(
            f"Unknown units {shown(units)}.{hint(units, known)} Choose from {', '.join(known)}.", "units"
        )
    convention = CONVENTIONS.get(units.lower())
    if temperature is not None and (convention is None or convention.density == "target"):
        raise InputError(
            f"The units {units} have no temperature. Leave it out, and set the problem's beta.", "temperature"
        )
    if convention is None:
        return step
    if problem.sampler.dynamics != EULER:
        raise InputError(
            f"{convention.library} takes Euler steps, and this problem's scheme is {problem.scheme}. "
            'Give the step as η, or use scheme = "euler".',
            "units",
        )
    return positive(_scale(problem, convention, temperature) * step / convention.per_step, "step")


def _scale(problem: Problem, convention: _Convention, temperature: Any) -> float:
    usual, is_posterior = convention.usual_temperature(problem), "loss" not in problem.sources
    if temperature is None:
        if not is_posterior and not math.isclose(usual, 1):
            raise InputError(
                f"A {convention.library} step depends on how its log density is scaled.",
                "temperature",
                [
                    setting("give {} if that is −β·F", temperature=1),
                    setting(f"{{}} if it is −{problem.beta * usual:g}·F", temperature=float(f"{usual:.6g}")),
                ],
            )
        return problem.beta * usual
    scale = problem.beta * positive(temperature, "temperature")
    if is_posterior and not any(math.isclose(scale, each, rel_tol=1e-3) for each in (1, problem.rows)):
        raise InputError(
            f"At temperature {temperature:g}, {convention.library} samples with "
            f"β = {problem.beta * usual / temperature:.6g}, and this problem has β = {problem.beta:g}.",
            "temperature",
            ["set the problem's beta to the former", setting("use {}", temperature=float(f"{usual:.6g}"))],
        )
    return scale
