"""Merge a hard order with one that orders the rows within its levels, such as years of service within grades.

Together they are one lexicographic chain, so a single isotonic regression projects onto both.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pohlang.ir.blocks import Blocks
from pohlang.ir.order import OrderConstraint
from pohlang.numerics.types import Bools, Floats


@dataclass(frozen=True, eq=False, kw_only=True)
class NestedOrderConstraint(OrderConstraint):
    outer: OrderConstraint
    inner: OrderConstraint
    is_outer_step: Bools  # for each level: whether `outer` orders it above the previous one


def has_disjoint_blocks(orders: Sequence[OrderConstraint]) -> bool:
    """Return whether `orders` contain each row at most once."""
    return not orders or int(np.bincount(np.concatenate([order.blocks.rows for order in orders])).max(initial=0)) <= 1


def merge_nested_orders(orders: Sequence[OrderConstraint], row_count: int) -> list[OrderConstraint]:
    """Return orders with the same feasible set, those with the largest blocks first."""
    pending, merged = sorted(orders, key=lambda order: -order.block_sizes.max(initial=0)), []
    while pending:
        order = pending.pop(0)
        for other in tuple(pending):
            if nested := _merge_pair(order, other, row_count):
                order = nested
                pending.remove(other)
        merged.append(order)
    return merged


def get_source_orders(order: OrderConstraint) -> list[OrderConstraint]:
    """Return the orders that `order` was merged from, outermost first."""
    return [*get_source_orders(order.outer), order.inner] if isinstance(order, NestedOrderConstraint) else [order]


def split_order_duals(order: OrderConstraint, duals: Floats) -> list[Floats]:
    """Divide a subgradient of `order` into one of each of `get_source_orders(order)`.

    The sum of `duals` up to a level is the flow to the next one, and belongs to the rule that orders those two.
    """
    if not isinstance(order, NestedOrderConstraint):
        return [duals]
    rows, level_indptr = order.blocks.rows, order.compute_level_indptr()
    starts, sizes, member_duals = level_indptr[:-1], np.diff(level_indptr), duals[rows]
    inflows = np.append(0.0, np.cumsum(member_duals))[starts] * order.is_outer_step
    outer_duals = np.zeros(len(duals))
    for sign, flows, is_step in (
        (-1, inflows, order.is_outer_step),
        (1, np.roll(inflows, -1), np.roll(order.is_outer_step, -1)),
    ):
        # A row carries its own dual. The rest of a flow passes through the level, so all of its rows are tied.
        own_flows = (sign * member_duals).clip(0) * np.repeat(is_step & (not order.blocks.orders_equal_levels), sizes)
        outer_duals[rows] += sign * (own_flows + np.repeat((flows - np.add.reduceat(own_flows, starts)) / sizes, sizes))
    return [*split_order_duals(order.outer, outer_duals), duals - outer_duals]


def _scatter_members(order: OrderConstraint, entries: Any, row_count: int) -> Any:
    """Return `entries`, which has one for each member or is empty, by row. Other rows get 0."""
    by_row = np.zeros(row_count, entries.dtype)
    by_row[order.blocks.rows[: len(entries)]] = entries
    return by_row


def _merge_pair(outer: OrderConstraint, inner: OrderConstraint, row_count: int) -> NestedOrderConstraint | None:
    """Return None unless each block of `inner` is a whole level of `outer`, or shares no row with it."""
    if outer.is_empty or inner.is_empty or outer.blocks.orders_equal_levels:
        return None
    if not (has_disjoint_blocks([outer]) and has_disjoint_blocks([inner])):
        return None
    # A segment is a level of `outer`, or a block of `inner` outside it.
    level_sizes, segments = np.diff(outer.compute_level_indptr()), np.full(row_count, -1)
    segments[inner.blocks.rows] = len(level_sizes) + np.repeat(np.arange(len(inner.blocks)), inner.block_sizes)
    segments[outer.blocks.rows] = np.repeat(np.arange(len(level_sizes)), level_sizes)
    rows, block_segments = np.flatnonzero(segments >= 0), segments[inner.blocks.rows[inner.blocks.indptr[:-1]]]
    segment_sizes = np.bincount(segments[rows])
    is_contained = np.array_equal(segments[inner.blocks.rows], np.repeat(block_segments, inner.block_sizes))
    if not (is_contained and np.array_equal(segment_sizes[block_segments], inner.block_sizes)):
        return None
    if inner.blocks.orders_equal_levels and (np.delete(segment_sizes, block_segments) > 1).any():
        return None  # the chain would make the rows of such a segment equal
    inner_levels = _scatter_members(inner, inner.blocks.levels, row_count)
    rows = rows[np.lexsort((inner_levels[rows], segments[rows]))]
    starts_segment = np.diff(segments[rows], prepend=-1) > 0
    starts_level = starts_segment | (np.diff(inner_levels[rows], prepend=0) > 0)
    starts_block = starts_segment & (_scatter_members(outer, outer.blocks.levels, row_count)[rows] == 0)
    outer_steps, inner_steps = (
        np.diff(_scatter_members(order, order.shifts, row_count)[rows], prepend=0.0) for order in (outer, inner)
    )
    # `outer` can be left to a segment's first and last levels only if they hold its extreme values.
    if (
        outer_steps[~starts_segment].any()
        or inner_steps[~starts_level].any()
        or (inner_steps[~starts_segment] < 0).any()
    ):
        return None
    block_starts = np.flatnonzero(starts_block)
    indptr, steps = np.append(block_starts, len(rows)), np.where(starts_segment, outer_steps, inner_steps)
    steps[block_starts] = 0
    steps[block_starts[1:]] = -np.add.reduceat(steps, block_starts)[:-1]  # keeps the cumulative sum small
    levels = np.cumsum(starts_level, dtype=np.int32)
    levels -= np.repeat(levels[block_starts], np.diff(indptr))
    shifts = np.cumsum(steps) if steps.any() else None
    return NestedOrderConstraint(
        name=outer.name,
        blocks=Blocks(
            indptr, rows.astype(np.int32), levels, np.ones(len(block_starts)), shifts, inner.blocks.orders_equal_levels
        ),
        outer=outer,
        inner=inner,
        is_outer_step=(starts_segment & ~starts_block)[starts_level],
    )
