"""Count each row's violated pairs and select the largest violations, without enumerating the pairs."""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import batched
from typing import NamedTuple

import numpy as np

from pohlang.numerics.segmented_sort import argsort_segments, compute_ranks, split_by_nnz
from pohlang.numerics.types import Floats, Ints
from pohlang.relations import size_limits
from pohlang.relations.leveled_sets import LeveledSets
from pohlang.runtime.jit import inline_kernel, kernel
from pohlang.runtime.parallel import get_thread_count, parallel_map

_LIMIT_HINT = "use a lower `limit`; the counts are exact at any limit"


class ViolatedPairs(NamedTuple):
    first: Ints
    second: Ints
    differences: Floats  # `values[first] - values[second]`; the lowest is the largest violation


@dataclass(frozen=True, eq=False)
class PairViolations:
    pair_count: int
    row_counts: Ints  # the number of violated pairs that contain each row
    largest: ViolatedPairs  # by ascending difference


def search_violations(
    cover: Iterable[LeveledSets], value_arrays: Sequence[Floats], threshold: float, limit: int
) -> PairViolations:
    """Find the pairs of `cover` with `values[i] - values[j] < threshold`, for each array of `value_arrays`.

    A pair may occur in `cover` once, and be violated in one array. Rows whose value is NaN are skipped. The time is
    O(m log m) for m members, plus O(`limit` log m) for each chunk.
    """
    is_known = ~np.isnan(value_arrays[0])
    ranked_arrays = [(values, compute_ranks(np.where(is_known, values, 0.0))) for values in value_arrays]
    pair_count, row_counts = 0, np.zeros(len(is_known), np.int64)
    largest = ViolatedPairs(np.empty(0, np.int32), np.empty(0, np.int32), np.empty(0))
    chunks = (chunk for sets in cover for chunk in _split_sets(sets.filter_members(is_known[sets.rows])))
    for chunk_batch in batched(chunks, get_thread_count(), strict=False):
        pair_count += sum(int(chunk.pair_counts.sum()) for chunk in chunk_batch)
        for values, ranks in ranked_arrays:
            cutoff = np.nextafter(largest.differences[-1], np.inf) if 0 < limit == len(largest.first) else threshold
            results = parallel_map(partial(_search_chunk, values, ranks, threshold, cutoff, limit), chunk_batch)
            for chunk, (member_counts, _) in zip(chunk_batch, results, strict=True):
                np.add.at(row_counts, chunk.rows, member_counts)
            largest = _merge_largest([largest, *(pairs for _, pairs in results)], limit)
    return PairViolations(pair_count, row_counts, largest)


def _split_sets(sets: LeveledSets) -> Iterator[LeveledSets]:
    for start, stop in split_by_nnz(sets.indptr):
        members = slice(sets.indptr[start], sets.indptr[stop])
        if members.start < members.stop:
            indptr = sets.indptr[start : stop + 1] - members.start
            yield LeveledSets(indptr, sets.rows[members], sets.levels[members], sets.weights[start:stop], sets.kind)


def _merge_largest(parts: Sequence[ViolatedPairs], limit: int) -> ViolatedPairs:
    listed_count = min(limit, sum(len(part.first) for part in parts))
    size_limits.check_pair_count(listed_count, size_limits.MAX_MATERIALIZED_PAIRS, None, _LIMIT_HINT)
    first, second, differences = map(np.concatenate, zip(*parts, strict=True))
    selected = np.lexsort((second, first, differences))[:limit]
    return ViolatedPairs(first[selected], second[selected], differences[selected])


def _search_chunk(
    values: Floats, ranks: Ints, threshold: float, cutoff: float, limit: int, sets: LeveledSets
) -> tuple[Ints, ViolatedPairs]:
    """Return each member's violation count, and the `limit` pairs with the lowest differences below `cutoff`."""
    member_values, member_counts = values[sets.rows], np.zeros(len(sets.rows), np.int64)
    flags = sets.kind == "sided", sets.kind == "mutual"
    permutation = argsort_segments(sets.indptr, ranks[sets.rows])
    _count_member_violations(sets.indptr, permutation, sets.levels, member_values, threshold, *flags, member_counts)
    listed_count = min(limit, int(member_counts.sum()) // 2)
    size_limits.check_pair_count(listed_count, size_limits.MAX_MATERIALIZED_PAIRS, None, _LIMIT_HINT)
    first, second = np.empty((2, listed_count), np.int64)
    count = len(first) and _select_lowest_pairs(sets.indptr, sets.levels, member_values, cutoff, *flags, first, second)
    first, second = first[:count], second[:count]
    return member_counts, ViolatedPairs(
        sets.rows[first], sets.rows[second], member_values[first] - member_values[second]
    )


@kernel
def _count_member_violations(
    indptr: Ints,
    permutation: Ints,
    levels: Ints,
    values: Floats,
    threshold: float,
    is_bipartite: bool,
    orders_equal_levels: bool,
    counts: Ints,
) -> None:
    """Add to `counts` (member_count,) each member's violated pairs. `permutation` sorts each set by `values`.

    One sweep counts the pairs in which a member is i, with a Fenwick tree over the levels of the j's that are too
    high for it. A mirrored sweep counts those in which it is j.
    """
    tree = np.empty(levels.max() + 2, np.int32)
    self_pair_count = int(orders_equal_levels and threshold > 0)
    for set_index in range(len(indptr) - 1):
        start, stop = indptr[set_index], indptr[set_index + 1]
        if stop - start < 2:
            continue
        level_count = levels[stop - 1] + 1
        for is_first in (1, 0):
            for node in range(level_count + 1):
                tree[node] = 0
            inserted_count, sign = 0, 2.0 * is_first - 1.0
            for offset in range(stop - start):
                member = permutation[stop - 1 - offset if is_first else start + offset]
                if is_bipartite and levels[member] & 1 != is_first:
                    continue
                while inserted_count < stop - start:
                    partner = permutation[stop - 1 - inserted_count if is_first else start + inserted_count]
                    if not sign * (values[member] - values[partner]) < threshold:
                        break
                    inserted_count += 1
                    if not is_bipartite or levels[partner] & 1 != is_first:
                        node = levels[partner] + 1 if is_first else level_count - levels[partner]
                        while node <= level_count:
                            tree[node] += 1
                            node += node & -node
                node = (levels[member] if is_first else level_count - 1 - levels[member]) + int(orders_equal_levels)
                count = -self_pair_count
                while node > 0:
                    count += tree[node]
                    node &= node - 1
                counts[member] += count


@inline_kernel
def _find_range_maximum(tree: Ints, values: Floats, start: int, stop: int) -> int:
    """Return the index of the highest of `values[start:stop]`. `tree` is a bottom-up segment tree of indices."""
    best, left, right = start, start + len(values), stop + len(values)
    while left < right:
        if left & 1 and values[tree[left]] > values[best]:
            best = tree[left]
        if right & 1 and values[tree[right - 1]] > values[best]:
            best = tree[right - 1]
        left, right = (left + 1) >> 1, right >> 1
    return best


@kernel
def _select_lowest_pairs(
    indptr: Ints,
    levels: Ints,
    values: Floats,
    cutoff: float,
    is_bipartite: bool,
    orders_equal_levels: bool,
    first: Ints,
    second: Ints,
) -> int:
    """Fill `first` and `second` with the member pairs of lowest difference below `cutoff`; return their number.

    The partners of a member are a range of its set. A heap holds such ranges, keyed by their lowest difference;
    removing a pair splits its range in two.
    """
    member_count = len(values)
    partner_values, tree = np.empty(member_count), np.empty(2 * member_count, np.int32)
    for member in range(member_count):
        partner_values[member] = -np.inf if is_bipartite and levels[member] & 1 else values[member]
        tree[member_count + member] = member
    for node in range(member_count - 1, 0, -1):
        left, right = tree[2 * node], tree[2 * node + 1]
        tree[node] = right if partner_values[right] > partner_values[left] else left
    heap = [(0.0, 0, 0, 0, 0) for _ in range(0)]  # difference, i, j, and the range that contains j
    for set_index in range(len(indptr) - 1):
        start, stop = indptr[set_index], indptr[set_index + 1]
        best = range_stop = start
        for member in range(start, stop):
            while range_stop < stop and levels[range_stop] < levels[member] + int(orders_equal_levels):
                best = range_stop if partner_values[range_stop] > partner_values[best] else best
                range_stop += 1
            difference = values[member] - partner_values[best]
            if range_stop > start and difference < cutoff and (not is_bipartite or levels[member] & 1):
                heap.append((difference, member, best, start, range_stop))
    heapq.heapify(heap)
    count = 0
    while len(heap) and count < len(first):
        _, member, partner, start, stop = heapq.heappop(heap)
        if member != partner:
            first[count], second[count] = member, partner
            count += 1
        for part_start, part_stop in ((start, partner), (partner + 1, stop)):
            if part_start < part_stop:
                best = _find_range_maximum(tree, partner_values, part_start, part_stop)
                difference = values[member] - partner_values[best]
                if difference < cutoff:
                    heapq.heappush(heap, (difference, member, best, part_start, part_stop))
    return count
