"""Exact neighbor search in low dimensions, by a k-d tree."""

from threading import Lock
from typing import Any

import numpy as np

from pohlang.neighbors import kd_tree_kernels
from pohlang.neighbors.distances import compute_norms
from pohlang.numerics.types import Bools, Floats, Ints

MAX_SIMD_NEIGHBORS = 100  # scipy's tree is three times slower for 10 neighbors, but its heaps win above this


class _KDTreeNodes:
    """The arrays of a k-d tree. Results index `permutation`, which lists the points in leaf order."""

    def __init__(self, points: Floats) -> None:
        point_count, feature_count = points.shape
        columns, self.permutation = (
            np.zeros((feature_count, point_count + kd_tree_kernels.LEAF_SIZE)),
            np.arange(point_count),
        )
        columns[:, :point_count] = points.T
        node_capacity, node_count = point_count // 32 + 1, 0
        while not node_count:
            node_capacity *= 4
            node_table, bounding_boxes = (
                np.empty((node_capacity, 4), np.int32),
                np.empty((node_capacity, feature_count, 2)),
            )
            node_count = kd_tree_kernels.build_kd_tree(columns, self.permutation, node_table, bounding_boxes)
        self.arrays, self.points = (
            (columns, node_table[:node_count], bounding_boxes[:node_count]),
            columns[:, :point_count].T,
        )
        self._scipy_tree: Any = None
        self._build_lock = Lock()

    def get_scipy_tree(self) -> Any:
        from scipy.spatial import KDTree

        with self._build_lock:
            self._scipy_tree = self._scipy_tree or KDTree(self.points, leafsize=40, balanced_tree=False)
        return self._scipy_tree


class KDTreeIndex:
    """A k-d tree on the points `point_ids`, which finds each query's neighbors within its own group.

    `point_ids` is sorted into leaf order; queries and results are positions in it.
    """

    def __init__(self, points: Floats, point_ids: Ints, groups: Ints) -> None:
        points, groups = points.take(point_ids, 0), groups[point_ids]
        self._max_radius = np.inf
        if not points.shape[1] or groups.min() != groups.max():
            # An extra coordinate puts groups beyond the maximum radius, and adds exactly 0 within a group.
            self._max_radius = 2 * float(compute_norms(np.ptp(points, axis=0))) or 1.0
            points = np.column_stack([points, groups * (4 * self._max_radius)])
        self._nodes = _KDTreeNodes(points)
        self.point_ids, self._points = point_ids[self._nodes.permutation], self._nodes.points
        self._capacity_per_query = 64  # a call that finds more pairs must search again
        self.queries_per_call = max(512, 262_144 >> points.shape[1])  # each column about doubles a query's cost

    def restrict_to(self, reference_mask: Bools) -> Ints:
        """Return only the points in `reference_mask` as neighbors; the rest remain valid queries.

        Return the point ids that later results index.
        """
        self._nodes = _KDTreeNodes(self._points[reference_mask])
        return self.point_ids[reference_mask][self._nodes.permutation]

    def _prepare_queries(self, queries: Ints, radii: Floats | float) -> tuple[Floats, Floats]:
        """Return the points of `queries`, and exclusive upper bounds on their squared distances."""
        squared_radii = np.nextafter(np.minimum(radii, self._max_radius) ** 2, np.inf)
        return np.ascontiguousarray(self._points[queries]), np.full(len(queries), squared_radii)

    def query_nearest(self, queries: Ints, neighbor_count: int, radii: Floats | float = np.inf) -> tuple[Floats, Ints]:
        """Return the sorted distances and neighbors, padded with infinity. Those beyond `radii` may be omitted."""
        points, squared_radii = self._prepare_queries(queries, radii)
        if neighbor_count > MAX_SIMD_NEIGHBORS:
            return self._nodes.get_scipy_tree().query(
                points, neighbor_count, distance_upper_bound=squared_radii.max() ** 0.5 + 1e-150
            )
        distances, neighbors = (
            np.empty((len(queries), neighbor_count)),
            np.empty((len(queries), neighbor_count), np.int64),
        )
        kd_tree_kernels.search_nearest(*self._nodes.arrays, points, squared_radii, distances, neighbors)
        return distances, neighbors

    def count_within_radius(self, queries: Ints, radius: float) -> int:
        return kd_tree_kernels.search_radius(
            *self._nodes.arrays, *self._prepare_queries(queries, radius), np.empty((0, 2), np.int32)
        )

    def query_radius(self, queries: Ints, radius: float) -> tuple[Ints, Ints]:
        """Return the pairs (query, point) that are at most `radius` apart."""
        pairs, pair_count = np.empty((0, 2), np.int32), self._capacity_per_query * len(queries)
        while pair_count > len(pairs):
            pairs = np.empty((pair_count, 2), np.int32)
            pair_count = kd_tree_kernels.search_radius(
                *self._nodes.arrays, *self._prepare_queries(queries, radius), pairs
            )
        self._capacity_per_query = max(self._capacity_per_query, 2 * pair_count // max(len(queries), 1))
        return queries[pairs[:pair_count, 0]], pairs[:pair_count, 1]
