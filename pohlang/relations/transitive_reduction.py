"""Transitive reduction of a hard rule: smaller leveled sets with the same feasible set."""

from collections.abc import Sequence

import numpy as np

from pohlang.numerics.csr import sizes_to_indptr
from pohlang.numerics.segmented_sort import argsort_segments
from pohlang.numerics.types import Ints
from pohlang.relations.biclique_cover import decompose_into_bicliques
from pohlang.relations.conjunction_pairs import ConjunctionPairs
from pohlang.relations.formula import RangePredicate
from pohlang.relations.hasse_diagram import find_hasse_edges
from pohlang.relations.leveled_sets import LeveledSets
from pohlang.relations.pair_cover import build_equality_groups
from pohlang.runtime.jit import kernel


def find_equality_components(cover: Sequence[LeveledSets], row_count: int) -> list[LeveledSets]:
    """Return the sets of rows that a hard `=` makes equal. Each set of `cover` is connected by its pairs."""
    sets = [LeveledSets.from_sets(leveled_sets.indptr, leveled_sets.rows) for leveled_sets in cover]
    if not sets:
        return []
    rows = np.concatenate([batch.rows for batch in sets])
    if np.bincount(rows).max() == 1:
        return sets
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    first_members = np.concatenate([batch.broadcast_to_members(batch.rows[batch.indptr[:-1]]) for batch in sets])
    adjacency = coo_array((np.ones(len(rows), np.bool_), (rows, first_members)), shape=(row_count, row_count))
    _, components = connected_components(adjacency, directed=False)
    return [LeveledSets.from_all_rows(row_count).assign_levels(components, "mutual").split_by_level()]


def reduce_transitively(conjunction_pairs: ConjunctionPairs, row_count: int) -> list[LeveledSets]:
    """Return a path cover of the Hasse diagram of a multi-column order, or the original sets if smaller.

    The rule's head must be transitive.
    """
    conjunction, inequalities, unreduced = (
        conjunction_pairs.conjunction,
        conjunction_pairs.conjunction.inequalities,
        conjunction_pairs.implicit_sets or conjunction_pairs.materialized_sets,
    )
    row_mask = conjunction.compute_row_mask("i", row_count)
    is_dominance_order = len(inequalities) > 1 and all(comparison.is_simple_inequality for comparison in inequalities)
    if not (
        is_dominance_order
        and conjunction_pairs.implicit_sets
        and np.array_equal(row_mask, conjunction.compute_row_mask("j", row_count))
    ):
        return unreduced
    sorted_rows, node_indptr, set_starts, ranks = _merge_identical_rows(
        build_equality_groups(conjunction, row_mask), inequalities
    )
    *others, leading = inequalities
    candidate_ends = (
        np.arange(len(set_starts))
        if leading.includes_ties
        else _find_run_starts(np.column_stack([set_starts, ranks[:, -1]]))
    )
    hasse_edges = find_hasse_edges(
        set_starts,
        candidate_ends,
        _compute_local_ranks(ranks[:, :-1], set_starts),
        [other.includes_ties for other in others],
    )
    if hasse_edges is None:
        return unreduced
    orders_equal_levels = all(comparison.includes_ties for comparison in inequalities)
    path_lengths, nodes = _compute_path_cover(*hasse_edges, ranks)
    node_sizes = np.diff(node_indptr)
    if orders_equal_levels:  # a node's rows are tied together once; after that its first row represents them
        isolated_nodes = np.flatnonzero((node_sizes > 1) & (np.bincount(nodes, minlength=len(ranks)) == 0))
        path_lengths, nodes = np.append(path_lengths, np.ones_like(isolated_nodes)), np.append(nodes, isolated_nodes)
        unique_nodes, first_occurrences = np.unique(nodes, return_index=True)
        sizes = np.ones_like(nodes)
        sizes[first_occurrences] = node_sizes[unique_nodes]
    else:
        sizes = node_sizes[nodes]
    if not _is_smaller(sizes.sum(), unreduced):
        return unreduced
    path_indptr, level_indptr = sizes_to_indptr(path_lengths), sizes_to_indptr(sizes)
    members = sorted_rows[np.repeat(node_indptr[nodes], sizes) + _compute_segment_positions(level_indptr)]
    levels, weights = np.repeat(_compute_segment_positions(path_indptr), sizes), np.ones(len(path_lengths))
    return [
        LeveledSets(level_indptr[path_indptr], members, levels, weights, "mutual" if orders_equal_levels else "strict")
    ]


def _compute_segment_positions(indptr: Ints) -> Ints:
    """Return each entry's index within its CSR segment."""
    return (np.arange(indptr[-1]) - np.repeat(indptr[:-1], np.diff(indptr))).astype(np.int32)


def _is_smaller(membership_count: int, cover: Sequence[LeveledSets]) -> bool:
    return membership_count <= sum(len(leveled_sets.rows) for leveled_sets in cover) or membership_count <= sum(
        int(decompose_into_bicliques(leveled_sets).sizes.sum())
        if leveled_sets.kind == "sided"
        else len(leveled_sets.rows)
        for leveled_sets in cover
    )


def _merge_identical_rows(sets: LeveledSets, inequalities: Sequence[RangePredicate]) -> tuple[Ints, Ints, Ints, Ints]:
    """Merge the identical rows of each set into nodes, sorted with the last column as the primary key.

    Return the sorted rows, the nodes' CSR offsets in them, the first node of each node's set, and the nodes' ranks.
    """
    rows, columns = sets.rows, [comparison.get_oriented_ranks() for comparison in inequalities]
    for column in columns:
        rows = rows[argsort_segments(sets.indptr, column[rows])]
    keys = np.column_stack(
        [sets.broadcast_to_members(np.arange(len(sets), dtype=np.int32)), *(column[rows] for column in columns)]
    )
    node_starts = np.flatnonzero(_find_run_starts(keys) == np.arange(len(rows)))
    return rows, np.append(node_starts, len(rows)), _find_run_starts(keys[node_starts, :1]), keys[node_starts, 1:]


def _find_run_starts(keys: Ints) -> Ints:
    """Return, for each row of `keys`, the index at which its run of equal rows starts."""
    is_run_start = np.concatenate([[True], (keys[1:] != keys[:-1]).any(axis=1)])
    return np.flatnonzero(is_run_start)[np.cumsum(is_run_start) - 1]


def _compute_local_ranks(ranks: Ints, set_starts: Ints) -> Ints:
    """Re-rank `ranks` within each set, so that many small sets need few bitsets."""
    nodes = np.arange(len(set_starts))
    sets = LeveledSets.from_sets(np.append(np.flatnonzero(set_starts == nodes), len(nodes)), nodes)
    local_ranks = np.zeros(ranks.shape, np.int64)
    for column in range(ranks.shape[1]):
        leveled_sets = sets.assign_levels(np.ascontiguousarray(ranks[:, column]), "mutual")
        local_ranks[leveled_sets.rows, column] = leveled_sets.levels
    return local_ranks


def _compute_path_cover(upper: Ints, lower: Ints, ranks: Ints) -> tuple[Ints, Ints]:
    """Join the edges into the fewest paths. Return the path lengths, and the paths' nodes in ascending order.

    A path keeps its direction where possible: the solver propagates a change along a grid line in one iteration.
    """
    directions = np.packbits(ranks[upper, :8] != ranks[lower, :8], axis=1)[:, 0]
    successors, is_path_start = np.full(len(upper), -1), np.ones(len(upper), np.bool_)
    for direction in (directions, 0):
        incoming, outgoing = np.flatnonzero(successors < 0), np.flatnonzero(is_path_start)
        incoming_matches, outgoing_matches = _match_equal_keys(
            (256 * upper + direction)[incoming], (256 * lower + direction)[outgoing]
        )
        successors[incoming[incoming_matches]], is_path_start[outgoing[outgoing_matches]] = (
            outgoing[outgoing_matches],
            False,
        )
    first_edges = np.flatnonzero(is_path_start)
    path_lengths, nodes = np.empty(len(first_edges), np.int64), np.empty(len(upper) + len(first_edges), np.int64)
    _trace_paths(first_edges, successors, upper, lower, path_lengths, nodes)
    return path_lengths, nodes


def _match_equal_keys(left: Ints, right: Ints) -> tuple[Ints, Ints]:
    """Return the indices in `left` and `right` of a maximum matching of equal keys."""
    left_order, right_order = np.argsort(left, kind="stable"), np.argsort(right, kind="stable")
    left, right = left[left_order], np.append(right[right_order], -1)
    occurrences = np.arange(len(left)) - np.searchsorted(left, left)
    positions = np.minimum(np.searchsorted(right[:-1], left) + occurrences, len(right) - 1)
    matched = right[positions] == left
    return left_order[matched], right_order[positions[matched]]


@kernel
def _trace_paths(
    first_edges: Ints, successors: Ints, upper: Ints, lower: Ints, path_lengths: Ints, nodes: Ints
) -> None:
    """Overwrite `path_lengths` and `nodes` by following `successors` from each of `first_edges`."""
    cursor = 0
    for path in range(len(first_edges)):
        edge, start = first_edges[path], cursor
        nodes[cursor] = lower[edge]
        while edge >= 0:
            cursor += 1
            nodes[cursor], edge = upper[edge], successors[edge]
        cursor += 1
        path_lengths[path] = cursor - start
