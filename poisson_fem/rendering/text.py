"""Numbers, symbols and problems, as tables and plots write them."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from poisson_fem.arrays import Floats
    from poisson_fem.problem.problem import Problem

_MISSING = "–"
_MOST_NAMED = 4


def number(value: float | None, digits: int = 4) -> str:
    if value is None or math.isnan(value):
        return _MISSING
    return f"{value + 0.0:.{digits}g}".replace("inf", "∞")


def measured(value: float, error: float | None) -> str:
    """value ± error, with the value's digits down to the error's second, and ten at most."""
    if error is None or math.isnan(error):
        return number(value, 6)
    if math.isinf(error) or not math.isfinite(value):
        return f"{number(value)} ± {number(error, 2)}"
    if not (value and error):
        return f"{number(value, 10)} ± {number(error, 2)}"
    digits = math.floor(math.log10(abs(value))) - math.floor(math.log10(error)) + 2
    shown = number(value, min(digits, 10)) if digits > 0 else "0"
    # The bar is that of the number as printed.
    return f"{shown} ± {number(max(error, abs(float(shown) - value)), 2)}"


def measured_in_document(value: float | None, error: float | None) -> str:
    """JSON has made null of what was unknown or infinite."""
    if value is None or math.isnan(value):
        return _MISSING
    return measured(value, math.inf if error is None else error)


def on_scale(value: float, spread: float, digits: int) -> str:
    """Down to so many digits of its `spread`, however far it is from zero."""
    return number(round(float(value), digits - 1 - math.floor(math.log10(spread))), 15)


def count(value: float) -> str:
    return f"{value:,.0f}" if value < 1e7 else number(value, 2)


def rounded_down(value: float, digits: int) -> float:
    """So that it stays on its side of a limit."""
    power = math.floor(math.log10(value)) - digits + 1
    return float(f"{math.floor(value / 10.0**power)}e{power}")


def mu(k: int) -> str:
    """μ₂."""
    return "μ" + str(k).translate(str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉"))


def raised(symbol: str, power: int) -> str:
    """π², η³."""
    return symbol + str(power).translate(str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹"))


def series_name(order: int) -> str:
    return raised("π", order) if order else "ρ"


def clipped(text: str, most: int = 60) -> str:
    """Users' text on one line of bounded length."""
    text = " ".join(text.split())
    return text if len(text) <= most else text[: most - 1] + "…"


def in_words(names: tuple[str, ...], unit: "Floats") -> str:
    """Such as '0.8 a − 0.6 b', with the largest parts of a unit vector."""
    order = (-abs(unit)).argsort(kind="stable")
    shares = (unit[order] ** 2).cumsum()
    named = order[: min(int(shares.searchsorted(0.99)) + 1, _MOST_NAMED)]
    terms = [f"{'+' if unit[k] > 0 else '−'} {abs(unit[k]):.2g} {clipped(names[k], 30)}" for k in named]
    text, rest = " ".join(terms).removeprefix("+ "), 1 - shares[len(named) - 1]
    if rest > 0.01:
        return f"{text} + …, with {rest:.0%} in the other parameters"
    return text if len(named) > 1 else clipped(names[named[0]], 30)


def problem_facts(problem: "Problem") -> list[tuple[str, str]]:
    from poisson_fem.problem.data.variables import described

    space = problem.parameter_space
    names, is_many = ", ".join(map(str, space.declarations)), problem.dimension > 3
    facts = [("parameters", f"{problem.dimension}: {clipped(names, 90)}" if is_many else clipped(names, 200))]
    facts += [(key, clipped(source, 100 if is_many else 400)) for key, source in problem.sources.items()]
    if problem.smoothing:
        facts.append(("smoothing", f"kinks are convolved with a Gaussian of width {problem.smoothing:g}"))
    if problem.table.shape != (1, 0):
        facts.append(("data", f"{problem.rows:,} rows"))
    facts += [(f"groups of {name}", described(levels)) for name, levels in problem.labels.items()]
    scale = [("chain's scale", f"{clipped(space.scale_note, 90)}, with the Jacobian")] * bool(space.bounded)
    return [*facts, ("chain", f"β = {problem.beta:g}, {problem.sampler}"), *scale]


def smoothing_facts(document: Mapping[str, Any]) -> list[tuple[str, str]]:
    if not (found := document.get("smoothing")):
        return []
    distance, shift = (
        measured_in_document(found[key], found[f"{key}_error"])
        for key in ("total_variation", "largest_shift")
    )
    return [
        ("smoothing moved ρ", f"by {distance} in total variation, and a mean or sd by {shift} of that sd")
    ]


def first_moments(problem: "Problem") -> list[str]:
    """The formulas that are shown when no others are asked for."""
    from poisson_fem.problem.language.declarations import quoted

    return [formula for name in problem.parameters for formula in (name, f"{quoted(name)}**2")]
