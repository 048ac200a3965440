"""Order terms on blocks: the pairwise hinge loss of a soft rule and the constraint of a hard rule."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, ClassVar, Self

import numpy as np

from pohlang.errors import LimitError
from pohlang.ir.blocks import Blocks
from pohlang.ir.kernels import isotonic, order_prox
from pohlang.ir.row_subset import RowSubset
from pohlang.ir.term import ActiveEqualities, CvxpyExpression, ProximalTerm, Term
from pohlang.numerics.chunking import parallel_reduce, partition_by_nnz
from pohlang.numerics.csr import gather_segments
from pohlang.numerics.types import Bools, Floats, Ints
from pohlang.runtime.parallel import parallel_map

MAX_CVXPY_PAIRS = 20_000_000  # cvxpy needs about 1 kB per pair


@dataclass(frozen=True, eq=False, kw_only=True)
class BlockTerm(Term):
    """A term on the pairs of `blocks`, whose shifts are divided by `shift_scale` to standardize them."""

    blocks: Blocks
    weight: float = 1.0
    shift_scale: float = 1.0
    output_index: int = 0
    is_mirrored: bool = False  # the other of two outputs has a term with the same cost at the negated values

    @cached_property
    def shifts(self) -> Floats:
        return np.empty(0) if self.blocks.shifts is None else self.blocks.shifts / self.shift_scale

    @cached_property
    def block_sizes(self) -> Ints:
        return np.diff(self.blocks.indptr)

    @cached_property
    def chunks(self) -> list[tuple[int, int]]:
        return partition_by_nnz(self.blocks.indptr)

    @property
    def is_empty(self) -> bool:
        return not len(self.blocks)

    @property
    def can_leave_label_range(self) -> bool:
        return self.blocks.shifts is not None

    def allocate_workspace(self) -> Any:
        return isotonic.allocate_sort_workspace(int(self.block_sizes.max(initial=0)))

    def gather_member_values(self, values: Floats, member_values: Floats) -> Floats:
        """Overwrite `member_values` with `values[blocks.rows] - shifts`, and return it."""
        indptr, rows, values = self.blocks.indptr, self.blocks.rows, np.ascontiguousarray(values)
        entry_ranges = [
            (indptr[first_block], indptr[end_block] - indptr[first_block]) for first_block, end_block in self.chunks
        ]
        parallel_map(
            lambda entry_range: order_prox.gather_shifted_values(
                member_values[entry_range[0] :], rows, self.shifts, values, *entry_range
            ),
            entry_ranges,
        )
        return member_values

    def compute_level_indptr(self) -> Ints:
        """Return the CSR offsets of every level of every block in the member arrays."""
        levels = self.blocks.levels
        is_level_start = np.concatenate(([True], levels[1:] != levels[:-1], [True]))
        is_level_start[self.blocks.indptr] = True
        return np.flatnonzero(is_level_start)

    def build_cvxpy_violations(self, values: CvxpyExpression) -> tuple[CvxpyExpression, Floats]:
        """Materialize the pairs, and return their signed violations, in cvxpy, and their weights."""
        blocks, level_indptr = self.blocks, self.compute_level_indptr()
        member_blocks = np.repeat(np.arange(len(blocks)), self.block_sizes)
        partner_ends = np.repeat(
            level_indptr[1:] if blocks.orders_equal_levels else level_indptr[:-1], np.diff(level_indptr)
        )
        partner_counts = partner_ends - blocks.indptr[member_blocks]
        if partner_counts.sum() > MAX_CVXPY_PAIRS:
            raise LimitError(
                f"cvxpy would have to list {partner_counts.sum():,} pairs "
                f"for {self.name}; the limit is {MAX_CVXPY_PAIRS:,}",
                hint="the default solver, blocks, does not list pairs",
            )
        upper = np.repeat(np.arange(len(member_blocks)), partner_counts)
        lower = np.arange(len(upper)) - np.repeat(np.cumsum(partner_counts) - partner_ends, partner_counts)
        margins = self.shifts[upper] - self.shifts[lower] if len(self.shifts) else np.zeros(len(upper))
        # Overlapping hyperedges repeat a pair many times.
        pairs, pair_indices = np.unique(
            np.column_stack((blocks.rows[upper], blocks.rows[lower], margins)), axis=0, return_inverse=True
        )
        weights = self.weight * np.bincount(pair_indices.ravel(), blocks.weights[member_blocks[upper]])
        upper_rows, lower_rows = pairs[:, :2].T.astype(int)
        return values[self.output_index, lower_rows] - values[self.output_index, upper_rows] + pairs[:, 2], weights

    def restrict_to_rows(self, subset: RowSubset) -> Self:
        def restrict_blocks() -> Blocks:
            blocks = self.blocks
            block_indices = subset.find_contained_sets(blocks.indptr, blocks.rows)
            indptr, rows = subset.gather_sets(blocks.indptr, blocks.rows, block_indices)
            shifts = None if blocks.shifts is None else gather_segments(blocks.indptr, blocks.shifts, block_indices)
            return Blocks(
                indptr,
                rows,
                gather_segments(blocks.indptr, blocks.levels, block_indices),
                blocks.weights[block_indices],
                shifts,
                blocks.orders_equal_levels,
            )

        return replace(self, blocks=subset.get_or_restrict(self.blocks, restrict_blocks))

    def get_coupled_rows(self) -> tuple[Ints, Ints]:
        return self.blocks.indptr, self.blocks.rows


@dataclass(frozen=True, eq=False, kw_only=True)
class PairwiseHingeLoss(BlockTerm, ProximalTerm):
    """weight · Σ over pairs of the block's weight times max(0, violation)"""

    @property
    def dual_scale(self) -> float:
        return self.weight

    def _compute_chunk_cost(
        self, values: Floats, weights: Floats, subgradient: Floats, chunk: tuple[int, int]
    ) -> float:
        blocks = self.blocks
        arrays = blocks.indptr, blocks.rows, blocks.levels, self.shifts, blocks.orders_equal_levels, weights
        return order_prox.compute_hinge_cost(
            *arrays, np.ascontiguousarray(values), subgradient, self.allocate_workspace(), *chunk
        )

    def compute_cost(self, values: Floats) -> float:
        compute_chunk_cost = partial(
            self._compute_chunk_cost, values[self.output_index], self.blocks.weights, np.empty(0)
        )
        return self.weight * sum(parallel_map(compute_chunk_cost, self.chunks))

    def compute_subgradient(self, values: Floats, block_mask: Bools | bool = True) -> tuple[Floats, float]:
        """Return a subgradient and the cost of the blocks in `block_mask`, at one output's `values`."""
        chunks, add_chunk = (
            self.chunks,
            partial(self._compute_chunk_cost, values, self.weight * self.blocks.weights * block_mask),
        )
        subgradient, costs = parallel_reduce(
            lambda chunk_index, chunk_sums: add_chunk(chunk_sums, chunks[chunk_index]), len(chunks), len(values)
        )
        return subgradient, sum(costs)

    def compute_linear_coefficients(self, ranks: Floats) -> Floats:
        """Return c such that the cost is `c @ values` for all values ordered as the distinct `ranks`.

        The blocks must have no shifts.
        """
        return self.compute_subgradient(ranks)[0]

    def find_active_equalities(self, member_values: Floats, tolerance: float) -> list[ActiveEqualities]:
        """Return the equalities, within `tolerance`, among each block's shifted `member_values`."""
        blocks = self.blocks

        def find_in_chunk(chunk: tuple[int, int]) -> ActiveEqualities:
            arrays = blocks.indptr, blocks.levels, blocks.orders_equal_levels, member_values, tolerance
            first, second = order_prox.find_tied_members(*arrays, self.allocate_workspace(), *chunk).T
            offsets = self.shifts[first] - self.shifts[second] if len(self.shifts) else np.zeros(len(first))
            return ActiveEqualities(blocks.rows[first], blocks.rows[second], offsets)

        return parallel_map(find_in_chunk, self.chunks)

    def to_cvxpy(self, values: CvxpyExpression) -> tuple[CvxpyExpression, list[CvxpyExpression]]:
        import cvxpy as cp

        violations, weights = self.build_cvxpy_violations(values)
        return weights @ cp.pos(violations), []


@dataclass(frozen=True, eq=False, kw_only=True)
class OrderConstraint(PairwiseHingeLoss):
    """The constraint that no pair is violated."""

    weight: float = np.inf
    is_equality: bool = False

    is_hard: ClassVar[bool] = True

    @property
    def dual_scale(self) -> float:
        return 1.0

    def compute_cost(self, values: Floats) -> float:
        return 0.0

    def build_difference_constraints(self) -> tuple[Ints, Ints, Floats]:
        """Return (upper, lower, min_differences): `values[upper] ≥ values[lower] + min_differences`.

        Auxiliary variables have indices -1, -2, ... Each lies above the members of one level and below those of the
        next. A level with a single member needs none.
        """
        blocks, level_indptr = self.blocks, self.compute_level_indptr()
        level_starts, level_sizes = level_indptr[:-1], np.diff(level_indptr)
        shifts = self.shifts if len(self.shifts) else np.broadcast_to(0.0, len(blocks.rows))
        if blocks.orders_equal_levels:
            auxiliaries = -1 - np.arange(len(level_sizes), dtype=np.int32)
            member_auxiliaries, upper_auxiliaries = (
                np.repeat(auxiliaries, level_sizes),
                auxiliaries[blocks.levels[level_starts] > 0],
            )
            upper, lower = (
                (member_auxiliaries, blocks.rows, upper_auxiliaries),
                (blocks.rows, member_auxiliaries, upper_auxiliaries + 1),
            )
            return (
                np.concatenate(upper),
                np.concatenate(lower),
                np.concatenate((-shifts, shifts, np.zeros(len(upper_auxiliaries)))),
            )
        has_next_level = np.append(blocks.levels[level_starts[1:]] > 0, False)  # one flag per level
        needs_auxiliary = has_next_level & (level_sizes > 1)
        level_maxima = np.where(needs_auxiliary, -np.cumsum(needs_auxiliary, dtype=np.int32), blocks.rows[level_starts])
        is_below_auxiliary, has_lower_level, next_level_sizes = (
            np.repeat(needs_auxiliary, level_sizes),
            blocks.levels > 0,
            level_sizes[1:][has_next_level[:-1]],
        )
        return (
            np.concatenate(
                (np.repeat(level_maxima[needs_auxiliary], level_sizes[needs_auxiliary]), blocks.rows[has_lower_level])
            ),
            np.concatenate(
                (blocks.rows[is_below_auxiliary], np.repeat(level_maxima[has_next_level], next_level_sizes))
            ),
            np.concatenate(
                (
                    -shifts[is_below_auxiliary],
                    shifts[has_lower_level]
                    - np.repeat((shifts[level_starts] * ~needs_auxiliary)[has_next_level], next_level_sizes),
                )
            ),
        )

    def to_cvxpy(self, values: CvxpyExpression) -> tuple[CvxpyExpression, list[CvxpyExpression]]:
        import cvxpy as cp

        upper, lower, min_differences = self.build_difference_constraints()
        variables, auxiliary_count = values[self.output_index], -int(upper.min(initial=0))
        if auxiliary_count:
            variables = cp.hstack([variables, cp.Variable(auxiliary_count)])  # negative indices wrap around
        return 0.0, [variables[upper % variables.size] >= variables[lower % variables.size] + min_differences]
