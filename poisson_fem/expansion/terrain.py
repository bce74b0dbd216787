"""The landscape of a problem's potential U = βF, surveyed once."""

from weakref import WeakKeyDictionary

from poisson_fem.errors import LimitError
from poisson_fem.expansion.potential import LossPotential
from poisson_fem.landscape.survey import THOROUGH, Landscape, survey
from poisson_fem.problem.problem import Problem
from poisson_fem.progress import report

MOST_PARAMETERS = 3

_surveyed: WeakKeyDictionary[Problem, Landscape] = WeakKeyDictionary()


def landscape_of(problem: Problem) -> Landscape:
    """Refuses a loss with too many parameters or a kink, and one for which exp(−βF) is no density."""
    if problem not in _surveyed:
        if problem.dimension > MOST_PARAMETERS:
            raise LimitError(
                f"The solver takes at most {MOST_PARAMETERS} parameters, and this problem has "
                f"{problem.dimension}. Fix some of them, or run chains with pf.sample, which takes many more.",
                field="parameters",
            )
        problem.require_smooth()
        report("Searching for modes")
        effort = THOROUGH if problem.rows <= 200 else THOROUGH // 4
        # A potential that held the problem itself would keep its own entry alive.
        _surveyed[problem] = survey(LossPotential(problem.changed()), problem.start, effort)
    return _surveyed[problem]
