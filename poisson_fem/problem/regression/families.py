"""The families of a regression: each one's log likelihood at a linear predictor, and its own parameters."""

import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from poisson_fem.arrays import Floats
from poisson_fem.errors import InputError
from poisson_fem.problem.arguments import hint, shown

Prior = tuple[Any, ...]  # a distribution's name, and its arguments after the first


class Family(NamedTuple):
    name: str
    link: str
    likelihood: str  # in y, N, eta and the `extras`
    extras: Mapping[str, Callable[[Floats], Prior]] = {}  # all positive, with their priors given y

    def size(self, y: Floats, offset: Floats) -> float:
        """The root mean square of what the linear predictor must reach, roughly."""
        if self.link == "identity":
            return _rms(y - offset) or 1.0
        linked = np.log(y if (y > 0).all() else abs(y) + 0.5) if self.link == "log" else 0.0
        return max(1.0, _rms(linked - offset))


def _rms(values: Floats) -> float:
    largest = abs(values).max()
    return float(largest * np.sqrt(np.mean((values / largest) ** 2))) if largest else 0.0


def rounded(value: float) -> float:
    """So that a prior is exactly the one that is shown."""
    return float(f"{value:.2g}")


def _scale_prior(y: Floats) -> Prior:
    return "lognormal", round(float(np.log(_rms(y - y.mean()) or 1.0)), 1), 3


def _dispersion_prior(y: Floats) -> Prior:
    """At φ = 10·E y, the variance is within a tenth of Poisson's."""
    return "exponential", rounded(0.1 / max(1.0, float(y.mean())))


_SIGMA = {"sigma": _scale_prior}
BERNOULLI = Family("bernoulli", "logit", "bernoulli_logit(y, eta)")
BINOMIAL = Family("binomial", "logit", "binomial_logit(y, N, eta)")
_SPELLINGS: list[tuple[Family, str]] = [
    (Family("gaussian", "identity", "normal(y, eta, sigma)", _SIGMA), "normal gauss linear"),
    (BERNOULLI, "logistic logit binary"),
    (BINOMIAL, ""),
    (Family("poisson", "log", "poisson_log(y, eta)"), ""),
    (
        Family("negative-binomial", "log", "neg_binomial_2_log(y, eta, phi)", {"phi": _dispersion_prior}),
        "negbinomial negbinomial2 negbinom negbin nbinom nbinom2 nb",
    ),
    (
        Family(
            "student-t",
            "identity",
            "student_t(y, nu, eta, sigma)",
            _SIGMA | {"nu": lambda _: ("gamma", 2, 0.1)},
        ),
        "student studentst t",
    ),
    (
        Family("gamma", "log", "gamma(y, shape, shape*exp(-eta))", {"shape": lambda _: ("lognormal", 0, 3)}),
        "",
    ),
]
_FAMILIES = {
    spelling: family
    for family, others in _SPELLINGS
    for spelling in (family.name.replace("-", ""), *others.split())
}


def family_named(name: Any) -> Family:
    if isinstance(name, str) and (family := _FAMILIES.get(re.sub(r"[-_.'’\s]|\(\)", "", name.lower()))):
        return family
    names = [family.name for family, _ in _SPELLINGS]
    raise InputError(
        f"Unknown family {shown(name)}.{hint(name, names)} The families are {', '.join(names)}. "
        "For another, or another link, give a log_likelihood.",
        "family",
    )
