"""The hypergraph Laplacian in SELL-C-σ (sliced ELLPACK) format, with C = 16 and σ = 512.

One gather pass sums each set's rows, and another each row's sets. That takes at most half the time of
scattering each set's contribution to its rows, and no two threads write to the same row.
"""

from collections.abc import Callable
from copy import copy
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from pohlang.numerics.chunking import parallel_reduce, partition_by_nnz
from pohlang.numerics.csr import sizes_to_indptr
from pohlang.numerics.sorting import argsort_int32
from pohlang.numerics.types import Floats, Ints
from pohlang.runtime.jit import inline_kernel, kernel, prefetch_at, prefetch_indirect
from pohlang.runtime.parallel import parallel_map, split_into_ranges, split_into_slices
from pohlang.runtime.simd import SIMD_WIDTH, gather, load, splat, store

_MIN_NNZ = 200_000  # smaller inputs do not amortize compiling and loading the kernels
_MAX_PADDING_RATIO = 1.5  # stored entries per nonzero
_SORT_WINDOW = 512  # σ: rows are sorted by length only within a window, to preserve locality
_MAX_MEAN_SET_SIZE = 64
_WINDOWS_PER_CHUNK = 128
_PREFETCH_SLICE_DISTANCE = 16
_CACHED_SLICE_COUNT = 256  # slices for which a loaded cache line is assumed to stay cached
_CACHE_LINE_LENGTH = 8  # array elements per cache line, at least


class _SellMatrix(NamedTuple):
    """A sparsity pattern in SELL format.

    Matrix row `permutation[k]` is lane `k % SIMD_WIDTH` of slice `k // SIMD_WIDTH`. Slice s is stored column-major
    in `entries[indptr[s]:indptr[s + 1]]`. While processing slice s, a kernel prefetches the columns
    `prefetch_indices[prefetch_indptr[s]:prefetch_indptr[s + 1]]` for a later slice.
    """

    permutation: Ints
    indptr: Ints
    entries: Ints
    prefetch_indptr: Ints = np.empty(0, np.int64)
    prefetch_indices: Ints = np.empty(0, np.int32)

    @classmethod
    def allocate(cls, lengths: Ints) -> _SellMatrix | None:
        """Allocate rows of these `lengths`, or return None if padding exceeds `_MAX_PADDING_RATIO`."""
        permutation = argsort_int32(
            np.arange(len(lengths)) // _SORT_WINDOW * _SORT_WINDOW + np.minimum(lengths, _SORT_WINDOW - 1)
        )
        indptr = sizes_to_indptr(
            SIMD_WIDTH * np.maximum.reduceat(lengths[permutation], np.arange(0, len(permutation), SIMD_WIDTH)).clip(1)
        )
        if indptr[-1] > _MAX_PADDING_RATIO * lengths.sum():
            return None
        return cls(permutation.astype(np.int32), indptr, np.empty(indptr[-1], np.int32))

    def with_prefetch_schedule(self, column_count: int) -> _SellMatrix:
        """Add a prefetch schedule: the hardware prefetcher cannot predict the column accesses."""
        prefetch_indptr, prefetch_indices = _build_prefetch_schedule(self.indptr, self.entries, column_count)
        return self._replace(prefetch_indptr=prefetch_indptr, prefetch_indices=prefetch_indices)

    def run_chunks(self, function: Callable[..., None], *arrays: object) -> None:
        slice_count, slices_per_window = len(self.indptr) - 1, _SORT_WINDOW // SIMD_WIDTH
        chunks = [
            (first_window * slices_per_window, min(end_window * slices_per_window, slice_count))
            for first_window, end_window in split_into_ranges(-(-slice_count // slices_per_window), _WINDOWS_PER_CHUNK)
        ]
        parallel_map(lambda chunk: function(self, *arrays, *chunk), chunks)


class _SellLayout(NamedTuple):
    permutation: Ints  # of the sets; `row_matrix` holds positions in it
    sizes: Floats  # permuted and zero-padded
    row_matrix: _SellMatrix
    set_matrix: _SellMatrix | None  # None for large sets, whose sums stay in the cache under a scatter


class SellLaplacianBuilder:
    """Builds the SELL layout of CSR sets on first use, and reuses it for any weights."""

    def __init__(self, indptr: Ints, indices: Ints, row_count: int) -> None:
        self._indptr, self._indices, self._row_count = indptr, indices, row_count

    @cached_property
    def _layout(self) -> _SellLayout | None:
        indptr, indices, sizes = self._indptr, self._indices, np.diff(self._indptr)
        if len(indices) < _MIN_NNZ:
            return None
        set_matrix = _SellMatrix.allocate(sizes) if len(indices) <= _MAX_MEAN_SET_SIZE * len(sizes) else None
        # Without a set matrix the sets are accessed randomly, which gains nothing if they outnumber the rows.
        if not (
            row_matrix := (set_matrix or len(sizes) <= self._row_count)
            and _SellMatrix.allocate(_count_sets_per_row(indices, self._row_count))
        ):
            return None
        if set_matrix:
            set_matrix.run_chunks(_fill_set_matrix, indptr, indices)
        permutation = set_matrix.permutation if set_matrix else np.arange(len(sizes), dtype=np.int32)
        row_matrix.entries.fill(_get_padding_index(len(permutation)))
        _fill_row_matrix(row_matrix, indptr, indices, permutation)
        permuted_sizes = _permute_and_pad(sizes, permutation)
        return _SellLayout(
            permutation,
            permuted_sizes,
            row_matrix.with_prefetch_schedule(len(permuted_sizes)),
            set_matrix and set_matrix.with_prefetch_schedule(self._row_count),
        )

    def build_laplacian(self, weights: Floats) -> SellLaplacian | None:
        """Return the Laplacian for `weights`, or None if the SELL format does not suit these sets."""
        return self._layout and SellLaplacian(self._layout, weights)


class SellLaplacian:
    """A Laplacian operator. Its rounding error scales with the values, not with their differences."""

    def __init__(self, layout: _SellLayout, weights: Floats) -> None:
        permutation, self._sizes, self._row_matrix, self._set_matrix = layout
        self._weights = _permute_and_pad(weights, permutation)
        self._diagonal, zeros = np.zeros((2, len(self._row_matrix.permutation)))
        self._row_matrix.run_chunks(
            _compute_row_products, self._weights * self._sizes, zeros, zeros, -1.0, self._diagonal
        )

    def to_float32(self, factor: float, diagonal: Floats) -> SellLaplacian:
        """Return `factor * self + diag(diagonal)` in float32, which halves the memory traffic."""
        result, as_float32 = copy(self), partial(np.asarray, dtype=np.float32)
        result._weights, result._sizes = as_float32(factor * self._weights), as_float32(self._sizes)
        result._diagonal = as_float32(factor * self._diagonal + diagonal)
        return result

    def _compute_weighted_set_sums(self, values: Floats) -> Floats:
        row_matrix, padded_set_count = self._row_matrix, len(self._weights)
        if self._set_matrix:
            sums = np.empty(padded_set_count, values.dtype)
            sums[-1] = 0
            self._set_matrix.run_chunks(_gather_set_sums, values, self._weights, self._sizes, sums)
            return sums
        chunks = partition_by_nnz(row_matrix.indptr)
        totals, _ = parallel_reduce(
            lambda chunk_index, chunk_sums: _scatter_set_sums(row_matrix, values, chunk_sums, *chunks[chunk_index]),
            len(chunks),
            padded_set_count,
        )
        return (totals * self._weights).astype(values.dtype, copy=False)

    def apply(self, values: Floats, factor: float) -> Floats:
        values, product = np.ascontiguousarray(values), np.empty(len(values), values.dtype)
        self._row_matrix.run_chunks(
            _compute_row_products, self._compute_weighted_set_sums(values), self._diagonal, values, factor, product
        )
        return product


def _get_padding_index(set_count: int) -> int:
    """Return the index that pads the row matrix: `set_count` rounded up to a multiple of `SIMD_WIDTH`."""
    return -(-set_count // SIMD_WIDTH) * SIMD_WIDTH


def _permute_and_pad(values: Floats | Ints, permutation: Ints) -> Floats:
    padded = np.zeros(_get_padding_index(len(permutation)) + 1)
    parallel_map(
        lambda chunk: np.copyto(padded[chunk], values.take(permutation[chunk])),
        split_into_slices(len(permutation), _WINDOWS_PER_CHUNK * _SORT_WINDOW),
    )
    return padded


@kernel
def _count_sets_per_row(indices: Ints, row_count: int) -> Ints:
    counts = np.zeros(row_count, np.int32)
    for position in range(len(indices)):
        prefetch_indirect(counts, indices, position)
        counts[np.uint32(indices[position])] += 1
    return counts


@kernel
def _fill_set_matrix(matrix: _SellMatrix, indptr: Ints, indices: Ints, first_slice: int, end_slice: int) -> None:
    """Overwrite `matrix.entries` with the members of the CSR sets, padding each with its first member."""
    permutation, slice_indptr, entries, _, _ = matrix
    for slot in range(first_slice * SIMD_WIDTH, end_slice * SIMD_WIDTH):
        set_index = permutation[min(slot, len(permutation) - 1)]
        position, end = indptr[set_index], indptr[set_index + 1]
        padding = indices[min(position, len(indices) - 1)]
        for entry in range(
            slice_indptr[slot // SIMD_WIDTH] + slot % SIMD_WIDTH, slice_indptr[slot // SIMD_WIDTH + 1], SIMD_WIDTH
        ):
            entries[np.uint64(entry)] = indices[np.uint64(position)] if position < end else padding
            position += 1


@kernel
def _fill_row_matrix(matrix: _SellMatrix, indptr: Ints, indices: Ints, set_permutation: Ints) -> None:
    """Write into `matrix.entries` each row's sets, as positions in `set_permutation`."""
    permutation, slice_indptr, entries, _, _ = matrix
    cursors = np.empty(len(permutation), np.int64)
    for slot in range(len(permutation)):
        cursors[permutation[slot]] = slice_indptr[slot // SIMD_WIDTH] + slot % SIMD_WIDTH
    for slot in range(len(set_permutation)):
        for position in range(np.uint64(indptr[set_permutation[slot]]), np.uint64(indptr[set_permutation[slot] + 1])):
            prefetch_indirect(cursors, indices, position)
            row = np.uint32(indices[position])
            entries[np.uint64(cursors[row])] = slot
            cursors[row] += SIMD_WIDTH


@kernel
def _build_prefetch_schedule(slice_indptr: Ints, entries: Ints, column_count: int) -> tuple[Ints, Ints]:
    """Return, in CSR form by slice, the columns to prefetch because they were not used recently."""
    last_use, prefetch_indices = (
        np.full(column_count // _CACHE_LINE_LENGTH + 1, -_CACHED_SLICE_COUNT, np.int32),
        np.empty(len(entries) + 1, np.int32),
    )
    prefetch_indptr, count = np.zeros(len(slice_indptr), np.int64), np.uint64(0)
    for slice_index in range(_PREFETCH_SLICE_DISTANCE, len(slice_indptr) - 1):
        for position in range(np.uint64(slice_indptr[slice_index]), np.uint64(slice_indptr[slice_index + 1])):
            cache_line, prefetch_indices[count] = (
                np.uint32(entries[position]) // np.uint32(_CACHE_LINE_LENGTH),
                entries[position],
            )
            count += np.uint64(last_use[cache_line] < slice_index - _CACHED_SLICE_COUNT)
            last_use[cache_line] = slice_index
        prefetch_indptr[slice_index - _PREFETCH_SLICE_DISTANCE + 1] = count
    prefetch_indptr[max(len(slice_indptr) - _PREFETCH_SLICE_DISTANCE, 0) :] = count
    return prefetch_indptr, prefetch_indices[:count].copy()


@inline_kernel
def _sum_slice(matrix: _SellMatrix, values: Floats, slice_index: int, origin: Any) -> Any:
    """Return, for each lane of slice `slice_index`, the sum of `values[entry] - origin` over its entries."""
    total = splat(0)
    for vector_offset in range(matrix.indptr[slice_index], matrix.indptr[slice_index + 1], SIMD_WIDTH):
        total += gather(values, matrix.entries, vector_offset) - origin
        prefetch_at(matrix.entries, vector_offset + 64 * SIMD_WIDTH)
    for position in range(
        np.uint64(matrix.prefetch_indptr[slice_index]), np.uint64(matrix.prefetch_indptr[slice_index + 1])
    ):
        prefetch_at(values, matrix.prefetch_indices[position])
    return total


@inline_kernel
def _prefetch_slice(values: Floats, slice_index: int) -> None:
    prefetch_at(values, slice_index * SIMD_WIDTH)
    prefetch_at(values, slice_index * SIMD_WIDTH + _CACHE_LINE_LENGTH)


@kernel
def _gather_set_sums(
    matrix: _SellMatrix, values: Floats, weights: Floats, sizes: Floats, sums: Floats, first_slice: int, end_slice: int
) -> None:
    """Overwrite `sums` with each set's weight times the sum of its `values`, in permuted set order."""
    for slice_index in range(first_slice, end_slice):
        origin, slot = gather(values, matrix.entries, matrix.indptr[slice_index]), slice_index * SIMD_WIDTH
        _prefetch_slice(weights, slice_index + _PREFETCH_SLICE_DISTANCE)
        _prefetch_slice(sizes, slice_index + _PREFETCH_SLICE_DISTANCE)
        _prefetch_slice(sums, slice_index + _PREFETCH_SLICE_DISTANCE)
        store(
            sums,
            slot,
            (_sum_slice(matrix, values, slice_index, origin) + origin * load(sizes, slot)) * load(weights, slot),
        )


@kernel
def _scatter_set_sums(matrix: _SellMatrix, values: Floats, sums: Floats, first_slice: int, end_slice: int) -> None:
    """Add each row's entry of `values` to the `sums` of its sets; `matrix` is the row matrix."""
    (permutation, slice_indptr, entries, _, _), lane_values = matrix, np.zeros(SIMD_WIDTH)
    for slice_index in range(first_slice, end_slice):
        for lane in range(np.uint64(min(SIMD_WIDTH, len(permutation) - slice_index * SIMD_WIDTH))):
            lane_values[lane] = values[np.uint32(permutation[np.uint64(slice_index * SIMD_WIDTH) + lane])]
        for vector_offset in range(slice_indptr[slice_index], slice_indptr[slice_index + 1], SIMD_WIDTH):
            for lane in range(SIMD_WIDTH):
                sums[np.uint32(entries[np.uint64(vector_offset + lane)])] += lane_values[lane]


@kernel
def _compute_row_products(
    matrix: _SellMatrix,
    sums: Floats,
    diagonal: Floats,
    values: Floats,
    factor: float,
    product: Floats,
    first_slice: int,
    end_slice: int,
) -> None:
    """Overwrite `product` with `factor * (diagonal * values - matrix @ sums)` for the given slices."""
    by_slot, by_row = np.empty(_SORT_WINDOW), np.empty(_SORT_WINDOW)
    for window_start in range(first_slice, end_slice, _SORT_WINDOW // SIMD_WIDTH):
        for slice_index in range(window_start, min(window_start + _SORT_WINDOW // SIMD_WIDTH, end_slice)):
            store(by_slot, (slice_index - window_start) * SIMD_WIDTH, _sum_slice(matrix, sums, slice_index, 0.0))
            _prefetch_slice(matrix.permutation, slice_index)
            _prefetch_slice(diagonal, slice_index)
            _prefetch_slice(values, slice_index)
            _prefetch_slice(product, slice_index)
        first_row, row_count = (
            np.uint64(window_start * SIMD_WIDTH),
            np.uint64(min(_SORT_WINDOW, len(values) - window_start * SIMD_WIDTH)),
        )
        for slot in range(row_count):
            by_row[np.uint64(matrix.permutation[first_row + slot]) - first_row] = by_slot[slot]
        for row in range(row_count):
            product[first_row + row] = factor * (
                np.float64(diagonal[first_row + row]) * values[first_row + row] - by_row[row]
            )
