"""Running a mesh study's solves, and the floor under each of their errors."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from poisson_fem.arrays import EPSILON, Floats
from poisson_fem.execution.executors import Run
from poisson_fem.fem.elements.measure import FLOOR
from poisson_fem.fem.elements.space import Space
from poisson_fem.solvers.mesh.norms import NORMS
from poisson_fem.studies.mesh.errors import (
    Measured,
    Setting,
    TrialSpace,
    errors_on,
    errors_within,
    reference_on,
)
from poisson_fem.studies.mesh.orders import Sweep
from poisson_fem.studies.mesh.plan import SweepPlan

_TINY = 1e-6


class Sweeper:
    """Errors are relative to the norms `scales`. `doubted` has each k whose given answer is wrong."""

    def __init__(self, plan: SweepPlan, run: Run) -> None:
        self._plan, self._run_all = plan, run
        subject = self._subject = plan.subject
        meshes = tuple((cells.vertices, cells.corners) for cells in subject.meshes)
        self._setting = Setting(
            subject.problem,
            subject.exact,
            meshes,
            subject.boundary_level,
            subject.right_side,
            subject.boundaries,
        )
        self._reference = None
        if None in subject.exact:
            (self._reference,) = self._run("Solving the reference", reference_on, [plan.reference])
        (check,) = self._measured("Checking the reference", [plan.check])
        # A μ_k can be zero, and is then measured against its natural size.
        self.scales = np.maximum(check.norms, subject.least_norms)
        # An exact answer is off by no more than the truncation, however far it is from the check.
        is_given = np.array([answer is not None for answer in subject.exact])
        self._floor = (
            np.where(is_given, np.minimum(check.errors, check.outer_norms), check.errors) / self.scales
        )
        is_far = (check.errors[0] > subject.doubt) & subject.may_be_wrong
        self.doubted = tuple(int(k) + 1 for k in np.flatnonzero(is_given & is_far))

    def by_size(self) -> Sweep:
        plan = self._plan
        trials, waiting = list(plan.required), plan.optional()
        found = self._measured("Cutting the cells", trials)
        predicted = self._subject.predicted(plan.degree)
        while True:
            sweep = self._sweep(
                [self._subject.sizes[trial.mesh] / trial.pieces for trial in trials], trials, found
            )
            is_final = all(
                sweep.is_final(norm, k, predicted[norm][k])
                for norm in NORMS
                for k in range(1, self._subject.order + 1)
            )
            if is_final or (finer := next(waiting, None)) is None:
                return sweep
            trials.append(finer)
            found += self._measured(f"Cutting each edge in {finer.pieces}", [finer])

    def by_degree(self) -> Sweep:
        trials = self._plan.degrees
        return self._sweep(
            [trial.degree for trial in trials], trials, self._measured("Raising the degree", trials)
        )

    def by_level(self) -> Sweep:
        trial, keeps = self._plan.whole_domain, self._plan.truncations()
        if not keeps:
            return Sweep(np.empty(0), np.empty(0), np.empty(0), self._by_norm([]), self._by_norm([]))
        (whole,) = self._run("Solving on the whole domain", reference_on, [trial])
        errors = self._run("Truncating the domain", errors_within, list(keeps.values()), whole)
        cells = self._setting.cells(trial)
        return Sweep(
            np.array(list(keeps)),
            np.array([keep.sum() for keep in keeps.values()]),
            np.array([Space(cells.kept(keep), trial.degree).size for keep in keeps.values()]),
            self._by_norm([each / self.scales for each in errors]),
            self._by_norm([self._rounding(trial)] * len(keeps)),
        )

    def _run(self, stage: str, job: Callable[..., Any], items: Sequence[Any], *given: Any) -> list[Any]:
        return self._run_all(partial(job, self._setting, *given), items, stage=stage)

    def _measured(self, stage: str, trials: Sequence[TrialSpace]) -> list[Measured]:
        return self._run(stage, errors_on, trials, self._reference)

    def _sweep(
        self, values: Sequence[float], trials: Sequence[TrialSpace], found: Sequence[Measured]
    ) -> Sweep:
        errors = np.array([each.errors / self.scales for each in found])
        floors = np.array([self._floor + self._rounding(trial) for trial in trials])
        if len(self._subject.meshes) > 1:  # each ends in a place of its own
            floors += np.array([each.outer_norms for each in found]) / self.scales
        # The added weight is tiny, but can meet huge values in a corner, which overstate its effect.
        lifted = np.array([each.lifted_norms for each in found]) / self.scales
        floors += lifted.max(axis=1, keepdims=True).clip(max=np.sqrt(FLOOR))
        # Tiny errors that have stopped falling show a floor that the estimates missed.
        for start in range(len(errors) - 1):
            least, most = errors[start:].min(axis=0), errors[start:].max(axis=0)
            floors = np.maximum(floors, np.where((most < _TINY) & (least > 0.8 * errors[start]), most, 0))
        return Sweep(
            np.array(values),
            np.array([each.cells for each in found]),
            np.array([each.unknowns for each in found]),
            self._by_norm(errors),
            self._by_norm(floors),
        )

    def _rounding(self, trial: TrialSpace) -> Floats:
        """As measured: it grows with the nodes along an axis, and with the derivatives in the flux."""
        cells = self._subject.meshes[trial.mesh]
        nodes = len(cells) ** (1 / cells.dimension) * trial.pieces * trial.degree
        growth = 10 * nodes + nodes**2 / 200 + (nodes / 50) ** np.arange(self._subject.order)
        # It is set by the large values of μ_k, which the L¹ norm hardly sees.
        shares = np.maximum(self.scales[[1, 1, 2]] / self.scales, 1.0)
        return (self._subject.noise + EPSILON * growth) * shares

    def _by_norm(self, rows: Sequence[Floats] | Floats) -> dict[str, Floats]:
        table = np.full((len(NORMS), len(rows), self._subject.order + 1), np.nan)
        table[:, :, 1:] = np.reshape(rows, (len(rows), *self.scales.shape)).swapaxes(0, 1)
        return dict(zip(NORMS, table, strict=True))
