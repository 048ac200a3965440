"""The proximal operator of an order term on `SIMD_WIDTH` small blocks at a time.

Sorting ten numbers is dominated by branch mispredictions. Here the blocks form a structure-of-arrays tile, with
one vector per member. Ranks come from all-pairs comparison and isotonic regression from its min-max formula,
both without branches.
"""

import numpy as np

from pohlang.numerics.types import Floats, Ints
from pohlang.runtime.jit import inline_kernel, kernel, prefetch_at
from pohlang.runtime.simd import SIMD_WIDTH, load, maximum, minimum, select_gt, splat, store

MAX_SIMD_BLOCK_SIZE = 32
_TILE_LENGTH = (MAX_SIMD_BLOCK_SIZE + 1) * SIMD_WIDTH
_PREFETCH_DISTANCE = np.uint64(12 * SIMD_WIDTH)  # members; about one tile
_PADDING_KEY = 1e100  # pads shorter blocks; above every real key
_INTEGER_BIAS = 2.0**52  # adding this to an integer leaves it in the float's low mantissa bits


@inline_kernel
def _get_or_zero(array: Floats | None, entry: np.uint64) -> float:
    return 0.0 if array is None else array[entry]


@inline_kernel
def _compute_ranks(keys: Floats, tile_levels: Floats, ranks: Floats, end: int, within_levels: bool) -> None:
    """Overwrite the tile `ranks` with the sorted positions of `keys`, per level if `within_levels`."""
    for upper in range(0, end, SIMD_WIDTH):
        key, rank = load(keys, upper), splat(upper // SIMD_WIDTH)
        for lower in range(0, upper, SIMD_WIDTH):
            is_inversion = select_gt(load(keys, lower), key, 1, 0)
            if within_levels:
                is_inversion = select_gt(load(tile_levels, upper), load(tile_levels, lower), 0, is_inversion)
            store(ranks, lower, load(ranks, lower) + is_inversion)
            rank -= is_inversion
        store(ranks, upper, rank)


@inline_kernel
def _compute_isotonic_regression(
    sorted_keys: Floats, prefix_sums: Floats, reciprocals: Floats, max_block_size: int
) -> None:
    """Overwrite `sorted_keys[k]` with max over i ≤ k of min over j ≥ k of mean(sorted_keys[i..j]).

    `prefix_sums` is a work array, and `reciprocals[n]` is 1 / (n + 1).
    """
    total = splat(0)
    store(prefix_sums, 0, total)
    for vector_offset in range(0, max_block_size * SIMD_WIDTH, SIMD_WIDTH):
        total += load(sorted_keys, vector_offset)
        store(prefix_sums, vector_offset + SIMD_WIDTH, total)
        store(sorted_keys, vector_offset, -np.inf)
    for first in range(max_block_size):
        prefix_sum, min_mean = load(prefix_sums, first * SIMD_WIDTH), splat(np.inf)
        for last in range(max_block_size - 1, first - 1, -1):
            min_mean = minimum(
                min_mean,
                (load(prefix_sums, (last + 1) * SIMD_WIDTH) - prefix_sum) * reciprocals[np.uint64(last - first)],
            )
            store(sorted_keys, last * SIMD_WIDTH, maximum(min_mean, load(sorted_keys, last * SIMD_WIDTH)))


@kernel
def update_small_block_z(
    block_indices: Ints,
    indptr: Ints,
    rows: Ints,
    levels: Ints,
    shifts: Floats | None,
    level_offsets: Floats | None,
    prox_steps: Floats,
    rho_scales: Floats,
    prox_step_factor: float,
    relaxation: float,
    values: Floats,
    prox_input: Floats,
    z: Floats,
    x_update_rhs: Floats,
) -> float:
    """Like `order_prox.update_block_z`, for blocks without `orders_equal_levels`.

    `block_indices` should be grouped by block size. Passing None for `shifts` or `level_offsets` compiles a
    specialization without them.
    """
    buffer = np.zeros(8 * _TILE_LENGTH)
    tiles = buffer[-(buffer.ctypes.data // 8) % 8 :][: 7 * _TILE_LENGTH].reshape(
        7, _TILE_LENGTH
    )  # aligned to a cache line
    keys, tile_inputs, ranks, tile_levels, tile_offsets = tiles[0], tiles[1], tiles[2], tiles[3], tiles[4]
    sorted_keys, lane_parameters = tiles[5], tiles[6]
    slots, reciprocals, biased_lanes = (
        ranks.view(np.uint64),
        1 / np.arange(1, MAX_SIMD_BLOCK_SIZE + 1),
        np.arange(SIMD_WIDTH) + _INTEGER_BIAS,
    )
    is_soft, squared_residual, width, last_entry = (
        prox_step_factor < np.inf,
        splat(0),
        np.uint64(SIMD_WIDTH),
        np.uint64(len(rows) - 1),
    )
    for offset in range(0, len(block_indices), SIMD_WIDTH):
        block_count, max_block_size, has_equal_levels = (
            np.uint64(min(SIMD_WIDTH, len(block_indices) - offset)),
            0,
            False,
        )
        for lane in range(block_count):
            block = np.uint64(block_indices[np.uint64(offset) + lane])
            max_block_size = max(max_block_size, indptr[block + np.uint64(1)] - indptr[block])
        end = max_block_size * SIMD_WIDTH
        for lane in range(width):
            block = np.uint64(block_indices[np.uint64(min(offset + int(np.int64(lane)), len(block_indices) - 1))])
            start, stop = np.uint64(indptr[block]), np.uint64(indptr[block + np.uint64(1)])
            total, slot = 0.0, np.uint64(lane)
            has_equal_levels |= levels[stop - np.uint64(1)] < np.int64(stop - start) - 1
            for entry in range(start, stop):
                prefetch_at(x_update_rhs, np.uint32(rows[entry]))
                value = values[np.uint32(rows[entry])]
                total += value
                keys[slot], tile_inputs[slot] = value - z[entry] - _get_or_zero(shifts, entry), prox_input[entry]
                if level_offsets is not None:
                    tile_offsets[slot] = level_offsets[entry]
                slot += width
            center = total / (stop - start)
            while slot < np.uint64(end):
                keys[slot], tile_inputs[slot] = center, _PADDING_KEY
                slot += width
            lane_parameters[lane], lane_parameters[width + lane] = center, rho_scales[block] * (lane < block_count)
            lane_parameters[width + width + lane] = prox_steps[block] * prox_step_factor if is_soft else 0.0

        centers, weights, prox_step = (
            load(lane_parameters, 0),
            load(lane_parameters, SIMD_WIDTH),
            load(lane_parameters, 2 * SIMD_WIDTH),
        )
        for vector_offset in range(0, end, SIMD_WIDTH):
            residual = load(keys, vector_offset) - centers
            squared_residual += residual * residual * weights
            store(tile_inputs, vector_offset, load(tile_inputs, vector_offset) + residual * relaxation)
            store(ranks, vector_offset, vector_offset // SIMD_WIDTH)
        if has_equal_levels:
            for lane in range(block_count):
                block = block_indices[np.uint64(offset) + lane]
                for member in range(max_block_size):
                    tile_levels[member * SIMD_WIDTH + np.int64(lane)] = levels[
                        min(indptr[block] + member, indptr[block + 1] - 1)
                    ]
            _compute_ranks(tile_inputs, tile_levels, ranks, end, True)
        for vector_offset in range(0, end, SIMD_WIDTH):
            store(
                keys,
                vector_offset,
                load(tile_inputs, vector_offset)
                + prox_step * (load(ranks, vector_offset) + load(tile_offsets, vector_offset)),
            )
        if is_soft:
            _compute_ranks(keys, tile_levels, ranks, end, False)
        for vector_offset in range(0, end, SIMD_WIDTH):
            rank = load(ranks, vector_offset)
            store(keys, vector_offset, load(keys, vector_offset) - prox_step * rank)
            store(ranks, vector_offset, rank * SIMD_WIDTH + load(biased_lanes, 0))
        for tile_position in range(np.uint64(end)):
            sorted_keys[np.uint32(slots[tile_position])] = keys[tile_position]
        _compute_isotonic_regression(sorted_keys, keys, reciprocals, max_block_size)

        for lane in range(block_count):
            block, weight, slot = (
                np.uint64(block_indices[np.uint64(offset) + lane]),
                lane_parameters[width + lane],
                np.uint64(lane),
            )
            for entry in range(np.uint64(indptr[block]), np.uint64(indptr[block + np.uint64(1)])):
                member_z, member_input = sorted_keys[np.uint32(slots[slot])], tile_inputs[slot]
                x_update_rhs[np.uint32(rows[entry])] += weight * (
                    2 * member_z - member_input + _get_or_zero(shifts, entry)
                )
                z[entry], prox_input[entry] = member_z, member_input
                prefetch_at(values, np.uint32(rows[min(entry + _PREFETCH_DISTANCE, last_entry)]))
                slot += width
    store(lane_parameters, 0, squared_residual)
    total = 0.0
    for lane in range(width):
        total += lane_parameters[lane]
    return total
