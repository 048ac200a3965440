"""Segmented sorting: an independent sort of each segment of a CSR array."""

from itertools import pairwise

import numpy as np

from pohlang.numerics.sorting import argsort_float, argsort_int32, invert_permutation
from pohlang.numerics.types import Floats, Ints
from pohlang.runtime.jit import kernel
from pohlang.runtime.parallel import parallel_map

_CHUNK_NNZ = 1 << 18
_MAX_PAIRWISE_SIZE = 40  # up to this size, all-pairs comparison beats a radix sort
_MAX_RADIX_SIZE = 1 << 16  # above this size, a radix sort exceeds the cache and NumPy's sort is faster


def split_by_nnz(indptr: Ints, chunk_nnz: int = _CHUNK_NNZ) -> list[tuple[int, int]]:
    """Split the segments of `indptr` into one or more ranges of about `chunk_nnz` entries."""
    boundaries = np.searchsorted(indptr[:-1], np.arange(chunk_nnz, indptr[-1], chunk_nnz))
    return list(pairwise(sorted({0, *boundaries.tolist(), len(indptr) - 1}))) or [(0, 0)]


def compute_ranks(values: Floats) -> Ints:
    """Return the sorted position of each of `values`, for use as keys in `argsort_segments`."""
    return invert_permutation(argsort_float(values))


def argsort_segments(indptr: Ints, keys: Ints) -> Ints:
    """Stably argsort each segment by its non-negative int32 `keys`, returning indices into `keys`."""
    permutation = np.empty(len(keys), np.int32)

    def sort_chunk(chunk: tuple[int, int]) -> None:
        chunk_indptr = indptr[chunk[0] : chunk[1] + 1]
        _radix_argsort_segments(chunk_indptr, keys, permutation)
        for large_segment in np.flatnonzero(np.diff(chunk_indptr) > _MAX_RADIX_SIZE):
            entries = slice(chunk_indptr[large_segment], chunk_indptr[large_segment + 1])
            permutation[entries] = argsort_int32(keys[entries]) + entries.start

    parallel_map(sort_chunk, split_by_nnz(indptr))
    return permutation


@kernel
def _radix_argsort_segments(indptr: Ints, keys: Ints, permutation: Ints) -> None:
    """Overwrite `permutation` (nnz,) for each segment, skipping those longer than `_MAX_RADIX_SIZE`."""
    max_size = min(indptr[-1] - indptr[0], _MAX_RADIX_SIZE)
    packed, buffer = np.empty(max_size, np.int64), np.empty(max_size, np.int64)
    counts = np.empty(1 << 11, np.int64)
    for segment in range(len(indptr) - 1):
        start, size = indptr[segment], indptr[segment + 1] - indptr[segment]
        if size > _MAX_RADIX_SIZE:
            continue
        max_key = 0
        for p in range(size):
            max_key = max(max_key, keys[start + p])
            packed[p] = np.int64(keys[start + p]) << 32 | (start + p)
        if size <= _MAX_PAIRWISE_SIZE:
            for p in range(size):
                rank = 0
                for q in range(size):
                    rank += packed[q] < packed[p]
                permutation[start + rank] = start + p
            continue
        key_bits = int(np.log2(max_key + 0.5) + 1)
        pass_count = -(-key_bits // min(11, int(np.log2(size)) + 1))
        for digit in range(pass_count):
            digit_bits = -(-key_bits // pass_count)
            shift, mask = 32 + digit * digit_bits, (1 << digit_bits) - 1
            for bucket in range(mask + 1):
                counts[bucket] = 0
            for p in range(size):
                counts[packed[p] >> shift & mask] += 1
            bucket_start = 0
            for bucket in range(mask + 1):
                counts[bucket], bucket_start = bucket_start, bucket_start + counts[bucket]
            for p in range(size):
                bucket = packed[p] >> shift & mask
                buffer[counts[bucket]] = packed[p]
                counts[bucket] += 1
            packed, buffer = buffer, packed
        for p in range(size):
            permutation[start + p] = packed[p] & 0xFFFFFFFF
