"""Count the pairs whose difference is below a threshold, in O(n log n) per leveled set."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pohlang.numerics.segmented_sort import argsort_segments, compute_ranks, split_by_nnz
from pohlang.numerics.types import Floats, Ints
from pohlang.relations.leveled_sets import LeveledSets
from pohlang.runtime.jit import inline_kernel, kernel, prefetch_at, prefetch_indirect
from pohlang.runtime.parallel import parallel_map
from pohlang.runtime.simd import SIMD_WIDTH, load, select_gt, splat, store

_MAX_PAIRWISE_SIZE = 32  # up to this set size, all-pairs comparison beats sorting
_TILE_LENGTH = _MAX_PAIRWISE_SIZE * SIMD_WIDTH
_DIGIT_BITS = SIMD_WIDTH.bit_length() - 1  # per digit of a rank
_MAX_TREE_HEIGHT = 32 // _DIGIT_BITS


@dataclass(frozen=True)
class PairCounts:
    """`pairs` is `held + tied + broken`, and `reversed` is part of `broken`. Integral counts are ints."""

    pairs: float
    held: float
    tied: float
    broken: float
    reversed: float


def to_int_if_integral(total: float) -> float:
    return int(total) if float(total).is_integer() else float(total)


def sum_weighted_counts(leveled_sets: LeveledSets, counts: Ints) -> float:
    """Return Σ weight · count over the sets, without BLAS, whose sums depend on the thread count."""
    return float((leveled_sets.weights * counts).sum())


@dataclass(frozen=True, eq=False)
class InversionCounter:
    """Counts pairs by their difference `values[i] - values[j]`."""

    values: Floats

    @cached_property
    def _ranks(self) -> Ints:
        return compute_ranks(self.values)

    def count_below(self, leveled_sets: LeveledSets, thresholds: Sequence[float]) -> Ints:
        """Return the number of pairs whose difference is below each threshold, per set.

        The result has shape (threshold_count, set_count). No member's value may be NaN.
        """
        counts = np.zeros((len(leveled_sets), len(thresholds)), np.int64)
        is_large, threshold_array = np.diff(leveled_sets.indptr) > _MAX_PAIRWISE_SIZE, np.array(thresholds, np.float64)
        permutation = argsort_segments(leveled_sets.indptr, self._ranks[leveled_sets.rows]) if is_large.any() else None
        kernel_arguments = (
            leveled_sets.rows,
            leveled_sets.levels,
            self.values,
            threshold_array,
            leveled_sets.kind == "sided",
            leveled_sets.kind == "mutual",
        )

        def count_chunk(chunk: tuple[int, int]) -> None:
            chunk_slice, indptr = slice(*chunk), leveled_sets.indptr[chunk[0] : chunk[1] + 1]
            if not is_large[chunk_slice].all():
                _count_in_small_sets(indptr, *kernel_arguments, counts[chunk_slice])
            if is_large[chunk_slice].any():
                _count_in_large_sets(indptr, permutation, *kernel_arguments, counts[chunk_slice])

        parallel_map(count_chunk, split_by_nnz(leveled_sets.indptr))
        return counts.T


@inline_kernel
def _decode_level(level: int, is_bipartite: bool, orders_equal_levels: bool) -> tuple[int, int, int, int]:
    """Return (is_i, is_j, rank_bound, rank) for `level`. A j pairs with an i if its rank is below i's bound."""
    if is_bipartite:
        return level & 1, ~level & 1, (level >> 1) + 1, level >> 1
    return 1, 1, level + orders_equal_levels, level


@kernel
def _count_in_small_sets(
    indptr: Ints,
    rows: Ints,
    levels: Ints,
    values: Floats,
    thresholds: Floats,
    is_bipartite: bool,
    orders_equal_levels: bool,
    counts: Ints,
) -> None:
    """Overwrite `counts` (set_count, threshold_count) by all-pairs comparison, one set per SIMD lane.

    Sets larger than `_MAX_PAIRWISE_SIZE` get 0.
    """
    tile_values, rank_bounds, ranks, lane_counts = (
        np.zeros(_TILE_LENGTH),
        np.zeros(_TILE_LENGTH),
        np.zeros(_TILE_LENGTH),
        np.empty(SIMD_WIDTH),
    )
    for offset in range(0, len(counts), SIMD_WIDTH):
        lane_count, end = min(SIMD_WIDTH, len(counts) - offset), 0
        for set_index in range(offset, offset + lane_count):
            size = indptr[set_index + 1] - indptr[set_index]
            end = max(end, size * SIMD_WIDTH * (size <= _MAX_PAIRWISE_SIZE))
        for vector_offset in range(0, end, SIMD_WIDTH):
            store(rank_bounds, vector_offset, -1)
            store(ranks, vector_offset, np.inf)
        for set_index in range(offset, offset + lane_count):
            start, stop, slot = indptr[set_index], indptr[set_index + 1], np.uint64(set_index - offset)
            for p in range(np.uint64(start), np.uint64(stop if stop - start <= _MAX_PAIRWISE_SIZE else start)):
                prefetch_indirect(values, rows, p)
                is_i, is_j, rank_bound, rank = _decode_level(np.int64(levels[p]), is_bipartite, orders_equal_levels)
                tile_values[slot] = values[np.uint32(rows[p])]
                rank_bounds[slot], ranks[slot] = rank_bound if is_i else -1, rank if is_j else np.inf
                slot += np.uint64(SIMD_WIDTH)
        for threshold_index in range(len(thresholds)):
            total = splat(0)
            for i in range(0, end, SIMD_WIDTH):
                value, rank_bound = load(tile_values, i), load(rank_bounds, i)
                for j in range(0, end if orders_equal_levels else i, SIMD_WIDTH):
                    if j != i:
                        is_below = select_gt(thresholds[threshold_index], value - load(tile_values, j), 1, 0)
                        total += select_gt(rank_bound, load(ranks, j), is_below, 0)
            store(lane_counts, 0, total)
            for lane in range(lane_count):
                counts[offset + lane, threshold_index] = lane_counts[lane]


@inline_kernel
def _initialize_tree(tree: Floats, depth_offsets: Ints, max_rank: int) -> int:
    """Zero a counting tree for ranks up to `max_rank`, fill `depth_offsets`, and return the tree's height.

    There is one depth per digit. A node is a SIMD vector, whose lane d counts the inserted ranks that have the
    node's higher digits and a next digit below d.
    """
    depth_offsets[0] = height = 0
    while max_rank:
        max_rank >>= _DIGIT_BITS
        depth_offsets[height + 1] = depth_offsets[height] + (max_rank + 1) * SIMD_WIDTH
        height += 1
    for node in range(0, depth_offsets[height], SIMD_WIDTH):
        store(tree, node, 0)
    return height


@kernel
def _count_in_large_sets(
    indptr: Ints,
    permutation: Ints,
    rows: Ints,
    levels: Ints,
    values: Floats,
    thresholds: Floats,
    is_bipartite: bool,
    orders_equal_levels: bool,
    counts: Ints,
) -> None:
    """Overwrite `counts` (set_count, threshold_count) for the sets larger than `_MAX_PAIRWISE_SIZE`.

    `permutation` (member_count,) sorts each set by value.
    """
    max_set_size = max_level = 0
    for set_index in range(len(counts)):
        if indptr[set_index + 1] > indptr[set_index]:
            max_set_size, max_level = (
                max(max_set_size, indptr[set_index + 1] - indptr[set_index]),
                max(max_level, levels[indptr[set_index + 1] - 1]),
            )
    i_values, rank_bounds = np.empty(max_set_size), np.empty(max_set_size, np.int64)
    j_values, ranks = np.empty(max_set_size), np.empty(max_set_size, np.int64)
    tree, depth_offsets = (
        np.empty(2 * max_level + _MAX_TREE_HEIGHT * SIMD_WIDTH),
        np.empty(_MAX_TREE_HEIGHT + 1, np.int64),
    )
    query_cursors, digits = np.empty(len(thresholds), np.int64), np.empty(SIMD_WIDTH)
    for digit in range(SIMD_WIDTH):
        digits[digit] = digit
    for set_index in range(len(counts)):
        start, stop = indptr[set_index], indptr[set_index + 1]
        if stop - start <= _MAX_PAIRWISE_SIZE:
            continue
        i_count = j_count = 0
        for p in range(stop - 1, start - 1, -1):
            prefetch_at(rows, permutation[max(p - 64, 0)])
            prefetch_at(levels, permutation[max(p - 64, 0)])
            prefetch_at(values, rows[permutation[max(p - 32, start)]])
            is_i, is_j, rank_bounds[i_count], ranks[j_count] = _decode_level(
                np.int64(levels[permutation[p]]), is_bipartite, orders_equal_levels
            )
            i_values[i_count] = j_values[j_count] = values[rows[permutation[p]]]
            i_count, j_count = i_count + is_i, j_count + is_j
        for threshold_index in range(len(thresholds)):
            counts[set_index, threshold_index] = (
                -i_count if orders_equal_levels and thresholds[threshold_index] > 0 else 0
            )  # cancels each row's pair with itself
        # Insert the j's by descending value. Each i queries the tree just before the first j that is too low for it.
        height = _initialize_tree(
            tree, depth_offsets, (levels[stop - 1] >> 1 if is_bipartite else levels[stop - 1]) + 1
        )
        for threshold_index in range(len(thresholds)):
            query_cursors[threshold_index] = 0
        for q in range(j_count + 1):
            for threshold_index in range(len(thresholds)):
                p, pair_count = query_cursors[threshold_index], 0.0
                while p < i_count and (q == j_count or not i_values[p] - j_values[q] < thresholds[threshold_index]):
                    for depth in range(height):
                        pair_count += tree[np.uint64(depth_offsets[depth] + (rank_bounds[p] >> _DIGIT_BITS * depth))]
                    p += 1
                query_cursors[threshold_index] = p
                counts[set_index, threshold_index] += np.int64(pair_count)
            prefetch_at(tree, ranks[min(q + 16, j_count - 1)])
            for depth in range(height if q < j_count else 0):
                rank = ranks[q] >> _DIGIT_BITS * depth
                node = depth_offsets[depth] + (rank & -SIMD_WIDTH)
                store(tree, node, load(tree, node) + select_gt(load(digits, 0), rank & SIMD_WIDTH - 1, 1, 0))
