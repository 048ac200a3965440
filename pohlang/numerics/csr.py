"""Operations on arrays in compressed sparse row (CSR) form."""

from typing import Any

import numpy as np

from pohlang.numerics.sorting import argsort_int32
from pohlang.numerics.types import Ints
from pohlang.runtime.jit import kernel, prefetch_at, prefetch_indirect
from pohlang.runtime.parallel import parallel_map, split_into_slices


def sizes_to_indptr(sizes: Ints) -> Ints:
    """Return the CSR offsets of consecutive segments with these `sizes`."""
    indptr = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=indptr[1:])
    return indptr


def get_segment_positions(indptr: Ints, segments: Ints) -> Ints:
    """Return the concatenated entry positions of the CSR `segments`."""
    sizes = indptr[segments + 1] - indptr[segments]
    shifts = np.repeat(indptr[segments] - sizes_to_indptr(sizes)[:-1], sizes)
    return np.arange(len(shifts)) + shifts


def group_indices_by_key(keys: Ints, key_count: int) -> tuple[Ints, Ints]:
    """Return CSR (indptr, indices) such that segment k has the ascending positions of k in `keys`."""
    return sizes_to_indptr(np.bincount(keys, minlength=key_count)), argsort_int32(keys).astype(np.int32)


def gather_segments(indptr: Ints, values: Any, segments: Ints) -> Any:
    """Return `values[get_segment_positions(indptr, segments)]` without materializing the positions."""
    output_indptr = sizes_to_indptr(indptr[segments + 1] - indptr[segments])
    gathered = np.empty(output_indptr[-1], values.dtype)
    parallel_map(
        lambda chunk: _copy_segments(indptr, values, segments[chunk], gathered[output_indptr[chunk.start] :]),
        split_into_slices(len(segments), 1 << 16),
    )
    return gathered


@kernel
def _copy_segments(indptr: Ints, values: Any, segments: Ints, gathered: Any) -> None:
    cursor = np.uint64(0)
    for position, segment in enumerate(segments):
        prefetch_indirect(indptr, segments, position)
        prefetch_at(values, indptr[segments[min(position + 24, len(segments) - 1)]])
        for entry in range(np.uint64(indptr[segment]), np.uint64(indptr[segment + 1])):
            gathered[cursor] = values[entry]
            cursor += np.uint64(1)


def group_rows(groups: Ints) -> tuple[Ints, Ints, Ints]:
    """Return CSR (indptr, indices) of each group's ascending rows, and the order of all rows with group -1 first."""
    indptr, permutation = group_indices_by_key(groups + 1, 1)
    return indptr[1:] - indptr[1], permutation[indptr[1] :], permutation
