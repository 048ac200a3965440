"""Kernels that build a k-d tree and traverse it with `SIMD_WIDTH` adjacent queries at a time.

`columns` (feature_count, point_count + LEAF_SIZE) holds the padded points. Node 0 is the root. A row of
`node_table` (node_count, 4) is the node's start, its stop, its first child (0 for a leaf) and its split axis.
`bounding_boxes` (node_count, feature_count, 2) has the minimum and maximum coordinates of each node.
"""

from typing import Any

import numpy as np

from pohlang.numerics.types import Floats, Ints
from pohlang.runtime.jit import inline_kernel, kernel
from pohlang.runtime.simd import (
    SIMD_WIDTH,
    count_trailing_zeros,
    load,
    maximum,
    minimum,
    movemask_gt,
    select_gt,
    splat,
    store,
)

LEAF_SIZE = 2 * SIMD_WIDTH


@inline_kernel
def _compute_min_max(coordinates: Floats, begin: int, end: int, buffer: Floats) -> tuple[float, float]:
    if end - begin >= SIMD_WIDTH:
        lows = highs = load(coordinates, end - SIMD_WIDTH)
        for start in range(begin, end - SIMD_WIDTH, SIMD_WIDTH):
            lows, highs = minimum(lows, load(coordinates, start)), maximum(highs, load(coordinates, start))
        store(buffer, 0, lows)
        store(buffer, SIMD_WIDTH, highs)
        coordinates, begin, end = buffer, 0, 2 * SIMD_WIDTH
    low = high = coordinates[begin]
    for position in range(np.uint64(begin), np.uint64(end)):
        low, high = min(low, coordinates[position]), max(high, coordinates[position])
    return low, high


@inline_kernel
def _partition_points(
    columns: Floats, permutation: Ints, begin: int, end: int, axis: int, split_value: float, misplaced: Ints
) -> int:
    """Partition `columns` and `permutation` in place; return the index of the first point above `split_value`."""
    coordinates, middle = columns[axis], begin
    for position in range(np.uint64(begin), np.uint64(end)):
        middle += coordinates[position] <= split_value
    left_count = np.uint64(0)
    for position in range(np.uint64(begin), np.uint64(middle)):
        misplaced[left_count] = position
        left_count += np.uint64(coordinates[position] > split_value)
    cursor = left_count
    for position in range(np.uint64(middle), np.uint64(end)):
        misplaced[cursor] = position
        cursor += np.uint64(coordinates[position] <= split_value)
    for pair in range(left_count):
        left, right = np.uint32(misplaced[pair]), np.uint32(misplaced[left_count + pair])
        permutation[left], permutation[right] = permutation[right], permutation[left]
        for dimension in range(len(columns)):
            columns[dimension, left], columns[dimension, right] = columns[dimension, right], columns[dimension, left]
    return middle


@kernel
def build_kd_tree(columns: Floats, permutation: Ints, node_table: Ints, bounding_boxes: Floats) -> int:
    """Split each box at the midpoint of its longest side, overwriting all four arrays.

    Return the node count, or 0 if `node_table` is too small.
    """
    misplaced, stack, buffer = (
        np.empty(len(permutation) + 1, np.int32),
        np.empty(len(node_table), np.int32),
        np.empty(2 * SIMD_WIDTH),
    )
    node_table[0, 0], node_table[0, 1], stack[0], node_count, stack_size = 0, len(permutation), 0, 1, 1
    while stack_size:
        stack_size -= 1
        node = stack[stack_size]
        begin, end, axis, max_extent = np.int64(node_table[node, 0]), np.int64(node_table[node, 1]), 0, 0.0
        for dimension in range(len(columns)):
            low, high = _compute_min_max(columns[dimension], begin, end, buffer)
            bounding_boxes[node, dimension, 0], bounding_boxes[node, dimension, 1] = low, high
            if high - low > max_extent:
                axis, max_extent = dimension, high - low
        node_table[node, 2], node_table[node, 3] = node_count * (end - begin > LEAF_SIZE), axis
        if end - begin <= LEAF_SIZE:
            continue
        if node_count + 2 > len(node_table):
            return 0
        middle = _partition_points(
            columns, permutation, begin, end, axis, bounding_boxes[node, axis, 0] + max_extent / 2, misplaced
        )
        if middle == end:  # the points are equal up to rounding
            middle = (begin + end) // 2
        (
            node_table[node_count, 0],
            node_table[node_count, 1],
            node_table[node_count + 1, 0],
            node_table[node_count + 1, 1],
        ) = begin, middle, middle, end
        stack[stack_size], stack[stack_size + 1] = node_count + 1, node_count
        node_count, stack_size = node_count + 2, stack_size + 2
    return node_count


@inline_kernel
def _load_query_batch(
    queries: Floats, squared_radii: Floats, offset: int, query_batch: Floats, lane_bounds: Floats
) -> None:
    """Fill `query_batch` and `lane_bounds` from query `offset` on. Unused lanes get the bound 0."""
    for lane in range(SIMD_WIDTH):
        query = min(offset + lane, len(queries) - 1)
        lane_bounds[lane] = squared_radii[query] if query == offset + lane else 0.0
        for dimension in range(queries.shape[1]):
            query_batch[dimension * SIMD_WIDTH + lane] = queries[query, dimension]


@inline_kernel
def _find_next_leaf(
    node_table: Ints, bounding_boxes: Floats, query_batch: Floats, lane_bounds: Floats, stack: Ints, stack_size: int
) -> tuple[int, Any, Any, int]:
    """Pop `stack` until a leaf is within some lane's bound; return (stack_size, start, stop, lane_mask)."""
    while stack_size:
        stack_size -= 1
        node, lower_bounds = np.uint32(stack[np.uint64(stack_size)]), splat(0)
        for dimension in range(bounding_boxes.shape[1]):
            query_coordinate = load(query_batch, dimension * SIMD_WIDTH)
            differences = query_coordinate - minimum(
                maximum(query_coordinate, bounding_boxes[node, dimension, 0]), bounding_boxes[node, dimension, 1]
            )
            lower_bounds += differences * differences
        lane_mask, child, axis = (
            movemask_gt(load(lane_bounds, 0), lower_bounds),
            node_table[node, 2],
            np.uint32(node_table[node, 3]),
        )
        if lane_mask and not child:
            return stack_size, np.int64(node_table[node, 0]), np.int64(node_table[node, 1]), lane_mask
        if lane_mask:
            left_is_nearer = (
                2 * query_batch[np.uint64(axis * SIMD_WIDTH + count_trailing_zeros(lane_mask))]
                <= bounding_boxes[node, axis, 0] + bounding_boxes[node, axis, 1]
            )
            # nearer one last
            stack[np.uint64(stack_size)], stack[np.uint64(stack_size + 1)] = (
                child + left_is_nearer,
                child + 1 - left_is_nearer,
            )
            stack_size += 2
    return 0, 0, 0, 0


@inline_kernel
def _find_points_within_bound(
    columns: Floats, begin: int, end: int, query_batch: Floats, lane_bounds: Floats, lane: int
) -> int:
    """Return a bit mask of the leaf's points that lie within the bound of the query in `lane`."""
    first_half = second_half = splat(0)
    for dimension in range(len(columns)):
        query_coordinate, start = (
            query_batch[np.uint64(dimension * SIMD_WIDTH + lane)],
            dimension * columns.shape[1] + begin,
        )
        differences = load(columns, start) - query_coordinate
        first_half += differences * differences
        differences = load(columns, start + SIMD_WIDTH) - query_coordinate
        second_half += differences * differences
    bound = lane_bounds[np.uint64(lane)]
    return (movemask_gt(bound, first_half) | movemask_gt(bound, second_half) << SIMD_WIDTH) & ((1 << end - begin) - 1)


@inline_kernel
def _insert_candidate(
    columns: Floats, point: int, query_batch: Floats, best_distances: Floats, best_indices: Floats
) -> None:
    """Insert `point` into each lane's sorted `best_distances` and `best_indices`, dropping the last entry."""
    squared_distance: Any = splat(0)
    index: Any = splat(point)
    for position in range(len(columns)):
        differences = load(query_batch, position * SIMD_WIDTH) - columns[position, np.uint64(point)]
        squared_distance += differences * differences
    for position in range(0, len(best_distances), SIMD_WIDTH):
        previous_distance, previous_index = load(best_distances, position), load(best_indices, position)
        store(best_distances, position, minimum(previous_distance, squared_distance))
        store(
            best_indices, position, select_gt(previous_distance, squared_distance, index, previous_index) + 0.0
        )  # avoids a masked store
        squared_distance, index = (
            maximum(previous_distance, squared_distance),
            select_gt(previous_distance, squared_distance, previous_index, index),
        )


@kernel
def search_nearest(
    columns: Floats,
    node_table: Ints,
    bounding_boxes: Floats,
    queries: Floats,
    squared_radii: Floats,
    distances: Floats,
    neighbors: Ints,
) -> None:
    """Overwrite `distances` and `neighbors` (query_count, neighbor_count) with each query's nearest points.

    Only squared distances below `squared_radii` qualify; the remaining entries get infinite distances.
    """
    neighbor_count, missing_index = neighbors.shape[1], node_table[0, 1]
    stack, query_batch = np.empty(len(node_table) + 1, np.int32), np.empty(len(columns) * SIMD_WIDTH)
    best_distances, best_indices = np.empty(neighbor_count * SIMD_WIDTH), np.empty(neighbor_count * SIMD_WIDTH)
    lane_bounds = best_distances[-SIMD_WIDTH:]
    for offset in range(0, len(queries), SIMD_WIDTH):
        _load_query_batch(queries, squared_radii, offset, query_batch, lane_bounds)
        for vector_offset in range(0, len(best_distances), SIMD_WIDTH):
            store(best_distances, vector_offset, load(lane_bounds, 0))
            store(best_indices, vector_offset, missing_index)
        stack[0], stack_size = 0, 1
        while stack_size:
            stack_size, begin, end, lane_mask = _find_next_leaf(
                node_table, bounding_boxes, query_batch, lane_bounds, stack, stack_size
            )
            point_mask = 0
            while lane_mask:
                point_mask |= _find_points_within_bound(
                    columns, begin, end, query_batch, lane_bounds, count_trailing_zeros(lane_mask)
                )
                lane_mask &= lane_mask - 1
            while point_mask:
                _insert_candidate(
                    columns, begin + count_trailing_zeros(point_mask), query_batch, best_distances, best_indices
                )
                point_mask &= point_mask - 1
        for query in range(offset, min(offset + SIMD_WIDTH, len(queries))):
            for rank in range(neighbor_count):
                slot = np.uint64(rank * SIMD_WIDTH + query - offset)
                neighbors[query, rank] = best_indices[slot]
                distances[query, rank] = np.sqrt(best_distances[slot]) if best_indices[slot] < missing_index else np.inf


@kernel
def search_radius(
    columns: Floats, node_table: Ints, bounding_boxes: Floats, queries: Floats, squared_radii: Floats, pairs: Ints
) -> int:
    """Count the (query, point) pairs with squared distance below `squared_radii`; write those that fit `pairs`."""
    stack, query_batch, lane_bounds = (
        np.empty(len(node_table) + 1, np.int32),
        np.empty(len(columns) * SIMD_WIDTH),
        np.empty(SIMD_WIDTH),
    )
    pair_count = 0
    for offset in range(0, len(queries), SIMD_WIDTH):
        _load_query_batch(queries, squared_radii, offset, query_batch, lane_bounds)
        stack[0], stack_size = 0, 1
        while stack_size:
            stack_size, begin, end, lane_mask = _find_next_leaf(
                node_table, bounding_boxes, query_batch, lane_bounds, stack, stack_size
            )
            while lane_mask:
                point_mask = _find_points_within_bound(
                    columns, begin, end, query_batch, lane_bounds, count_trailing_zeros(lane_mask)
                )
                while point_mask:
                    if pair_count < len(pairs):
                        pairs[pair_count, 0], pairs[pair_count, 1] = (
                            offset + count_trailing_zeros(lane_mask),
                            begin + count_trailing_zeros(point_mask),
                        )
                    pair_count, point_mask = pair_count + 1, point_mask & point_mask - 1
                lane_mask &= lane_mask - 1
    return pair_count
