"""The `within R` family: each row with every row at distance at most R."""

import numpy as np

from pohlang.neighbors.brute_force import BruteForceIndex, assign_groups_to_indexes
from pohlang.neighbors.chunked_work import count_entries_up_to_limit, parallel_map_with_progress
from pohlang.neighbors.distances import compute_distance_tolerance, compute_norms, get_power_of_two_scale
from pohlang.neighbors.hypergraph import MAX_ENTRIES, Hypergraph, check_entry_count
from pohlang.neighbors.kd_tree import KDTreeIndex
from pohlang.numerics.csr import get_segment_positions, sizes_to_indptr
from pohlang.numerics.types import Floats, Ints
from pohlang.runtime.parallel import split_into_ranges

CHUNK_PAIR_COUNT = 100_000_000  # bounds a chunk's work even if every point is within the radius

type QueryChunk = tuple[KDTreeIndex | BruteForceIndex, Ints]


def build_radius_hypergraph(points: Floats, radius: float, groups: Ints) -> Hypergraph:
    """Return a hypergraph whose edge e has the ascending rows of e's group within `radius` of row e.

    The edge is empty for a row of group -1.
    """
    row_count, scale = len(points), get_power_of_two_scale(points)
    scaled = points / scale
    search_radius = radius / scale + float(
        compute_distance_tolerance(radius / scale, float(compute_norms(scaled).max(initial=0.0)))
    )
    separate_groups, tree_point_ids = assign_groups_to_indexes(scaled, groups)
    indexes: list[KDTreeIndex | BruteForceIndex] = [BruteForceIndex(scaled, point_ids) for point_ids in separate_groups]
    if len(tree_point_ids):
        indexes.append(KDTreeIndex(scaled, tree_point_ids, groups))
    chunks: list[QueryChunk] = [
        (index, np.arange(start, stop))
        for index in indexes
        for start, stop in split_into_ranges(
            len(index.point_ids), min(index.queries_per_call, max(64, CHUNK_PAIR_COUNT // len(index.point_ids)))
        )
    ]
    if (np.bincount(groups + 1)[1:] ** 2).sum() > MAX_ENTRIES:
        _check_membership_count(chunks, search_radius, f"`within {radius:g}` on {row_count:,} rows")

    edge_sizes = np.zeros(row_count, np.int64)

    def search_chunk(chunk: QueryChunk) -> tuple[Ints, Ints]:
        index, queries = chunk
        query_indices, neighbors = index.query_radius(queries, search_radius)
        rows = index.point_ids[queries]
        edge_sizes[rows] = np.bincount(query_indices - queries[0], minlength=len(queries))
        return rows, (np.sort(query_indices * row_count + index.point_ids[neighbors]) % row_count).astype(np.int32)

    results = parallel_map_with_progress("Finding neighbours", search_chunk, chunks)
    indptr = sizes_to_indptr(edge_sizes)
    indices = np.empty(indptr[-1], np.int32)
    while results:
        rows, neighbors = results.pop()
        indices[get_segment_positions(indptr, rows)] = neighbors
    row_permutation = np.concatenate([np.flatnonzero(groups < 0), *(index.point_ids for index in indexes)]).astype(
        np.int32
    )
    return Hypergraph(row_count, indptr, indices, np.arange(row_count), points, row_permutation=row_permutation)


def _check_membership_count(chunks: list[QueryChunk], search_radius: float, subject: str) -> None:
    def count_chunk(chunk_index: int) -> int:
        index, queries = chunks[chunk_index]
        return index.count_within_radius(queries, search_radius)

    total = count_entries_up_to_limit(count_chunk, len(chunks))
    check_entry_count(total, subject, "memberships", 4, "use a smaller distance, `per`, or `nearest K`")
