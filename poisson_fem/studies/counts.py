"""A user's list of whole numbers, such as step counts or sizes of data sets."""

from collections.abc import Collection
from typing import Any

import numpy as np

from poisson_fem.errors import InputError, LimitError
from poisson_fem.problem.arguments import shown, whole


def counts(values: Any, field: str, least: int, most: int, longest: int) -> list[int]:
    """Up to `longest` numbers from `least` to `most`. A single number is a list of one."""
    if isinstance(values, str) or not np.iterable(values):
        values = [values]
    if not isinstance(values, Collection) or not len(values):
        raise InputError(f"{field} must be a list of numbers, such as [10, 100], not {shown(values)}.", field)
    if len(values) > longest:
        raise LimitError(
            f"{field} has {len(values):,} entries, and the limit is {longest:,}. Give fewer.", field
        )
    return [whole(value, field, least, most) for value in values]
