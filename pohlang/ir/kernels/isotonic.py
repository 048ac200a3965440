"""Sorting and isotonic regression of one block's keys, for use inside kernels.

The code avoids branches on keys, because half of them would be mispredicted.
"""

from typing import Any

import numpy as np

from pohlang.numerics.types import Floats, Ints
from pohlang.runtime.jit import inline_kernel, kernel
from pohlang.runtime.simd import SIMD_WIDTH, load, select_gt, splat, store, store_int32

# keys, permutation, a buffer for each of those, bucket counts, and a stack of ranges
type SortWorkspace = tuple[Floats, Ints, Floats, Ints, Ints, Ints]

_SEQUENTIAL_POOL_THRESHOLD = 24  # up to this many pools, the stack algorithm is as fast
_MAX_DISPLACEMENT = 12  # of a key from its sorted position after the bucket sort
_BOOL_TO_FLOAT = np.array([0.0, 1.0])  # multiplying by a bool would compile to a branch
_MAX_CACHED_KEYS = 1 << 16  # longer ranges use fewer buckets, so that the counts stay in the cache


def allocate_sort_workspace(capacity: int) -> Any:
    float_buffers, int_buffers = (
        np.empty((2, capacity + 2 * _MAX_DISPLACEMENT + SIMD_WIDTH)),
        np.empty((4, capacity + SIMD_WIDTH), np.int32),
    )
    return float_buffers[0, :capacity], int_buffers[0], float_buffers[1], int_buffers[1], int_buffers[2], int_buffers[3]


@kernel
def sort_keys(workspace: SortWorkspace, start: int, stop: int) -> None:
    """Stably sort `keys[start:stop]` of `workspace` in place, together with `permutation`."""
    if stop - start > _MAX_DISPLACEMENT + 1:
        _bucket_sort(workspace, start, stop)
    if stop - start > 1:
        _local_rank_sort(workspace, start, stop)


@inline_kernel
def _local_rank_sort(workspace: SortWorkspace, start: int, stop: int) -> None:
    """Sort keys that are within `_MAX_DISPLACEMENT` of their sorted positions, by counting inversions."""
    keys, permutation, key_buffer, index_buffer, displacements, _ = workspace
    length, window = stop - start, min(_MAX_DISPLACEMENT, stop - start - 1)
    store(key_buffer, 0, -np.inf)
    for member in range(np.uint64(length)):
        key_buffer[np.uint64(_MAX_DISPLACEMENT) + member] = keys[np.uint64(start) + member]
        index_buffer[member] = permutation[np.uint64(start) + member]
    store(key_buffer, _MAX_DISPLACEMENT + length, np.inf)
    for vector_offset in range(_MAX_DISPLACEMENT, _MAX_DISPLACEMENT + length, SIMD_WIDTH):
        key, displacement = load(key_buffer, vector_offset), splat(0)
        for distance in range(1, window + 1):
            displacement += select_gt(key, load(key_buffer, vector_offset + distance), 1, 0)
            displacement -= select_gt(load(key_buffer, vector_offset - distance), key, 1, 0)
        store_int32(displacements, vector_offset - _MAX_DISPLACEMENT, displacement)
    for member in range(np.uint64(length)):
        destination = np.uint64(start + np.int64(member) + displacements[member])
        keys[destination], permutation[destination] = (
            key_buffer[np.uint64(_MAX_DISPLACEMENT) + member],
            index_buffer[member],
        )


@inline_kernel
def _bucket_sort(workspace: SortWorkspace, start: int, stop: int) -> None:
    """Bucket-sort recursively until every key is within `_MAX_DISPLACEMENT` of its sorted position."""
    keys, permutation, key_buffer, index_buffer, counts, stack = workspace
    stack[0], stack[1], depth = start, stop, 2
    while depth:
        depth -= 2
        begin, end = np.uint64(stack[depth]), np.uint64(stack[depth + 1])
        min_key = max_key = keys[begin]
        for position in range(begin, end):
            min_key, max_key = min(min_key, keys[position]), max(max_key, keys[position])
        length = np.int64(end - begin)
        bucket_count = length if length <= _MAX_CACHED_KEYS else 1024
        scale = (bucket_count - 0.5) / (max_key - min_key)
        if not 0 < scale < np.inf:  # the keys are equal, differ by less than 1e-300, or are not all finite
            for position in range(begin, end):
                keys[position] = min_key + (max_key - max_key)
            continue
        for bucket in range(bucket_count):
            counts[bucket] = 0
        for position in range(begin, end):
            key_buffer[position], index_buffer[position] = keys[position], permutation[position]
            counts[_get_bucket_index(keys[position], min_key, scale)] += 1
        bucket_start = np.int64(begin)
        for bucket in range(bucket_count):
            count = counts[bucket]
            counts[bucket] = bucket_start
            if count > _MAX_DISPLACEMENT + 1:
                stack[depth], stack[depth + 1] = bucket_start, bucket_start + count
                depth += 2
            bucket_start += count
        for position in range(begin, end):
            target_bucket = _get_bucket_index(key_buffer[position], min_key, scale)
            slot = np.uint32(counts[target_bucket])
            counts[target_bucket] += 1
            keys[slot], permutation[slot] = key_buffer[position], index_buffer[position]


@kernel
def _get_bucket_index(key: float, low: float, scale: float) -> Any:
    position = (key - low) * scale
    return np.uint32(position if position > 0 else 0.0)  # so that a NaN cannot index outside the counts


@kernel
def merge_sorted_runs(workspace: SortWorkspace, middle: int, length: int) -> None:
    """Merge the sorted runs `keys[:middle]` and `keys[middle:length]` in place, together with `permutation`."""
    keys, permutation, key_buffer, index_buffer, _, _ = workspace
    one, left_end, end = np.uint64(1), np.uint64(middle), np.uint64(length)
    for member in range(left_end):
        key_buffer[member], index_buffer[member] = keys[member], permutation[member]
    left, right, position = np.uint64(0), left_end, np.uint64(0)
    while left < left_end and right < end:
        take_right = keys[right] < key_buffer[left]
        left_key, left_index, right_key, right_index = (
            key_buffer[left],
            index_buffer[left],
            keys[right],
            permutation[right],
        )
        keys[position], permutation[position] = (
            min(left_key, right_key),
            left_index + (right_index - left_index) * take_right,
        )
        left, right, position = left + one - np.uint64(take_right), right + np.uint64(take_right), position + one
    for remaining in range(left, left_end):
        keys[position], permutation[position] = key_buffer[remaining], index_buffer[remaining]
        position += one


@inline_kernel
def _pool_decreasing_runs(sums: Floats, sizes: Ints, pool_count: int) -> int:
    """Pool each non-increasing run in `sums` and `sizes` in place, and return the new pool count."""
    slot = np.uint64(0)
    total = previous_sum = sums[0]
    size = previous_size = np.int64(sizes[0])
    for pool in range(np.uint64(1), np.uint64(pool_count)):
        pool_sum, pool_size = sums[pool], np.int64(sizes[pool])
        is_violation = previous_sum * pool_size >= pool_sum * previous_size
        slot += np.uint64(not is_violation)
        total, size = pool_sum + total * _BOOL_TO_FLOAT[np.uint64(is_violation)], pool_size + size * is_violation
        sums[slot], sizes[slot], previous_sum, previous_size = total, size, pool_sum, pool_size
    return int(np.int64(slot)) + 1


@kernel
def pool_adjacent_violators(workspace: SortWorkspace, start: int, stop: int) -> None:
    """Overwrite `keys[start:stop]` of `workspace` with their isotonic regression."""
    keys, _, sums, sizes, is_pool_start, _ = workspace
    begin, length = np.uint64(start), np.uint64(stop - start)
    for member in range(length):
        sums[member], sizes[member], is_pool_start[member] = keys[begin + member], 1, 0
    pool_count, previous_count = stop - start, 2 * (stop - start)
    while pool_count > _SEQUENTIAL_POOL_THRESHOLD and 8 * pool_count < 7 * previous_count:
        pool_count, previous_count = _pool_decreasing_runs(sums, sizes, pool_count), pool_count
    stack_size = 0
    for pool in range(np.uint64(pool_count)):
        total, size = sums[pool], np.int64(sizes[pool])
        while stack_size and sums[np.uint64(stack_size - 1)] * size > total * sizes[np.uint64(stack_size - 1)]:
            stack_size -= 1
            total += sums[np.uint64(stack_size)]
            size += sizes[np.uint64(stack_size)]
        sums[np.uint64(stack_size)], sizes[np.uint64(stack_size)] = total, size
        stack_size += 1
    position = slot = np.uint64(0)
    for pool in range(stack_size):
        sums[pool] /= sizes[pool]
        position += np.uint64(sizes[pool])
        is_pool_start[position] = 1
    for member in range(length):
        slot += np.uint64(is_pool_start[member])
        keys[begin + member] = sums[slot]
