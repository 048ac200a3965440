"""The clique expansion of a hypergraph: H·diag(w)·Hᵀ off its diagonal.

scipy's sparse product cannot be sized in advance or interrupted, and dropping its diagonal would double the
memory. Here the result is counted, checked against the limit, allocated once and filled in place.
"""

from itertools import pairwise

import numpy as np

from pohlang.neighbors.chunked_work import count_entries_up_to_limit, parallel_map_with_progress
from pohlang.neighbors.hypergraph import Hypergraph, check_entry_count
from pohlang.numerics.csr import group_indices_by_key, sizes_to_indptr
from pohlang.numerics.types import Floats, Ints
from pohlang.runtime.jit import kernel

CHUNK_VISIT_COUNT = 10_000_000


def compute_clique_expansion(graph: Hypergraph, weights: Floats, subject: str, hint: str) -> tuple[Ints, Ints, Floats]:
    """Return CSR (indptr, neighbors, pair_weights), summing `weights` over the hyperedges of each pair."""
    sizes = graph.edge_sizes
    # The largest hyperedge alone may exceed the limit, and disjoint ones need no counting pass.
    clique_sizes = sizes * (sizes - 1)
    check_entry_count(
        int(clique_sizes.sum() if graph.is_disjoint else clique_sizes.max(initial=0)),
        subject,
        "pairs of rows",
        12,
        hint,
    )

    row_edge_indptr, permutation = group_indices_by_key(graph.indices, graph.row_count)
    row_edges = np.repeat(np.arange(len(graph), dtype=np.int32), sizes)[permutation]
    rows = np.arange(graph.row_count) if graph.row_permutation is None else graph.row_permutation.astype(np.int64)
    cumulative_visits = np.cumsum(np.bincount(graph.indices, np.repeat(sizes, sizes), graph.row_count)[rows])
    boundaries = np.flatnonzero(np.diff(cumulative_visits // CHUNK_VISIT_COUNT)) + 1
    chunks = [rows[start:stop] for start, stop in pairwise([0, *boundaries, graph.row_count])]
    incidence_arrays = graph.indptr, graph.indices, row_edge_indptr, row_edges

    counts = np.zeros(graph.row_count, np.int64)
    total = count_entries_up_to_limit(
        lambda chunk: _count_neighbors(chunks[chunk], *incidence_arrays, counts), len(chunks)
    )
    check_entry_count(total, subject, "pairs of rows", 12, hint)
    indptr = sizes_to_indptr(counts)
    neighbors, pair_weights = np.empty(indptr[-1], np.int32), np.zeros(indptr[-1])
    parallel_map_with_progress(
        "Listing pairs",
        lambda chunk: _fill_neighbors(chunk, *incidence_arrays, weights, indptr, neighbors, pair_weights),
        chunks,
    )
    return indptr, neighbors, pair_weights


@kernel
def _count_neighbors(
    rows: Ints, indptr: Ints, indices: Ints, row_edge_indptr: Ints, row_edges: Ints, counts: Ints
) -> int:
    """Overwrite `counts[rows]` with the numbers of distinct neighbors, and return their sum."""
    last_seen_by = np.full(len(counts), -1, np.int32)
    total = 0
    for row in rows:
        last_seen_by[row] = row
        count = 0
        for edge in row_edges[row_edge_indptr[row] : row_edge_indptr[row + 1]]:
            for neighbor in indices[indptr[edge] : indptr[edge + 1]]:
                count += last_seen_by[neighbor] != row
                last_seen_by[neighbor] = row
        counts[row] = count
        total += count
    return total


@kernel
def _fill_neighbors(
    rows: Ints,
    indptr: Ints,
    indices: Ints,
    row_edge_indptr: Ints,
    row_edges: Ints,
    weights: Floats,
    pair_indptr: Ints,
    neighbors: Ints,
    pair_weights: Floats,
) -> None:
    """Write the `neighbors` of `rows`, and add to their zero-initialized `pair_weights`.

    Both rows of a pair add its hyperedges in the same order, so the result is exactly symmetric.
    """
    output_positions = np.full(len(pair_indptr) - 1, -1, np.int32)
    for row in rows:
        row_start = cursor = pair_indptr[row]
        for edge in row_edges[row_edge_indptr[row] : row_edge_indptr[row + 1]]:
            for neighbor in indices[indptr[edge] : indptr[edge + 1]]:
                if neighbor == row:
                    continue
                if not row_start <= output_positions[neighbor] < cursor:
                    output_positions[neighbor], neighbors[cursor] = cursor, neighbor
                    cursor += 1
                pair_weights[output_positions[neighbor]] += weights[edge]
