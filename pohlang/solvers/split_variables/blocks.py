"""Split variables for a rule, with one entry for each membership of its blocks."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from pohlang.ir.kernels import order_prox, order_prox_simd
from pohlang.ir.laplacian import LaplacianGraph, compute_clique_degrees
from pohlang.ir.order import PairwiseHingeLoss
from pohlang.ir.row_subset import RowSubset
from pohlang.ir.term import ActiveEqualities, CvxpyExpression
from pohlang.numerics.chunking import parallel_reduce
from pohlang.numerics.sorting import argsort_int32
from pohlang.numerics.types import Floats, Ints
from pohlang.numerics.vector_ops import dot
from pohlang.runtime.jit import fastmath_kernel, kernel, prefetch_indirect
from pohlang.runtime.parallel import parallel_map
from pohlang.solvers.settings import Heuristic, SolverSettings
from pohlang.solvers.split_variables.base import SeparableSplitVariables

_TILE_BLOCK_COUNT = 4_096
_SKETCH_SIZE = 1 << 12


@dataclass(frozen=True, eq=False, kw_only=True)
class SurrogateTerm(PairwiseHingeLoss):
    """Replaces one or more rules inside ADMM. Its blocks alone do not determine its cost."""

    def compute_cost(self, values: Floats) -> float:
        raise TypeError(f"the surrogate for {self.name!r} cannot be evaluated")

    def restrict_to_rows(self, selection: RowSubset) -> Self:
        raise TypeError(f"the surrogate for {self.name!r} cannot be restricted to a subset of rows")

    def to_cvxpy(self, values: CvxpyExpression) -> tuple[CvxpyExpression, list[CvxpyExpression]]:
        raise TypeError(f"the surrogate for {self.name!r} has no cvxpy form")


class BlockSplitVariables(SeparableSplitVariables):
    """z holds each member's value, less its shift and its block's mean.

    A block's cost does not depend on that mean, so the penalty does not slow tied rows that must move together.
    """

    term: PairwiseHingeLoss
    level_offsets: Floats = np.empty(0)  # added to the members' levels, unless empty

    def __init__(self, term: PairwiseHingeLoss, row_count: int, settings: SolverSettings) -> None:
        self.term, self._row_count = term, row_count
        blocks, sizes = term.blocks, term.block_sizes
        # A block with larger subgradients gets a larger penalty.
        self.is_scaled = not term.is_hard and settings.is_enabled(Heuristic.BLOCK_SCALING)
        weights = np.sqrt(blocks.weights * sizes) if self.is_scaled else np.ones(len(blocks))
        self._base_weights = weights * (len(blocks.rows) / max(dot(weights, sizes.astype(float)), 1e-300))
        self.rho_factors, self.weight_fractions = np.ones(len(blocks)), self._base_weights * sizes / len(blocks.rows)
        self._set_block_weights(self._base_weights)
        self.prox_input, self.z = np.zeros(len(blocks.rows)), np.zeros(len(blocks.rows))
        self._schedule = parallel_map(lambda chunk: self._partition_by_size(*chunk, settings), term.chunks)
        self._previous_iterate: Floats | None = None

    @property
    def is_batched(self) -> bool:
        return any(len(batched) for batched, _ in self._schedule)

    def _set_block_weights(self, weights: Floats) -> None:
        term, blocks = self.term, self.term.blocks
        self.block_weights, self._prox_steps = weights, (1.0 if term.is_hard else blocks.weights) / weights
        edge_weights = weights / term.block_sizes
        self.row_weights = degrees = compute_clique_degrees(blocks.indptr, blocks.rows, edge_weights, self._row_count)
        graph = self.penalty_graph or LaplacianGraph(blocks.indptr, blocks.rows, edge_weights, degrees, False)
        self.penalty_graph = graph.with_weights(edge_weights, degrees)

    def _partition_by_size(self, start: int, stop: int, settings: SolverSettings) -> tuple[Ints, Ints]:
        """Return the blocks in `range(start, stop)` for the SIMD kernel, and those for the scalar kernel."""
        sizes = self.term.block_sizes[start:stop]
        is_small = sizes <= order_prox_simd.MAX_SIMD_BLOCK_SIZE
        is_worthwhile = settings.is_enabled(Heuristic.SIMD_BATCHING) and is_small.sum() >= settings.simd_min_blocks
        if self.term.blocks.orders_equal_levels or not is_worthwhile:
            is_small[:] = False
        batched = np.flatnonzero(is_small)
        # Sort by size within tiles that fit in the cache, alternately ascending and descending.
        tiles = batched // _TILE_BLOCK_COUNT
        batched = batched[argsort_int32(tiles * 128 + sizes[batched] * (1 - 2 * (tiles & 1)))]
        return start + batched, start + np.flatnonzero(~is_small)

    def update_z_and_u(self, x: Floats, alpha: float) -> float:
        term, blocks = self.term, self.term.blocks
        layout = blocks.indptr, blocks.rows, blocks.levels
        offsets = term.shifts, self.level_offsets
        optional_offsets = [array if len(array) else None for array in offsets]
        state = self._prox_steps, self.block_weights, term.weight / self.rho, alpha, x, self.prox_input, self.z

        def update_chunk(chunk: int, rhs: Floats) -> float:
            batched, scalar = self._schedule[chunk]
            residual = 0.0
            if len(batched):
                residual += order_prox_simd.update_small_block_z(batched, *layout, *optional_offsets, *state, rhs)
            if len(scalar):
                arguments = *layout, *offsets, blocks.orders_equal_levels, *state
                residual += order_prox.update_block_z(scalar, *arguments, rhs, term.allocate_workspace())
            return residual

        self.x_update_rhs, residuals = parallel_reduce(update_chunk, len(self._schedule), self._row_count)
        return sum(residuals)

    def compute_duals(self) -> Floats:
        return self._sum_differences_by_row(self.rho * self.block_weights, self.prox_input, self.z)

    def _sum_differences_by_row(self, block_weights: Floats, left: Floats, right: Floats) -> Floats:
        """Return, for each row, the sum over its memberships of `left - right` times the block's weight."""
        chunks, blocks = self.term.chunks, self.term.blocks
        arrays = blocks.indptr, blocks.rows, block_weights, left, right
        return parallel_reduce(
            lambda k, sums: _add_differences(*arrays, sums, *chunks[k]), len(chunks), self._row_count
        )[0]

    def compute_conjugate(self) -> float:
        if not len(self.term.shifts):
            return 0.0
        by_block = np.add.reduceat(self.u * self.term.shifts, self.term.blocks.indptr[:-1])
        return self.rho * dot(by_block, self.block_weights)

    def get_penalty_weights(self) -> Floats:
        return np.repeat(self.block_weights, self.term.block_sizes)

    def compute_sketch(self) -> Floats:
        chunks, size = self.term.chunks, 2 * min(_SKETCH_SIZE, len(self.z))
        arrays = self.term.blocks.indptr, self.block_weights, self.prox_input, self.z
        sketch = parallel_reduce(lambda k, sums: _add_to_count_sketch(*arrays, sums, *chunks[k]), len(chunks), size)[0]
        return sketch.reshape(-1, 2).T

    def set_rho_factors(self, rho_factors: Floats) -> None:
        chunks, blocks, new_weights = self.term.chunks, self.term.blocks, self._base_weights * rho_factors
        arrays = blocks.indptr, blocks.rows, self.term.shifts, self.block_weights, new_weights, self.prox_input, self.z
        change, _ = parallel_reduce(lambda k, sums: _rescale_u(*arrays, sums, *chunks[k]), len(chunks), self._row_count)
        self.x_update_rhs += change
        self.rho_factors = rho_factors
        self._set_block_weights(new_weights)

    def measure_iterate_change(self) -> Floats:
        if self._previous_iterate is None:
            self._previous_iterate = np.zeros((2, len(self.z)), np.float32)
        changes = np.empty((2, len(self.term.blocks)))
        arrays = self.term.blocks.indptr, self.rho_factors, self.prox_input, self.z, self._previous_iterate, changes
        parallel_map(lambda chunk: _measure_change(*arrays, *chunk), self.term.chunks)
        return changes * self._base_weights

    def find_active_equalities(self, tolerance: float) -> list[ActiveEqualities]:
        return self.term.find_active_equalities(self.z, tolerance)


# In these kernels, `indptr` and `rows` are the blocks in CSR form, and `range(start, stop)` the blocks to process.


@kernel
def _add_differences(
    indptr: Ints, rows: Ints, weights: Floats, left: Floats, right: Floats, sums: Floats, start: int, stop: int
) -> None:
    for block in range(start, stop):
        for index in range(np.uint64(indptr[block]), np.uint64(indptr[block + 1])):
            prefetch_indirect(sums, rows, index)
            sums[np.uint32(rows[index])] += weights[block] * (left[index] - right[index])


@kernel
def _add_to_count_sketch(
    indptr: Ints, weights: Floats, prox_input: Floats, z: Floats, sketch: Floats, start: int, stop: int
) -> None:
    """Add u and z, with pseudo-random signs, to interleaved buckets. A sample could miss every entry that changes."""
    for block in range(start, stop):
        sqrt_weight = np.sqrt(weights[block])
        for index in range(np.uint64(indptr[block]), np.uint64(indptr[block + 1])):
            hashed = index * np.uint64(0x9E3779B97F4A7C15)
            hashed = (hashed ^ hashed >> np.uint64(32)) * np.uint64(0xD6E8FEB86659FD93)
            factor = sqrt_weight * (1.0 - 2.0 * np.int64(hashed >> np.uint64(63)))
            bucket = 2 * (np.int64(index) & _SKETCH_SIZE - 1)
            sketch[np.uint64(bucket)] += factor * (prox_input[index] - z[index])
            sketch[np.uint64(bucket + 1)] += factor * z[index]


@fastmath_kernel
def _measure_change(
    indptr: Ints, factors: Floats, prox_input: Floats, z: Floats, previous: Floats, out: Floats, start: int, stop: int
) -> None:
    """Write each block's squared changes to `out` (2 × blocks), and overwrite `previous` (2 × memberships, float32)."""
    previous_duals, previous_z = previous[0], previous[1]
    for block in range(start, stop):
        dual_change = z_change = 0.0
        for index in range(np.uint64(indptr[block]), np.uint64(indptr[block + 1])):
            dual, entry = np.float32(factors[block] * (prox_input[index] - z[index])), np.float32(z[index])
            dual_change += np.float64(dual - previous_duals[index]) ** 2
            z_change += np.float64(entry - previous_z[index]) ** 2
            previous_duals[index], previous_z[index] = dual, entry
        out[0, block], out[1, block] = dual_change, z_change


@kernel
def _rescale_u(
    indptr: Ints,
    rows: Ints,
    shifts: Floats,
    old_weights: Floats,
    new_weights: Floats,
    prox_input: Floats,
    z: Floats,
    rhs_change: Floats,
    start: int,
    stop: int,
) -> None:
    """Overwrite `prox_input` for the new block weights, and add the change in AᵀW(z − u) to `rhs_change`."""
    for block in range(start, stop):
        ratio, increase = old_weights[block] / new_weights[block], new_weights[block] - old_weights[block]
        for index in range(np.uint64(indptr[block]), np.uint64(indptr[block + 1])):
            prefetch_indirect(rhs_change, rows, index)
            prox_input[index] = z[index] + ratio * (prox_input[index] - z[index])
            rhs_change[np.uint32(rows[index])] += increase * (z[index] + (shifts[index] if len(shifts) else 0.0))
