"""Bichromatic neighbor search: query points find reference points, never each other."""

from collections.abc import Callable, Iterator
from copy import copy
from typing import NamedTuple

import numpy as np

from pohlang.neighbors.brute_force import BruteForceIndex, assign_groups_to_indexes
from pohlang.neighbors.chunked_work import parallel_map_with_progress
from pohlang.neighbors.distances import compute_distance_tolerance, compute_norms
from pohlang.neighbors.hypergraph import check_entry_count
from pohlang.neighbors.kd_tree import KDTreeIndex
from pohlang.neighbors.knn_search import MAX_CANDIDATES_PER_CALL
from pohlang.numerics.types import Bools, Floats, Ints
from pohlang.runtime.parallel import split_into_slices

# From queries, and the distances and indices of their candidates in ascending order, to the mask of accepted
# candidates and the mask of queries that need more candidates.
type _CandidateFilter = Callable[[Ints, Floats, Ints], tuple[Bools, Bools]]


class NeighborLists(NamedTuple):
    """`queries[k]` has the next `counts[k]` entries of `neighbors`. All arrays are int32."""

    queries: Ints
    counts: Ints
    neighbors: Ints


class _SearchTask(NamedTuple):
    search_index: Callable[[Ints, int], tuple[Floats, Ints]]
    references: Ints  # maps the index's results to points
    queries: Ints
    query_positions: Ints  # in the index

    def select_queries(self, selection: slice | Ints) -> _SearchTask:
        return self._replace(queries=self.queries[selection], query_positions=self.query_positions[selection])


class BichromaticSearch:
    """A query finds only references of its own group. A query whose group has none may be omitted from a result."""

    def __init__(self, points: Floats, groups: Ints) -> None:
        self.points, self.norms = points, compute_norms(points)
        self._scanned_groups, tree_points = assign_groups_to_indexes(points, groups)
        self._tree = KDTreeIndex(points, tree_points, groups) if len(tree_points) else None

    def find_within(self, is_reference: Bools, is_query: Bools, radii: Floats, expected_count: int) -> NeighborLists:
        """Find the references within each query's radius. `expected_count` estimates their number for one query."""

        def filter_candidates(queries: Ints, distances: Floats, _: Ints) -> tuple[Bools, Bools]:
            is_accepted = (distances <= radii[queries, None]) & np.isfinite(distances)
            return is_accepted, is_accepted[:, -1]

        tasks = [
            *self._build_scan_tasks(is_reference, is_query),
            *self._build_tree_tasks(is_reference, is_query, radii),
        ]
        return _run_tasks(tasks, expected_count + 1, filter_candidates)

    def find_nearest(self, is_reference: Bools, is_query: Bools, count: int) -> NeighborLists:
        """Find each query's `count` nearest references. The lower index wins a tie."""

        def filter_candidates(queries: Ints, distances: Floats, candidates: Ints) -> tuple[Bools, Bools]:
            kth_distances, norms = distances[:, :count][:, -1:], self.norms[queries, None]
            radii = kth_distances + compute_distance_tolerance(kth_distances, norms)
            is_accepted = (distances <= radii) & np.isfinite(distances)
            is_incomplete = is_accepted[:, -1].copy()
            if len(tied := np.flatnonzero(is_accepted[:, count : count + 1])):
                is_on_boundary = (
                    distances[tied] + 2 * compute_distance_tolerance(distances[tied], norms[tied]) >= radii[tied]
                )
                sort_keys = np.where(is_accepted[tied], is_on_boundary, 2) * len(self.points) + candidates[tied]
                is_accepted[tied] = sort_keys <= np.partition(sort_keys, count - 1)[:, count - 1 : count]
            return is_accepted, is_incomplete

        tasks = [*self._build_scan_tasks(is_reference, is_query), *self._build_tree_tasks(is_reference, is_query, None)]
        return _run_tasks(tasks, count + 1, filter_candidates)

    def _build_scan_tasks(self, is_reference: Bools, is_query: Bools) -> Iterator[_SearchTask]:
        for group in self._scanned_groups:
            references, queries = group[is_reference[group]], group[is_query[group]]
            if len(references) and len(queries):
                indexed_points = np.concatenate([references, queries])
                scan = BruteForceIndex(self.points[indexed_points], np.arange(len(indexed_points)))
                scan.restrict_to_first(len(references))
                task = _SearchTask(
                    scan.query_nearest, references, queries, np.arange(len(references), len(indexed_points))
                )
                yield from map(task.select_queries, split_into_slices(len(queries), scan.queries_per_call))

    def _build_tree_tasks(self, is_reference: Bools, is_query: Bools, radii: Floats | None) -> Iterator[_SearchTask]:
        if not self._tree or not (is_tree_reference := is_reference[self._tree.point_ids]).any():
            return
        tree, query_positions = copy(self._tree), np.flatnonzero(is_query[self._tree.point_ids])

        def search_tree(positions: Ints, count: int) -> tuple[Floats, Ints]:
            radius = np.inf if radii is None else radii[tree.point_ids[positions]] * (1 + 1e-9)
            return tree.query_nearest(positions, count, radius)

        task = _SearchTask(
            search_tree, tree.restrict_to(is_tree_reference), tree.point_ids[query_positions], query_positions
        )
        if len(query_positions):
            yield from map(task.select_queries, split_into_slices(len(query_positions), tree.queries_per_call))


def _run_tasks(tasks: list[_SearchTask], initial_count: int, filter_candidates: _CandidateFilter) -> NeighborLists:
    neighbor_count = 0

    def run_task(task: _SearchTask, candidate_count: int) -> Iterator[NeighborLists]:
        nonlocal neighbor_count
        candidate_count = min(candidate_count, len(task.references))
        for chunk in map(
            task.select_queries,
            split_into_slices(len(task.queries), max(1, MAX_CANDIDATES_PER_CALL // candidate_count)),
        ):
            distances, positions = task.search_index(chunk.query_positions, candidate_count)
            candidates = task.references.take(positions, mode="clip")
            is_accepted, is_incomplete = filter_candidates(chunk.queries, distances, candidates)
            is_incomplete = is_incomplete & (candidate_count < len(task.references))
            is_accepted[is_incomplete] = False
            arrays = chunk.queries[~is_incomplete], is_accepted.sum(axis=1)[~is_incomplete], candidates[is_accepted]
            neighbor_count += len(arrays[2])
            check_entry_count(neighbor_count, "the new rows", "neighbours", 32, "predict fewer rows at a time")
            yield NeighborLists(*(array.astype(np.int32, copy=False) for array in arrays))
            if is_incomplete.any():
                yield from run_task(chunk.select_queries(np.flatnonzero(is_incomplete)), 3 * candidate_count)

    task_results = parallel_map_with_progress(
        "Finding neighbours", lambda task: list(run_task(task, initial_count)), tasks
    )
    chunks = [NeighborLists(*np.zeros((3, 0), np.int32)), *(chunk for result in task_results for chunk in result)]
    return NeighborLists(*map(np.concatenate, zip(*chunks, strict=True)))
