"""One run whose draws are kept, so that observables named later need no run of their own."""

from dataclasses import replace

import numpy as np

from poisson_fem.chains.options import Request
from poisson_fem.chains.sample import Stages
from poisson_fem.chains.statistics import Statistics, segment_lengths
from poisson_fem.problem.observable import Observable
from poisson_fem.problem.problem import Problem

STORED_CHAINS = 256
_DRAWS = 4096  # of each chain: a million in all, which give a mean to a thousandth of its spread


class StoredRun:
    """Of about `steps` kept steps, after half as many of burn-in."""

    def __init__(self, problem: Problem, eta: float, steps: int) -> None:
        thin = -(-steps // _DRAWS)
        unit = thin * len(segment_lengths(steps, STORED_CHAINS))  # equally many draws in each segment
        steps, anywhere = steps - steps % unit, np.empty((0, problem.dimension))
        self._stages = Stages(
            Request(problem, eta, STORED_CHAINS, steps, steps // 2, 0, {}, anywhere, 1, None, thin)
        )
        with np.errstate(all="ignore"):
            self._stages.run()

    @np.errstate(all="ignore")
    def mean(self, observable: Observable) -> tuple[float, float] | None:
        """With its standard error. None unless it passes the tests of mixing, as in `sample`."""
        stages, record = self._stages, self._stages.kept.record
        d, first = record.draws.shape[2], stages.mixing.starts
        values = observable(record.draws.reshape(-1, d)).reshape(STORED_CHAINS, len(record.lengths), -1)
        edges = observable(record.snapshots.swapaxes(1, 2).reshape(-1, d)).reshape(-1, STORED_CHAINS)
        added = {"means": values.mean(axis=2).T, "variances": values.var(axis=2).T, "snapshots": edges}
        kept = Statistics(
            replace(
                record,
                **{name: np.hstack([getattr(record, name), each[:, None]]) for name, each in added.items()},
            )
        )
        if not np.isfinite(kept.variance).all():
            return None
        mixing = replace(
            stages.mixing, labels=[*stages.mixing.labels, observable.label], estimated={d: observable}
        )
        memory = mixing.measured(kept, np.vstack([first.T, observable(first)]))
        memory = memory._replace(time=max(memory.time, stages.memory.time))
        run = kept, memory, stages.burn_in
        if mixing.transient(*run) or mixing.shortcoming(*run, stages.throws):
            return None
        return float(kept.mean[d]), float(kept.stderr[d])
