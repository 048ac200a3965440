"""`LeveledSets`: the representation of a rule body's pairs before its head is applied."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from pohlang.numerics.csr import gather_segments, sizes_to_indptr
from pohlang.numerics.segmented_sort import argsort_segments, split_by_nnz
from pohlang.numerics.sorting import argsort_int32
from pohlang.numerics.types import Bools, Floats, Ints
from pohlang.runtime.jit import kernel, prefetch_indirect
from pohlang.runtime.parallel import parallel_map

type PairingKind = Literal["strict", "mutual", "sided"]


@dataclass(frozen=True, eq=False)
class LeveledSets:
    """A batch of weak orders in CSR form. Set s has members `indptr[s]:indptr[s + 1]`, by ascending level.

    Each of its pairs (i, j) has weight `weights[s]`. `kind` says which members form pairs:

    - `strict`: i's level is above j's;
    - `mutual`: i's level is above or equal to j's;
    - `sided` (bipartite): i's level is odd and above j's, which is even. Only this kind is not yet a valid block.
    """

    indptr: Ints  # int64
    rows: Ints  # int32
    levels: Ints  # int32
    weights: Floats
    kind: PairingKind

    @classmethod
    def from_sets(cls, indptr: Ints, rows: Ints) -> LeveledSets:
        """Represent all ordered pairs within each CSR set."""
        indptr, rows = np.require(indptr, np.int64, ["C", "W"]), np.require(rows, np.int32, ["C", "W"])
        return cls(indptr, rows, np.zeros(len(rows), np.int32), np.ones(len(indptr) - 1), "mutual")

    @classmethod
    def from_all_rows(cls, row_count: int) -> LeveledSets:
        return cls.from_sets(np.array([0, row_count]), np.arange(row_count, dtype=np.int32))

    @classmethod
    def from_pairs(cls, first: Ints, second: Ints, weights: Floats) -> LeveledSets:
        """Represent explicit pairs, with one set per distinct (i, weight) that has its j's on level 0."""
        if len(weights) and weights.min() < weights.max():
            permutation = np.lexsort((weights, first))
            first, second, weights = first[permutation], second[permutation], weights[permutation]
        run_ends = np.flatnonzero(np.diff(first, append=-1) | (np.diff(weights, append=0) != 0))
        rows = np.insert(second, run_ends + 1, first[run_ends])
        levels = np.insert(np.zeros(len(second), np.int32), run_ends + 1, 1)
        sizes = np.diff(run_ends, prepend=-1) + 1
        indptr, size_order = sizes_to_indptr(sizes), argsort_int32(sizes)  # loops over similar sizes run much faster
        rows, levels = (gather_segments(indptr, member_array, size_order) for member_array in (rows, levels))
        return cls(sizes_to_indptr(sizes[size_order]), rows, levels, weights[run_ends[size_order]], "strict")

    def __len__(self) -> int:
        return len(self.weights)

    @cached_property
    def pair_counts(self) -> Ints:
        counts = np.empty(len(self), np.int64)
        _count_pairs(self.indptr, self.levels, self.kind == "sided", self.kind == "mutual", counts)
        return counts

    @property
    def max_levels(self) -> Ints:
        """The highest level of each set."""
        return self.levels[self.indptr[1:] - 1]

    def broadcast_to_members(self, values: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
        """Repeat `values`, one per set, for each member of the set."""
        return np.repeat(values, np.diff(self.indptr))

    def compute_level_indptr(self) -> Ints:
        """Return the CSR offsets of every level of every set in the member arrays."""
        is_level_start = np.ones(len(self.rows) + 1, np.bool_)
        is_level_start[1:-1] = self.levels[1:] != self.levels[:-1]
        is_level_start[self.indptr] = True
        return np.flatnonzero(is_level_start)

    def filter_members(self, member_mask: Bools) -> LeveledSets:
        """Keep the members in `member_mask`, with their levels unchanged."""
        if member_mask.all():
            return self
        indptr = sizes_to_indptr(member_mask.view(np.uint8))[self.indptr]
        return replace(self, indptr=indptr, rows=self.rows[member_mask], levels=self.levels[member_mask])

    def filter_sets(self, set_mask: Bools) -> LeveledSets:
        if set_mask.all():
            return self
        member_mask, indptr = self.broadcast_to_members(set_mask), sizes_to_indptr(np.diff(self.indptr)[set_mask])
        return LeveledSets(indptr, self.rows[member_mask], self.levels[member_mask], self.weights[set_mask], self.kind)

    def assign_levels(self, keys: Ints, kind: PairingKind) -> LeveledSets:
        """Assign levels by `keys`, and drop the members and sets that are in no pair.

        For kind `sided`, a member with an odd key is a j and one with an even key is an i.
        """
        sizes, flags = np.empty(len(self), np.int64), (kind == "sided", kind == "mutual")

        def process_chunk(chunk: tuple[int, int]) -> tuple[Ints, Ints]:
            indptr = self.indptr[chunk[0] : chunk[1] + 1]
            entries, indptr = slice(indptr[0], indptr[-1]), indptr - indptr[0]
            rows, levels = np.empty((2, indptr[-1]), np.int32)
            permutation = argsort_segments(indptr, keys[entries])
            member_count = _write_levels(
                indptr, self.rows[entries], keys[entries], permutation, *flags, sizes[slice(*chunk)], rows, levels
            )
            return rows[:member_count], levels[:member_count]

        rows, levels = map(np.concatenate, zip(*parallel_map(process_chunk, split_by_nnz(self.indptr)), strict=True))
        return LeveledSets(sizes_to_indptr(sizes[sizes > 0]), rows, levels, self.weights[sizes > 0], kind)

    def split_by_level(self) -> LeveledSets:
        """Return all pairs within each level."""
        indptr = self.compute_level_indptr()
        sets = replace(LeveledSets.from_sets(indptr, self.rows), weights=np.repeat(self.weights, self.max_levels + 1))
        return sets.filter_sets(np.diff(indptr) > 1)

    def reverse_levels(self) -> LeveledSets:
        """Return the same pairs with i and j swapped."""
        levels = self.broadcast_to_members(self.max_levels) - self.levels
        indptr = self.indptr[-1] - self.indptr[::-1]
        return LeveledSets(indptr, self.rows[::-1].copy(), levels[::-1].copy(), self.weights[::-1].copy(), self.kind)


@kernel
def _write_levels(
    indptr: Ints,
    rows: Ints,
    keys: Ints,
    permutation: Ints,
    is_bipartite: bool,
    orders_equal_levels: bool,
    sizes: Ints,
    output_rows: Ints,
    levels: Ints,
) -> int:
    """Overwrite `output_rows`, `levels` and the per-set `sizes`; return the number of members written.

    `permutation` sorts each set by `keys`. A set without pairs gets size 0.
    """
    member_count = 0
    compared_bits = 1 if is_bipartite else -1
    for set_index in range(len(sizes)):
        start, stop = indptr[set_index], indptr[set_index + 1]
        if is_bipartite:  # an i below every j, or a j above every i, is in no pair
            while start < stop and keys[permutation[start]] & 1 == 0:
                start += 1
            while start < stop and keys[permutation[stop - 1]] & 1 == 1:
                stop -= 1
        if stop - start < 2 or (not orders_equal_levels and keys[permutation[start]] == keys[permutation[stop - 1]]):
            sizes[set_index] = 0
            continue
        sizes[set_index] = stop - start
        level, previous_key = 0, keys[permutation[start]]
        for p in range(start, stop):
            prefetch_indirect(keys, permutation, p)
            prefetch_indirect(rows, permutation, p)
            key = keys[permutation[p]]
            level += (key ^ previous_key) & compared_bits != 0
            output_rows[member_count], levels[member_count], previous_key = rows[permutation[p]], level, key
            member_count += 1
    return member_count


@kernel
def _count_pairs(indptr: Ints, levels: Ints, is_bipartite: bool, orders_equal_levels: bool, counts: Ints) -> None:
    """Overwrite `counts` (set_count,) with the number of pairs in each set."""
    for set_index in range(len(counts)):
        pair_count = lower_level_count = same_level_count = 0
        level = -1
        for p in range(indptr[set_index], indptr[set_index + 1]):
            if levels[p] != level:
                lower_level_count, same_level_count, level = lower_level_count + same_level_count, 0, levels[p]
            if not is_bipartite or level & 1:
                pair_count += lower_level_count + 2 * same_level_count * orders_equal_levels
            if not is_bipartite or not level & 1:
                same_level_count += 1
        counts[set_index] = pair_count
