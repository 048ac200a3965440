"""Duplicate detection with open-addressing hash tables, prefetched because they exceed the CPU cache."""

from typing import Any

import numpy as np

from pohlang.numerics.types import Ints
from pohlang.runtime.jit import inline_kernel, kernel, prefetch_at, prefetch_indirect
from pohlang.runtime.parallel import parallel_map

_PARALLEL_HASH_THRESHOLD = 100_000  # hashes


@inline_kernel
def mix64(value: Any) -> Any:
    """Mix the bits of a uint64. With fewer rounds, related inputs have related hashes whose sums collide."""
    for _ in range(3):
        value = (value ^ np.uint64(0xD6E8FEB86659FD93)) * np.uint64(0x9E3779B97F4A7C15)
        value ^= value >> np.uint64(31)
    return value


def find_first_occurrences(hashes: Ints) -> Ints:
    """Return, for each of the well-mixed uint64 `hashes`, the index of its first occurrence."""
    first_indices, partition_count = np.empty(len(hashes), np.int32), 4 if len(hashes) > _PARALLEL_HASH_THRESHOLD else 1
    parallel_map(
        lambda partition: _find_first_occurrences_in_partition(hashes, partition, partition_count, first_indices),
        range(partition_count),
    )
    return first_indices


@kernel
def _find_first_occurrences_in_partition(
    hashes: Ints, partition: int, partition_count: int, first_indices: Ints
) -> None:
    """Overwrite `first_indices` (n,) for the `hashes` (n,) whose top bits equal `partition`.

    `partition_count` must be a power of two.
    """
    partition_indices, count = np.empty(len(hashes) + 1, np.int32), 0
    for index in range(len(hashes)):
        partition_indices[count] = index
        count += np.int64(hashes[index] >> np.uint64(60)) & partition_count - 1 == partition
    table, initial_slots = np.full(count * 2 + 1, -1, np.int32), np.empty(count, np.int32)
    for position in range(count):
        fraction = hashes[partition_indices[position]] >> np.uint64(28) & np.uint64(0xFFFFFFFF)
        initial_slots[position] = fraction * np.uint64(len(table)) >> np.uint64(32)
    for position in range(count):
        prefetch_indirect(table, initial_slots, position)
        prefetch_at(hashes, table[initial_slots[min(position + 24, count - 1)]])
        index, slot = partition_indices[position], np.int64(initial_slots[position])
        while table[slot] >= 0 and hashes[table[slot]] != hashes[index]:
            slot = (slot + 1) * (slot + 1 < len(table))
        if table[slot] < 0:
            table[slot] = index
        first_indices[index] = table[slot]
