"""Each seed and index's case, and its truths, which are kept on disk."""

import hashlib
import json
import os
from functools import partial

import numpy as np

from tests.many_gallery import linear, models, runs, sums
from tests.many_gallery.case import log_uniform

SIZE = 300
REVISION = 1  # raise it with any change to how a truth is found


def _run(draw_model, *arguments):
    return partial(runs.case, lambda rng, d: draw_model(rng, d, *arguments))


FAMILIES = {
    "A-linear": linear.regression,
    "A-effects": linear.effects,
    "B-aligned": sums.aligned,
    "B-turned": sums.turned,
    "C-logistic": _run(models.regression, models.LOGISTIC, (6, 150), (0.5, 2), (1, 10)),
    "C-separable": _run(models.regression, models.LOGISTIC, (2, 10), (3, 8), (2, 6)),
    "C-probit": _run(models.regression, models.PROBIT, (3, 30), (0.5, 2), (1, 5)),
    "C-poisson": _run(models.regression, models.POISSON, (4, 40), (0.3, 1), (1, 5)),
    "C-sigma": _run(models.regression, models.NORMAL, (4, 30), (0.5, 3), (2, 10)),
    "C-student": _run(models.regression, models.STUDENT, (6, 30), (0.5, 3), (2, 10)),
    "C-nested-normal": _run(models.nested, models.NORMAL),
    "C-nested-logistic": _run(models.nested, models.LOGISTIC),
}
# Every twenty cases have these families in turn, so that a short run is a fair sample.
_TURNS = [0, 3, 4, 2, 5, 0, 7, 3, 10, 1, 8, 3, 6, 0, 11, 2, 9, 0, 3, 5]


def family_of(index):
    return list(FAMILIES)[_TURNS[index % len(_TURNS)]]


def calls_of(index):
    """`step_bias`, and in families A and B `advise` on one case of three and `solve` on another."""
    if family_of(index).startswith("C"):
        return ["step_bias"]
    place = sum(not family_of(each).startswith("C") for each in range(index))
    return ["step_bias", *(["advise"], ["solve"], [])[place % 3]]


def case(seed, index):
    rng = np.random.default_rng([seed, index])
    return drawn(family_of(index), rng, int(np.clip(round(log_uniform(rng, 3.5, 56)), 4, 50)))


def drawn(family, rng, d):
    """A family declines a draw that is past the greatest condition, or too dear to run. Then d falls."""
    for attempt in range(200):
        if found := FAMILIES[family](rng, max(d - 4 * (attempt // 10), min(d, 4))):
            return found
    raise RuntimeError(f"{family} has no affordable case with up to {d} parameters")


def truths(case, calls):
    finders = {"step_bias": case.biases, "advise": case.advice, "solve": case.means}
    return {call: finders[call]() for call in calls}


def stored_truths(case, calls, folder, name):
    content = json.dumps([REVISION, case.arguments, case.eta, calls], default=_coarsely)
    path = folder / f"{name}-{hashlib.sha256(content.encode()).hexdigest()[:16]}.json"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(f".{os.getpid()}")
        draft.write_text(json.dumps(truths(case, calls)))
        draft.replace(path)
    return json.loads(path.read_text())


def _coarsely(column):
    """Another number of threads may change a column's last bits."""
    return column.astype(np.float32).tolist()
