"""How a lower layer's result comes to print well and plot: a subclass with one method, `describe`."""

import functools
import inspect
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ParamSpec, Self, TypeVar

from poisson_fem.errors import InputError
from poisson_fem.rendering.description import Report

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Shown:
    """Put it first among the bases, so that its repr wins over a dataclass's."""

    def describe(self) -> Report:
        """The facts, tables and plots of this result. It is quick: plots are drawn later, if at all."""
        raise NotImplementedError

    @classmethod
    def of(cls, result: Any) -> Self:
        """The same result, with all that it has cached, as an instance of this class."""
        shown = object.__new__(cls)
        vars(shown).update(vars(result))
        return shown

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
        from poisson_fem.rendering.figures import figure_of

        plots = self.describe().plots
        if not plots:
            raise InputError("This result has no picture. Print it for its tables.")
        if path is None:
            from matplotlib import pyplot

            return figure_of(plots, pyplot.figure)
        figure = figure_of(plots)
        if not isinstance(path, str | os.PathLike):
            raise InputError('path must name a file, such as "plot.png".', "path")
        if (suffix := os.path.splitext(path)[1][1:].lower()) not in figure.canvas.get_supported_filetypes():
            raise InputError(f"A plot cannot be saved as {suffix!r}. Name a .png, .pdf or .svg file.", "path")
        try:
            figure.savefig(path, dpi=150)
        except OSError as error:
            raise InputError(f"Cannot write {path}: {error.strerror}. Choose another path.", "path") from None
        return figure


Arguments = ParamSpec("Arguments")
Result = TypeVar("Result", bound=Shown)


def returning(kind: type[Result], function: Callable[Arguments, Any]) -> Callable[Arguments, Result]:
    """`function`, with its signature and docstring, returning a `kind`.

    Bind it to the function's own name in the module of `kind`, which is where pickle will look for it.
    """

    @functools.wraps(function)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        return kind.of(function(*args, **kwargs))

    call.__module__ = kind.__module__
    vars(call)["__signature__"] = inspect.signature(function).replace(return_annotation=kind)
    return call
