"""Dictionary encoding of millions of strings, such as the ids in a pairs file.

Once Arrow's hash table outgrows the CPU cache, it takes two to three times as long as these kernels,
which prefetch.
"""

import numpy as np

from pohlang.numerics.hashing import find_first_occurrences, mix64
from pohlang.numerics.types import Ints
from pohlang.runtime.jit import kernel, prefetch_at, prefetch_indirect


def factorize_strings(offsets: Ints, data: Ints) -> tuple[Ints, Ints] | None:
    """Return each unique string's first index and each string's code, or None on a hash collision."""
    representatives = find_first_occurrences(_hash_strings(offsets, data))
    first_indices, codes = np.empty_like(representatives), np.empty_like(representatives)
    unique_count = _assign_codes(offsets, data, representatives, first_indices, codes)
    return (first_indices[:unique_count], codes) if unique_count else None


@kernel
def _hash_strings(offsets: Ints, data: Ints) -> Ints:
    hashes = np.empty(len(offsets) - 1, np.uint64)
    for index in range(len(hashes)):
        hash_value = np.uint64(offsets[index + 1] - offsets[index])
        for byte_index in range(np.uint64(offsets[index]), np.uint64(offsets[index + 1])):
            hash_value = (hash_value ^ data[byte_index]) * np.uint64(0x9E3779B97F4A7C15)
        hashes[index] = mix64(hash_value)
    return hashes


@kernel
def _assign_codes(offsets: Ints, data: Ints, representatives: Ints, first_indices: Ints, codes: Ints) -> int:
    """Fill `first_indices` and `codes`. Return the unique count, or 0 if a string differs from its representative."""
    unique_count = 0
    for index in range(len(representatives)):
        prefetch_indirect(offsets, representatives, index)
        prefetch_indirect(codes, representatives, index)
        prefetch_at(data, offsets[representatives[min(index + 24, len(representatives) - 1)]])
        representative, start = representatives[index], offsets[index]
        codes[index], first_indices[unique_count] = unique_count, index
        codes[index], unique_count = codes[representative], unique_count + (representative == index)
        length, has_mismatch = offsets[representative + 1] - offsets[representative], False
        if length != offsets[index + 1] - start:
            return 0
        for byte_index in range(length):
            has_mismatch |= data[np.uint64(start + byte_index)] != data[np.uint64(offsets[representative] + byte_index)]
        if has_mismatch:
            return 0
    return unique_count
