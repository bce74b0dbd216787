"""The sampler that a problem's keys describe."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from poisson_fem.errors import SAMPLE, InputError, Remedy, setting
from poisson_fem.problem.binding import finish_loss
from poisson_fem.problem.control_variates import centred
from poisson_fem.problem.data.rows import curvatures_differ
from poisson_fem.problem.evaluation import Evaluator
from poisson_fem.problem.findings import Findings, remembered
from poisson_fem.problem.settings import SAMPLER_DEFAULTS, checked_settings, estimator_of, on_chain_scale
from poisson_fem.problem.tuning import Tuned
from poisson_fem.samplers.dynamics import DYNAMICS
from poisson_fem.samplers.momentum import Momentum
from poisson_fem.samplers.sampler import Sampler

if TYPE_CHECKING:
    from poisson_fem.problem.problem import Problem


def configure(problem: "Problem", given: Mapping[str, Any], tuned: Mapping[str, Any] = {}) -> None:
    """Give a problem its settings. `tuned` has values for those that would come from the lowest mode."""
    space, rows = problem.parameter_space, problem.rows
    if given["beta"] is None and "loss" in problem.sources:
        raise InputError("loss needs beta, the inverse temperature: the target is exp(−beta·F).", "beta")
    keys = checked_settings(space, rows, given)
    finish_loss(problem, keys["beta"] or rows, keys["smoothing"])
    _run_as(problem, keys | SAMPLER_DEFAULTS, Tuned(None, None, None))
    # The search for modes is kept for all samplers.
    plain = problem.without_findings()
    vars(plain).update(findings=Findings(problem.findings.of_target))
    known = on_chain_scale(space, keys)
    known = checked_settings(space.unbounded, rows, {**known, **tuned}) if tuned else known
    _run_as(problem, keys, Tuned.of(plain, known), known["control_variates"] is True)


def _run_as(problem: "Problem", keys: dict[str, Any], tuned: Tuned, at_mode: bool = False) -> None:
    """The batches draw the rows of the `sampled` loss, which control variates change."""
    (point, matrix, friction), rows, rows_differ = tuned, problem.rows, problem._rows_differ
    sampled = loss = problem._evaluator
    beta = keys["beta"] or float(rows)
    if point is not None and estimator_of(keys, rows, rows_differ).is_noisy:
        # Only the mode's is kept, since each holds a copy of the table.
        sampled, rows_differ = (_centred_once if at_mode else _centred)(problem, tuple(point))
    sampler = Sampler(
        Momentum.of(friction, keys["refresh"], beta) if friction else DYNAMICS[keys["scheme"]],
        estimator_of(keys, rows, rows_differ),
        None if sampled is loss else point,
        None if matrix is None else np.linalg.cholesky(matrix),
    )
    vars(problem).update(
        keys | {"beta": beta, "friction": friction},
        beta_follows_rows=keys["beta"] is None,
        chain_starts=problem.parameter_space.unconstrain(keys["start"]),
        sampler=sampler,
        sampled_root=sampled.root,
        _sampled=sampled,
        _settings=keys,
        _tuned=tuned,
    )


def _centred(problem: "Problem", point: tuple[float, ...]) -> tuple[Evaluator, bool]:
    """The loss with control variates, and whether its rows' gradients differ."""
    return centred(problem._evaluator, np.array(point)), curvatures_differ(problem._evaluator)


_centred_once = remembered(depends_on_sampler=False)(_centred)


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
