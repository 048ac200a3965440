"""Parallel passes over CSR sets, with sums that do not depend on the thread count."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from pohlang.numerics.types import Floats, Ints
from pohlang.runtime.parallel import parallel_map, split_into_slices

_CHUNK_COUNT = 4
_REDUCTION_TILE_SIZE = 65_536  # fits in the cache while the chunks' arrays are added
_PARALLEL_NNZ_THRESHOLD = 200_000  # CSR entries


def partition_by_nnz(indptr: Ints) -> list[tuple[int, int]]:
    """Split the sets of `indptr` into ranges with similar entry counts, largest first for load balance."""
    chunk_count = _CHUNK_COUNT if indptr[-1] >= _PARALLEL_NNZ_THRESHOLD else 1
    boundaries = np.searchsorted(indptr, np.arange(1, chunk_count) * int(indptr[-1]) // chunk_count)
    return sorted(
        pairwise([0, *boundaries.tolist(), len(indptr) - 1]), key=lambda chunk: indptr[chunk[0]] - indptr[chunk[1]]
    )


def parallel_reduce[Result](
    function: Callable[[int, Floats], Result], chunk_count: int, length: int
) -> tuple[Floats, list[Result]]:
    """Run `function(chunk_index, sums)` for each chunk, with a private zero array of `length`.

    Return the sum of the arrays, added in chunk order, and the list of results.
    """

    def run_chunk(chunk_index: int) -> tuple[Floats, Result]:
        sums = np.zeros(length)
        return sums, function(chunk_index, sums)

    chunk_results = parallel_map(run_chunk, range(chunk_count))
    total = chunk_results[0][0]

    def add_tile(tile: slice) -> None:
        for sums, _ in chunk_results[1:]:
            total[tile] += sums[tile]

    parallel_map(add_tile, split_into_slices(length, _REDUCTION_TILE_SIZE) if chunk_count > 1 else ())
    return total, [result for _, result in chunk_results]
