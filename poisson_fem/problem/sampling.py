"""The sampler that a problem's keys describe."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from poisson_fem.errors import SAMPLE, InputError, Remedy, setting
from poisson_fem.problem.control_variates import centred
from poisson_fem.problem.data.rows import curvatures_differ
from poisson_fem.problem.evaluation import Evaluator
from poisson_fem.problem.settings import estimator_of
from poisson_fem.problem.tuning import Tuned
from poisson_fem.samplers.dynamics import DYNAMICS
from poisson_fem.samplers.momentum import Momentum
from poisson_fem.samplers.sampler import Sampler


def assembled(
    keys: Mapping[str, Any], tuned: Tuned, beta: float, loss: Evaluator, rows_differ: bool
) -> tuple[Sampler, Evaluator]:
    """The sampler, and the loss whose rows its batches draw, which control variates change."""
    (point, matrix, friction), sampled, rows = tuned, loss, len(loss.table)
    if point is not None and estimator_of(keys, rows, rows_differ).is_noisy:
        sampled, rows_differ = centred(loss, point), curvatures_differ(loss)
    sampler = Sampler(
        Momentum.of(friction, keys["refresh"], beta) if friction else DYNAMICS[keys["scheme"]],
        estimator_of(keys, rows, rows_differ),
        None if sampled is loss else point,
        None if matrix is None else np.linalg.cholesky(matrix),
    )
    return sampler, sampled


def require_expansion(sampler: Sampler, subject: str) -> None:
    if sampler.has_expansion:
        return
    plain: dict[str, Any] = {}
    cause = "a reshuffled batch depends on those before it"
    if sampler.dynamics.has_momentum:
        plain, cause = {"scheme": "euler"}, "SGHMC's also depend on its momenta"
    if sampler.estimator.has_memory:
        plain["reshuffle"] = False
    raise InputError(
        f"{subject} needs steps that depend on the position alone, as the μ_k do, and {cause}.",
        next(iter(plain)),
        [
            Remedy("find this sampler's step and bias with {}", task="advise"),
            Remedy("correct its draws with {}", task="debias"),
            SAMPLE,
            setting("use " + " and ".join(["{}"] * len(plain)), "problem", **plain),
        ],
    )
