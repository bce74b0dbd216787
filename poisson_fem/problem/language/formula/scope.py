"""What a name in a formula stands for: a parameter, a column, a constant or a matrix of columns."""

import math
import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from poisson_fem.errors import InputError
from poisson_fem.problem.arguments import hint, listed, shown
from poisson_fem.problem.data.variables import Variables
from poisson_fem.problem.language import algebra
from poisson_fem.problem.language.vectors import Value
from sgld_kernels.expression.functions import FUNCTIONS
from sgld_kernels.expression.graph import ROWS, Node

_CONSTANTS = {"n": ROWS, "pi": algebra.number(math.pi), "π": algebra.number(math.pi)}


def bare(name: str) -> str:
    """Without the module that a formula from Python may name."""
    return re.sub(r"^(np|numpy|math)\.", "", name)


class Scope(NamedTuple):
    """`declared` has whole parameters, and `entries` has each number by a name such as "theta[2]"."""

    declared: Mapping[str, Value]
    entries: Mapping[str, Node]
    columns: Variables

    def is_known(self, name: str) -> bool:
        return name in self.declared or name in self.entries or name in self.columns.names

    def is_column(self, name: str) -> bool:
        return name in self.columns.names and name not in self.declared

    def variable(self, name: str, is_indexed: bool = False) -> Value:
        if name in self.declared or name in self.entries:
            if name in self.columns.names:
                raise InputError(
                    f"{shown(name)} is both a parameter and a column of the data. Rename one of them."
                )
            return self.entries.get(name) or self.declared[name]
        if name in self.columns.names:
            return self.columns.number(name)
        if constant := _CONSTANTS.get(bare(name)):
            return constant
        if (names := self.columns.matrix(name)) is not None:
            if is_indexed and self.columns.counts_from_one(name):
                raise InputError(
                    f"Indices count from 0, but the columns of {name} from 1. Call them by their own names, "
                    f"or list them, as in [{', '.join(names.flat[:2])}]."
                )
            return np.frompyfunc(self.columns.number, 1, 1)(names)
        if name in FUNCTIONS and name != "gamma":
            raise InputError(f"{name} is a function. Write {name}(...).")
        raise InputError(f"Unknown name {shown(name)}.{self._suggestion(name)}")

    def _suggestion(self, name: str) -> str:
        columns = self.columns.names
        known = [*self.declared, *columns]
        spaced = [each for each in known if not each.isidentifier() and each.startswith(name)]
        if spaced:
            text = f" Write `{spaced[0]}`, with the backticks, for that one."
        elif name in ("e", "E"):
            text = " Write exp(t) for the exponential."
        elif not name.isidentifier() and "." not in name:
            text = hint(name, [each for each in known if not each.isidentifier()]) or " Write powers with **."
        else:
            text = hint(name, known)
        if not self.declared:
            return f"{text} The columns are {listed(columns)}."
        others = f", and the columns are {listed(columns)}" if columns else ""
        return f"{text} The parameters are {listed(self.declared)}{others}."
