"""What every result can do: print, plot, and give its JSON document. The code for that loads on first use."""

import math
import os
from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any, ClassVar

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from poisson_fem.rendering.description import Plot, Report

FORMAT = 1


class Result:
    """A subclass names its report, a module under `studies`, and the task whose document it gives, if any.

    With report="check.report", that module has the functions `describe` and `document`. With
    report="advice.report:step", they are `describe_step` and `document_step`.
    """

    _report: ClassVar[str]
    _task: ClassVar[str | None] = None

    def __init_subclass__(cls, report: str | None = None, task: str | None = None) -> None:
        if report:
            cls._report, cls._task = report, task
        if "__repr__" not in vars(cls):  # or `dataclass` would write its own
            cls.__repr__ = Result.__repr__  # type: ignore[method-assign]

    def _reported(self, verb: str) -> Any:
        module, _, kind = self._report.partition(":")
        return getattr(import_module(f"poisson_fem.studies.{module}"), f"{verb}_{kind}".rstrip("_"))(self)

    def describe(self) -> "Report":
        """The facts, tables and plots of this result. It is quick: plots are drawn later, if at all."""
        return self._reported("describe")

    def to_document(self: Any) -> dict[str, Any]:
        """The numbers in JSON's own types, as the command line and the service give them.

        >>> pf.check(pf.Problem(["x"], "x**2/2", beta=1)).to_document()["task"]
        'check'
        """
        body = self._reported("document")
        return task_document(self._task, self.problem, body) if self._task else strict_json(body)

    def __repr__(self) -> str:
        from poisson_fem.rendering.terminal import plain_text

        return plain_text(self.describe())

    def _repr_html_(self) -> str:
        from poisson_fem.rendering.pages import fragment

        return fragment(self.describe())

    def to_html(self) -> str:
        """A self-contained page with the tables and plots."""
        from poisson_fem.rendering.pages import page

        return page(self.describe())

    def plot(self, path: str | os.PathLike | None = None) -> "Figure":
        """The plots as one figure: saved to `path` (.png, .pdf, .svg), or else left open in pyplot.

        >>> figure = pf.solve(pf.Problem(["x"], "x**2/2", beta=1), order=1).plot("terms.png")
        """
        from poisson_fem.rendering.figures import plotted

        return plotted(self._plots(), path)

    def _plots(self) -> Sequence["Plot"]:
        return self.describe().plots


def attributes(source: object, *names: str) -> dict[str, Any]:
    return {name: getattr(source, name) for name in names}


def task_document(task: str, problem: Any, body: Mapping[str, Any]) -> dict[str, Any]:
    """With bounds, `coordinates` names the axes of what is on the chain's scale, such as a direction."""
    space = problem.parameter_space
    names = {"parameters": space.names} | ({"coordinates": space.labels} if space.bounded else {})
    return strict_json({"task": task, "format": FORMAT, **names, **body})


def strict_json(value: Any) -> Any:
    """Arrays and tuples become lists, and NaN and the infinities become null."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): strict_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [strict_json(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
