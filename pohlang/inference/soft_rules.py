"""A soft rule's cost for each query row, as hinges at the training rows' values."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pohlang.check import typed_ast
from pohlang.compile.rule_analysis import find_equality_columns
from pohlang.inference.context import PredictionContext
from pohlang.inference.hinges import Hinges
from pohlang.inference.rule_blocks import generate_training_blocks, has_one_block_per_group
from pohlang.ir.blocks import Blocks
from pohlang.numerics.csr import sizes_to_indptr
from pohlang.numerics.segmented_sort import argsort_segments, compute_ranks
from pohlang.numerics.types import Floats, Ints
from pohlang.relations.leveled_sets import LeveledSets


@dataclass(frozen=True, eq=False)
class TrainingValues:
    """One standardized output of the training rows. `label_scale` standardizes the shifts of blocks."""

    values: Floats
    label_scale: float

    @cached_property
    def _ranks(self) -> Ints:
        return compute_ranks(self.values)

    def build_hinges(self, blocks: Blocks) -> Hinges:
        """Return an entry for each query member of `blocks`, against all training members of its block."""
        is_training = blocks.rows < len(self.values)
        training_members, query_members = np.flatnonzero(is_training), np.flatnonzero(~is_training)
        shifts = np.zeros(len(is_training)) if blocks.shifts is None else blocks.shifts / self.label_scale
        indptr, training_rows = np.searchsorted(training_members, blocks.indptr), blocks.rows[training_members]
        breakpoints = self.values[training_rows] - shifts[training_members]
        order = argsort_segments(
            indptr, self._ranks[training_rows] if blocks.shifts is None else compute_ranks(breakpoints)
        )
        block_indices = np.repeat(np.arange(len(blocks)), np.diff(blocks.indptr - indptr))
        return Hinges(
            breakpoints=breakpoints[order],
            rows=blocks.rows[query_members] - len(self.values),
            begins=indptr[block_indices],
            ends=indptr[block_indices + 1],
            slope_offsets=np.zeros_like(block_indices),
            shifts=shifts[query_members],
            is_lower_limit=blocks.levels[query_members] > 0,
            weights=blocks.weights[block_indices],
            is_squared=np.zeros(len(query_members), bool),
        )


def generate_rule_hinges(
    rule: typed_ast.RuleStatement,
    pair_weight: float,
    training: TrainingValues,
    context: PredictionContext,
    query_rows: Ints,
) -> Iterator[Hinges]:
    """The hinges' rows are positions in `query_rows`."""
    row_weights = _compute_balance_weights(rule, context) if rule.head.balanced else np.ones(len(context.query))
    positions = np.empty(len(context.query), np.int64)
    positions[query_rows] = np.arange(len(query_rows))
    is_multilevel = has_one_block_per_group(rule)
    for blocks in generate_training_blocks(rule, context, query_rows, is_bipartite=not is_multilevel):
        for hinges in (
            _generate_multilevel_hinges(blocks, training) if is_multilevel else [training.build_hinges(blocks)]
        ):
            yield hinges._replace(
                rows=positions[hinges.rows],
                weights=pair_weight * hinges.weights * row_weights[hinges.rows],
                is_squared=hinges.is_squared | rule.head.squared,
            )


def _generate_multilevel_hinges(blocks: Blocks, training: TrainingValues) -> Iterator[Hinges]:
    """The derivative at x counts the training rows of higher levels below x, minus those of lower levels above x.

    That equals all training rows below x, minus all those of lower levels, minus those of the same level below x.
    """
    level_indptr = LeveledSets(
        blocks.indptr, blocks.rows, blocks.levels, blocks.weights, "strict"
    ).compute_level_indptr()
    training_indptr = sizes_to_indptr((blocks.rows < len(training.values)).view(np.uint8))[level_indptr]
    block_hinges = training.build_hinges(blocks)
    lower_level_counts = np.repeat(training_indptr[:-1], np.diff(level_indptr - training_indptr)) - block_hinges.begins
    yield block_hinges._replace(is_lower_limit=np.zeros(len(block_hinges.rows), bool), slope_offsets=lower_level_counts)
    training_counts, level_sizes = np.diff(training_indptr), np.diff(level_indptr)
    if (is_mixed := (training_counts > 0) & (training_counts < level_sizes)).any():
        weights = blocks.weights[np.searchsorted(blocks.indptr, level_indptr[:-1], side="right") - 1]
        levels = LeveledSets(level_indptr, blocks.rows, blocks.levels, weights, "strict").filter_sets(is_mixed)
        shifts = None if blocks.shifts is None else blocks.shifts[np.repeat(is_mixed, level_sizes)]
        level_hinges = training.build_hinges(Blocks(levels.indptr, levels.rows, levels.levels, levels.weights, shifts))
        # In a mutual block the rows of the same level count on both sides of x; otherwise they are subtracted.
        yield level_hinges._replace(
            is_lower_limit=np.full(len(level_hinges.rows), blocks.orders_equal_levels),
            weights=level_hinges.weights if blocks.orders_equal_levels else -level_hinges.weights,
        )


def _compute_balance_weights(rule: typed_ast.RuleStatement, context: PredictionContext) -> Floats:
    """Return the reciprocal of the number of training rows in each query row's group."""
    groups = context.concatenated.encode_groups(find_equality_columns(rule)) + 1
    training_groups, query_groups = np.split(groups, [context.training_row_count])
    return 1 / np.bincount(training_groups, minlength=groups.max() + 1)[query_groups].clip(1)
