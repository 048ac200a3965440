"""Explicit enumeration of pairs, for matrices and for conjunctions that blocks cannot represent."""

from collections.abc import Sequence

import numpy as np

from pohlang.errors import Span
from pohlang.numerics.csr import group_indices_by_key, sizes_to_indptr
from pohlang.numerics.segmented_sort import split_by_nnz
from pohlang.numerics.types import Floats, Ints
from pohlang.relations import size_limits
from pohlang.relations.biclique_cover import decompose_into_bicliques
from pohlang.relations.leveled_sets import LeveledSets
from pohlang.runtime.jit import kernel
from pohlang.runtime.parallel import parallel_map

_CHUNK_PAIR_COUNT = 1 << 22


def count_pairs_with_duplicates(cover: Sequence[LeveledSets]) -> int:

    return sum(int(leveled_sets.pair_counts.sum()) for leveled_sets in cover)


def count_distinct_pairs(cover: Sequence[LeveledSets], row_count: int, span: Span | None, hint: str) -> int:
    size_limits.check_pair_count(count_pairs_with_duplicates(cover), size_limits.MAX_VISITED_PAIRS, span, hint)
    return len(PairEnumerator(cover, row_count))


class PairEnumerator:
    """The distinct pairs of a cover: counted on construction, and enumerated one chunk of rows at a time."""

    def __init__(self, cover: Sequence[LeveledSets], row_count: int) -> None:
        blocks = [
            decompose_into_bicliques(leveled_sets).build() if leveled_sets.kind == "sided" else leveled_sets
            for leveled_sets in cover
        ]
        offsets = sizes_to_indptr(np.array([len(batch.rows) for batch in blocks], np.int64))
        rows = np.empty(offsets[-1], np.int32)
        starts, stops, weights = np.empty(len(rows), np.int64), np.empty(len(rows), np.int64), np.empty(len(rows))
        for batch, offset in zip(blocks, offsets, strict=False):  # as i, a member pairs with `rows[start:stop]`
            entries, level_indptr = slice(offset, offset + len(batch.rows)), offset + batch.compute_level_indptr()
            rows[entries], weights[entries] = batch.rows, batch.broadcast_to_members(batch.weights)
            starts[entries] = offset + batch.broadcast_to_members(batch.indptr[:-1])
            stops[entries] = np.repeat(
                level_indptr[1:] if batch.kind == "mutual" else level_indptr[:-1], np.diff(level_indptr)
            )
        row_indptr, members = group_indices_by_key(rows, row_count)
        self._arrays = row_indptr, members, starts, stops, weights, rows
        self.chunks = split_by_nnz(sizes_to_indptr((stops - starts)[members])[row_indptr], _CHUNK_PAIR_COUNT)
        self._counts = np.zeros(row_count, np.int64)
        empty_outputs = np.empty(0, np.int32), np.empty(0)
        parallel_map(
            lambda chunk: _enumerate_partners(chunk[0], self._counts[slice(*chunk)], *self._arrays, *empty_outputs),
            self.chunks,
        )

    @classmethod
    def build_within_limit(
        cls, cover: Sequence[LeveledSets], row_count: int, max_multiplicity: int, span: Span | None, hint: str
    ) -> PairEnumerator:
        """Build an enumerator, raising `LimitError` as early as possible if it is too large.

        No pair may occur in `cover` more than `max_multiplicity` times.
        """
        max_set_pair_count = max((int(leveled_sets.pair_counts.max(initial=0)) for leveled_sets in cover), default=0)
        if max_set_pair_count > size_limits.MAX_MATERIALIZED_PAIRS:
            max_multiplicity = 1
        max_pair_count = min(max_multiplicity * size_limits.MAX_MATERIALIZED_PAIRS, size_limits.MAX_VISITED_PAIRS)
        size_limits.check_pair_count(count_pairs_with_duplicates(cover), max_pair_count, span, hint)
        enumerator = cls(cover, row_count)
        size_limits.check_pair_count(len(enumerator), size_limits.MAX_MATERIALIZED_PAIRS, span, hint)
        return enumerator

    def __len__(self) -> int:
        return int(self._counts.sum())

    def enumerate_chunk(self, chunk: tuple[int, int]) -> tuple[Ints, Ints, Floats]:
        """Return i, j and the summed weight of each pair whose i is in `chunk`, by ascending i."""
        counts = self._counts[slice(*chunk)]
        cursors = sizes_to_indptr(counts)
        second, pair_weights = np.empty(cursors[-1], np.int32), np.zeros(cursors[-1])
        _enumerate_partners(chunk[0], cursors[:-1], *self._arrays, second, pair_weights)
        return np.repeat(np.arange(*chunk, dtype=np.int32), counts), second, pair_weights


@kernel
def _enumerate_partners(
    first_row: int,
    cursors: Ints,
    row_indptr: Ints,
    members: Ints,
    starts: Ints,
    stops: Ints,
    weights: Floats,
    rows: Ints,
    second: Ints,
    pair_weights: Floats,
) -> None:
    """Advance `cursors[i - first_row]` once for each distinct partner of row i.

    Unless `second` is empty, also write each partner to `second` and add its weight to `pair_weights` at the cursor.
    Member m pairs with `rows[starts[m]:stops[m]]`; `row_indptr` and `members` give each row's members in CSR form.
    """
    is_writing = len(second) > 0
    last_seen_by = np.full(len(row_indptr), -1, np.int32)
    output_positions = np.empty(len(row_indptr), np.int64)
    for i in range(first_row, first_row + len(cursors)):
        cursor = cursors[i - first_row]
        for member in members[row_indptr[i] : row_indptr[i + 1]]:
            for j in rows[starts[member] : stops[member]]:
                if j == i:
                    continue
                if last_seen_by[j] != i:
                    last_seen_by[j], output_positions[j] = i, cursor
                    cursor += 1
                if is_writing:
                    second[output_positions[j]] = j
                    pair_weights[output_positions[j]] += weights[member]
        cursors[i - first_row] = cursor
