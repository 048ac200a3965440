"""A hypergraph's matrices as scipy sparse arrays. Each function is named after its matrix in the public API."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from pohlang.hypergraph.affinity import IncidenceAffinity, build_affinity
from pohlang.neighbors.hypergraph import Hypergraph

if TYPE_CHECKING:
    from scipy.sparse import csr_array

    from pohlang.numerics.types import Floats


def incidence(graph: Hypergraph) -> csr_array:
    """Return H, of shape (row_count, edge_count), with 1 where the hyperedge contains the row."""
    from scipy.sparse import csc_array

    ones = np.ones(len(graph.indices))
    return csc_array((ones, graph.indices, graph.indptr), shape=(graph.row_count, len(graph))).tocsr()


def cooccurrence(graph: Hypergraph) -> csr_array:
    """Return H Hᵀ: the number of hyperedges that contain both rows, with row degrees on the diagonal."""
    graph_affinity = IncidenceAffinity(
        graph.row_count, graph.indptr, graph.indices, np.ones(len(graph)), graph.row_permutation
    )
    return _add_diagonal(
        graph_affinity.to_sparse(), np.bincount(graph.indices, minlength=graph.row_count).astype(float)
    )


def laplacian(graph: Hypergraph) -> csr_array:
    """Return diag(A·1) − A, where A is H E⁻¹ Hᵀ off the diagonal and E has the hyperedge sizes."""
    graph_affinity = build_affinity(graph)
    negated = graph_affinity.to_sparse()
    negated.data *= -1
    return _add_diagonal(negated, graph_affinity.degrees)


def _add_diagonal(matrix: csr_array, diagonal: Floats) -> csr_array:
    from scipy.sparse import diags_array

    matrix.sort_indices()
    return matrix + diags_array(diagonal, format="csr")
