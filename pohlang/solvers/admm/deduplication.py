"""Merge hyperedges with the same members, in one graph or several, into one with the sum of their weights."""

from collections.abc import Sequence

import numpy as np

from pohlang.ir.laplacian import LaplacianGraph
from pohlang.numerics.hashing import find_first_occurrences, mix64
from pohlang.numerics.types import Floats, Ints
from pohlang.numerics.vector_ops import axpby_dot
from pohlang.runtime.jit import kernel, prefetch_indirect
from pohlang.runtime.parallel import parallel_map


def find_duplicate_sets(families: Sequence[tuple[Ints, Ints]]) -> Ints:
    """For each set of the concatenated CSR `families`, return the index of the first set with the same hash."""
    return find_first_occurrences(np.concatenate(parallel_map(lambda family: _hash_sets(*family), families)))


class HyperedgeDeduplicator:
    def __init__(self, graphs: Sequence[LaplacianGraph]) -> None:
        self._representatives = find_duplicate_sets([(graph.indptr, graph.indices) for graph in graphs])

    def merge_graphs(self, graphs: Sequence[LaplacianGraph], factors: Sequence[float]) -> list[LaplacianGraph]:
        """Return graphs whose Laplacians sum to Σ factor · Laplacian. The first of them carries all the degrees.

        `graphs` must have the hyperedges that were given to the constructor, with any weights.
        """
        weights, degrees = np.zeros(len(self._representatives)), np.zeros(len(graphs[0].degrees))
        ends = np.cumsum([len(graph.weights) for graph in graphs])[:-1]
        for factor, graph, representatives in zip(factors, graphs, np.split(self._representatives, ends), strict=True):
            _scatter_add(weights, representatives, factor, graph.weights)
            axpby_dot(degrees, 1.0, factor, graph.degrees)
        nonempty = [(graph, part) for graph, part in zip(graphs, np.split(weights, ends), strict=True) if part.any()]
        return [graph.with_weights(part, degrees * (index == 0)) for index, (graph, part) in enumerate(nonempty)]


@kernel
def _scatter_add(sums: Floats, indices: Ints, factor: float, weights: Floats) -> None:
    for edge in range(len(indices)):
        prefetch_indirect(sums, indices, edge)
        sums[np.uint32(indices[edge])] += factor * weights[edge]


@kernel
def _hash_sets(indptr: Ints, members: Ints) -> Ints:
    """Return an order-independent hash of each set. A collision can slow ADMM, but cannot invalidate its gap."""
    hashes = np.empty(len(indptr) - 1, np.uint64)
    for edge in range(len(hashes)):
        total = np.uint64(0)
        for index in range(np.uint64(indptr[edge]), np.uint64(indptr[edge + 1])):
            total += mix64(np.uint64(members[index]))
        hashes[edge] = total
    return hashes
