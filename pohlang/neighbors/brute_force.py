"""Exact neighbor search in high dimensions, by matrix products."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from pohlang.neighbors.hypergraph import build_partition
from pohlang.numerics.types import Floats, Ints
from pohlang.runtime.jit import fastmath_kernel, inline_kernel, prefetch_at
from pohlang.runtime.parallel import split_into_ranges
from pohlang.runtime.simd import SIMD_WIDTH, count_trailing_zeros, load, movemask_gt

MIN_INDEXED_GROUP_SIZE = 256  # a smaller group does not amortize its own index
MAX_BRUTE_FORCE_POINTS = 4096  # brute force on this many points is negligible, and avoids compiling the k-d tree
_MAX_EXACT_DIMENSION = 8.5  # up to this dimension, the k-d tree is about as fast as approximate search
TILE_POINT_COUNT = 1024  # per matrix product, so that the result stays in the cache


class BruteForceIndex:
    """A brute-force index of one group, with the interface of `KDTreeIndex`.

    |a|² + |b|² − 2a·b is fast but suffers from cancellation, so it serves only as a lower bound for pruning. The
    remaining distances are computed from coordinate differences.
    """

    def __init__(self, points: Floats, point_ids: Ints) -> None:
        """`point_ids` must be ascending."""
        self.point_ids, self.points = point_ids, points if len(point_ids) == len(points) else points[point_ids]
        point_count, feature_count = self.points.shape
        self.augmented = augment_for_distance_bound(self.points, self.points.mean(axis=0), np.float64)
        self._positions = np.arange(point_count)
        self.queries_per_call = int(np.clip(4e9 // (point_count * (feature_count + 16)), 16, 256))

    def restrict_to_first(self, reference_count: int) -> None:
        """Return only the first `reference_count` points as neighbors; the rest remain valid queries."""
        self.point_ids = self.point_ids[:reference_count]

    def _iter_distance_bounds(self, queries: Ints) -> Iterator[tuple[int, Floats]]:
        """Yield each tile's start and the lower bounds on the squared distances from `queries` to its points."""
        query_factors = build_query_factors(self.augmented[queries])
        for start, stop in split_into_ranges(len(self.point_ids), TILE_POINT_COUNT):
            yield start, query_factors @ self.augmented[start:stop].T

    def query_nearest(self, queries: Ints, neighbor_count: int) -> tuple[Floats, Ints]:
        heaps, query_indices = NeighborHeaps.empty(len(queries), neighbor_count), np.arange(len(queries))
        for start, lower_bounds in self._iter_distance_bounds(queries):
            push_candidates(
                heaps, query_indices, start, lower_bounds, ExactDistanceSource(self.points, self._positions, queries)
            )
        return heaps.to_sorted()

    def count_within_radius(self, queries: Ints, radius: float) -> int:
        return sum(len(neighbors) for _, neighbors in self._iter_radius_matches(queries, radius))

    def query_radius(self, queries: Ints, radius: float) -> tuple[Ints, Ints]:
        query_indices, neighbors = zip(*self._iter_radius_matches(queries, radius), strict=True)
        return np.concatenate(query_indices), np.concatenate(neighbors)

    def _iter_radius_matches(self, queries: Ints, radius: float) -> Iterator[tuple[Ints, Ints]]:
        for start, lower_bounds in self._iter_distance_bounds(queries):
            query_indices, neighbors = np.divmod(np.flatnonzero(lower_bounds <= radius * radius), lower_bounds.shape[1])
            query_indices, neighbors = queries[query_indices], neighbors + start
            is_within_radius = compute_squared_distances(self.points, query_indices, neighbors) <= radius * radius
            yield query_indices[is_within_radius], neighbors[is_within_radius]


def augment_for_distance_bound(points: Floats, center: Floats | float, dtype: type[np.floating[Any]]) -> Floats:
    """Return rows [p, |p|², 1] for p = point − `center`, with |p|² reduced by its rounding error bound."""
    point_count, feature_count = points.shape
    augmented = np.ones((point_count, feature_count + 2), dtype)
    centered = np.subtract(points, center, out=augmented[:, :feature_count])
    augmented[:, feature_count] = np.einsum("ik,ik->i", centered, centered, dtype=float) * (
        1 - 4 * (feature_count + 4) * float(np.finfo(dtype).eps)
    )
    return augmented


def build_query_factors(augmented: Floats) -> Floats:
    """Return rows whose products with augmented points are lower bounds on the squared distances."""
    return np.column_stack([-2 * augmented[:, :-2], augmented[:, -1], augmented[:, -2]])


def assign_groups_to_indexes(points: Floats, groups: Ints, approximate: bool = False) -> tuple[list[Ints], Ints]:
    """Return the groups that get a brute-force or IVF index each, and the other points, which share a k-d tree."""
    grouped = build_partition(groups)
    has_own_index = grouped.edge_sizes > 0
    if len(points) > MAX_BRUTE_FORCE_POINTS or len(grouped) > MIN_INDEXED_GROUP_SIZE:
        # A k-d tree prunes little until it has many more than 2 ** dimension points.
        dimension = _estimate_dimension(points)
        max_group_size = np.inf if approximate and dimension > _MAX_EXACT_DIMENSION else 2 ** min(dimension + 3, 40)
        has_own_index = (grouped.edge_sizes >= MIN_INDEXED_GROUP_SIZE) & (grouped.edge_sizes < max_group_size)
    separate_groups = [
        grouped.indices[grouped.indptr[group] : grouped.indptr[group + 1]] for group in np.flatnonzero(has_own_index)
    ]
    return separate_groups, grouped.indices[np.repeat(~has_own_index, grouped.edge_sizes)]


def _estimate_dimension(points: Floats) -> float:
    """Return the mean number of columns in which a point differs from the median, discounting one-hot ones."""
    sample = points[:: max(1, len(points) // 1000)]
    return float((sample != np.median(sample, axis=0)).mean(axis=0).sum())


@fastmath_kernel
def _compute_squared_distance(points: Floats, first: int, second: int) -> float:
    total = 0.0
    for column in range(points.shape[1]):
        total += (points[first, column] - points[second, column]) ** 2
    return total


@fastmath_kernel
def compute_squared_distances(points: Floats, first: Ints, second: Ints) -> Floats:
    squared_distances, feature_count = np.empty(len(first)), points.shape[1]
    for pair in range(len(first)):
        for column in range(0, feature_count, 8):
            prefetch_at(points, second[min(pair + 4, len(first) - 1)] * feature_count + column)
        squared_distances[pair] = _compute_squared_distance(points, first[pair], second[pair])
    return squared_distances


class ExactDistanceSource(NamedTuple):
    """The data for exact distances: point k is `points[point_ids[k]]`, and heap h is for point `queries[h]`."""

    points: Floats
    point_ids: Ints
    queries: Ints


class NeighborHeaps(NamedTuple):
    """One max-heap per query of the nearest points so far. Both arrays have shape (query_count, neighbor_count)."""

    squared_distances: Floats
    neighbors: Ints

    @classmethod
    def empty(cls, query_count: int, neighbor_count: int) -> NeighborHeaps:
        return cls(np.full((query_count, neighbor_count), np.inf), np.zeros((query_count, neighbor_count), np.int64))

    def to_sorted(self) -> tuple[Floats, Ints]:
        """Return the distances and neighbors, nearest first."""
        order = np.argsort(self.squared_distances, axis=1, kind="stable")
        return np.sqrt(np.take_along_axis(self.squared_distances, order, axis=1)), np.take_along_axis(
            self.neighbors, order, axis=1
        )


@inline_kernel
def _replace_farthest(heaps: NeighborHeaps, query: int, squared_distance: float, point: int) -> None:
    (squared_distances, neighbors), slot, child = heaps, 0, 1
    neighbor_count = squared_distances.shape[1]
    while child < neighbor_count:
        child += squared_distances[query, min(child + 1, neighbor_count - 1)] > squared_distances[query, child]
        if squared_distances[query, child] <= squared_distance:
            break
        squared_distances[query, slot], neighbors[query, slot] = (
            squared_distances[query, child],
            neighbors[query, child],
        )
        slot, child = child, 2 * child + 1
    squared_distances[query, slot], neighbors[query, slot] = squared_distance, point


@fastmath_kernel
def push_candidates(
    heaps: NeighborHeaps,
    query_indices: Ints,
    start: int,
    lower_bounds: Floats,
    exact_source: ExactDistanceSource | None,
) -> None:
    """Update the `heaps` of `query_indices` in place with a tile of points that begins at `start`.

    `lower_bounds` has shape (len(query_indices), tile_width). If `exact_source` is None, the bounds are used as the
    squared distances.
    """
    tile_width = lower_bounds.shape[1]
    for tile_row, query in enumerate(query_indices):
        farthest = heaps.squared_distances[query, 0]
        for offset in range(0, tile_width, SIMD_WIDTH):
            flat_offset = tile_row * tile_width + offset
            candidate_mask = (
                movemask_gt(farthest, load(lower_bounds, flat_offset))
                if flat_offset + SIMD_WIDTH <= lower_bounds.size
                else -1
            )
            candidate_mask &= (1 << min(SIMD_WIDTH, tile_width - offset)) - 1
            while candidate_mask:
                candidate = offset + count_trailing_zeros(candidate_mask)
                candidate_mask, squared_distance = (
                    candidate_mask & candidate_mask - 1,
                    np.float64(lower_bounds[tile_row, candidate]),
                )
                if exact_source is not None and squared_distance < farthest:
                    points, point_ids, queries = exact_source
                    squared_distance = _compute_squared_distance(
                        points, point_ids[queries[query]], point_ids[start + candidate]
                    )
                if squared_distance < farthest:
                    _replace_farthest(heaps, query, squared_distance, start + candidate)
                    farthest = heaps.squared_distances[query, 0]
