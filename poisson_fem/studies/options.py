"""The values of a task's options, once a front has checked them."""

from collections.abc import Collection
from types import SimpleNamespace
from typing import Any, Self

from poisson_fem.options import GateOptions


class Options(SimpleNamespace):
    """Every option of the task's table. One that was not given has its default."""

    def keywords(
        self,
        include: Collection[str] | None = None,
        exclude: Collection[str] = (),
        exclude_none: bool = False,
    ) -> dict[str, Any]:
        """For a call of the library, which is never given the gates."""
        return {
            name: value
            for name, value in vars(self).items()
            if (include is None or name in include)
            and name not in (*exclude, *vars(GateOptions))
            and not (exclude_none and value is None)
        }

    def changed(self, **values: Any) -> Self:
        return type(self)(**vars(self) | values)
