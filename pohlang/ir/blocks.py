"""Blocks: the implicit representation of a rule's pairs that solvers receive."""

from dataclasses import dataclass

from pohlang.numerics.types import Floats, Ints


@dataclass(frozen=True, eq=False)
class Blocks:
    """Sets of rows with levels. Block b has members `indptr[b]:indptr[b + 1]`, in ascending level order.

    Members p and q of a block form a pair if `levels[p] > levels[q]`, or if their levels are equal and
    `orders_equal_levels` is set. With `g = f[rows] - shifts`, the pair's violation is `max(0, g[q] - g[p])` and its
    weight is `weights[b]`. A row may occur in a block more than once.
    """

    indptr: Ints  # int64
    rows: Ints  # int32
    levels: Ints  # int32; within a block they start at 0 and increase by at most 1
    weights: Floats  # float64
    shifts: Floats | None = None  # float64, in the target's units
    orders_equal_levels: bool = False

    def __len__(self) -> int:
        return len(self.weights)
