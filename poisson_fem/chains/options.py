"""The options of a run of chains: their checks, their limits, and the histograms' defaults."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from poisson_fem.arrays import Floats
from poisson_fem.errors import LARGER, SMALLER, InputError, LimitError, Remedy, setting
from poisson_fem.landscape.wells import Well
from poisson_fem.options import Option, SampleOptions
from poisson_fem.problem.arguments import points, shown
from poisson_fem.problem.language.declarations import quoted
from poisson_fem.problem.limits import enforce
from poisson_fem.problem.observable import Observable
from poisson_fem.problem.problem import Problem, require_problem

MOST_PARAMETERS = 1000
FEWER_CHAINS = setting("use fewer {}", "sample", chains=SMALLER)
MOST_BYTES = 2**31  # for the draws, and again for the chains' sums
_SQUARES_UP_TO = 8  # parameters


@dataclass(frozen=True, eq=False)
class Request:
    """The options of `sample`, checked. `starts` is empty unless they were given."""

    problem: Problem
    eta: float
    chains: int
    steps: int
    burn_in: int | None
    seed: int
    observed: dict[str, Observable]
    starts: Floats
    bins: int
    ranges: Floats | None
    thin: int | None

    def __post_init__(self) -> None:
        chains, steps, thin, d = self.chains, self.steps, self.thin, self.problem.dimension
        if thin is not None:
            if thin > steps:
                raise InputError(
                    f"thin is {thin:,}, so {steps:,} steps give no draw. Use a smaller one.", "thin"
                )
            check_memory(
                chains * (steps // thin) * d, "The draws", setting("use a larger {}", "sample", thin=LARGER)
            )
        check_memory(64 * chains * (d + len(self.others)), "The chains' sums", FEWER_CHAINS)

    @cached_property
    def others(self) -> dict[str, Observable]:
        """The observables that are not parameters. They follow those among the chains' quantities."""
        return {label: each for label, each in self.observed.items() if each.root.op != "parameter"}

    @cached_property
    def places(self) -> dict[str, int]:
        """Of each observable among the quantities."""
        later = {label: place for place, label in enumerate(self.others, self.problem.dimension)}
        return {label: later.get(label, each.root.value) for label, each in self.observed.items()}


def check_problem(problem: Any) -> None:
    require_problem(problem)
    if problem.dimension > MOST_PARAMETERS:
        raise LimitError(
            f"Chains take at most {MOST_PARAMETERS} parameters, and this problem has {problem.dimension:,}. "
            "Use a model with fewer.",
            "parameters",
        )


def check_memory(numbers: int, what: str, remedy: Remedy) -> None:
    if 8 * numbers > MOST_BYTES:
        raise LimitError(
            f"{what} would take {8 * numbers / 2**30:.3g} GiB, and the limit is {MOST_BYTES / 2**30:g} GiB.",
            next(iter(remedy.options)),
            [remedy],
        )


def observables(
    problem: Problem, observe: Any, option: Option = SampleOptions.observe
) -> dict[str, Observable]:
    """By label. Different functions with one name, such as two lambdas, are numbered."""
    if observe is None:
        names = list(problem.parameters)
        observe = names + [f"{quoted(name)}**2" for name in names if len(names) <= _SQUARES_UP_TO]
    specs = list(observe) if isinstance(observe, Iterable) and not isinstance(observe, str) else [observe]
    enforce(len(specs), option.longest, "observables", "Give fewer.", "observe")
    found: dict[str, Observable] = {}
    for observable in (each for spec in specs for each in problem.observables(spec)):
        enforce(len(found) + 1, option.longest, "observables", "Give fewer.", "observe")
        is_new = found.get(observable.label, observable) == observable
        found[observable.label if is_new else f"{observable.label} ({len(found) + 1})"] = observable
    return found


def given_starts(problem: Problem, start: Any) -> Floats:
    starts = problem.parameter_space.points(start, "start")
    if not len(starts):
        raise InputError("start holds no point. Give one value for each parameter.", "start")
    return starts


class ChainRanges(NamedTuple):
    """Ranges that are on the chain's scale already."""

    pairs: Floats


def given_ranges(problem: Problem, ranges: Any) -> Floats:
    """(d, 2) on the chain's scale, from a pair for each parameter: in their order, or by name.

    An end at a bound, or past it, is infinite.
    """
    if isinstance(ranges, ChainRanges):
        return ranges.pairs
    if isinstance(ranges, Mapping) and set(ranges) == set(problem.parameters):
        ranges = [ranges[name] for name in problem.parameters]
    pairs = points(ranges, 2, "ranges")
    if len(pairs) != problem.dimension or not (pairs[:, 0] < pairs[:, 1]).all():
        raise InputError(f"ranges needs one (low, high) for each parameter, not {shown(ranges)}.", "ranges")
    space = problem.parameter_space
    for pair, declared, name in zip(pairs := pairs.copy(), space.entries, space.names, strict=True):
        if pair[1] <= declared.low or pair[0] >= declared.high:
            raise InputError(
                f"The range of {name} lies outside its bounds, {declared}. Correct it.", "ranges"
            )
        pair[:] = np.sort(declared.unconstrain(pair.clip(declared.low, declared.high)))
    return pairs


def finite_ranges(given: Floats | None, wells: list[Well], path: Floats) -> Floats:
    """Where an end is infinite, or none is given, the chains' own reach stands in."""
    if given is not None and np.isfinite(given).all():
        return given
    own = covering_ranges(wells, path)
    if given is None:
        return own
    # Far enough from the other end, even if the chains are all beyond that.
    reach = np.diff(own)[:, 0] / 2
    own = np.column_stack([np.fmin(own[:, 0], given[:, 1] - reach), np.fmax(own[:, 1], given[:, 0] + reach)])
    return np.where(np.isfinite(given), given, own)


def covering_ranges(wells: list[Well], path: Floats) -> Floats:
    """A little more than the positions (times, d, chains) and the heavy wells' bulk."""
    middle, reach = path.mean(axis=(0, 2)), 4 * path.std(axis=(0, 2))
    low = np.minimum(path.min(axis=(0, 2)), middle - reach * (len(wells) == 1))
    high = np.maximum(path.max(axis=(0, 2)), middle + reach * (len(wells) == 1))
    for well in (well for well in wells if well.mass > 1e-3):
        reach = 3.5 * np.linalg.norm(well.frame.axes * well.frame.widths, axis=1)
        low, high = np.minimum(low, well.frame.origin - reach), np.maximum(high, well.frame.origin + reach)
    margin = 0.1 * (high - low) + 1024 * np.spacing(np.abs(high))
    return np.stack([low - margin, high + margin], axis=1)
