"""Dense rank encoding of a column, which reduces every comparison of two rows to one of integers."""

from dataclasses import dataclass
from math import inf
from typing import NamedTuple

import numpy as np

from pohlang.errors import Span
from pohlang.numerics.sorting import argsort_float
from pohlang.numerics.types import Bools, Floats, Ints
from pohlang.tables.column import Column

# Bounds the error from parsing two decimals and a threshold as floats and subtracting them.
_RELATIVE_ROUNDING_ERROR = 2 * np.finfo(np.float64).eps


class DifferenceThreshold(NamedTuple):
    """A pair passes if i's value minus j's is at least `difference`, or exceeds it if `is_strict`.

    The thresholds of `by` are strict when positive and non-strict when negative.
    """

    difference: float
    is_strict: bool


ALWAYS, AT_LEAST, ABOVE, NEVER = (
    DifferenceThreshold(-inf, False),
    DifferenceThreshold(0.0, False),
    DifferenceThreshold(0.0, True),
    DifferenceThreshold(inf, True),
)


@dataclass(frozen=True, eq=False)
class RankEncoding:
    ranks: Ints  # int32: each row's index in `unique_values`, or -1 for an empty cell
    unique_values: Floats  # ascending
    span: Span | None = None  # of an atom that compares it

    @classmethod
    def from_column(cls, column: Column, span: Span | None = None) -> RankEncoding:
        is_present = column.filled
        ranks = np.full(len(is_present), -1, np.int32)
        unique_values: Floats
        if column.labels:
            unique_values, ranks[is_present] = (
                np.arange(len(column.labels), dtype=np.float64),
                column.values[is_present],
            )
        else:  # np.unique with its inverse takes twice as long
            rows = np.flatnonzero(is_present)
            rows = rows[argsort_float(column.values[rows])]
            sorted_values, is_new_value = column.values[rows], np.ones(len(rows), np.bool_)
            is_new_value[1:] = sorted_values[1:] != sorted_values[:-1]
            unique_values, ranks[rows] = sorted_values[is_new_value], np.cumsum(is_new_value, dtype=np.int32) - 1
        return cls(ranks, unique_values, span)

    @property
    def is_present(self) -> Bools:
        return self.ranks >= 0

    def compute_centered_values(self) -> Floats:
        """Return each row's value minus the median unique value, or 0 for an empty cell.

        Centering keeps differences accurate after the values are multiplied by a slope.
        """
        return np.append(self.unique_values - self.unique_values[len(self.unique_values) // 2], 0.0)[self.ranks]

    def compute_rank_upper_bounds(self, threshold: DifferenceThreshold) -> Ints:
        """Return, for each row i, the exclusive upper bound on the rank of a j that passes `threshold`."""
        if threshold.difference == 0:
            return self.ranks + np.int32(not threshold.is_strict)
        return np.append(self._compute_upper_bounds_by_rank(threshold.difference), 0).astype(np.int32)[self.ranks]

    def _compute_upper_bounds_by_rank(self, difference: float) -> Ints:
        """Treat differences within rounding error of `difference` as equal to it: 0.8 - 0.7 is 0.1."""
        if difference < 0:  # derived from the opposite threshold, so that (i, j) and (j, i) round identically
            return np.searchsorted(
                self._compute_upper_bounds_by_rank(-difference), np.arange(len(self.unique_values)), side="right"
            )
        value_bounds = (
            self.unique_values - difference - _RELATIVE_ROUNDING_ERROR * (np.abs(self.unique_values) + difference)
        )
        return np.searchsorted(self.unique_values, np.maximum.accumulate(value_bounds))
