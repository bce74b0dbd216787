"""For each seed an endless row of random cases, in which every stretch holds each family's share."""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy.stats import special_ortho_group

from tests.gallery import awkward, families
from tests.gallery.cases import Case, case_of
from tests.gallery.families import Draw, between, spread
from tests.gallery.observables import IN_A_PLANE, with_observables
from tests.gallery.steps import mean_curvature

SIZE = 2000
# Each family's losses in a hundred, and how to draw them.
LINES = {
    "wells": (8, families.wells_on_a_line),
    "ripples": (7, families.ripples_on_a_line),
    "regression": (9, families.regression_on_a_line),
    "mixture": (7, families.mixture_on_a_line),
    "rare": (8, awkward.rare_events),
    "outlier": (8, awkward.outlier),
    "leverage": (8, awkward.leverage),
    "tails": (9, awkward.heavy_tails),
    "kinks": (8, awkward.kinks),
    "spikes": (9, awkward.spikes),
    "counts": (7, awkward.counts_on_a_line),
}
PLANES = {
    "wells-2d": (1, families.wells_in_a_plane),
    "ripples-2d": (1, families.ripples_in_a_plane),
    "regression-2d": (1, families.regression_in_a_plane),
    "mixture-2d": (1, families.mixture_in_a_plane),
    "counts-2d": (1, awkward.counts_in_a_plane),
    "leverage-2d": (1, awkward.leverage_in_a_plane),
}
SUMS = {"sum-2d": (4, 2), "sum-3d": (2, 3)}
SHARES = {name: share for name, (share, _) in (LINES | PLANES | SUMS).items()}
_PLACES = [
    ((turn + (rank + 0.5) * 0.618 % 1) / share, name)
    for rank, (name, share) in enumerate(SHARES.items())
    for turn in range(share)
]
SCHEDULE = [name for _, name in sorted(_PLACES)]
_ORDINARY = ("wells", "ripples", "regression", "mixture")
_NEED_BATCHES = ("rare", "outlier", "leverage", "leverage-2d")
# A narrow feature of one term is a whole ridge or wall across a sum.
_NARROWEST_IN_A_SUM = 0.05


def family_of(index):
    return SCHEDULE[index % len(SCHEDULE)]


def case(seed, index):
    family, rng = family_of(index), np.random.default_rng([seed, index])
    rows = int(rng.integers(4, 8))
    if family in SUMS:
        drawn = _sum(rng, rows, SUMS[family][1])
    elif family in PLANES:
        drawn = _batched(rng, family, case_of(Draw(*PLANES[family][1](rng, rows)), int(rng.integers(1, 4))))
        aspect = spread(rng, 1, 20 if family == "regression-2d" else 4)
        drawn = replace(drawn, scales=rng.permutation([1.0, aspect]), observables=IN_A_PLANE)
    else:
        drawn = case_of(Draw(*LINES[family][1](rng, rows)), int(rng.integers(1, 5)))
        drawn = with_observables(rng, _batched(rng, family, drawn))
    batching = (
        f"batch {drawn.batch_size}{'' if drawn.replace else ' distinct'}" if drawn.batch_size else "full"
    )
    return replace(_moved(rng, drawn), name=f"{family} ({drawn.name}; {batching}; order {drawn.order})")


def _batched(rng, family, drawn):
    """The full gradient, or batches with or without replacement. Two distinct rows allow long batches."""
    way = rng.integers(family in _NEED_BATCHES, 3)
    sizes = {2: [1, 1, 2, 5, 20], 4: [1, 1, 2, 3]}.get(len(drawn.counts), [1, 2, 3])
    return replace(drawn, batch_size=int(rng.choice(sizes)) if way else None, replace=bool(way < 2))


def _sum(rng, rows, dimension):
    """A loss of any family along the first axis, and ordinary ones along the others."""
    family, order = str(rng.choice(list(LINES))), int(rng.integers(1, 6 - dimension))
    first = _batched(rng, family, _term(rng, family, rows, order, dimension))
    # Either all the terms feel the batches, or the others repeat one row and the lines are independent.
    is_shared = first.batch_size and len(first.counts) == first.counts.sum() == rows and rng.random() < 0.6
    terms = [first]
    for _ in range(dimension - 1):
        term = _term(rng, str(rng.choice(_ORDINARY)), rows, order, dimension)
        if is_shared:
            term = replace(term, batch_size=first.batch_size, replace=first.replace)
        else:
            term = replace(
                term, columns={name: each[:1] for name, each in term.columns.items()}, counts=np.ones(1, int)
            )
        terms.append(replace(term, gain=term.beta / first.beta))
    # Scale the axes so that their curvatures are within a factor of ten.
    scales = np.array([round((mean_curvature(term) * spread(rng, 1, 10)) ** 0.5, 3) for term in terms])
    terms = [
        with_observables(rng, replace(term, scales=scales[[axis]]), most=3) for axis, term in enumerate(terms)
    ]
    gains = [term.gain for term in terms]

    def loss(*arguments):
        *u, z = arguments
        parts = [
            term.loss(u[axis], {name: z[f"{name}{axis}"] for name in term.columns}) * gains[axis]
            for axis, term in enumerate(terms)
        ]
        return sum(parts[1:], parts[0])

    columns = {
        f"{name}{axis}": np.resize(column, len(first.counts))
        for axis, term in enumerate(terms)
        for name, column in term.columns.items()
    }
    observables = tuple(
        replace(each, name=f"{each.name} of term {axis}", function=partial(_along, axis, each.function))
        for axis, term in enumerate(terms)
        for each in term.observables
    )
    name = " + ".join(term.name for term in terms)
    fields = {"columns": columns, "scales": scales, "observables": observables, "terms": tuple(terms)}
    return replace(first, name=name, loss=loss, features=(), is_linear=False, **fields)


def _along(axis, function, *u):
    return function(u[axis])


def _term(rng, family, rows, order, dimension):
    options = {"narrowest": _NARROWEST_IN_A_SUM} if family in ("kinks", "spikes") else {}
    draw = Draw(*LINES[family][1](rng, rows, **options))
    if dimension == 3 and draw.kind == "deep":  # past the manual's limit on barriers
        return _term(rng, family, rows, order, dimension)
    return case_of(draw, order, name=f"{family}: {draw.kind}")


def _moved(rng, drawn: Case):
    """A quarter stay where they are. The rest turn, and move by up to a thousand times their size."""
    dimension = drawn.dimension
    if rng.random() < 0.25:
        return replace(drawn, shift=np.zeros(dimension), rotation=np.eye(dimension))
    scale, gain = 10 ** between(rng, -3, 3), 10 ** between(rng, -3, 3)
    return replace(
        drawn,
        scales=drawn.scales * scale,
        shift=np.round(rng.standard_normal(dimension) * 10 ** between(rng, 0, 3), 2) * scale,
        rotation=special_ortho_group.rvs(dimension, random_state=rng) if dimension > 1 else np.eye(1),
        gain=gain,
        terms=tuple(replace(term, scales=term.scales * scale, gain=term.gain * gain) for term in drawn.terms),
    )
