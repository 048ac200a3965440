"""An ordered subset of a problem's rows."""

from collections.abc import Callable
from typing import Any

import numpy as np

from pohlang.numerics.csr import gather_segments, sizes_to_indptr
from pohlang.numerics.sorting import argsort_int32
from pohlang.numerics.types import Ints
from pohlang.runtime.jit import kernel, prefetch_at, prefetch_indirect


class RowSubset:
    def __init__(self, rows: Ints, row_positions: Ints, first_position: int) -> None:
        """`row_positions` permutes all rows; `rows` have consecutive positions from `first_position`."""
        self.rows, self._row_positions, self._first_position = rows, row_positions, first_position
        self._cache: dict[int, tuple[object, Any]] = {}

    def get_or_restrict[Structure](self, structure: Structure, restrict: Callable[[], Structure]) -> Structure:
        """Return `restrict()`, cached by the identity of `structure` for solves with other weights or labels."""
        if id(structure) not in self._cache:
            self._cache[id(structure)] = (structure, restrict())
        return self._cache[id(structure)][1]

    def find_contained_sets(self, indptr: Ints, indices: Ints) -> Ints:
        """Return the indices of the CSR sets inside this subset, sorted by their first members."""
        set_indices, first_members = _find_sets_by_first_member(
            indptr, indices, self._row_positions, self._first_position, len(self.rows)
        )
        return set_indices[argsort_int32(first_members)]

    def gather_sets(self, indptr: Ints, indices: Ints, set_indices: Ints) -> tuple[Ints, Ints]:
        """Return the CSR (indptr, indices) of the sets `set_indices`, with renumbered rows."""
        selected_indices = gather_segments(indptr, indices, set_indices)
        _renumber_rows(selected_indices, self._row_positions, self._first_position, len(self.rows))
        return sizes_to_indptr(indptr[set_indices + 1] - indptr[set_indices]), selected_indices


@kernel
def _find_sets_by_first_member(
    indptr: Ints, indices: Ints, row_positions: Ints, first_position: int, row_count: int
) -> tuple[Ints, Ints]:
    set_indices, first_members, count = np.empty(len(indptr) - 1, np.int64), np.empty(len(indptr) - 1, np.int32), 0
    for set_index in range(len(indptr) - 1):
        prefetch_position = indptr[min(set_index + 32, len(indptr) - 1)]
        if prefetch_position < len(indices):
            prefetch_at(row_positions, indices[prefetch_position])
        first_member = (
            row_positions[indices[indptr[set_index]]] - first_position
            if indptr[set_index] < indptr[set_index + 1]
            else -1
        )
        if 0 <= first_member < row_count:
            set_indices[count], first_members[count] = set_index, first_member
            count += 1
    return set_indices[:count], first_members[:count]


@kernel
def _renumber_rows(rows: Ints, row_positions: Ints, first_position: int, row_count: int) -> None:
    """Overwrite `rows` with their positions in the subset."""
    for entry in range(len(rows)):
        prefetch_indirect(row_positions, rows, entry)
        # Only a zero-weight edge can leave the subset, so its endpoint can be clamped to any row.
        rows[entry] = min(max(row_positions[rows[entry]] - first_position, 0), row_count - 1)
