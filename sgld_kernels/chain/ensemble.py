"""Independent chains that advance together, in slices of a fraction of a second, on all the threads."""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sgld_kernels.chain import kernel
from sgld_kernels.chain.batches import Batching
from sgld_kernels.chain.kernel import NEVER, Arguments, Variant
from sgld_kernels.chain.looped import group_for
from sgld_kernels.chain.momentum import CarriedMomentum, RefreshedMomentum
from sgld_kernels.chain.program import ChainProgram, favours_loops
from sgld_kernels.chain.roots import DenseRoot, DiagonalRoot
from sgld_kernels.expression.graph import Node
from sgld_kernels.schemes import SCHEMES
from sgld_kernels.simd import streams
from sgld_kernels.simd.lanes import native_width
from sgld_kernels.simd.permutations import permutation_for, radix_for
from sgld_kernels.threads import map_threaded, thread_count

Array = NDArray[Any]

# Work is counted in operations on one lane. A core does some 5e10 of them in a second.
_SLICE_WORK = 1e10
_THREAD_WORK = 2e7
_NORMAL_COST, _INDEX_COST, _MOMENTUM_COST, _NEWTON_GRADIENTS = 34, 14, 4, 20

_program = lru_cache(maxsize=32)(ChainProgram)


class Diverged(Exception):
    """Step number `step` took a chain from `position` to NaN or infinity."""

    def __init__(self, chain: int, step: int, position: Array) -> None:
        super().__init__(f"Chain {chain} is not finite after step {step}, which began at {position}.")
        self.chain, self.step, self.position = chain, step, position


@dataclass(frozen=True)
class Tally:
    """Count positions every so many steps. Chain i is in group i mod `groups`, which is a power of two."""

    ranges: Array
    bins: int
    groups: int
    every: int


@dataclass(frozen=True)
class Record:
    """The quantities (the parameters, then the observables) over the segments of one stretch of a run."""

    lengths: Array  # (segments,)
    means: Array  # (segments, quantities, chains)
    variances: Array  # about those means
    snapshots: Array  # (segments + 1, quantities, chains): the values at the segments' edges
    draws: Array  # (chains, kept, d)
    counts: Array  # (groups, d, bins + 2), or (groups, bins + 2, bins + 2) if d = 2; the rim is outside

    def of_first(self, chains: int) -> "Record":
        """The counts stay those of all the chains."""
        means, variances, snapshots = (
            each[..., :chains] for each in (self.means, self.variances, self.snapshots)
        )
        return Record(self.lengths, means, variances, snapshots, self.draws[:chains], self.counts)


class Ensemble:
    """Chains from `starts` (chains, d). A chain's path depends only on its start, the seed and its index.

    A `root` B (d, d) preconditions the steps: Euler's is X' = X − η B Bᵀ ∇F_ζ(X) + sqrt(2η/β) B ξ.
    A `friction` makes them SGHMC's, with `refresh` updates in each step if the momenta are not carried on.
    With `reshuffle`, epochs begin at step 0, and end in a short batch unless they `drop_last`.

    The normals do not depend on the loss or the root. Nor do the batches, except single rows that are drawn
    with replacement and without momentum. So ensembles of one seed on two losses are coupled.
    """

    def __init__(
        self,
        loss: Node,
        starts: Array,
        *,
        eta: float,
        beta: float,
        seed: int,
        observables: Sequence[Node] = (),
        columns: Sequence[str] = (),
        table: Array | None = None,
        batch_size: int | None = None,
        replace: bool = True,
        reshuffle: bool = False,
        drop_last: bool = False,
        scheme: str = "euler",
        friction: float | None = None,
        refresh: int | None = None,
        root: Array | None = None,
        width: int | None = None,
    ) -> None:
        tableau, d = SCHEMES[scheme], starts.shape[1]
        momentum = _momentum(scheme, friction, refresh)
        program = _program(
            loss, tuple(observables), d, tableau.is_implicit, favours_loops(d, batch_size or 0)
        )
        self._table = program.feature_table(columns, np.empty((1, 0)) if table is None else table)
        rows, replace = len(self._table), replace and not reshuffle
        if batch_size is None or not program.features or (batch_size >= rows and not replace):
            batching: Batching = "full"
            batch_size, reshuffle = rows, False
        else:
            batching = _batching(program, batch_size, replace, reshuffle, momentum is not None)
        self._is_distinct = batching == "without replacement"
        self.dimension, self.quantities = d, d + len(observables)
        root_kind, entries = _root(root, d)
        epoch_rows, updates = rows - rows % batch_size * drop_last, int(refresh or 1)
        self._settings = {
            "eta": float(eta),
            "noise_scale": math.sqrt(2 * eta / beta if friction is None else 2 * eta * friction),
            "decay": float(1 - eta * (friction or 0)),
            "kick": float(eta * beta),
            "updates": updates,
            "root": entries,
            "batch_size": batch_size,
            "epoch_rows": epoch_rows,
            "radix": radix_for(rows),
        }

        row_cost = program.row_cost + _INDEX_COST * (batching != "full") * (1 if replace or reshuffle else 6)
        mean_size = math.ceil(epoch_rows / math.ceil(epoch_rows / batch_size)) if reshuffle else batch_size
        gradients = _NEWTON_GRADIENTS if tableau.is_implicit else len(tableau.weights) * max(1, updates - 1)
        gradient_cost = program.step_cost + mean_size * row_cost + 2 * entries.size
        update_cost = (_NORMAL_COST + _MOMENTUM_COST * (momentum is not None)) * d
        self.step_cost = gradients * gradient_cost + updates * update_cost + entries.size * (updates > 1)
        self.width = width or _width(len(starts), program, batching)
        order = permutation_for(rows) if reshuffle else None
        group = group_for(batch_size) if program.looped and batching != "full" else 1
        variant = Variant(tableau, momentum, batching, group, order, root_kind)
        self._kernel = kernel.kernel_for(program, variant, self.width)
        self._state_size = d * (2 if momentum is CarriedMomentum else 1)
        self._start(starts, seed)

    def _start(self, starts: Array, seed: int) -> None:
        d, self.chains, self.steps = self.dimension, len(starts), 0
        self._padded = -(-self.chains // self.width) * self.width
        self._state = np.zeros((self._state_size, self._padded))
        self._state[:d, : self.chains], self._state[:d, self.chains :] = starts.T, starts[-1:].T
        self._streams = streams.seeded(seed, self._padded)

    def restarted(self, starts: Array, seed: int = 0) -> "Ensemble":
        """Any number of new chains, with this one's table and compiled kernel."""
        other = copy.copy(self)
        other._start(starts, seed)
        return other

    def keep(self, chosen: Array) -> None:
        """Chain i goes on from where chain `chosen[i]` is, with its own random numbers."""
        self._state[:, : self.chains] = self._state[:, chosen]

    def advance(
        self,
        lengths: Sequence[int] | Array,
        thin: int | None = None,
        tally: Tally | None = None,
        progress: Callable[[float], None] = lambda fraction: None,
        may_diverge: bool = False,
    ) -> Record:
        """Take one segment of steps for each of the positive `lengths`. A lost chain raises `Diverged`."""
        edges = self.steps + np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])
        first, last, blocks = self.steps, int(edges[-1]), self._padded // self.width
        given = self._arguments(edges, thin or NEVER, tally or Tally(np.empty((0, 2)), 0, 1, NEVER))
        block_work = self.step_cost * max(self.width, native_width())
        threads = max(
            1, min(thread_count(), blocks, int(block_work * blocks * (last - first) / _THREAD_WORK))
        )
        words = (len(self._table) // 64 + 1) * self.width * self._is_distinct
        own = [(np.zeros_like(given.counts), np.zeros(words, np.int64)) for _ in range(threads)]
        together = min(blocks, threads * math.ceil(_SLICE_WORK / block_work))
        stride = math.ceil(threads * _SLICE_WORK / (block_work * together))
        for now in range(first, last, stride):
            until = min(now + stride, last)
            before = self._state.copy(), self._streams.copy()
            for low in range(0, blocks, together):
                progress((now - first + (until - now) * low / blocks) / (last - first))
                cuts = [low + min(together, blocks - low) * k // threads for k in range(threads + 1)]
                pieces = [
                    _call(given, cuts[k], cuts[k + 1], now, until, counts=counts, taken=taken)
                    for k, (counts, taken) in enumerate(own)
                ]
                map_threaded(self._kernel, pieces)
            if not (may_diverge or np.isfinite(self._state[:, : self.chains]).all()):
                raise self._divergence(given._replace(taken=own[0][1]), *before, now, until)
        self.steps = last
        snapshots, means, variances = given.sums[..., : self.chains].swapaxes(0, 1)
        draws = given.draws[..., : self.chains].transpose(2, 0, 1)
        counts = sum((counts for counts, _ in own), given.counts)
        return Record(np.diff(edges), means[:-1], variances[:-1], snapshots, draws, counts)

    def _arguments(self, edges: Array, thin: int, tally: Tally) -> Arguments:
        d, side = self.dimension, tally.bins + 2
        low, high = tally.ranges.T
        return Arguments(
            *(0,) * 5,
            **self._settings,
            chains=self.chains,
            padded=self._padded,
            state=self._state,
            streams=self._streams,
            table=self._table,
            rows=len(self._table),
            taken=None,
            edges=edges,
            sums=np.zeros((len(edges), len(kernel.PARTS), self.quantities, self._padded)),
            thin=thin,
            draws=np.empty(((edges[-1] - edges[0]) // thin, d, self._padded)),
            tally_every=tally.every,
            bins=tally.bins,
            groups=tally.groups,
            grid=np.stack([low, tally.bins / (high - low)], axis=1).ravel(),
            counts=np.zeros((tally.groups, side if d == 2 else d, side), np.int64),
        )

    def _divergence(self, given: Arguments, state: Array, words: Array, now: int, until: int) -> Diverged:
        """Replay the first lost chain's block from `state` at step `now`, and bisect for its last step."""
        chain = int(np.argmin(np.isfinite(self._state).all(axis=0)))
        block = chain // self.width
        while until - now > 1:
            middle = (now + until) // 2
            trial = given._replace(state=state.copy(), streams=words.copy())
            self._kernel(_call(trial, block, block + 1, now, middle))
            if np.isfinite(trial.state[:, chain]).all():
                state, words, now = trial.state, trial.streams, middle
            else:
                until = middle
        return Diverged(chain, until, state[: self.dimension, chain])


def _call(given: Arguments, first_block: int, last_block: int, now: int, until: int, **own: Array) -> tuple:
    segment = int(np.searchsorted(given.edges, now, "right")) - 1
    times = {"now": now, "until": until, "segment": segment}
    return tuple(given._replace(first_block=first_block, last_block=last_block, **times, **own))


def _momentum(scheme: str, friction: float | None, refresh: int | None) -> type[CarriedMomentum] | None:
    if friction is not None and scheme != "euler":
        raise ValueError(f"A friction makes the steps SGHMC's, so they cannot be those of {scheme}.")
    if refresh is not None and (friction is None or refresh < 2):
        raise ValueError("`refresh` needs a friction, and is at least 2.")
    return None if friction is None else RefreshedMomentum if refresh else CarriedMomentum


def _batching(
    program: ChainProgram, size: int, replace: bool, reshuffle: bool, has_momentum: bool
) -> Batching:
    if size == 1 and not program.looped:
        return "one row"
    if reshuffle:
        return "reshuffled"
    # A single row without replacement is drawn just as "one row" is, which couples the two kinds of code.
    return "with replacement" if replace and not (size == 1 and has_momentum) else "without replacement"


def _root(root: Array | None, d: int) -> tuple[type[DenseRoot] | None, Array]:
    if root is None:
        return None, np.empty((0, 0))
    matrix = np.array(root, float, order="C")
    if matrix.shape != (d, d):
        raise ValueError(f"The root has shape {matrix.shape}, and not {(d, d)}.")
    if np.count_nonzero(matrix) == np.count_nonzero(matrix.diagonal()):
        return DiagonalRoot, matrix.diagonal()[None].copy()
    return DenseRoot, matrix


def _width(chains: int, program: ChainProgram, batching: Batching) -> int:
    """Several registers' worth of lanes hide latency, until their values spill or their code grows long."""
    values = program.dimension + len(program.features)
    if chains == 1:
        return 1
    if chains < 64 or program.looped or values > 12 or program.row_cost + program.step_cost > 400:
        return native_width()
    if batching == "without replacement":
        return native_width()
    return native_width() * (2 if values > 4 or batching in ("with replacement", "reshuffled") else 4)
