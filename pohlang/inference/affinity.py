"""Products A · values for the affinity matrix A (query rows × training rows), which is not materialized."""

import numpy as np

from pohlang.data import PairList
from pohlang.hypergraph.affinity import MIN_AFFINITY, build_edge_list_affinity
from pohlang.hypergraph.rbf_kernel import multiply_by_similarity
from pohlang.inference.hyperedges import QueryIncidence
from pohlang.numerics.csr import gather_segments, sizes_to_indptr
from pohlang.numerics.segmented_sort import split_by_nnz
from pohlang.numerics.types import Floats
from pohlang.runtime.progress import track_progress

_CHUNK_PAIR_COUNT = 1 << 22


def aggregate_over_links(links: PairList, values: Floats) -> Floats:
    """`values` is training rows × columns; the result is query rows × columns."""
    training_row_count = len(values)
    affinities = build_edge_list_affinity(links.shape[0], *links.get_unmirrored_edges()).to_sparse()
    return affinities[training_row_count:, :training_row_count] @ values


def aggregate_over_hyperedges(
    incidence: QueryIncidence, query_row_count: int, sigma: float | None, values: Floats
) -> Floats:
    """As `aggregate_over_links`, for one family. `sigma` is the kernel's bandwidth, or None without a kernel."""
    from scipy.sparse import coo_array, csr_array

    sets, rows, set_indices = incidence.training_sets, incidence.rows, incidence.set_indices
    if sigma is None or sets.points is None:
        # With a 32-bit indptr, scipy does not copy the indices.
        csr_arrays = np.ones(len(sets.indices)), sets.indices, sets.indptr.astype(np.int32)
        set_sums = csr_array(csr_arrays, (len(sets), sets.row_count)) @ values / (sets.edge_sizes[:, None] + 1)
        return (
            coo_array((np.ones(len(rows)), (rows - sets.row_count, set_indices)), (query_row_count, len(sets)))
            @ set_sums
        )
    rows, set_sizes = rows.astype(np.int64), sets.edge_sizes[set_indices]
    weights = 1 / (set_sizes + 1)
    if sets.centers is not None:
        training_similarities, query_similarities = np.ones(len(sets.indices)), np.ones(len(rows))
        multiply_by_similarity(training_similarities, sets.points, sigma, sets.centers, sets.indptr, sets.indices)
        centers = sets.centers[set_indices]
        multiply_by_similarity(query_similarities, sets.points, sigma, centers, np.arange(len(rows) + 1), rows)
        similarity_sums = np.bincount(
            np.repeat(np.arange(len(sets)), sets.edge_sizes), training_similarities, len(sets)
        )
        weights *= (similarity_sums[set_indices] + query_similarities) / (set_sizes + 1)
    sums = np.zeros((query_row_count, values.shape[1]))
    with track_progress("Smoothing") as advance:
        for start, stop in split_by_nnz(sizes_to_indptr(set_sizes), _CHUNK_PAIR_COUNT) if set_sizes.any() else ():
            chunk = slice(start, stop)
            indptr, partners = (
                sizes_to_indptr(set_sizes[chunk]),
                gather_segments(sets.indptr, sets.indices, set_indices[chunk]),
            )
            affinities = np.repeat(weights[chunk], set_sizes[chunk])
            multiply_by_similarity(affinities, sets.points, sigma, rows[chunk], indptr, partners)
            affinities[affinities < MIN_AFFINITY] = 0
            chunk_matrix = csr_array((affinities, partners, indptr), (stop - start, sets.row_count))
            np.add.at(sums, rows[chunk] - sets.row_count, chunk_matrix @ values)
            advance(stop / len(rows))
    return sums
