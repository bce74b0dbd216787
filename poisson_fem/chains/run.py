"""What a run of chains found."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce
from typing import Any

import numpy as np

from poisson_fem.arrays import Floats, Integers
from poisson_fem.errors import InputError, setting
from poisson_fem.problem.arguments import listed, shown
from poisson_fem.problem.language.declarations import Declaration
from poisson_fem.problem.problem import Problem
from poisson_fem.result import Result


@dataclass(frozen=True, eq=False)
class Histogram:
    """Counts of the kept positions in bins over one or two parameters, which are equal on the chain's scale.

    The first axis of `counts` and `outside` is a group of chains. Groups are independent, so their scatter
    measures the noise in any function of the counts.
    """

    edges: tuple[Floats, ...]
    counts: Integers
    outside: Integers

    @classmethod
    def within_rim(cls, edges: tuple[Floats, ...], counts: Integers) -> "Histogram":
        """From counts whose first and last bins on each axis hold all that is outside."""
        inside = counts[(slice(None), *[slice(1, -1)] * len(edges))]
        axes = tuple(range(1, counts.ndim))
        return cls(edges, inside, counts.sum(axis=axes) - inside.sum(axis=axes))

    @property
    def total(self) -> int:
        return int(self.counts.sum() + self.outside.sum())

    @property
    def probabilities(self) -> Floats:
        """Each bin's share of all the positions, those outside included."""
        return self.counts.sum(axis=0) / self.total

    @property
    def density(self) -> Floats:
        """Next to a bound, a bin may be narrower than rounding. Its density is then infinite, or zero."""
        volumes = reduce(np.multiply.outer, map(np.diff, self.edges))
        with np.errstate(all="ignore"):
            return np.where(self.probabilities > 0, self.probabilities / volumes, 0.0)

    def constrained(self, declarations: Sequence[Declaration]) -> "Histogram":
        """From the chain's scale to that of these parameters."""
        edges = (np.sort(each.constrain(own)) for each, own in zip(declarations, self.edges, strict=True))
        falling = tuple(axis for axis, each in enumerate(declarations, 1) if each.falls)
        return Histogram(tuple(edges), np.flip(self.counts, falling), self.outside)


class NotObservedError(InputError, KeyError):
    __str__ = InputError.__str__


class ByObservable(dict):
    """Values by label. The function that was observed is a key too."""

    problem: Problem

    def __missing__(self, key: Any) -> Any:
        label = self.problem.observable(key).label if callable(key) else None
        # Functions of one name get numbered labels, and could then be mistaken for each other.
        if label in self and not any(other.startswith(f"{label} (") for other in self):
            return self[label]
        raise NotObservedError(
            f"The run has no estimate under {shown(label or key)}. It has {listed(list(self))}. "
            "For another, sample again with it in observe.",
            "observe",
        )


@dataclass(frozen=True, eq=False)
class Run(Result, report="sample.report", task="sample"):
    """Estimates by the observables' labels. For one in doubt, `stderr` is infinite and `ess` is zero."""

    problem: Problem = field(repr=False)
    eta: float
    chains: int
    steps: int
    burn_in: int
    seed: int
    mean: dict[str, float]
    stderr: dict[str, float]
    r_hat: dict[str, float]
    ess: dict[str, float]
    mixed: bool
    mixing_note: str
    """Empty if the chains have mixed, and otherwise the cause and the remedy."""
    relaxation_steps: float
    """The longest time to forget that was seen."""
    chain_means: dict[str, Floats] = field(repr=False)
    thin: int | None
    unconstrained_draws: Floats | None = field(repr=False)
    """The `draws` on the chain's scale, such as log(tau) for a bounded tau."""
    unconstrained_marginals: list[Histogram] = field(repr=False)
    unconstrained_joint: Histogram | None = field(repr=False)

    def __post_init__(self) -> None:
        for name in ("mean", "stderr", "r_hat", "ess", "chain_means"):
            values = vars(self)[name] = ByObservable(vars(self)[name])
            values.problem = self.problem

    @cached_property
    def draws(self) -> Floats | None:
        """(chains, steps // thin, d)."""
        kept = self.unconstrained_draws
        return None if kept is None else self.problem.parameter_space.constrain(kept)

    @cached_property
    def marginals(self) -> dict[str, Histogram]:
        """By parameter."""
        space = self.problem.parameter_space
        parts = zip(space.names, space.entries, self.unconstrained_marginals, strict=True)
        return {name: histogram.constrained([declared]) for name, declared, histogram in parts}

    @cached_property
    def joint(self) -> Histogram | None:
        """With two parameters."""
        return self.unconstrained_joint and self.unconstrained_joint.constrained(
            self.problem.parameter_space.entries
        )

    def to_arviz(self) -> Any:
        """The draws as ArviZ's `DataTree` (before 1.0, `InferenceData`). A vector is one array."""
        if self.draws is None:
            raise InputError(
                "This run kept no draws.", "thin", [setting("sample again with {}, say", thin=100)]
            )
        try:
            import arviz
        except ImportError:
            raise InputError("ArviZ is not installed. Run: pip install arviz") from None
        posterior = self.problem.parameter_space.arrays(self.draws)
        attrs = {"eta": self.eta, "beta": self.problem.beta}
        if arviz.__version__.startswith("0."):  # the only one for Python 3.11
            return arviz.from_dict(posterior=posterior, attrs=attrs)
        return arviz.from_dict({"posterior": posterior}, attrs={"/": attrs})
