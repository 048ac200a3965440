"""The typed column that every later stage reads."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from pohlang.numerics.types import Bools, Floats, Ints

type Kind = Literal["number", "date", "text", "ordered"]


@dataclass(frozen=True, eq=False)
class Column:
    """`values` holds numbers, days since 1970, or indices into `labels`; an empty cell is NaN.

    The labels of an `ordered` column run from lowest to highest, and those of a `text` column are sorted.
    """

    name: str
    kind: Kind
    values: Floats
    labels: Sequence[str] = ()

    @property
    def filled(self) -> Bools:
        return ~np.isnan(self.values)

    def take(self, rows: Ints | Bools) -> Column:
        return replace(self, values=self.values[rows])
