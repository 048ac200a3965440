"""A sparse plus low-rank matrix, and its product with a block of vectors on several threads."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from pohlang.numerics.csr import group_indices_by_key
from pohlang.numerics.dense import allocate_aligned, compute_gram
from pohlang.numerics.types import Floats, Ints
from pohlang.runtime.jit import fastmath_kernel
from pohlang.runtime.parallel import parallel_map
from pohlang.runtime.row_prefetch import ROW_PREFETCH_DISTANCE, prefetch_row

CHUNK_NNZ = 100_000  # listings


@dataclass(frozen=True, eq=False)
class SparsePlusLowRank:
    """A CSR matrix (`indptr`, `columns`, `values`) plus left·rightᵀ."""

    indptr: Ints
    columns: Ints
    values: Floats
    left: Floats
    right: Floats

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.left), len(self.right)

    @cached_property
    def T(self) -> SparsePlusLowRank:
        indptr, order = group_indices_by_key(self.columns, self.shape[1])
        rows = np.repeat(np.arange(self.shape[0], dtype=np.int32), np.diff(self.indptr))
        return SparsePlusLowRank(indptr, rows[order], self.values[order], self.right, self.left)

    @cached_property
    def _row_chunks(self) -> list[tuple[int, int]]:
        return split_rows_by_work(self.indptr, CHUNK_NNZ)

    def __matmul__(self, block: Floats) -> Floats:
        product = allocate_aligned(self.shape[0], block.shape[1], self.values.dtype)
        self.accumulate(product, 0.0, 1.0, block)
        return product

    def accumulate(
        self, target: Floats, target_scale: float, product_scale: float, block: Floats, shift: float = 0.0
    ) -> None:
        """Overwrite `target` with target_scale·target + product_scale·(self − shift·I)·block.

        `target` is not read if `target_scale` is 0.
        """
        block = np.ascontiguousarray(block, self.values.dtype)
        arrays = self.indptr, self.columns, self.values, self.left, compute_gram(self.right, block).astype(block.dtype)
        parallel_map(
            lambda chunk: _accumulate(*arrays, *chunk, target, target_scale, product_scale, block, shift),
            self._row_chunks,
        )

    def compute_squared_frobenius_norm(self) -> float:

        total = np.square(self.values, dtype=np.float64).sum()
        if self.left.shape[1]:  # ‖S + LRᵀ‖² = ‖S‖² + 2·⟨L, (S + LRᵀ)R⟩ − ‖LRᵀ‖²
            total += 2 * np.trace(compute_gram(self.left, self @ self.right))
            total -= (compute_gram(self.left, self.left) * compute_gram(self.right, self.right)).sum()
        return float(total)


def split_rows_by_work(indptr: Ints, chunk_work: int) -> list[tuple[int, int]]:
    """Split the rows into ranges of about `chunk_work`, where a row's work is its entry count plus 1."""
    cumulative_work = indptr + np.arange(len(indptr))
    return list(
        pairwise(
            [
                *np.unique(np.searchsorted(cumulative_work, np.arange(0, cumulative_work[-1], chunk_work))).tolist(),
                len(cumulative_work) - 1,
            ]
        )
    )


@fastmath_kernel
def _accumulate(
    indptr: Ints,
    columns: Ints,
    values: Floats,
    left: Floats,
    low_rank: Floats,
    start_row: int,
    stop_row: int,
    target: Floats,
    target_scale: float,
    product_scale: float,
    block: Floats,
    shift: float,
) -> None:
    """Run `accumulate` on rows `start_row:stop_row` of `target`. `low_rank` is rightᵀ·block."""
    width, last_entry = block.shape[1], len(columns) - 1
    total = np.empty(width, block.dtype)
    for row in range(start_row, stop_row):
        for k in range(width):
            total[k] = -shift * block[row, k] if shift else 0.0
        for component in range(len(low_rank)):
            for k in range(width):
                total[k] += left[row, component] * low_rank[component, k]
        for entry in range(indptr[row], indptr[row + 1]):
            prefetch_row(block, columns[min(entry + ROW_PREFETCH_DISTANCE, last_entry)])
            value, column = values[entry], np.uint32(columns[entry])
            for k in range(width):
                total[k] += value * block[column, k]
        for k in range(width):
            target[row, k] = product_scale * total[k] + (target_scale * target[row, k] if target_scale else 0.0)
