"""What a report says in words: the answer for a step, and the notes that the document has too."""

import math

from poisson_fem.errors import LARGER, Remedy, noted, setting
from poisson_fem.rendering.description import Note
from poisson_fem.rendering.text import clipped, in_words, number, rounded_down
from poisson_fem.studies.advice.advise import SEARCH, STABILITY, Advice
from poisson_fem.studies.advice.parts.ranking import Parameter, worst_first
from poisson_fem.studies.advice.step_bias import StepBias

_COSTLY = 0.2  # the share of a bias from which the last batch is worth a note
_WORTH = 10.0  # how many times shorter a run must become, for other coordinates to be worth a note


def verdict(result: StepBias) -> str:
    parameters = worst_first(result)
    wide, moved = (max(parameters, key=lambda each: each.size(kind)) for kind in ("sd", "mean"))
    change, side = wide.percent("sd")[0], "within" if wide.size("sd") <= result.sd_tolerance else "beyond"
    tolerance = f", {side} the tolerance of {100 * result.sd_tolerance:g}%" * math.isfinite(
        result.sd_tolerance
    )
    shift, doubt, _ = moved.percent("mean")
    most = max(0.01, *(each.most("mean") for each in parameters))
    means = (
        f"the mean of {clipped(moved.name)} moves by {_rough(shift)}% of its sd"
        if abs(shift) > max(doubt, 0.01)
        else f"no mean moves by more than {_rough(most)}% of its sd"
    )
    return (
        f"At η = {result.eta:.4g} the {'worst ' * (len(parameters) > 1)}standard deviation, that of "
        f"{clipped(wide.name)}, is {_rough(change)}% too {'small' if change < 0 else 'large'}{tolerance}, "
        f"and {means}."
    )


def heating(advice: Advice) -> str:
    share = advice.geometry.noise_share
    if not advice.problem.is_noisy:
        return "the step's own error"
    if share > 0.5:
        return f"batch noise, {min(share, 0.99):.0%}{' or more' * (share > 0.99)}: a larger batch lessens it"
    return f"the step's own error, {1 - share:.0%}: a larger batch helps little"


def advice_notes(advice: Advice) -> list[Note]:
    goals, notes = advice.goals, []
    if advice.limited_by in (STABILITY, SEARCH):
        text = "No bias reaches its tolerance up to this step, the largest that was confirmed."
        notes.append(Note(text, warning=True))
    held = {
        label for label, most in zip(goals.observables, goals.bias_tolerances, strict=True) if most < math.inf
    }
    free = [each for each in worst_first(advice) if each.name not in held]
    ask = "to hold the means too, " + ("take the smaller of this step and that for" if held else "use")
    notes += _moved_means(free, advice.eta, goals.sd_tolerance, ask)
    return [*notes, *_last_batch(advice), *_fresh_momenta(advice), *_scaling(advice)]


def step_notes(result: StepBias) -> list[Note]:
    parameters = worst_first(result)
    if any(each.size("sd") > result.sd_tolerance for each in parameters):
        return _last_batch(result)
    ask = "for a step that holds the means too, ask for advice with"
    return [*_moved_means(parameters, result.eta, result.sd_tolerance, ask), *_last_batch(result)]


def _fresh_momenta(advice: Advice) -> list[Note]:
    if not (updates := advice.problem.refresh):
        return []
    cause = (
        f"With new momenta after {updates} updates, a smaller step does not remove the bias: the variances "
        f"tend to {updates}/{updates - 1} of ρ's."
    )
    return [Note(noted(cause, setting("for less, use a larger {}", "problem", refresh=LARGER)))]


def _last_batch(result: Advice | StepBias) -> list[Note]:
    if result.last_batch_share < _COSTLY:
        return []
    rows = result.problem.rows % result.problem.sampler.estimator.size
    cause = (
        f"Each epoch ends with a short batch of {rows:,} row{'s' * (rows > 1)}, which causes about "
        f"{min(result.last_batch_share, 0.99):.0%} of the worst bias."
    )
    skip = setting("skip it with {}", "problem", drop_last=True)
    return [Note(noted(cause, skip, f"use a batch size that divides {result.problem.rows:,}"))]


def _moved_means(parameters: list[Parameter], eta: float, tolerance: float, ask: str) -> list[Note]:
    """Biases grow together, so a tolerance on the mean that moves most holds the others."""
    if not (moved := [each for each in parameters if each.size("mean") > tolerance]):
        return []
    worst = max(moved, key=lambda each: each.size("mean"))
    shift, error, _ = worst.percent("mean")
    cause = (
        f"The tolerance of {100 * tolerance:g}% is on standard deviations alone. At η = {eta:.4g} the "
        f"mean of {clipped(worst.name)} moves by {_rough(shift)}% ± {number(error, 2)}% of its sd."
    )
    if len(moved) > 1:
        cause += f" In all, {len(moved)} means move by over {100 * tolerance:g}%."
    options = {"observe": [worst.name], "bias_tolerance": rounded_down(tolerance * worst.sd, 2)}
    remedy = setting(ask + " {}, {} and {}", None, sd_tolerance=tolerance, **options)
    return [Note(noted(cause, remedy), warning=True)]


def _scaling(advice: Advice) -> list[Note]:
    geometry, names = advice.geometry, advice.problem.parameter_space.labels
    rescaling, whitening = geometry.rescaling_gain, geometry.whitening_gain
    if rescaling is None or whitening is None or max(rescaling, whitening) < _WORTH:
        return []
    text = (
        "The run is long because ρ is badly scaled: its condition number is "
        f"{_rough(geometry.condition_number)}, and the slow direction is "
        f"{in_words(names, geometry.slow_direction)}. "
    )
    gains = {"dense": whitening} if whitening > 1.25 * rescaling else {}
    if rescaling >= 2:
        gains["diagonal"] = rescaling
    else:
        text += "The parameters are correlated, so rescaling each one does not help. "
    remedies: list[Remedy | str] = [
        setting(f"use {{}} for a run about {_rough(gain)} times shorter", "problem", preconditioner=kind)
        for kind, gain in gains.items()
        if kind != str(advice.problem.preconditioner)
    ]
    # Those two come from the mode, which has then failed to describe ρ.
    own = "give ρ's own covariance as the preconditioner: whitening·whiteningᵀ, from the advice's geometry"
    after = " Gains are less if ρ is far from Gaussian. Ask for advice again afterwards."
    return [Note(noted(text.rstrip(), *remedies or [own]) + after)]


def _rough(value: float) -> str:
    """The size, to two digits."""
    size = float(f"{abs(value):.2g}")
    return f"{size:,.0f}" if 10 <= size < 1e7 else number(size, 2)
