"""The relations of sparse atoms, overlapping hyperedges and explicit pairs, with lookup at arbitrary pairs."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pohlang.data.pair_list import sum_by_code
from pohlang.numerics.csr import gather_segments, group_indices_by_key
from pohlang.numerics.types import Floats, Ints
from pohlang.relations.leveled_sets import LeveledSets
from pohlang.runtime.jit import kernel
from pohlang.runtime.parallel import split_into_ranges

_CHUNK_PAIR_COUNT = 1 << 21


@dataclass(frozen=True, eq=False)
class CooccurrenceRelation:
    row_count: int
    sets: LeveledSets

    @cached_property
    def _edges_by_row(self) -> tuple[Ints, Ints]:
        indptr, members = group_indices_by_key(self.sets.rows, self.row_count)
        return indptr, self.sets.broadcast_to_members(np.arange(len(self.sets), dtype=np.int32))[members]

    @property
    def max_shared_edge_count(self) -> int:
        """An upper bound on the number of hyperedges that two rows share."""
        return int(np.bincount(self.sets.rows).max(initial=1))

    def get_values(self, first: Ints, second: Ints) -> Floats:
        """Return the number of hyperedges that contain both `first[k]` and `second[k]`."""
        indptr, edges = self._edges_by_row
        if len(first) == 1 or len(second) == 1:
            (row,), other_rows = sorted((first, second), key=lambda rows: len(rows) != 1)
            neighbors = gather_segments(
                self.sets.indptr, self.sets.rows, edges[indptr[row] : indptr[row + 1]].astype(np.int64)
            )
            return np.bincount(neighbors, minlength=self.row_count)[other_rows].astype(np.float64)
        shared_counts = np.zeros(len(first))
        _count_shared_edges(indptr, edges, first, second, shared_counts)
        return shared_counts


@dataclass(frozen=True, eq=False)
class CooRelation:
    row_count: int
    codes: Ints  # i * row_count + j, ascending and unique, with i != j
    weights: Floats  # positive

    @classmethod
    def from_pairs(cls, row_count: int, first: Ints, second: Ints, weights: Floats) -> CooRelation:
        is_valid = (first != second) & (weights > 0)
        return cls(
            row_count, *sum_by_code(_encode_pairs(row_count, first[is_valid], second[is_valid]), weights[is_valid])
        )

    def __len__(self) -> int:
        return len(self.codes)

    @property
    def chunks(self) -> list[tuple[int, int]]:
        return split_into_ranges(len(self), _CHUNK_PAIR_COUNT)

    def enumerate_chunk(self, chunk: tuple[int, int]) -> tuple[Ints, Ints, Floats]:
        first, second = np.divmod(self.codes[slice(*chunk)], self.row_count)
        return first.astype(np.int32), second.astype(np.int32), self.weights[slice(*chunk)]

    def get_values(self, first: Ints, second: Ints) -> Floats:
        codes = _encode_pairs(self.row_count, first, second)
        if not len(self):
            return np.zeros(len(codes))
        positions = np.searchsorted(self.codes[:-1], codes)
        return np.where(self.codes[positions] == codes, self.weights[positions], 0.0)


type SparseRelation = CooccurrenceRelation | CooRelation


def _encode_pairs(row_count: int, first: Ints, second: Ints) -> Ints:
    return first.astype(np.int64) * row_count + second


@kernel
def _count_shared_edges(indptr: Ints, edges: Ints, first: Ints, second: Ints, shared_counts: Floats) -> None:
    """Overwrite `shared_counts` (pair_count,) by intersecting the rows' sorted CSR lists of `edges`."""
    for pair in range(len(first)):
        p, q = indptr[first[pair]], indptr[second[pair]]
        p_stop, q_stop = indptr[first[pair] + 1], indptr[second[pair] + 1]
        count = 0
        while p < p_stop and q < q_stop:
            left, right = edges[p], edges[q]
            count += left == right
            p += left <= right
            q += right <= left
        shared_counts[pair] = count
