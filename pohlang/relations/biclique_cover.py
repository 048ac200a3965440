"""Divide-and-conquer decomposition of leveled sets into bicliques, as in a range tree.

A biclique is a two-level block: every row of its upper level pairs with every row of its lower level.
"""

from dataclasses import dataclass

import numpy as np

from pohlang.numerics.csr import gather_segments, sizes_to_indptr
from pohlang.numerics.segmented_sort import split_by_nnz
from pohlang.numerics.types import Bools, Floats, Ints
from pohlang.relations.leveled_sets import LeveledSets
from pohlang.relations.size_limits import check_membership_count
from pohlang.runtime.jit import kernel
from pohlang.runtime.parallel import parallel_map, split_into_slices

_MIN_SAMPLE_SIZE = 12


@dataclass(frozen=True)
class _BicliqueSide:
    """One level of many bicliques: biclique b has `rows[starts[b]:stops[b]]`."""

    rows: Ints
    starts: Ints
    stops: Ints


@dataclass(frozen=True)
class Bicliques:
    """Bicliques as slices of shared arrays, so that their sizes are known before they are built."""

    lower: _BicliqueSide
    upper: _BicliqueSide
    weights: Floats

    @property
    def sizes(self) -> Ints:
        return self.lower.stops - self.lower.starts + self.upper.stops - self.upper.starts

    def build_sample(self, membership_count: int) -> LeveledSets:
        """Build a systematic sample of about `membership_count`, with inverse-probability weights."""
        sizes = self.sizes
        if sizes.sum() <= membership_count:
            return self.build()
        fractions = sizes * self.weights / (sizes * self.weights).sum()
        probabilities = np.minimum(fractions * max(membership_count / (fractions * sizes).sum(), _MIN_SAMPLE_SIZE), 1)
        size_order = np.argsort(sizes, kind="stable")
        sampled = size_order[np.diff(np.floor(np.cumsum(probabilities[size_order]) + 0.5), prepend=0) > 0]
        lower, upper = (
            _BicliqueSide(side.rows, side.starts[sampled], side.stops[sampled]) for side in (self.lower, self.upper)
        )
        return Bicliques(lower, upper, self.weights[sampled] / probabilities[sampled]).build()

    def build(self) -> LeveledSets:
        indptr = sizes_to_indptr(self.sizes)
        check_membership_count(int(indptr[-1]))
        rows, levels = np.empty(indptr[-1], np.int32), np.empty(indptr[-1], np.int32)

        def fill_chunk(chunk: tuple[int, int]) -> None:
            chunk_slice = slice(*chunk)
            cursors = indptr[chunk_slice].copy()
            for level, side in enumerate((self.lower, self.upper)):
                _copy_slices(side.rows, side.starts[chunk_slice], side.stops[chunk_slice], level, cursors, rows, levels)

        parallel_map(fill_chunk, split_by_nnz(indptr))
        return LeveledSets(indptr, rows, levels, self.weights, "strict")


def build_cross_product(sets: LeveledSets, first_mask: Bools, second_mask: Bools) -> LeveledSets:
    """Pair the `first_mask` rows of each set with its `second_mask` rows. A row in both pairs with itself."""
    lower, upper = sets.filter_members(second_mask[sets.rows]), sets.filter_members(first_mask[sets.rows])
    nonempty_sets = np.flatnonzero((np.diff(lower.indptr) > 0) & (np.diff(upper.indptr) > 0))
    lower_side, upper_side = (
        _BicliqueSide(side.rows, side.indptr[nonempty_sets], side.indptr[nonempty_sets + 1]) for side in (lower, upper)
    )
    return Bicliques(lower_side, upper_side, sets.weights[nonempty_sets]).build()


def filter_by_comparison(bicliques: LeveledSets, upper: Ints, lower: Ints) -> LeveledSets:
    """Return the pairs of `bicliques` for which `upper[i] > lower[j]`, as sets of kind `sided`."""
    keys_by_side, keys = (
        np.column_stack([2 * lower + 1, 2 * upper]).astype(np.int32),
        np.empty(len(bicliques.rows), np.int32),
    )

    def fill_chunk(chunk: slice) -> None:
        keys[chunk] = keys_by_side.take(2 * bicliques.rows[chunk] + bicliques.levels[chunk])

    parallel_map(fill_chunk, split_into_slices(len(keys), 1 << 16))
    return bicliques.assign_levels(keys, "sided")


def decompose_into_bicliques(leveled_sets: LeveledSets) -> Bicliques:
    """Cover sets of kind `sided` or `strict` with bicliques, each pair exactly once.

    A step is a level of j's and the level of i's directly above it. Its biclique joins all j's up to the step with
    all i's from the step on. The steps on either side are then decomposed recursively.
    """
    level_indptr = leveled_sets.compute_level_indptr()
    level_sizes, levels = np.diff(level_indptr), leveled_sets.levels[level_indptr[:-1]]
    if leveled_sets.kind == "sided":
        upper_levels = (levels & 1).astype(np.bool_)
        lower_levels, step_counts = ~upper_levels, (leveled_sets.max_levels + 1) // 2
    else:
        step_counts = leveled_sets.max_levels
        lower_levels, upper_levels = levels < np.repeat(step_counts, step_counts + 1), levels > 0

    def gather_side(level_mask: Bools) -> tuple[Ints, Ints]:
        level_indices = np.flatnonzero(level_mask)
        return sizes_to_indptr(level_sizes[level_indices]), gather_segments(
            level_indptr, leveled_sets.rows, level_indices
        )

    (lower_indptr, lower_rows), (upper_indptr, upper_rows) = parallel_map(gather_side, (lower_levels, upper_levels))
    lower_starts, upper_stops = np.empty(len(lower_indptr) - 1, np.int64), np.empty(len(lower_indptr) - 1, np.int64)
    step_indptr = sizes_to_indptr(step_counts)
    parallel_map(
        lambda chunk: _choose_splits(
            step_indptr[chunk[0] : chunk[1] + 1], lower_indptr, upper_indptr, lower_starts, upper_stops
        ),
        split_by_nnz(step_indptr),
    )
    lower, upper = (
        _BicliqueSide(lower_rows, lower_starts, lower_indptr[1:]),
        _BicliqueSide(upper_rows, upper_indptr[:-1], upper_stops),
    )
    return Bicliques(lower, upper, np.repeat(leveled_sets.weights, step_counts))


def split_non_strict(leveled_sets: LeveledSets) -> list[LeveledSets]:
    """Return the same pairs without kind `mutual`, ordering equal levels once in each direction."""
    if leveled_sets.kind != "mutual":
        return [leveled_sets]
    equal_level_sets = leveled_sets.split_by_level()
    ascending = [
        sets.assign_levels(np.arange(len(sets.rows), dtype=np.int32), "strict")
        for sets in (leveled_sets, equal_level_sets)
    ]
    return [ascending[0], ascending[1].reverse_levels()]


@kernel
def _choose_splits(
    step_indptr: Ints, lower_indptr: Ints, upper_indptr: Ints, lower_starts: Ints, upper_stops: Ints
) -> None:
    """Overwrite `lower_starts` and `upper_stops` (step_count,) with the extent of each step's biclique."""
    pending = [(0, 0)]
    for set_index in range(len(step_indptr) - 1):
        pending.append((step_indptr[set_index], step_indptr[set_index + 1]))
        while pending:
            low, high = pending.pop()
            if low == high:
                continue
            # Split at the step whose biclique has the most pairs per membership.
            best_step, best_ratio = low, 0.0
            for step in range(low, high):
                lower_count, upper_count = (
                    float(lower_indptr[step + 1] - lower_indptr[low]),
                    float(upper_indptr[high] - upper_indptr[step]),
                )
                if lower_count * upper_count > best_ratio * (lower_count + upper_count):
                    best_step, best_ratio = step, lower_count * upper_count / (lower_count + upper_count)
            lower_starts[best_step], upper_stops[best_step] = lower_indptr[low], upper_indptr[high]
            pending.append((low, best_step))
            pending.append((best_step + 1, high))


@kernel
def _copy_slices(source: Ints, starts: Ints, stops: Ints, level: int, cursors: Ints, rows: Ints, levels: Ints) -> None:
    """Copy `source[starts[b]:stops[b]]` to `rows` at `cursors[b]`; set `levels` and advance `cursors`."""
    for block in range(len(starts)):
        cursor = cursors[block]
        for p in range(starts[block], stops[block]):
            rows[cursor], levels[cursor] = source[p], level
            cursor += 1
        cursors[block] = cursor
