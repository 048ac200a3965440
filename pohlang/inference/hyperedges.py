"""The hyperedges that contain query rows. All row indices here are concatenated."""

from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from pohlang.check.typed_ast import ColumnRef, EdgeFamily, EdgesStatement
from pohlang.data import Dataset
from pohlang.hypergraph import Hypergraph, build_hypergraph
from pohlang.inference.neighbor_search import BichromaticSearch, NeighborLists
from pohlang.neighbors.brute_force import compute_squared_distances
from pohlang.neighbors.distances import compute_distance_tolerance, get_power_of_two_scale
from pohlang.neighbors.hypergraph import build_partition, concatenate_hypergraphs
from pohlang.numerics.csr import gather_segments, group_indices_by_key, sizes_to_indptr
from pohlang.numerics.types import Bools, Floats, Ints
from pohlang.predictors.feature_map import FeatureMap


def get_grouping_columns(family: EdgeFamily) -> tuple[ColumnRef, ...]:
    return cast(tuple[ColumnRef, ...], family.features) if family.kind == "same" else family.per


def build_empty_hypergraph(row_count: int) -> Hypergraph:
    return build_partition(np.full(row_count, -1))


@dataclass(frozen=True, eq=False)
class QueryIncidence:
    """The query row `rows[k]` forms a hyperedge with the training rows of the set `set_indices[k]`."""

    training_sets: Hypergraph  # its points are those of the training and query rows
    rows: Ints
    set_indices: Ints

    def build_hypergraph(self, is_selected: Bools) -> Hypergraph:
        """Extend each set by its selected query rows. Only pairs of a query row and a training row are valid in it."""
        training_sets, is_kept = self.training_sets, is_selected[self.rows]
        indptr, order = group_indices_by_key(self.set_indices[is_kept].astype(np.int32, copy=False), len(training_sets))
        query_counts = np.diff(indptr)
        used_sets = np.flatnonzero(query_counts)
        run_lengths = np.column_stack([training_sets.edge_sizes[used_sets], query_counts[used_sets]]).ravel()
        is_query = np.repeat(np.tile([False, True], len(used_sets)), run_lengths)
        members = np.empty(len(is_query), np.int32)
        members[~is_query] = gather_segments(training_sets.indptr, training_sets.indices, used_sets)
        members[is_query] = self.rows[is_kept][order]
        hyperedge_indptr = sizes_to_indptr(run_lengths)[::2].copy()
        return Hypergraph(len(is_selected), hyperedge_indptr, members, is_disjoint=training_sets.is_disjoint)


@dataclass(frozen=True, eq=False)
class FittedFamily:
    statement: EdgeFamily
    graph: Hypergraph  # on the training rows; has no hyperedges if grouping columns determine them
    feature_map: FeatureMap | None
    sigma: float | None

    def find_incidence(self, concatenated: Dataset, points: Floats | None) -> QueryIncidence:
        """Find the hyperedges that each query row would be in if it were the only row added to the training table."""
        family, training_row_count = self.statement, self.graph.row_count
        if family.kind == "members":
            listed = self.build_joint_hypergraph(concatenated, None)
            hyperedges = np.repeat(np.arange(len(listed)), listed.edge_sizes)
            is_kept = (listed.indices >= training_row_count) & (hyperedges < len(self.graph))
            return QueryIncidence(self.graph, listed.indices[is_kept], hyperedges[is_kept])
        groups = concatenated.encode_groups(get_grouping_columns(family))
        if points is None or family.kind == "all":
            training_groups, query_groups = np.split(groups, [training_row_count])
            training_sets = replace(build_partition(training_groups), points=points)
            rows = training_row_count + np.flatnonzero((query_groups >= 0) & (query_groups < len(training_sets)))
            return QueryIncidence(training_sets, rows, groups[rows])
        distance_unit = get_power_of_two_scale(points)
        search = BichromaticSearch(points / distance_unit, groups)
        if family.kind == "within":
            incidence = _find_radius_incidence(self.graph, search, family.size / distance_unit)
        else:
            incidence = _find_nearest_incidence(self.graph, search, int(family.size), family.pairwise)
        return replace(incidence, training_sets=replace(incidence.training_sets, points=points))

    def build_joint_hypergraph(self, concatenated: Dataset, points: Floats | None) -> Hypergraph:
        """Build the family on the training table with all query rows added."""
        if self.statement.kind in ("same", "all"):
            return build_partition(concatenated.encode_groups(get_grouping_columns(self.statement)))
        edges = EdgesStatement("", (replace(self.statement, approximate=False),))
        return build_hypergraph(edges, concatenated, lambda *_: cast(Floats, points), 0)


def _find_radius_incidence(graph: Hypergraph, search: BichromaticSearch, radius: float) -> QueryIncidence:
    """Hyperedge e of `graph` is centered on training row e."""
    is_query = np.arange(len(search.points)) >= graph.row_count
    expected_count = len(graph.indices) // graph.row_count * 3 // 2
    centered = search.find_within(
        ~is_query, is_query, radius + compute_distance_tolerance(radius, search.norms), expected_count
    )
    return _combine_incidence(graph, np.repeat(centered.queries, centered.counts), centered.neighbors, centered)


def _find_nearest_incidence(
    graph: Hypergraph, search: BichromaticSearch, hyperedge_size: int, is_pairwise: bool
) -> QueryIncidence:
    """Hyperedge e of `graph` is centered on training row e, and lists its farthest member last.

    A query row loses every tie, since it has the highest index. In a full hyperedge it evicts the farthest member.
    """
    training_row_count, neighbor_count = graph.row_count, min(hyperedge_size - 1, graph.row_count)
    if not neighbor_count:
        return QueryIncidence(graph, *np.zeros((2, 0), np.int32))
    is_query = np.arange(len(search.points)) >= training_row_count
    full_hyperedges = np.flatnonzero(graph.edge_sizes == hyperedge_size)
    evicted_positions = graph.indptr[full_hyperedges + 1] - 1
    evicted_rows = graph.indices[evicted_positions].astype(np.int64)
    max_distances = np.sqrt(compute_squared_distances(search.points, full_hyperedges, evicted_rows))
    radii = np.full(len(is_query), np.inf)
    tolerances = compute_distance_tolerance(max_distances, search.norms[full_hyperedges])
    radii[full_hyperedges] = np.nextafter(max_distances - tolerances, -np.inf)
    expected_count = 1 + 2 * neighbor_count * (len(is_query) - training_row_count) // training_row_count
    reverse = search.find_within(is_query, ~is_query & (radii >= 0), radii, expected_count)
    training_centers = np.repeat(reverse.queries, reverse.counts)
    # A row with enough duplicates of lower index loses every tie, so the search can skip it.
    is_eligible = ~is_query
    is_eligible[full_hyperedges] = (max_distances > 0) | (evicted_rows > full_hyperedges)
    centered = search.find_nearest(is_eligible, is_query, neighbor_count)
    if is_pairwise:
        query_centers = np.repeat(centered.queries, centered.counts)
        rows = np.concatenate([reverse.neighbors, query_centers])
        partners = np.concatenate([training_centers, centered.neighbors])
        centers = np.concatenate([training_centers, query_centers])
        singletons = Hypergraph(training_row_count, np.arange(len(rows) + 1), partners, centers)
        return QueryIncidence(singletons, rows, np.arange(len(rows), dtype=np.int32))
    indptr = sizes_to_indptr(graph.edge_sizes.clip(max=hyperedge_size - 1))
    after_eviction = Hypergraph(training_row_count, indptr, np.delete(graph.indices, evicted_positions))
    return _combine_incidence(after_eviction, reverse.neighbors, training_centers, centered)


def _combine_incidence(
    graph: Hypergraph, rows: Ints, training_centers: Ints, centered: NeighborLists
) -> QueryIncidence:
    """Query row `rows[k]` is in the hyperedge of `training_centers[k]`; `centered` has those centered on query rows."""
    training_sets = concatenate_hypergraphs(
        [graph, Hypergraph(graph.row_count, sizes_to_indptr(centered.counts), centered.neighbors)]
    )
    set_indices = np.arange(len(training_sets), dtype=np.int32)
    centers = np.concatenate([set_indices[: graph.row_count], centered.queries]).astype(np.int64)
    return QueryIncidence(
        replace(training_sets, centers=centers),
        np.concatenate([rows, centered.queries]),
        np.concatenate([training_centers, set_indices[graph.row_count :]]),
    )
