"""Fuse soft rules that order the same sets of rows into one term, which needs one z for each set.

Without tied levels, a block costs Σ value · (rank by value − level). Two such costs on one set add up to one of the
same form, in which each member's level is the weighted mean of its two levels.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pohlang.ir.blocks import Blocks
from pohlang.ir.order import PairwiseHingeLoss
from pohlang.ir.term import ProximalTerm, Term
from pohlang.numerics.csr import gather_segments, sizes_to_indptr
from pohlang.numerics.types import Bools, Floats, Ints
from pohlang.runtime.jit import kernel, prefetch_at, prefetch_indirect
from pohlang.runtime.parallel import parallel_map
from pohlang.solvers.admm.deduplication import find_duplicate_sets
from pohlang.solvers.settings import Heuristic, SolverSettings
from pohlang.solvers.split_variables.blocks import BlockSplitVariables, SurrogateTerm
from pohlang.solvers.split_variables.factory import create_split_variables


class _FusedRule(NamedTuple):
    rule: PairwiseHingeLoss
    block_weights: Floats  # its contribution to each fused block's weight
    row_offsets: Floats | float  # for each row, the weighted sum of its levels less the fused blocks' levels


@dataclass(frozen=True, eq=False, kw_only=True)
class FusedOrderTerm(SurrogateTerm):
    """Its blocks are the base rule's, followed by those of the other rules that duplicate none of them."""

    fused_rules: tuple[_FusedRule, ...]
    level_offsets: Floats  # for each membership, its mean level less its level in the block

    def compute_linear_coefficients(self, ranks: Floats) -> Floats:
        return np.sum([fused.rule.compute_linear_coefficients(ranks) for fused in self.fused_rules], axis=0)


class FusedSplitVariables(BlockSplitVariables):
    def __init__(self, term: FusedOrderTerm, row_count: int, settings: SolverSettings) -> None:
        super().__init__(term, row_count, settings)
        self._fused_rules, self.level_offsets = term.fused_rules, term.level_offsets
        membership_count = sum(len(fused.rule.blocks.rows) for fused in term.fused_rules)
        self.mean_fused_rule_count = membership_count / len(term.level_offsets)

    @cached_property
    def _dual_offsets(self) -> list[Floats]:
        zeros = np.zeros(len(self.level_offsets))
        return [
            self._sum_differences_by_row(fused.block_weights, self.level_offsets, zeros) - fused.row_offsets
            for fused in self._fused_rules[:-1]
        ]

    def split_duals_by_term(self, duals: Floats) -> dict[ProximalTerm, Floats]:
        scales = self.rho * self.block_weights / (self.term.weight * self.term.blocks.weights)
        duals_by_term: dict[ProximalTerm, Floats] = {
            fused.rule: self._sum_differences_by_row(fused.block_weights * scales, self.prox_input, self.z) + offsets
            for fused, offsets in zip(self._fused_rules, self._dual_offsets, strict=False)
        }
        return duals_by_term | {self._fused_rules[-1].rule: duals - sum(duals_by_term.values())}


create_split_variables.register(FusedOrderTerm, FusedSplitVariables)


def fuse_terms(terms: Sequence[Term], row_count: int, settings: SolverSettings) -> tuple[Term, ...]:
    """Return terms with the same total cost, fused where most of their blocks coincide."""
    if not settings.is_enabled(Heuristic.TERM_FUSION):
        return tuple(terms)
    pending, fused_terms = list(terms), []
    while pending:
        term = pending.pop(0)
        if isinstance(term, PairwiseHingeLoss) and (
            matches := _match_blocks(term, pending, settings.fusion_min_memberships)
        ):
            term = _build_fused_term(term, matches, row_count)
            pending = [other for other in pending if other not in matches]
        fused_terms.append(term)
    return tuple(fused_terms)


def _find_tie_free_blocks(rule: PairwiseHingeLoss) -> Bools:
    return rule.blocks.levels[rule.blocks.indptr[1:] - 1] == rule.block_sizes - 1


def _covers_most_memberships(rule: PairwiseHingeLoss, block_mask: Bools) -> bool:
    return 2 * int(rule.block_sizes @ block_mask) > len(rule.blocks.rows)


def _is_fusable(rule: PairwiseHingeLoss, min_memberships: int) -> bool:
    if (
        rule.is_hard
        or rule.blocks.orders_equal_levels
        or rule.can_leave_label_range
        or len(rule.blocks.rows) < min_memberships
    ):
        return False
    return _covers_most_memberships(rule, _find_tie_free_blocks(rule))


def _match_blocks(
    base: PairwiseHingeLoss, terms: Sequence[Term], min_memberships: int
) -> dict[PairwiseHingeLoss, Ints]:
    """For each rule that mostly duplicates the blocks of `base`, return each block's index in `base`, or -1."""
    orders = (
        term
        for term in terms
        if isinstance(term, PairwiseHingeLoss)
        and (term.argument, term.output_index) == (base.argument, base.output_index)
    )
    rules = [rule for rule in orders if _is_fusable(rule, min_memberships)]
    if not (rules and _is_fusable(base, min_memberships)):
        return {}
    representatives = find_duplicate_sets([(rule.blocks.indptr, rule.blocks.rows) for rule in (base, *rules)])
    matches, is_tie_free = {}, _find_tie_free_blocks(base)
    ends = np.cumsum([len(rule.blocks) for rule in (base, *rules)])
    for rule, indices in zip(rules, np.split(representatives, ends)[1:-1], strict=True):
        is_matched = (indices < len(is_tie_free)) & _find_tie_free_blocks(rule) & is_tie_free.take(indices, mode="clip")
        if _covers_most_memberships(rule, is_matched):
            matches[rule] = np.where(is_matched, indices, -1)
    return matches


def _build_fused_term(
    base: PairwiseHingeLoss, matches: dict[PairwiseHingeLoss, Ints], row_count: int
) -> FusedOrderTerm:
    sizes, members, levels, block_count = [base.block_sizes], [base.blocks.rows], [base.blocks.levels], len(base.blocks)
    capacity = sum(len(rule.blocks.rows) for rule in (base, *matches))  # unused pages are never touched
    level_offsets, row_offsets = np.zeros(capacity), np.zeros((len(matches), row_count))
    for (rule, indices), rule_row_offsets in zip(matches.items(), row_offsets, strict=True):
        blocks = rule.blocks
        layouts = base.blocks.indptr, base.blocks.rows, blocks.indptr, blocks.rows
        _add_level_differences(*layouts, rule.weight * blocks.weights, indices, level_offsets, rule_row_offsets)
        unmatched = np.flatnonzero(indices < 0)
        indices[unmatched], block_count = block_count + np.arange(len(unmatched)), block_count + len(unmatched)
        sizes.append(rule.block_sizes[unmatched])
        members.append(gather_segments(blocks.indptr, blocks.rows, unmatched))
        levels.append(gather_segments(blocks.indptr, blocks.levels, unmatched))
    block_indices = {base: np.arange(len(base.blocks)), **matches}
    fused_rules = tuple(
        _FusedRule(rule, np.bincount(indices, rule.weight * rule.blocks.weights, block_count).astype(float), offsets)
        for (rule, indices), offsets in zip(block_indices.items(), [0.0, *row_offsets], strict=True)
    )
    block_weights = np.sum([fused.block_weights for fused in fused_rules], axis=0)
    weight = sum(rule.weight for rule in block_indices)
    all_members, all_levels, all_sizes = parallel_map(np.concatenate, (members, levels, sizes))
    blocks = Blocks(sizes_to_indptr(all_sizes), all_members, all_levels, block_weights / weight)
    level_offsets = level_offsets[: len(blocks.rows)]
    _divide_segments(level_offsets, blocks.indptr, block_weights)
    return FusedOrderTerm(
        name=base.name,
        argument=base.argument,
        output_index=base.output_index,
        blocks=blocks,
        weight=weight,
        fused_rules=fused_rules,
        weight_per_row=sum(rule.weight_per_row for rule in block_indices),
        level_offsets=level_offsets,
    )


@kernel
def _add_level_differences(
    base_indptr: Ints,
    base_rows: Ints,
    indptr: Ints,
    rows: Ints,
    weights: Floats,
    matches: Ints,
    level_offsets: Floats,
    row_offsets: Floats,
) -> None:
    """Add weight · (level − level in the matching base block) to `level_offsets` and to `row_offsets`.

    `level_offsets` has an entry for each base membership. A match that is a hash collision is overwritten with -1.
    """
    index_by_row = np.full(len(row_offsets), -1, np.int64)
    base_indices = np.empty(len(row_offsets) + 1, np.int64)
    for block in range(len(matches)):
        prefetch_indirect(base_indptr, matches, block)
        upcoming = base_indptr[max(matches[min(block + 12, len(matches) - 1)], 0)]
        for index in (upcoming, upcoming + 8):
            prefetch_at(base_rows, index)
            prefetch_at(level_offsets, index)
        base_block, start, size = matches[block], indptr[block], indptr[block + 1] - indptr[block]
        matches[block] = -1
        if base_block < 0 or base_indptr[base_block + 1] - base_indptr[base_block] != size or size > len(row_offsets):
            continue
        base_start, is_equal = base_indptr[base_block], True
        for index in range(np.uint64(base_start), np.uint64(base_start + size)):
            index_by_row[np.uint32(base_rows[index])] = index
        for member in range(size):
            prefetch_indirect(index_by_row, rows, start + member)
            prefetch_indirect(row_offsets, rows, start + member)
            row = np.uint32(rows[np.uint64(start + member)])
            base_indices[member], index_by_row[row] = index_by_row[row], -1
            is_equal &= (base_start <= base_indices[member]) & (base_indices[member] < base_start + size)
        for member in range(size if is_equal else 0):
            difference = weights[block] * (member - (base_indices[member] - base_start))
            level_offsets[np.uint64(base_indices[member])] += difference
            row_offsets[np.uint32(rows[np.uint64(start + member)])] += difference
        matches[block] = base_block if is_equal else -1


@kernel
def _divide_segments(entries: Floats, indptr: Ints, divisors: Floats) -> None:
    for block in range(len(divisors)):
        reciprocal = 1 / divisors[block]
        for index in range(np.uint64(indptr[block]), np.uint64(indptr[block + 1])):
            entries[index] *= reciprocal
