"""The violations of one statement."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pohlang.check.typed_ast import ColumnRef
from pohlang.numerics.types import Floats, Ints

_SIGNIFICANT_DIGITS = 13  # of the operands of a violation; the remaining digits are rounding error


@dataclass(frozen=True, eq=False)
class StatementViolations:
    """The exact counts, and the listed violations in descending order."""

    name: str
    line: int
    summary: dict[str, Any]  # the statement's entry in `--json`
    row_counts: Ints  # one per row of the table
    first: Ints  # for a total, a row of its group
    second: Ints | None  # None for a bound
    first_values: Floats
    second_values: Floats  # for a bound, the limit
    amounts: Floats
    columns: tuple[ColumnRef, ...]  # those that the statement reads
    value_column: ColumnRef | None = None  # a non-numeric column whose cells are shown in place of the values
    group_names: list[str] | None = None  # for a total, shown in place of the ids of `first`


def round_amounts(amounts: Floats, *operands: Floats) -> Floats:
    """Remove from `amounts` the rounding error of arithmetic on `operands`, but round none to 0."""
    magnitudes = np.max(np.abs([amounts, *operands]), axis=0)
    with np.errstate(all="ignore"):
        factors = 10.0 ** (_SIGNIFICANT_DIGITS - np.ceil(np.log10(magnitudes)))
        rounded = np.round(amounts * factors) / factors
    return np.where((abs(rounded) > 0) & (factors >= 1), rounded, amounts)
