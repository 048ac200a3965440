"""Kernels on blocks of any size, each with about the cost of sorting the blocks.

`indptr`, `rows`, `levels` and `orders_equal_levels` are as in `Blocks`. `shifts` and `level_offsets` have one
entry per member, or are empty if absent. docs/mathematics.md derives the proximal operator.
"""

import numpy as np

from pohlang.ir.kernels.isotonic import SortWorkspace, merge_sorted_runs, pool_adjacent_violators, sort_keys
from pohlang.numerics.types import Floats, Ints
from pohlang.runtime.jit import inline_kernel, kernel, prefetch_indirect
from pohlang.runtime.simd import SIMD_WIDTH, load, select_gt, splat, store

_MAX_SCALAR_PAIRWISE_SIZE = 24  # up to this block size, scalar all-pairs loops beat sorting
_MAX_SIMD_PAIRWISE_SIZE = 8 * SIMD_WIDTH  # up to this block size, SIMD all-pairs loops beat sorting


@kernel
def _find_level_end(levels: Ints, block_start: int, level_start: int, block_size: int) -> int:
    level_end = level_start + 1
    while level_end < block_size and levels[block_start + level_end] == levels[block_start + level_start]:
        level_end += 1
    return level_end


@kernel
def gather_shifted_values(keys: Floats, rows: Ints, shifts: Floats, values: Floats, start: int, count: int) -> float:
    """Overwrite `keys[:count]` with `values[rows] - shifts` from entry `start`; return the unshifted sum."""
    total = 0.0
    for member in range(count):
        entry = np.uint64(start + member)
        prefetch_indirect(values, rows, entry)
        value = values[np.uint32(rows[entry])]
        keys[member] = value - (shifts[entry] if len(shifts) else 0.0)
        total += value
    return total


@kernel
def update_block_z(
    block_indices: Ints,
    indptr: Ints,
    rows: Ints,
    levels: Ints,
    shifts: Floats,
    level_offsets: Floats,
    orders_equal_levels: bool,
    prox_steps: Floats,
    rho_scales: Floats,
    prox_step_factor: float,
    relaxation: float,
    values: Floats,
    prox_input: Floats,
    z: Floats,
    x_update_rhs: Floats,
    workspace: SortWorkspace,
) -> float:
    """Run the ADMM z-update and dual update on `block_indices`; return the squared primal residual.

    `prox_steps` and `rho_scales` have one entry per block; an infinite step projects onto the hard order.
    `prox_input` (z + u) and `z` have one entry per member and are overwritten. `values` is x, and the weighted
    z - u is added to `x_update_rhs`; both have one entry per row.
    """
    keys, permutation = workspace[0], workspace[1]
    squared_residual = 0.0
    for block in block_indices:
        block_start, block_size, prox_step = (
            indptr[block],
            indptr[block + 1] - indptr[block],
            prox_steps[block] * prox_step_factor,
        )
        center, block_residual = (
            gather_shifted_values(keys, rows, shifts, values, block_start, block_size) / block_size,
            0.0,
        )
        for member in range(block_size):
            entry = np.uint64(block_start + member)
            residual = keys[member] - center - z[entry]
            block_residual += residual * residual
            keys[member] = prox_input[entry] = prox_input[entry] + relaxation * residual
            permutation[member] = member
        squared_residual += rho_scales[block] * block_residual
        max_level = levels[block_start + block_size - 1]
        level_start = 0 if max_level < block_size - 1 else block_size
        while level_start < block_size:
            level_end = _find_level_end(levels, block_start, level_start, block_size)
            if orders_equal_levels and prox_step == np.inf:
                total = 0.0
                for member in range(level_start, level_end):
                    total += keys[member]
                for member in range(level_start, level_end):
                    keys[member] = total / (level_end - level_start)
            elif level_end - level_start > 1:
                sort_keys(workspace, level_start, level_end)
                if orders_equal_levels:
                    for member in range(level_start, level_end):
                        keys[member] -= prox_step * (2 * member - level_start - level_end + 1)
                    pool_adjacent_violators(workspace, level_start, level_end)
            level_start = level_end
        if max_level > 0:
            if prox_step < np.inf:
                for member in range(block_size):
                    keys[member] += prox_step * member
                for member in range(block_size if len(level_offsets) else 0):
                    keys[member] += prox_step * level_offsets[np.uint64(block_start + permutation[member])]
                if max_level == 1:
                    merge_sorted_runs(workspace, _find_level_end(levels, block_start, 0, block_size), block_size)
                else:
                    sort_keys(workspace, 0, block_size)
                for member in range(block_size):
                    keys[member] -= prox_step * member
            pool_adjacent_violators(workspace, 0, block_size)
        for member in range(block_size):
            z[np.uint64(block_start + permutation[member])] = keys[member]
        for member in range(block_size):
            entry = np.uint64(block_start + member)
            prefetch_indirect(x_update_rhs, rows, entry)
            shift = shifts[entry] if len(shifts) else 0.0
            x_update_rhs[np.uint32(rows[entry])] += rho_scales[block] * (2 * z[entry] - prox_input[entry] + shift)
    return squared_residual


@inline_kernel
def _count_violated_pairs(
    keys: Floats, levels: Floats, member_subgradient: Floats, block_size: int, orders_equal_levels: bool
) -> None:
    """Overwrite `member_subgradient` with the signed counts of violated pairs.

    A pair counts +1 for the member that is too high and -1 for the one that is too low.
    """
    for vector_offset in range(0, block_size, SIMD_WIDTH):
        key, level, count = load(keys, vector_offset), load(levels, vector_offset), splat(0)
        min_level, max_level = (
            levels[vector_offset] - orders_equal_levels,
            levels[min(vector_offset + SIMD_WIDTH, block_size) - 1] + orders_equal_levels,
        )
        partner = block_size - 1
        while partner >= 0 and levels[partner] > min_level:
            count += select_gt(levels[partner] + orders_equal_levels, level, select_gt(key, keys[partner], 1, 0), 0)
            partner -= 1
        partner = 0
        while partner < block_size and levels[partner] < max_level:
            count -= select_gt(level, levels[partner] - orders_equal_levels, select_gt(keys[partner], key, 1, 0), 0)
            partner += 1
        store(member_subgradient, vector_offset, count)


@kernel
def compute_hinge_cost(
    indptr: Ints,
    rows: Ints,
    levels: Ints,
    shifts: Floats,
    orders_equal_levels: bool,
    weights: Floats,
    values: Floats,
    subgradient: Floats,
    workspace: SortWorkspace,
    first_block: int,
    end_block: int,
) -> float:
    """Return the weighted hinge cost of blocks `first_block:end_block` at `values` (row_count,).

    The subgradient is added to `subgradient` (row_count,), unless that is empty. A member's entry is its rank by
    value minus its rank by level, which also holds for equal values because the sort is stable.
    """
    keys, permutation = workspace[0], workspace[1]
    level_sorted_keys, member_subgradient, small_buffers, total = (
        np.empty(len(keys)),
        np.empty(len(keys)),
        np.zeros((3, _MAX_SIMD_PAIRWISE_SIZE)),
        0.0,
    )
    small_keys, small_levels, small_subgradient = small_buffers[0], small_buffers[1], small_buffers[2]
    for block in range(first_block, end_block):
        block_start, block_size, weight, cost = indptr[block], indptr[block + 1] - indptr[block], weights[block], 0.0
        if weight == 0:
            continue
        if block_size <= _MAX_SIMD_PAIRWISE_SIZE:
            gather_shifted_values(small_keys, rows, shifts, values, block_start, block_size)
            for member in range(np.uint64(block_size)):
                small_levels[member] = levels[np.uint64(block_start) + member]
            _count_violated_pairs(small_keys, small_levels, small_subgradient, block_size, orders_equal_levels)
            for member in range(np.uint64(block_size)):
                cost += small_subgradient[member] * (small_keys[member] - small_keys[0])
            for member in range(np.uint64(block_size if len(subgradient) else 0)):
                prefetch_indirect(subgradient, rows, np.uint64(block_start) + member)
                subgradient[np.uint32(rows[np.uint64(block_start) + member])] += weight * small_subgradient[member]
            total += weight * cost
            continue
        gather_shifted_values(keys, rows, shifts, values, block_start, block_size)
        for member in range(block_size):
            permutation[member] = member
        level_start = 0
        while level_start < block_size:
            level_end = _find_level_end(levels, block_start, level_start, block_size)
            if level_end - level_start > 1:
                sort_keys(workspace, level_start, level_end)
            for member in range(level_start, level_end):
                within_level_coefficient = orders_equal_levels * (2 * member - level_start - level_end + 1)
                level_sorted_keys[member], member_subgradient[permutation[member]] = (
                    keys[member],
                    within_level_coefficient - member,
                )
                cost += within_level_coefficient * (keys[member] - keys[level_start])
            level_start = level_end
        if levels[block_start + block_size - 1] == 1:
            merge_sorted_runs(workspace, _find_level_end(levels, block_start, 0, block_size), block_size)
        else:
            sort_keys(workspace, 0, block_size)
        for member in range(block_size):
            cost += member * (keys[member] - level_sorted_keys[member])
            member_subgradient[permutation[member]] += member
        for member in range(np.uint64(block_size if len(subgradient) else 0)):
            prefetch_indirect(subgradient, rows, np.uint64(block_start) + member)
            subgradient[np.uint32(rows[np.uint64(block_start) + member])] += weight * member_subgradient[member]
        total += weight * cost
    return total


@kernel
def find_tied_members(
    indptr: Ints,
    levels: Ints,
    orders_equal_levels: bool,
    z: Floats,
    tolerance: float,
    workspace: SortWorkspace,
    first_block: int,
    end_block: int,
) -> Ints:
    """Return member index pairs, of shape (n, 2), that span each set of equal `z` in a block.

    Equality is within `tolerance`. A set that contains no pair of the rule is omitted.
    """
    keys, permutation = workspace[0], workspace[1]
    tied_pairs = np.empty((indptr[end_block] - indptr[first_block], 2), np.int64)
    pair_count = 0
    for block in range(first_block, end_block):
        block_start, block_size = indptr[block], indptr[block + 1] - indptr[block]
        if (
            block_size <= _MAX_SCALAR_PAIRWISE_SIZE and levels[block_start + block_size - 1] == block_size - 1
        ):  # all levels are distinct
            for later in range(np.uint64(block_start + 1), np.uint64(block_start + block_size)):
                partner = later
                for earlier in range(np.uint64(block_start), later):
                    partner = earlier if abs(z[earlier] - z[later]) <= tolerance else partner
                tied_pairs[pair_count, 0], tied_pairs[pair_count, 1] = later, partner
                pair_count += partner != later
            continue
        for member in range(block_size):
            keys[member], permutation[member] = z[block_start + member], member
        sort_keys(workspace, 0, block_size)
        run_start, committed_count, contains_pair = 0, pair_count, orders_equal_levels
        for member in range(1, block_size + 1):
            if member < block_size and keys[member] - keys[member - 1] <= tolerance:
                tied_pairs[pair_count, 0], tied_pairs[pair_count, 1] = (
                    block_start + permutation[member],
                    block_start + permutation[run_start],
                )
                contains_pair |= levels[tied_pairs[pair_count, 0]] != levels[tied_pairs[pair_count, 1]]
                pair_count += 1
            else:
                pair_count = committed_count = pair_count if contains_pair else committed_count
                run_start, contains_pair = member, orders_equal_levels
    return tied_pairs[:pair_count]


@kernel
def argsort_blocks(
    indptr: Ints,
    member_values: Floats,
    block_permutations: Ints,
    workspace: SortWorkspace,
    first_block: int,
    end_block: int,
) -> None:
    """Overwrite `block_permutations` (member_count,) with each block's argsort of `member_values`."""
    keys, permutation = workspace[0], workspace[1]
    for block in range(first_block, end_block):
        block_start, block_size = indptr[block], indptr[block + 1] - indptr[block]
        for member in range(block_size):
            keys[member], permutation[member] = member_values[block_start + member], member
        sort_keys(workspace, 0, block_size)
        for member in range(block_size):
            block_permutations[block_start + member] = permutation[member]
