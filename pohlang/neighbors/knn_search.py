"""The `nearest K` family: each row with its K − 1 nearest neighbors, with ties going to the earlier row.

Identical rows are searched once, as one unique point, so duplicates cost only the writing of their hyperedges.
"""

from dataclasses import dataclass, replace

import numpy as np

from pohlang.neighbors.brute_force import BruteForceIndex, assign_groups_to_indexes
from pohlang.neighbors.chunked_work import parallel_map_with_progress
from pohlang.neighbors.distances import compute_distance_tolerance, compute_norms, get_power_of_two_scale
from pohlang.neighbors.hypergraph import Hypergraph, check_entry_count
from pohlang.neighbors.ivf_index import MIN_IVF_POINTS, IVFIndex, should_approximate
from pohlang.neighbors.kd_tree import KDTreeIndex
from pohlang.numerics.csr import gather_segments, sizes_to_indptr
from pohlang.numerics.sorting import invert_permutation
from pohlang.numerics.types import Bools, Floats, Ints
from pohlang.runtime.jit import kernel
from pohlang.runtime.parallel import parallel_map, split_into_ranges

MAX_CANDIDATES_PER_CALL = 1 << 20  # bounds the result size of one index query
RECALL_SAMPLE_SIZE = 500
_MAX_UNSCALED_MAGNITUDE = 1e6  # within this factor of 1, points need no rescaling, and so no copy

type NeighborIndex = KDTreeIndex | BruteForceIndex | IVFIndex


def build_knn_hypergraph(
    points: Floats, neighbor_count: int, groups: Ints, approximate: bool = False, seed: int = 0
) -> Hypergraph:
    """Return a hypergraph whose edge e is row e followed by its neighbors in its group, or empty for group -1."""
    row_count = len(points)
    group_sizes = np.bincount(groups + 1, minlength=1)
    group_sizes[0] = 0
    indptr = sizes_to_indptr(np.minimum(group_sizes, min(neighbor_count, row_count))[groups + 1])
    check_entry_count(
        indptr[-1], f"`nearest {neighbor_count}` on {row_count:,} rows", "memberships", 4, "ask for fewer neighbours"
    )
    writer = _KnnEdgeWriter(
        _UniquePoints.from_points(points, groups),
        min(neighbor_count, row_count),
        indptr,
        np.empty(indptr[-1], np.int32),
    )
    unique = writer.unique

    def build_group_index(point_ids: Ints) -> NeighborIndex:
        if approximate and should_approximate(len(point_ids), neighbor_count):
            return IVFIndex(unique.points, point_ids, neighbor_count, seed)
        return BruteForceIndex(unique.points, point_ids)

    separate_groups, tree_point_ids = assign_groups_to_indexes(unique.points, unique.groups, approximate)
    indexes = parallel_map(build_group_index, separate_groups)
    if len(tree_point_ids):
        indexes.append(KDTreeIndex(unique.points, tree_point_ids, unique.groups))
    chunks = [
        (index, chunk) for index in indexes for chunk in split_into_ranges(len(index.point_ids), index.queries_per_call)
    ]
    is_slow = not approximate and any(len(point_ids) > 2 * MIN_IVF_POINTS for point_ids in separate_groups)
    title = "Finding exact neighbours (`approximate` would be quicker)" if is_slow else "Finding neighbours"
    parallel_map_with_progress(title, lambda chunk: writer.write_edges(chunk[0], np.arange(*chunk[1])), chunks)

    order = np.concatenate([np.flatnonzero(unique.groups < 0), *(index.point_ids for index in indexes)])
    hypergraph = Hypergraph(
        row_count, indptr, writer.indices, np.arange(row_count), points, row_permutation=unique.get_rows(order)
    )
    return replace(hypergraph, recall=writer.estimate_recall(indexes, seed)) if approximate else hypergraph


def split_into_pair_edges(hypergraph: Hypergraph) -> Hypergraph:
    """Return a two-row hyperedge from each row to each neighbor. Mutual neighbors are joined twice."""
    centers = np.repeat(np.arange(hypergraph.row_count, dtype=np.int32), hypergraph.edge_sizes)
    is_neighbor = hypergraph.indices != centers
    indices = np.column_stack([centers[is_neighbor], hypergraph.indices[is_neighbor]]).ravel()
    return replace(hypergraph, indptr=np.arange(0, len(indices) + 1, 2), indices=indices, centers=centers[is_neighbor])


@dataclass(frozen=True, eq=False)
class _UniquePoints:
    """The distinct points of each group. Point p has the ascending rows `rows[indptr[p]:indptr[p + 1]]`."""

    points: Floats
    groups: Ints
    indptr: Ints
    rows: Ints

    @classmethod
    def from_points(cls, points: Floats, groups: Ints) -> _UniquePoints:
        scale = get_power_of_two_scale(points)
        points = (
            np.ascontiguousarray(points, float)
            if 1 / _MAX_UNSCALED_MAGNITUDE < scale < _MAX_UNSCALED_MAGNITUDE
            else points / scale
        )
        hashes = _hash_points(points.view(np.uint64), groups.astype(np.uint64))
        if np.diff(np.sort(hashes)).all():
            return cls(points, groups, np.arange(len(points) + 1), np.arange(len(points)))
        rows = np.argsort(hashes, kind="stable")
        points, groups = points[rows], groups[rows]
        run_starts = np.flatnonzero(np.r_[True, (points[1:] != points[:-1]).any(axis=1) | (groups[1:] != groups[:-1])])
        return cls(points[run_starts], groups[run_starts], np.append(run_starts, len(rows)), rows)

    def get_rows(self, point_ids: Ints) -> Ints:
        return gather_segments(self.indptr, self.rows, point_ids).astype(np.int32)


@dataclass(frozen=True, eq=False)
class _KnnEdgeWriter:
    """Writes k-nearest-neighbor hyperedges into preallocated CSR arrays."""

    unique: _UniquePoints
    neighbor_count: int
    indptr: Ints
    indices: Ints

    def write_edges(self, index: NeighborIndex, queries: Ints) -> None:
        """Write the hyperedges of `queries`. One extra candidate shows whether a tie extends past the last."""
        candidate_count = self.neighbor_count + 1
        while len(queries):
            candidate_count = min(candidate_count, len(index.point_ids))
            chunks = split_into_ranges(len(queries), max(1, MAX_CANDIDATES_PER_CALL // candidate_count))
            unresolved = [
                self._write_resolved_edges(index, queries[start:stop], candidate_count) for start, stop in chunks
            ]
            queries, candidate_count = queries[np.concatenate(unresolved)], 3 * candidate_count

    def _write_resolved_edges(self, index: NeighborIndex, queries: Ints, candidate_count: int) -> Bools:
        """Write the hyperedges that `candidate_count` resolves; return the mask of the other `queries`."""
        unique, query_ids = self.unique, index.point_ids[queries]
        distances, positions = index.query_nearest(queries, candidate_count)
        neighbors = index.point_ids.take(positions, mode="clip")
        first_rows = unique.rows[unique.indptr[query_ids]]
        last_rank = self.indptr[first_rows + 1] - self.indptr[first_rows] - 1
        if len(unique.points) < len(unique.rows):  # points with several rows fill a hyperedge sooner
            last_rank = (
                np.cumsum(unique.indptr[neighbors + 1] - unique.indptr[neighbors], axis=1) <= last_rank[:, None]
            ).sum(axis=1)
        kth_distance = distances[np.arange(len(queries)), last_rank]
        tolerance = compute_distance_tolerance(kth_distance, compute_norms(unique.points[query_ids]))
        is_resolved = (distances[:, -1] > kth_distance + tolerance) | (
            candidate_count == len(index.point_ids) or isinstance(index, IVFIndex)
        )
        candidate_arrays = query_ids, distances, neighbors, kth_distance - tolerance, kth_distance + tolerance
        _write_hyperedges(
            np.flatnonzero(is_resolved), *candidate_arrays, unique.indptr, unique.rows, self.indptr, self.indices
        )
        return ~is_resolved

    def estimate_recall(self, indexes: list[NeighborIndex], seed: int) -> float:
        """Estimate from a sample the fraction of returned neighbors that are as near as a true one."""
        approximate_indexes = [index for index in indexes if isinstance(index, IVFIndex)]
        if not approximate_indexes:
            return 1.0
        rng, unique, missed_count = np.random.default_rng(seed), self.unique, 0.0
        exact_writer = replace(self, indices=np.empty_like(self.indices))
        point_by_row = np.repeat(np.arange(len(unique.points)), np.diff(unique.indptr))[invert_permutation(unique.rows)]
        for ivf_index in approximate_indexes:
            weights = np.diff(unique.indptr)[ivf_index.point_ids]
            sample = rng.choice(len(weights), RECALL_SAMPLE_SIZE, p=weights / weights.sum())
            exact_writer.write_edges(ivf_index.exhaustive, sample)
            for point_id in ivf_index.point_ids[sample]:
                row, point = unique.rows[unique.indptr[point_id]], unique.points[point_id]
                edge = slice(self.indptr[row], self.indptr[row + 1])
                true_distances, found_distances = (
                    compute_norms(unique.points[point_by_row[writer.indices[edge]]] - point)
                    for writer in (exact_writer, self)
                )
                farthest = true_distances.max() + compute_distance_tolerance(
                    float(true_distances.max()), compute_norms(point)
                )
                missed_count += np.count_nonzero(found_distances > farthest) * weights.sum() / RECALL_SAMPLE_SIZE
        total_neighbor_count = len(self.indices) - int(np.count_nonzero(np.diff(self.indptr)))
        return float(1 - missed_count / max(total_neighbor_count, 1))


@kernel
def _hash_points(bits: Ints, groups: Ints) -> Ints:
    hashes = np.empty(len(bits), np.uint64)
    for row in range(len(bits)):
        key = groups[row]
        for column in range(bits.shape[1]):
            key *= np.uint64(0x9E3779B97F4A7C15)
            coordinate_bits = bits[row, column]
            key ^= (key >> np.uint64(29)) ^ (
                coordinate_bits if coordinate_bits << np.uint64(1) else np.uint64(0)
            )  # hashes -0.0 as 0.0
            key ^= key >> np.uint64(32)
        hashes[row] = key
    return hashes


@kernel
def _write_hyperedges(
    queries: Ints,
    query_ids: Ints,
    distances: Floats,
    neighbors: Ints,
    tie_lower: Floats,
    tie_upper: Floats,
    point_indptr: Ints,
    rows: Ints,
    indptr: Ints,
    indices: Ints,
) -> None:
    """Write to `indices` each row nearer than `tie_lower`, then the earliest up to `tie_upper`.

    `distances` and `neighbors` have shape (query_count, candidate_count), and `queries` selects their rows.
    `point_indptr` and `rows` give the rows of each unique point in CSR form.
    """
    for query in queries:
        point_id = query_ids[query]
        first_row = rows[point_indptr[point_id]]
        begin, end = indptr[first_row], indptr[first_row + 1]
        cursor = tie_start = begin
        for rank in range(neighbors.shape[1]):
            if distances[query, rank] > tie_upper[query]:
                break
            neighbor = neighbors[query, rank]
            for position in range(point_indptr[neighbor], point_indptr[neighbor + 1]):
                row = rows[position]
                if cursor < end:
                    cursor += 1
                elif row > indices[end - 1]:
                    break
                slot = cursor - 1
                while slot > tie_start and indices[slot - 1] > row:
                    indices[slot] = indices[slot - 1]
                    slot -= 1
                indices[slot] = row
                if distances[query, rank] < tie_lower[query]:
                    tie_start = cursor
        # Each duplicate row comes first in its own hyperedge; if it lost the tie, it evicts the last winner.
        for position in range(point_indptr[point_id + 1] - 1, point_indptr[point_id] - 1, -1):
            row = rows[position]
            edge_start, displaced = indptr[row], row
            for slot in range(end - begin):
                indices[edge_start + slot], displaced = displaced, indices[begin + slot]
                if displaced == row:
                    for remaining_slot in range(slot + 1, end - begin):
                        indices[edge_start + remaining_slot] = indices[begin + remaining_slot]
                    break
