"""Lowering of leveled sets to the blocks that a rule's head requires."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from pohlang.check.typed_ast import RuleHead
from pohlang.ir.blocks import Blocks
from pohlang.numerics.csr import sizes_to_indptr
from pohlang.numerics.types import Floats
from pohlang.relations.biclique_cover import build_cross_product, decompose_into_bicliques, split_non_strict
from pohlang.relations.leveled_sets import LeveledSets
from pohlang.relations.size_limits import check_membership_count
from pohlang.relations.violation_counts import get_required_difference


def lower_head(head: RuleHead, leveled_sets: LeveledSets, slope_offsets: Floats | None) -> Iterator[Blocks]:
    """Yield the blocks of `head`. A slope requires the difference `slope_offsets[i] - slope_offsets[j]`."""
    is_equality = head.operator == "="
    margin = get_required_difference(head)
    if is_equality and leveled_sets.kind == "mutual" and not leveled_sets.levels.any():
        # Every pair occurs in both orders, so one direction with twice the weight is equivalent.
        leveled_sets, directions = replace(leveled_sets, weights=2 * leveled_sets.weights), ">"
    else:
        directions = "><" if is_equality else head.operator
    for sets in _reshape_for_margin(leveled_sets, margin, head.hard):
        has_ties = int(sets.max_levels.sum()) + len(sets) < len(sets.rows)
        orders_equal_levels = sets.kind == "mutual" and has_ties
        for direction in directions:
            oriented = sets if direction == ">" else sets.reverse_levels()
            shifts = margin * oriented.levels if margin else None
            if slope_offsets is not None:
                shifts = (
                    slope_offsets[oriented.rows] if (direction == ">") != is_equality else -slope_offsets[oriented.rows]
                )
            weights = np.ones(len(oriented)) if head.hard else oriented.weights
            yield Blocks(oriented.indptr, oriented.rows, oriented.levels, weights, shifts, orders_equal_levels)


def _reshape_for_margin(leveled_sets: LeveledSets, margin: float, is_hard: bool) -> list[LeveledSets]:
    """Return equivalent sets on which a shift of `margin` per level expresses the head exactly."""
    if leveled_sets.kind == "sided":
        return [decompose_into_bicliques(leveled_sets).build()]
    if not margin:
        return [leveled_sets]
    if is_hard and margin > 0:  # margins accumulate along a chain by transitivity
        return split_non_strict(leveled_sets)
    if (
        is_hard and leveled_sets.kind == "mutual" and not leveled_sets.levels.any()
    ):  # a row is always within a margin of itself
        all_rows = np.ones(leveled_sets.rows.max() + 1, np.bool_)
        return [build_cross_product(leveled_sets, all_rows, all_rows)]
    return [decompose_into_bicliques(batch).build() for batch in split_non_strict(leveled_sets)]


def merge_blocks(batches: Iterable[Blocks]) -> tuple[Blocks, ...]:
    """Concatenate `batches` into one `Blocks` per combination of `orders_equal_levels` and having shifts."""
    batches_by_layout: dict[tuple[bool, bool], list[Blocks]] = {}
    membership_count = 0
    for blocks in batches:
        membership_count += len(blocks.rows)
        check_membership_count(membership_count)
        if len(blocks):
            batches_by_layout.setdefault((blocks.orders_equal_levels, blocks.shifts is None), []).append(blocks)
    return tuple(
        same_layout[0] if len(same_layout) == 1 else _concatenate(same_layout)
        for same_layout in batches_by_layout.values()
    )


def _concatenate(batches: list[Blocks]) -> Blocks:
    shifts = [batch.shifts for batch in batches if batch.shifts is not None]
    return Blocks(
        sizes_to_indptr(np.concatenate([np.diff(batch.indptr) for batch in batches])),
        np.concatenate([batch.rows for batch in batches]),
        np.concatenate([batch.levels for batch in batches]),
        np.concatenate([batch.weights for batch in batches]),
        np.concatenate(shifts) if shifts else None,
        batches[0].orders_equal_levels,
    )
