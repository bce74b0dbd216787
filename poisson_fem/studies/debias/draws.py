"""Users' draws as one array (chains, draws, d), and the standard error of a mean over them.

The variance of a mean is the sum of the autocovariances over the number of draws. The sum is cut where
Geyer's pairs Γ_j = γ_2j + γ_2j+1 stop being positive, and they are made to decrease.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from poisson_fem.arrays import Floats
from poisson_fem.errors import InputError, blaming
from poisson_fem.problem.arguments import as_array, hint, listed, shown
from poisson_fem.problem.data.table import Columns, DataTable
from poisson_fem.problem.problem import Problem

_CHAIN_COLUMNS = ("chain", ".chain", "chain__")
_BATCHES = 32
_MANY_CHAINS = 64
_SWAPPED = 1.3


def as_chains(problem: Problem, draws: Any) -> Floats:
    draws = draws.posterior if isinstance(draws, Mapping) and hasattr(draws, "posterior") else draws
    if isinstance(draws, Mapping):
        chains = _by_name(problem, draws)
    elif isinstance(draws, DataTable) or hasattr(draws, "columns"):
        chains = _from_table(problem, draws)
    else:
        chains = _numbers(draws, "draws")
        if problem.dimension == 1 and chains.shape[1:] != (1,) and chains.ndim < 3:
            chains = chains[..., None]
        if chains.ndim not in (2, 3) or chains.shape[-1] != problem.dimension:
            d = problem.dimension
            raise InputError(
                f"draws has shape {chains.shape}, but must have shape (draws, {d}) or (chains, draws, {d}).",
                "draws",
            )
        chains = chains[None] if chains.ndim == 2 else chains
    if not np.isfinite(chains).all():
        chain, draw, index = np.argwhere(~np.isfinite(chains))[0]
        raise InputError(
            f"Draw {draw + 1:,} of chain {chain + 1:,} has "
            f"{problem.parameters[index]} = {chains[chain, draw, index]}. "
            "If the chain diverged, sample again with a smaller step.",
            "draws",
        )
    space = problem.parameter_space
    for index in space.bounded:
        declared, values = space.entries[index], chains[:, :, index]
        # Rounding may put a few on a bound.
        is_off = (values < declared.low) | (values > declared.high)
        if is_off.any() or (is_off := np.isin(values, (declared.low, declared.high))).all():
            chain, draw = np.argwhere(is_off)[0]
            raise InputError(
                f"Draw {draw + 1:,} of chain {chain + 1:,} has {space.names[index]} = {values[chain, draw]}, "
                f"outside the bounds {declared}. Give the parameter's own values, and not the "
                f"{space.labels[index]} on which the chain moves.",
                "draws",
            )
    return chains


def on_chain_scale(problem: Problem, chains: Floats) -> Floats:
    """A draw that was rounded onto a bound is taken to be as near to it as any other is."""
    points = problem.parameter_space.unconstrain(chains)
    for index in problem.parameter_space.bounded:
        inside = (values := points[:, :, index])[np.isfinite(values)]
        values[:] = values.clip(inside.min(), inside.max())
    return points


def _numbers(raw: Any, subject: str) -> Floats:
    if set(getattr(raw, "dims", ())) >= {"chain", "draw"}:
        raw = raw.transpose("chain", "draw", ...)
    array = as_array(raw)
    if array.dtype.kind not in "iuf" or not array.ndim or not array.size or np.ma.is_masked(raw):
        raise InputError(f"{subject} must be a full array of numbers, not {shown(raw)}.", "draws")
    return array.astype(float, copy=False)


def _require_names(problem: Problem, names: Any) -> None:
    names = [str(name) for name in names]
    for name in problem.parameters:
        if name not in names:
            raise InputError(
                f"The draws have no {shown(name)}.{hint(name, names)} They have {listed(names) or 'none'}. "
                "Name them after the problem's parameters, or give an array.",
                "draws",
            )


def _by_entry(problem: Problem, draws: Mapping) -> Mapping:
    """With the draws of a whole vector, such as (chains, draws, 8), under its entries' names."""
    entries: dict[str, Floats] = {}
    for each in problem.parameter_space.declarations:
        if each.shape and each.name in draws:
            array = _numbers(draws[each.name], f"The draws of {each.name}")
            if array.shape[-len(each.shape) :] != each.shape or array.ndim == len(each.shape):
                raise InputError(
                    f"The draws of {each.name} have the shape {array.shape}. Give them as "
                    f"(chains, draws, {', '.join(map(str, each.shape))}).",
                    "draws",
                )
            flat = array.reshape(*array.shape[: -len(each.shape)], -1)
            entries |= zip(each.names, np.moveaxis(flat, -1, 0), strict=True)
    wholes = {each.name for each in problem.parameter_space.declarations if each.shape}
    return {name: draws[name] for name in draws if name not in wholes} | entries if entries else draws


def _by_name(problem: Problem, draws: Mapping) -> Floats:
    draws = _by_entry(problem, draws)
    _require_names(problem, draws)
    arrays = [_numbers(draws[name], f"The draws of {name}") for name in problem.parameters]
    if len({each.shape for each in arrays}) > 1 or arrays[0].ndim > 2:
        shapes = ", ".join(str(each.shape) for each in arrays)
        raise InputError(
            f"The draws have the shapes {shapes}. Give all as (draws,), or all as (chains, draws).",
            "draws",
        )
    if arrays[0].ndim == 1 and any(name in draws for name in _CHAIN_COLUMNS):
        return _from_table(problem, draws)
    if arrays[0].shape[1:] == (1,):
        arrays = [each[:, 0] for each in arrays]
    return np.stack([np.atleast_2d(each) for each in arrays], axis=2)


def _from_table(problem: Problem, draws: Any) -> Floats:
    """Rows in the order in which they were drawn. A column `chain` tells chains apart."""
    if "chain" in getattr(getattr(draws, "index", None), "names", ()):
        draws = draws.reset_index("chain")
    with blaming("draws"):
        table = draws if isinstance(draws, DataTable) else Columns(draws)
        _require_names(problem, table.names)
        marks = [name for name in _CHAIN_COLUMNS if name in table.names and name not in problem.parameters]
        numbers = table.numbers([*problem.parameters, *marks[:1]])
    if not marks:
        return numbers[None]
    counts = np.unique(numbers[:, -1], return_counts=True)[1]
    if counts.min() != counts.max():
        raise InputError(
            f"The chains have from {counts.min():,} to {counts.max():,} draws. Cut them to one length.",
            "draws",
        )
    return numbers[np.argsort(numbers[:, -1], kind="stable"), :-1].reshape(len(counts), counts[0], -1)


class Average(NamedTuple):
    mean: float
    stderr: float
    ess: float


def average(values: Floats) -> Average:
    """The mean of values (chains, draws) from stationary chains, with its standard error."""
    mean = float(values.mean())
    centred = values - mean
    if not np.ptp(values):
        return Average(mean, 0.0, 1.0)
    variance = _variance_of_mean(centred)
    # JAX's scan and emcee give (draws, chains), and then it is the other axis that holds the correlation.
    if min(values.shape) > 1 and (swapped := _variance_of_mean(centred.T)) > _SWAPPED * variance:
        variance = swapped
    return Average(mean, math.sqrt(variance), float(centred.var() / max(variance, 1e-300)))


def _variance_of_mean(centred: Floats) -> float:
    if (chains := len(centred)) >= _MANY_CHAINS:
        return centred.mean(axis=1).var(ddof=1) / chains
    variance = _geyer(centred)
    # Long batches see what short lags miss: a faint slow mode, or the rows of several chains interleaved.
    pieces = min(math.ceil(_BATCHES / chains), centred.shape[1])
    means = np.array([piece.mean(axis=1) for piece in np.array_split(centred, pieces, axis=1)])
    batched = means.var(ddof=1) / means.size
    return batched if batched > variance * (1 + 3 * math.sqrt(2 / means.size)) else variance


def _geyer(centred: Floats) -> float:
    from scipy import fft

    length = centred.shape[1]
    size = fft.next_fast_len(2 * length, real=True)
    power = sum(abs(fft.rfft(chain, size)) ** 2 for chain in centred)
    covariances = fft.irfft(power, size)[: length + length % 2] / centred.size
    pairs = np.minimum.accumulate(covariances.reshape(-1, 2).sum(axis=1))
    return float(max(2 * pairs[pairs > 0].sum() - covariances[0], 0) / centred.size)
