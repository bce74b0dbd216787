"""The modes and wells of a problem's potential U = βF, each searched for once.

`landscape_of` is the full survey, for a smooth loss in up to three dimensions. `wells_of` takes its modes
where there is one, and otherwise the ends of scattered descents. Both are kept in `problem.findings`.
The searches know ρ alone. The landscape is then put in the chain's metric, and wells are left in the user's.
"""

from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np

from poisson_fem.arrays import Floats
from poisson_fem.errors import Error, LimitError, Remedy, UnconfinedError
from poisson_fem.expansion.potential import LossPotential
from poisson_fem.landscape.necks import bulk_by_scales, require_no_deep_neck
from poisson_fem.landscape.noise import Guarded
from poisson_fem.landscape.potential import Potential
from poisson_fem.landscape.samples import Samples
from poisson_fem.landscape.search.roaming import Roaming, Subsampled
from poisson_fem.landscape.survey import THOROUGH, Landscape, survey
from poisson_fem.landscape.wells import Well, wells_around
from poisson_fem.problem.bounds.kinks import smoothing_width
from poisson_fem.problem.bounds.rounding import RoundingBound
from poisson_fem.problem.bounds.shapes import alike_parameters, has_kinks, is_convex, log_scales
from poisson_fem.problem.cloud_sums import cloud_sums
from poisson_fem.problem.evaluation import Evaluator, loss_on
from poisson_fem.problem.findings import remembered
from poisson_fem.problem.parameters import ParameterSpace
from poisson_fem.problem.problem import Problem, subsample
from poisson_fem.problem.settings import SAMPLER_DEFAULTS
from poisson_fem.progress import report
from sgld_kernels.expression import graph

MOST_PARAMETERS = 3
# A longer table is searched on a sample of SAMPLE_ROWS rows first.
MANY_ROWS = 40_000
SAMPLE_ROWS = 4000
# The centres of at most this many terms are probed, each for at most this many rows.
MOST_CENTRES = 32
# The tip of a cone, such as the centre of a ring (|x| − r)², does no harm this far above the minimum.
HARMLESS_LEVEL = 20.0
# Chains would come to rounding noise that begins below this level.
VISITED_LEVEL = 14.0

_ROAMING_VALUES = 2e6  # the same for descents without Hessians, where a row costs as much as 50 parameters
_RAY_WORK, _RAY_ROWS = 1e8, 128  # past these rows × parameters², so many rows go first along far rays


@dataclass(frozen=True)
class PlainPotential:
    """U = βF in NumPy, for any dimension, with or without kinks."""

    problem: Problem

    @property
    def coordinates(self) -> ParameterSpace:
        return self.problem.parameter_space

    def __call__(self, points: Floats) -> Floats:
        return self.problem.beta * self.problem.mean_loss(points)

    def derivatives(self, points: Floats) -> tuple[Floats, Floats, Floats]:
        problem, beta = self.problem, self.problem.beta
        return self(points), beta * problem.mean_gradient(points), beta * problem.mean_hessian(points)


@remembered(depends_on_sampler=False, depends_on_metric=True)
def landscape_of(problem: Problem) -> Landscape:
    """Refuses a loss with too many parameters or a kink, and one for which exp(−βF) is no density."""
    return _plain_landscape(problem).in_metric(problem.sampler.metric)


@remembered(depends_on_sampler=False)
def _plain_landscape(problem: Problem) -> Landscape:
    if problem.dimension > MOST_PARAMETERS:
        raise LimitError(
            f"The solver takes at most {MOST_PARAMETERS} parameters, and this problem has "
            f"{problem.dimension}.",
            "parameters",
            [Remedy("run chains with {}, which takes more", task="sample")],
        )
    refuse_hinges(problem)
    problem.require_smooth(lambda tip: True)
    report("Searching for modes")
    try:
        landscape = _survey(problem)
    except Error as refusal:
        problem.require_smooth()
        if (
            isinstance(refusal, UnconfinedError)
            and 0 < len(scales := log_scales(problem)) < problem.dimension
        ):
            # A neck can be level for ever, and still hold a finite mass.
            with suppress(UnconfinedError), np.errstate(all="ignore"):
                potential = _guarded(PlainPotential(problem), problem)
                bulk_by_scales(potential, np.zeros(problem.dimension), scales, np.ones(len(scales)))
        raise
    require_harmless_tips(problem, landscape, HARMLESS_LEVEL)
    return landscape


def survey_of(problem: Problem) -> Landscape | None:
    """None for kinks, many parameters, or a loss that is undefined where chains may not go."""
    if has_kinks(problem):
        return None
    return landscape_of(problem) if _has_survey(problem) else None


@remembered(depends_on_sampler=False)
def _has_survey(problem: Problem) -> bool:
    try:
        _plain_landscape(problem)
    except UnconfinedError:
        raise
    except Error:
        return False
    return True


@remembered(depends_on_sampler=False, keyed=False)
def wells_of(problem: Problem, spare: Floats) -> list[Well]:
    """Heaviest first. `spare` points are tried only if the loss is undefined at the other starts."""
    potential = _guarded(PlainPotential(problem), problem)
    with np.errstate(all="ignore"):
        if landscape := survey_of(problem):
            landscape.require_sharp(VISITED_LEVEL)
            potential.is_wary = landscape.blur_point is not None
            return wells_around(
                potential, Samples.of(potential, np.array([m.point for m in landscape.modes]))
            )
        report("Searching for modes")
        return _roaming(problem).wells(problem.chain_starts, spare)


def refuse_hinges(problem: Problem) -> None:
    """Refuse the kinks that smoothing removes, and offer a width that suits ρ's own."""
    if not has_kinks(problem):
        return
    try:
        frame = wells_of(problem, problem.chain_starts)[0].frame
    except Error:
        problem.require_smooth(lambda tip: True)
        raise
    points = frame.to_user(np.random.default_rng(0).standard_normal((64, problem.dimension)) * frame.widths)
    loss = loss_on(problem, problem.table)
    problem.require_smooth(lambda tip: True, smoothing_width(loss, points))


def refuse_deep_funnel(problem: Problem, effort: float) -> None:
    """For work whose chains must mix at no more than the usual `effort`."""
    if effort <= 1 and 1 < problem.dimension <= MOST_PARAMETERS:  # past that, the search for wells does it
        _require_no_deep_neck(problem)


@remembered(depends_on_sampler=False)
def _require_no_deep_neck(problem: Problem) -> None:
    if (scales := log_scales(problem)) and survey_of(problem) and len(landscape_of(problem).modes) == 1:
        frame = wells_of(problem, problem.chain_starts)[0].frame
        with np.errstate(all="ignore"):
            require_no_deep_neck(_guarded(PlainPotential(problem), problem), frame, scales)


def wells_lowest_first(problem: Problem) -> list[Well]:
    return sorted(wells_of(problem, problem.chain_starts), key=lambda well: well.minimum.values[0])


def _roaming(problem: Problem) -> Roaming:
    def table(part: Problem) -> Subsampled:
        def slopes(points: Floats) -> tuple[Floats, Floats]:
            losses, gradients = cloud_sums(part).losses_and_gradients(points)
            return part.beta * losses, part.beta * gradients

        return Subsampled(_guarded(PlainPotential(part), part), slopes, part.rows / problem.rows)

    d, whole, sample = problem.dimension, table(problem), problem
    if problem.rows > 2 * (rows := max(SAMPLE_ROWS // 2, 20 * d)):
        sample = subsample(problem.changed(**SAMPLER_DEFAULTS, beta=problem.beta * rows / problem.rows), rows)
    kinked, convex = has_kinks(problem), is_convex(problem)
    scales = [] if kinked else log_scales(problem)
    return Roaming(
        whole,
        whole if sample is problem else table(sample),
        pairs=int(np.clip(_ROAMING_VALUES / (sample.rows * (d + 50) + d * d), 4, 16)),
        is_convex=convex,
        has_kinks=kinked,
        scales=scales if len(scales) < d else [],
        alike=alike_parameters(problem),
        centres=partial(_centres, problem, with_data=False),
        least_rises=partial(_least_rises, problem) if convex and problem.rows * d * d > _RAY_WORK else None,
    )


def _least_rises(problem: Problem, point: Floats, moves: Floats) -> Floats:
    """A convex row lies above its tangent. So U rises by at least its slope and the bend of a few rows."""
    table = problem.table[:: -(-problem.rows // _RAY_ROWS)]
    few = loss_on(problem, table)
    bends = (
        few.mean_loss(point + moves) - few.mean_loss(point[None]) - moves @ few.mean_gradient(point[None])[0]
    )
    return problem.beta * (bends * len(table) / problem.rows + moves @ problem.mean_gradient(point[None])[0])


def require_harmless_tips(problem: Problem, landscape: Landscape, level: float) -> None:
    """Refuse a cone whose tip lies below `level`."""
    ceiling = (landscape.minimum + level) / problem.beta
    problem.require_smooth(lambda tip: bool(problem.mean_loss(tip[None])[0] > ceiling))


def _survey(problem: Problem) -> Landscape:
    potential = _guarded(LossPotential(problem.without_findings()), problem)
    if problem.rows > MANY_ROWS and len(wells := _wells_of_a_sample(problem)):
        return survey(potential, np.vstack([wells, problem.chain_starts]), THOROUGH // 24)
    effort = THOROUGH if problem.rows <= 200 else THOROUGH // 4
    return survey(potential, problem.chain_starts, effort, partial(_centres, problem))


def _guarded(potential: Potential, problem: Problem) -> Guarded:
    bound, beta = RoundingBound(problem), problem.beta
    return Guarded(potential, lambda points: beta * bound(points))


def _wells_of_a_sample(problem: Problem) -> Floats:
    """Only starts for the search on all rows. A sample may be refused where the whole table is not."""
    try:
        sample = subsample(problem.changed(**SAMPLER_DEFAULTS, beta=problem.beta), SAMPLE_ROWS)
        return np.array([mode.point for mode in _survey(sample).modes])
    except Error:
        return np.empty((0, problem.dimension))


def _centres(problem: Problem, point: Floats, with_data: bool = True) -> Floats:
    """Where each quadratic inside a function is stationary, and each linear one vanishes, nearest `point`.

    A well such as −exp(−|x − c|²/ε) can be too narrow for any probe to meet, but the formula gives c.
    """
    dimension = problem.dimension
    table = problem.table[:: -(-problem.rows // MOST_CENTRES)]
    calls = [node for node in graph.walk(problem.root) if node.op not in graph.CHAINED]
    inner = dict.fromkeys(
        arg for node in reversed(calls) for arg in node.args if arg.has_parameter and arg.args
    )
    corners, centres = point + np.eye(dimension + 1, dimension, -1), [np.empty((0, dimension))]
    chosen = list(inner)
    if not with_data:
        blended = {arg for node in calls if node.op in ("exp", "logaddexp", "log1p") for arg in node.args}
        chosen = [node for node in inner if node in blended and not node.has_column][: 2000 // dimension]
    for node in chosen[:MOST_CENTRES]:
        term = Evaluator(node, dimension, problem.column_names, table if node.has_column else table[:1])
        gradients, values = term.row_gradients(corners), term.row_losses(corners[:1])[0]
        usable = np.isfinite(gradients).all(axis=(0, 2)) & np.isfinite(values)
        slopes, hessians = gradients[0, usable], (gradients[1:, usable] - gradients[0, usable]).swapaxes(0, 1)
        stationary = -(np.linalg.pinv(hessians) @ slopes[:, :, None])[:, :, 0]
        roots = -np.linalg.pinv(slopes[:, None])[:, :, 0] * values[usable, None]
        centres.append(np.where(hessians.any(axis=(1, 2))[:, None], stationary, roots))
    found = np.unique(np.vstack(centres), axis=0)
    # A datum next to zero puts its centre where the loss overflows.
    return point + found[(abs(found) < 1e30).all(axis=1)]
