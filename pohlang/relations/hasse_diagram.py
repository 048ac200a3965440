"""The Hasse diagram of a dominance order: the pairs of nodes with no third node between them.

The nodes below a node are the intersection of one bitset per column. In descending lexicographic order, each
remaining one gives an edge and eliminates the nodes below itself.
"""

from collections.abc import Sequence

import numpy as np

from pohlang.numerics.types import Ints
from pohlang.runtime.jit import kernel
from pohlang.runtime.parallel import parallel_map, split_into_ranges
from pohlang.runtime.progress import track_progress

_MAX_BITSET_BYTES = 1 << 27
_MAX_SEARCH_STEPS = 10**9  # a few seconds; the search is quadratic in the worst case
_MAX_EDGE_COUNT = 2 * 10**7
_CHUNK_SEARCH_STEPS = 10**7
_SAMPLE_NODE_COUNT = 256  # searched first, to estimate the total step count


def find_hasse_edges(
    candidate_starts: Ints, candidate_ends: Ints, ranks: Ints, is_non_strict: Sequence[bool]
) -> tuple[Ints, Ints] | None:
    """Return the (upper, lower) nodes of each edge, or None if the search would take too long.

    Node b is below node a if `candidate_starts[a] <= b < candidate_ends[a]` and `ranks[b, k] < ranks[a, k]` in every
    column k, or `<=` where `is_non_strict[k]`.
    """
    node_count = len(candidate_starts)
    rank_bounds = ranks + np.array(is_non_strict, np.int64)
    search_arrays = (candidate_starts, candidate_ends, ranks, rank_bounds, *_build_bitsets(ranks, rank_bounds))
    stride = -(-node_count // _SAMPLE_NODE_COUNT)
    max_steps = min(_MAX_SEARCH_STEPS // stride, 10 * _CHUNK_SEARCH_STEPS)
    sampled_edges, step_count = _search_hasse_edges(
        np.arange(stride // 2, node_count, stride), *search_arrays, max_steps
    )
    if step_count > max_steps or len(sampled_edges) * stride > _MAX_EDGE_COUNT:
        return None
    max_steps = 20 * _CHUNK_SEARCH_STEPS  # the sample may have missed the expensive nodes
    chunks = split_into_ranges(node_count, max(1, node_count * _CHUNK_SEARCH_STEPS // (1 + step_count * stride)))
    with track_progress("Finding covering pairs") as report_progress:

        def search_chunk(chunk: tuple[int, int]) -> tuple[Ints, int]:
            report_progress(chunk[0] / node_count)
            return _search_hasse_edges(np.arange(*chunk), *search_arrays, max_steps)

        results = parallel_map(search_chunk, chunks)
    if any(step_count > max_steps for _, step_count in results):
        return None
    upper, lower = np.divmod(np.concatenate([edges for edges, _ in results]), node_count)
    return upper, lower


def _build_bitsets(ranks: Ints, rank_bounds: Ints) -> tuple[Ints, Ints, Ints]:
    """Return node bitsets and, per node and column, the indices of a superset and a subset of the nodes below.

    The two indices are equal unless the column has too many ranks to store one bitset for each.
    """
    node_count, column_count = ranks.shape
    word_count, nodes = -(-node_count // 64), np.arange(node_count)
    max_band_count = max(1, _MAX_BITSET_BYTES // (8 * word_count * column_count))
    band_widths = ranks.max(axis=0) // max_band_count + 1
    band_counts = ranks.max(axis=0) // band_widths + 2
    offsets = np.cumsum(band_counts) - band_counts
    bitsets = np.zeros((band_counts.sum(), word_count), np.int64)
    for column in range(column_count):
        column_bitsets = bitsets[offsets[column] :][: band_counts[column]]
        np.bitwise_or.at(column_bitsets, (ranks[:, column] // band_widths[column] + 1, nodes >> 6), 1 << (nodes & 63))
        for band in range(1, len(column_bitsets)):
            column_bitsets[band] |= column_bitsets[band - 1]
    return bitsets, offsets - (-rank_bounds // band_widths), offsets + rank_bounds // band_widths


@kernel
def _search_hasse_edges(
    nodes: Ints,
    candidate_starts: Ints,
    candidate_ends: Ints,
    ranks: Ints,
    rank_bounds: Ints,
    bitsets: Ints,
    superset_indices: Ints,
    subset_indices: Ints,
    max_steps: int,
) -> tuple[Ints, int]:
    """Return the edges of `nodes` as `upper * node_count + lower`, and the step count. Stop after `max_steps`."""
    node_count, column_count = ranks.shape
    # covered nodes that can still eliminate a candidate
    frontier, edges = np.empty(node_count, np.int64), [np.int64(0)][:0]
    step_count = 0
    for node in nodes:
        frontier_size, candidate_start, candidate_end = 0, candidate_starts[node], candidate_ends[node]
        for word_index in range((candidate_end - 1) >> 6, (candidate_start >> 6) - 1, -1):
            word = _get_prefix_mask(candidate_end, word_index) & ~_get_prefix_mask(candidate_start, word_index)
            for k in range(column_count):
                word &= bitsets[superset_indices[node, k], word_index]
            applied_count = 0
            while word:
                step_count += column_count
                if applied_count < frontier_size:
                    applied_count += 1
                    covered_node = frontier[frontier_size - applied_count]
                    dominated_bits = _get_prefix_mask(candidate_ends[covered_node], word_index)
                    for k in range(column_count):
                        dominated_bits &= bitsets[subset_indices[covered_node, k], word_index]
                    word &= ~dominated_bits
                    continue
                bit = _find_highest_bit(word)
                word &= ~(1 << bit)
                candidate = 64 * word_index + bit
                is_hasse_edge = _is_below(candidate, node, candidate_ends, ranks, rank_bounds)
                for f in range(frontier_size):
                    is_hasse_edge = is_hasse_edge and not _is_below(
                        candidate, frontier[f], candidate_ends, ranks, rank_bounds
                    )
                step_count += 8 + column_count * frontier_size
                if is_hasse_edge:
                    edges.append(node * node_count + candidate)
                    frontier_size, applied_count = (
                        _add_to_frontier(frontier, frontier_size, candidate, candidate_ends, ranks),
                        0,
                    )
            step_count += column_count
            if step_count > max_steps:
                return np.array(edges), step_count
            if frontier_size == 1 and _dominates(frontier[0], node, candidate_ends, ranks):
                break
    return np.array(edges), step_count


@kernel
def _add_to_frontier(frontier: Ints, frontier_size: int, covered_node: int, candidate_ends: Ints, ranks: Ints) -> int:
    """Add `covered_node` to `frontier` in place, dropping the nodes that it dominates; return the new size."""
    kept_count = 0
    for f in range(frontier_size):
        frontier[kept_count] = frontier[f]
        kept_count += not _dominates(covered_node, frontier[f], candidate_ends, ranks)
    frontier[kept_count] = covered_node
    return kept_count + 1


@kernel
def _dominates(covered_node: int, other: int, candidate_ends: Ints, ranks: Ints) -> bool:
    """Return whether, among earlier nodes, `covered_node` is above every node that `other` is above."""
    dominates = candidate_ends[covered_node] >= min(candidate_ends[other], covered_node)
    for k in range(ranks.shape[1]):
        dominates &= ranks[covered_node, k] >= ranks[other, k]
    return dominates


@kernel
def _is_below(lower: int, upper: int, candidate_ends: Ints, ranks: Ints, rank_bounds: Ints) -> bool:
    is_below = lower < candidate_ends[upper]
    for k in range(ranks.shape[1]):
        is_below &= ranks[lower, k] < rank_bounds[upper, k]
    return is_below


@kernel
def _get_prefix_mask(node: int, word_index: int) -> int:
    """Return the mask of the nodes before `node` within word `word_index`."""
    count = node - 64 * word_index
    return -1 if count >= 64 else (1 << max(count, 0)) - 1


@kernel
def _find_highest_bit(word: int) -> int:
    if word < 0:
        return 63
    bit = 0
    for step in (32, 16, 8, 4, 2, 1):
        bit += step * (word >> (bit + step) != 0)
    return bit
