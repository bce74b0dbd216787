"""Other libraries' step sizes. Each runs X' = X + s∇ℓ + sqrt(2sT) ξ on a log density ℓ.

To sample exp(−βF) it must be given ℓ = −βT·F, and then η = βT·s. Welling and Teh's ε is 2s. BlackJAX is
usually given the sum over the rows (βT = n) and posteriors their mean (βT = 1). The others have T = 1.

SGHMC's η and friction are the step and alpha of both, at T = 1. At another T, posteriors' are η/√T and γ√T.
BlackJAX draws its momenta at T = 1 whatever it is told, and so samples ρ at no other.
"""

import math
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from poisson_fem.chains.options import check_problem
from poisson_fem.errors import InputError, Remedy, setting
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
    """Set `keyword` to `step`, for the log density −`scale`·F. Not every library has a `temperature`.

    `options` are SGHMC's further keywords.
    """

    library: str
    keyword: str
    step: float
    temperature: float | None
    scale: float
    options: dict[str, float] = field(default_factory=dict)


def library_steps(problem: Problem, eta: float) -> dict[str, LibraryStep]:
    """The settings with which other libraries run this chain.

    Parameters:
        problem: A `Problem`.
        eta: The step η.

    Returns:
        Each library's `step` and `temperature`, by its units, for those that have this sampler.

    >>> pf.library_steps(pf.Problem.from_file("examples/trial.toml"), eta=0.2)["blackjax"].step
    0.001
    """
    check_problem(problem)
    eta, steps = positive(eta, "eta"), {}
    for units, each in CONVENTIONS.items():
        if _mismatch(problem, units):
            continue
        if problem.friction:
            options = {"alpha": problem.friction} | (
                {"num_integration_steps": problem.refresh} if problem.refresh else {}
            )
            steps[units] = LibraryStep(each.library, each.keyword, eta, 1.0, problem.beta, options)
            continue
        temperature = each.usual_temperature(problem)
        scale = problem.beta * temperature
        option = None if each.density == "target" else temperature
        steps[units] = LibraryStep(each.library, each.keyword, each.per_step * eta / scale, option, scale)
    return steps


def _mismatch(problem: Problem, units: str) -> InputError | None:
    """Why the library does not run this problem's chain, if it does not."""

    def unlike(cause: str, remark: str = "", **keys: Any) -> InputError:
        remedies = [setting(f"use {{}}{remark}", "problem", **keys), Remedy("give the step as η")]
        return InputError(f"{CONVENTIONS[units].library} {cause}.", "units", remedies)

    if problem.friction and units == "blackjax":
        cause = "draws new momenta at each step of its SGHMC, and this problem never does"
        return None if problem.refresh else unlike(cause, ", or your num_integration_steps", refresh=10)
    if problem.friction and units == "posteriors":
        return (
            unlike("never draws new momenta, and this problem does", refresh=None)
            if problem.refresh
            else None
        )
    if problem.sampler.dynamics != EULER:
        return unlike(f"takes Euler steps, and this problem's scheme is {problem.scheme}", scheme="euler")
    if units == "sgmcmcjax" and problem.sampler.estimator.has_memory:
        return unlike("draws each batch afresh", reshuffle=False)
    if units == "sgmcmcjax" and problem.is_noisy and problem.batch_size == problem.rows:
        return unlike("takes the full gradient when the batch is as large as the table", replace=False)
    return None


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
    if refusal := _mismatch(problem, units.lower()):
        raise refusal
    if problem.friction:
        return positive(step * math.sqrt(_momentum_temperature(problem, units.lower(), temperature)), "step")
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


def _momentum_temperature(problem: Problem, units: str, temperature: Any) -> float:
    if temperature is None and units == "posteriors" and problem.beta != 1:
        mean = f"{{}} if it is −F, with the problem's friction at {problem.beta**0.5:.6g} times alpha"
        raise InputError(
            "SGHMC's lr and alpha in posteriors depend on how its log density is scaled.",
            "temperature",
            [
                setting("give {} if that is −β·F", temperature=1),
                setting(mean, temperature=float(f"{1 / problem.beta:.6g}")),
            ],
        )
    temperature = 1.0 if temperature is None else positive(temperature, "temperature")
    if units == "blackjax" and temperature != 1:
        raise InputError(
            "BlackJAX's SGHMC draws its momenta at temperature 1, so at any other it samples no tempered ρ.",
            "temperature",
            [setting("give it the log density −β·F, with {}", temperature=1)],
        )
    return temperature
