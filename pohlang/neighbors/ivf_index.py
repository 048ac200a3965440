"""The `approximate` option: an inverted file (IVF) index, which compares a query only with nearby k-means lists.

faiss trains the centroids. The lists are searched by matrix products, as in `BruteForceIndex`: with every point
as a query, that is several times faster than faiss's search, which handles one query at a time.
"""

from copy import copy

import numpy as np

from pohlang.errors import ModelError
from pohlang.neighbors.brute_force import (
    ExactDistanceSource,
    NeighborHeaps,
    augment_for_distance_bound,
    build_query_factors,
    compute_squared_distances,
    push_candidates,
)
from pohlang.neighbors.chunked_work import parallel_map_with_progress
from pohlang.neighbors.hypergraph import build_partition
from pohlang.numerics.csr import group_indices_by_key
from pohlang.numerics.types import Floats, Ints
from pohlang.runtime.blas import single_threaded_blas
from pohlang.runtime.parallel import split_into_ranges, split_into_slices

MIN_IVF_POINTS = 20_000  # with fewer, exact search takes about the same time
MIN_POINTS_PER_NEIGHBOR = 200  # likewise
RADIUS_SAMPLE_SIZE = 15
CALIBRATION_SAMPLE_SIZE = 400
CALIBRATION_RECALL = 0.97  # keeps the overall recall above 0.95 despite sampling error
TRAINING_POINTS_PER_LIST = 32  # k-means sample size per centroid
MAX_DROPPED_VARIANCE_FRACTION = 0.2  # of a neighbor's squared distance, along the dropped axes
TILE_QUERY_COUNT = 256  # per matrix product
MIN_BOUND_TIGHTNESS = 0.75  # candidates suffice if their bounds reach this fraction of the last squared distance
MAX_MULTIPLICATIONS_PER_CALL = 2e10  # bounds the latency of Ctrl-C


def should_approximate(point_count: int, neighbor_count: int) -> bool:
    return point_count >= max(MIN_IVF_POINTS, neighbor_count * MIN_POINTS_PER_NEIGHBOR)


class IVFIndex:
    """Searches the `probe_count` lists with the nearest centroids. `point_ids` is sorted by list.

    `probe_count` is the smallest that reaches `CALIBRATION_RECALL` on a sample of queries.
    """

    def __init__(self, points: Floats, point_ids: Ints, neighbor_count: int, seed: int) -> None:
        point_count, rng = len(point_ids), np.random.default_rng([seed, 1])
        list_count = min(int(2 * point_count**0.5), point_count // (4 * neighbor_count))
        sample = points[rng.choice(point_ids, list_count * TRAINING_POINTS_PER_LIST)]
        # an outlier would shift a mean and cost the other points precision
        median = np.median(sample[:2048], axis=0)
        sample -= median
        with single_threaded_blas():
            axes = _compute_principal_axes(sample, _estimate_neighbor_radius(points, point_ids, neighbor_count, rng))
            self.centroids = augment_for_distance_bound(_train_centroids(sample @ axes, list_count), 0.0, np.float32)

        def assign_chunk(chunk: slice) -> tuple[Floats, Ints]:
            augmented = augment_for_distance_bound((points[point_ids[chunk]] - median) @ axes, 0.0, np.float32)
            return augmented, (build_query_factors(augmented) @ self.centroids.T).argmin(axis=1)

        augmented, list_assignments = map(
            np.concatenate,
            zip(
                *parallel_map_with_progress("Indexing", assign_chunk, split_into_slices(point_count, TILE_QUERY_COUNT)),
                strict=True,
            ),
        )
        self.list_indptr, order = group_indices_by_key(list_assignments, list_count)
        self.points, self.point_ids = points, point_ids[order].astype(np.int64)
        self.augmented, self.list_assignments = augmented[order], list_assignments[order]
        self.probe_count, self.queries_per_call = list_count, TILE_QUERY_COUNT
        self._calibrate_probe_count(rng.choice(point_count, CALIBRATION_SAMPLE_SIZE), max(neighbor_count, 2))

    @property
    def exhaustive(self) -> IVFIndex:
        """A copy of this index that probes every list, and so is exact."""
        index = copy(self)
        index.probe_count = len(self.centroids)
        return index

    def _calibrate_probe_count(self, sample_queries: Ints, neighbor_count: int) -> None:
        chunks = split_into_slices(
            len(sample_queries), int(max(MAX_MULTIPLICATIONS_PER_CALL / self.augmented.size, 16))
        )
        chunk_neighbors = parallel_map_with_progress(
            "Sampling neighbours", lambda chunk: self.query_nearest(sample_queries[chunk], neighbor_count)[1], chunks
        )
        true_neighbors = np.vstack(chunk_neighbors)
        with single_threaded_blas():
            ranks = self._compute_centroid_distances(sample_queries).argsort(axis=1).argsort(axis=1)
        self.probe_count = (
            int(
                np.quantile(
                    np.take_along_axis(ranks, self.list_assignments[true_neighbors[:, 1:]], 1), CALIBRATION_RECALL
                )
            )
            + 1
        )
        mean_candidate_count = (ranks < self.probe_count).mean(axis=0) @ np.diff(self.list_indptr)
        self.queries_per_call = int(
            np.clip(
                MAX_MULTIPLICATIONS_PER_CALL / (mean_candidate_count * (self.augmented.shape[1] + 16)),
                TILE_QUERY_COUNT,
                16_384,
            )
        )

    def query_nearest(self, queries: Ints, neighbor_count: int) -> tuple[Floats, Ints]:
        """Return distances and neighbors. Candidates are chosen by lower bound, and only those are measured."""
        probed_lists = self._find_probed_lists(queries)
        if self.probe_count == len(self.centroids):
            return self._search_lists(queries, probed_lists, neighbor_count, use_exact_distances=True).to_sorted()
        lower_bounds, neighbors = self._search_lists(
            queries, probed_lists, neighbor_count * 3 // 2 + 2, use_exact_distances=False
        )
        squared_distances = compute_squared_distances(
            self.points, self.point_ids[queries].repeat(neighbors.shape[1]), self.point_ids[neighbors.ravel()]
        )
        distances, neighbors = NeighborHeaps(squared_distances.reshape(neighbors.shape), neighbors).to_sorted()
        distances, neighbors = distances[:, :neighbor_count], neighbors[:, :neighbor_count]
        if len(loose_queries := np.flatnonzero(lower_bounds[:, 0] < MIN_BOUND_TIGHTNESS * distances[:, -1] ** 2)):
            distances[loose_queries], neighbors[loose_queries] = self._search_lists(
                queries[loose_queries], probed_lists[loose_queries], neighbor_count, use_exact_distances=True
            ).to_sorted()
        if len(incomplete_queries := np.flatnonzero(np.isinf(lower_bounds[:, 0]))):
            distances[incomplete_queries], neighbors[incomplete_queries] = self.exhaustive.query_nearest(
                queries[incomplete_queries], neighbor_count
            )
        return distances, neighbors

    def _compute_centroid_distances(self, queries: Ints) -> Floats:
        return build_query_factors(self.augmented[queries]) @ self.centroids.T

    def _find_probed_lists(self, queries: Ints) -> Ints:
        """Return the `probe_count` nearest lists of each query."""
        if self.probe_count == len(self.centroids):
            return np.tile(np.arange(self.probe_count), (len(queries), 1))
        heaps, query_indices = NeighborHeaps.empty(len(queries), self.probe_count), np.arange(len(queries))
        for chunk in split_into_slices(len(queries), TILE_QUERY_COUNT // 2):
            # Lists adjacent to a query's own are probably the nearest, so few others then enter its heap.
            query_factors, assigned_list = (
                build_query_factors(self.augmented[queries[chunk]]),
                self.list_assignments[queries[chunk.start]],
            )
            window = np.clip(
                [assigned_list - 4 * self.probe_count, assigned_list + 4 * self.probe_count], 0, len(self.centroids)
            ).tolist()
            for start, stop in (window, (window[1], None), (0, window[0])):
                push_candidates(heaps, query_indices[chunk], start, query_factors @ self.centroids[start:stop].T, None)
        return heaps.neighbors

    def _search_lists(
        self, queries: Ints, probed_lists: Ints, neighbor_count: int, use_exact_distances: bool
    ) -> NeighborHeaps:
        """Search each query's own list first, so that its neighbors prune most points of `probed_lists`."""
        heaps, query_factors = (
            NeighborHeaps.empty(len(queries), neighbor_count),
            build_query_factors(self.augmented[queries]),
        )
        list_assignments, exact_source = (
            self.list_assignments[queries, None],
            ExactDistanceSource(self.points, self.point_ids, queries) if use_exact_distances else None,
        )
        for requested_lists in (list_assignments, np.where(probed_lists == list_assignments, -1, probed_lists)):
            by_list = build_partition(requested_lists.ravel())
            list_queries = by_list.indices.astype(np.int64) // requested_lists.shape[1]
            for list_index in np.flatnonzero(by_list.edge_sizes).tolist():
                (start, stop), (first, last) = (
                    self.list_indptr[list_index : list_index + 2],
                    by_list.indptr[list_index : list_index + 2],
                )
                for query_indices in (
                    list_queries[tile_start : min(tile_start + TILE_QUERY_COUNT, last)]
                    for tile_start in range(first, last, TILE_QUERY_COUNT)
                ):
                    lower_bounds = query_factors.take(query_indices, 0) @ self.augmented[start:stop].T
                    push_candidates(heaps, query_indices, start, lower_bounds, exact_source)
        return heaps


def _estimate_neighbor_radius(points: Floats, point_ids: Ints, neighbor_count: int, rng: np.random.Generator) -> float:
    """Return the median distance from a few sampled points to their last neighbor."""
    exact_source = ExactDistanceSource(
        points, point_ids.astype(np.int64), rng.choice(len(point_ids), RADIUS_SAMPLE_SIZE)
    )
    heaps, query_indices = (
        NeighborHeaps.empty(RADIUS_SAMPLE_SIZE, max(neighbor_count, 2)),
        np.arange(RADIUS_SAMPLE_SIZE),
    )
    for start, stop in split_into_ranges(len(point_ids), TILE_QUERY_COUNT):
        push_candidates(
            heaps, query_indices, start, np.zeros((RADIUS_SAMPLE_SIZE, stop - start), np.float32), exact_source
        )
    return float(np.median(heaps.squared_distances[:, 0])) ** 0.5


def _compute_principal_axes(sample: Floats, radius: float) -> Floats:
    """Return the principal axes of `sample`, without those whose variance is small relative to `radius`.

    Projected distances are lower bounds on the true ones, so dropping axes loses no neighbor within a list.
    """
    variances, axes = np.linalg.eigh(sample.T @ sample / len(sample))
    dropped_count = int((2 * np.cumsum(variances[:-1]) < MAX_DROPPED_VARIANCE_FRACTION * radius**2).sum())
    # dropping fewer does not offset the looser bounds
    return axes[:, dropped_count:] if 2 * dropped_count >= len(axes) else axes


def _train_centroids(sample: Floats, list_count: int) -> Floats:
    """Return k-means centroids in k-d tree leaf order, so that consecutive lists share neighbors."""
    from scipy.spatial import KDTree

    try:
        import faiss
    except ImportError:
        raise ModelError(
            "`approximate` needs the package faiss-cpu, which is not installed",
            hint="run `pip install faiss-cpu`, or leave `approximate` out for an exact search",
        ) from None
    faiss.omp_set_num_threads(1)  # affects the calling thread; makes the centroids reproducible
    kmeans = faiss.Kmeans(sample.shape[1], list_count, niter=5, min_points_per_centroid=1)
    kmeans.train(sample.astype(np.float32))
    tree = KDTree(kmeans.centroids, leafsize=1)
    return tree.data[tree.indices]
