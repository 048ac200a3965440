"""Matrix-free Laplacian penalties."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import ClassVar, Self

import numpy as np

from pohlang.ir.laplacian_sell import SellLaplacian, SellLaplacianBuilder
from pohlang.ir.row_subset import RowSubset
from pohlang.ir.term import CvxpyExpression, LocalQuadratic, SmoothTerm
from pohlang.numerics.chunking import parallel_reduce, partition_by_nnz
from pohlang.numerics.csr import gather_segments
from pohlang.numerics.types import Floats, Ints
from pohlang.numerics.vector_ops import dot
from pohlang.runtime.jit import fastmath_kernel, kernel, prefetch_indirect
from pohlang.runtime.parallel import parallel_map

_SQRT_SMOOTHING = 1e-9  # smooths the square root at zero


@dataclass(frozen=True, eq=False)
class LaplacianGraph:
    """A weighted graph in CSR form: hyperedge cliques or, if `is_adjacency`, each row's neighbors."""

    indptr: Ints
    indices: Ints
    weights: Floats
    degrees: Floats
    is_adjacency: bool

    @cached_property
    def _chunks(self) -> list[tuple[int, int]]:
        return partition_by_nnz(self.indptr)

    def apply_laplacian(self, values: Floats) -> Floats:
        arrays = self.indptr, self.indices, self.weights, values
        if self.is_adjacency:
            product = np.empty(len(values))
            parallel_map(lambda chunk: _apply_adjacency_laplacian(*arrays, product, *chunk), self._chunks)
            return product
        chunks = self._chunks
        return parallel_reduce(
            lambda chunk, sums: _apply_incidence_laplacian(*arrays, sums, *chunks[chunk]), len(chunks), len(values)
        )[0]

    @cached_property
    def _sell_builder(self) -> SellLaplacianBuilder:
        return SellLaplacianBuilder(self.indptr, self.indices, len(self.degrees))

    @cached_property
    def sell_laplacian(self) -> SellLaplacian | None:
        is_suitable = not self.is_adjacency and 2 * np.count_nonzero(self.weights) > len(self.weights)
        return self._sell_builder.build_laplacian(self.weights) if is_suitable else None

    def apply_scaled_laplacian(self, values: Floats, factor: float, exact: bool) -> Floats:
        """Return `factor * apply_laplacian(values)`.

        Unless `exact`, equal values may give rounding errors instead of zeros.
        """
        if not exact and self.sell_laplacian:
            return self.sell_laplacian.apply(values, factor)
        product = self.apply_laplacian(values)
        product *= factor
        return product

    def with_weights(self, weights: Floats, degrees: Floats) -> LaplacianGraph:
        graph = replace(self, weights=weights, degrees=degrees)
        vars(graph)["_sell_builder"] = self._sell_builder
        return graph

    def restrict_to_rows(self, subset: RowSubset) -> LaplacianGraph:
        set_indices = (
            subset.rows.astype(np.int64) if self.is_adjacency else subset.find_contained_sets(self.indptr, self.indices)
        )
        weights = (
            gather_segments(self.indptr, self.weights, set_indices) if self.is_adjacency else self.weights[set_indices]
        )
        indptr, indices = subset.gather_sets(self.indptr, self.indices, set_indices)
        return LaplacianGraph(indptr, indices, weights, self.degrees[subset.rows], self.is_adjacency)

    def get_coupled_rows(self) -> tuple[Ints, Ints]:
        if not self.is_adjacency:
            return self.indptr, self.indices
        entry_owners = np.repeat(np.arange(len(self.degrees), dtype=np.int32), np.diff(self.indptr))
        is_upper_triangle = (entry_owners < self.indices) & (self.weights > 0)
        endpoints = np.column_stack((entry_owners[is_upper_triangle], self.indices[is_upper_triangle])).ravel()
        return np.arange(0, len(endpoints) + 1, 2), endpoints

    def build_cvxpy_differences(self, values: CvxpyExpression) -> tuple[CvxpyExpression, list[CvxpyExpression]]:
        """Return an expression whose sum of squares is the quadratic form, and its defining constraints."""
        import cvxpy as cp
        from scipy.sparse import csr_array

        sizes = np.diff(self.indptr)
        entry_owners = np.repeat(np.arange(len(sizes)), sizes)
        if self.is_adjacency:
            is_upper_triangle = entry_owners < self.indices
            differences = values[:, entry_owners[is_upper_triangle]] - values[:, self.indices[is_upper_triangle]]
            return cp.multiply(np.sqrt(self.weights[is_upper_triangle])[None], differences), []
        averaging_matrix = csr_array(
            (1 / sizes[entry_owners], self.indices, self.indptr), (len(sizes), len(self.degrees))
        )
        means = cp.Variable((values.shape[0], len(sizes)))
        differences = values[:, self.indices] - means[:, entry_owners]
        return cp.multiply(np.sqrt(self.weights * sizes)[entry_owners][None], differences), [
            means == values @ averaging_matrix.T
        ]


@dataclass(frozen=True, eq=False, kw_only=True)
class LaplacianPenalty(SmoothTerm):
    """weight · Σ Aᵢⱼ (tᵢ − tⱼ)² over i < j and the outputs, where t = (values + offsets) · scales"""

    graph: LaplacianGraph
    weight: float
    scales: Floats | None = None  # (row_count,)
    offsets: Floats | float = 0.0  # (output_count, 1)
    output_index: int | None = None  # if set, the only penalized output

    is_quadratic: ClassVar[bool] = True

    @property
    def can_leave_label_range(self) -> bool:
        return self.scales is not None

    @cached_property
    def hessian_diagonal(self) -> Floats:
        return 2 * self.weight * self.graph.degrees * (1 if self.scales is None else self.scales**2)

    def apply_hessian(self, direction: Floats, exact: bool = False) -> Floats:
        scaled = direction if self.scales is None else direction * self.scales
        products = [
            self.graph.apply_scaled_laplacian(values, 2 * self.weight, exact)
            if self.output_index in (None, output_index)
            else np.zeros(len(values))
            for output_index, values in enumerate(scaled)
        ]
        product = products[0][None] if len(products) == 1 else np.stack(products)
        return product if self.scales is None else np.multiply(product, self.scales, out=product)

    def compute_derivatives(self, values: Floats) -> LocalQuadratic:
        shifted_values = values + self.offsets
        gradient = self.apply_hessian(shifted_values, exact=True)
        diagonal = np.broadcast_to(self.hessian_diagonal, values.shape)
        if self.output_index is not None and len(values) > 1:
            diagonal = diagonal * (np.arange(len(values)) == self.output_index)[:, None]
        return LocalQuadratic(max(dot(gradient, shifted_values) / 2, 0), gradient, diagonal, self.apply_hessian)

    def build_cvxpy_differences(self, values: CvxpyExpression) -> tuple[CvxpyExpression, list[CvxpyExpression]]:
        import cvxpy as cp

        shifted_values = values + np.broadcast_to(self.offsets, values.shape)
        return self.graph.build_cvxpy_differences(
            shifted_values if self.scales is None else cp.multiply(self.scales[None], shifted_values)
        )

    def to_cvxpy(self, values: CvxpyExpression) -> tuple[CvxpyExpression, list[CvxpyExpression]]:
        import cvxpy as cp

        differences, constraints = self.build_cvxpy_differences(values)
        return self.weight * cp.sum_squares(differences), constraints

    def restrict_to_rows(self, subset: RowSubset) -> Self:
        graph = subset.get_or_restrict(self.graph, lambda: self.graph.restrict_to_rows(subset))
        return replace(self, graph=graph, scales=None if self.scales is None else self.scales[subset.rows])

    def get_coupled_rows(self) -> tuple[Ints, Ints]:
        return self.graph.get_coupled_rows()


@dataclass(frozen=True, eq=False, kw_only=True)
class SqrtLaplacianPenalty(SmoothTerm):
    """weight · √penalty for one of several views, where `penalty` is normalized to about 1.

    The reported Hessian is that of the quadratic majorizer, so a Newton step reweights the views, as in IRLS.
    """

    penalty: LaplacianPenalty
    weight: float

    @property
    def can_leave_label_range(self) -> bool:
        return self.penalty.can_leave_label_range

    def compute_cost(self, values: Floats) -> float:
        return self.weight * np.sqrt(self.penalty.compute_cost(values))

    def compute_derivatives(self, values: Floats) -> LocalQuadratic:
        expansion = self.penalty.compute_derivatives(values)
        root = np.sqrt(expansion.value + _SQRT_SMOOTHING**2)
        factor = self.weight / (2 * root)
        minorant_offset, is_ill_conditioned = self.weight * _SQRT_SMOOTHING**2 / root, bool(root < 1e-3)
        apply_hessian = partial(
            replace(self.penalty, weight=self.penalty.weight * factor).apply_hessian, exact=is_ill_conditioned
        )
        return LocalQuadratic(
            self.weight * root,
            factor * expansion.gradient,
            factor * expansion.hessian_diagonal,
            apply_hessian,
            minorant_offset,
            is_ill_conditioned,
        )

    def compute_affine_minorant(self, values: Floats, step: Floats) -> tuple[Floats, float]:
        """Return the gradient and constant of an affine minorant, taken at `values + step`.

        The gradient is extrapolated with the Hessian: near zero, adding `step` to `values` would lose it to rounding.
        """
        expansion, hessian_step = self.penalty.compute_derivatives(values), self.penalty.apply_hessian(step, exact=True)
        value_after_step = expansion.value + dot(expansion.gradient + hessian_step / 2, step)
        gradient = (expansion.gradient + hessian_step) * (
            self.weight / (2 * np.sqrt(max(value_after_step, expansion.value + _SQRT_SMOOTHING**2)))
        )
        return gradient, float(np.sum(gradient * self.penalty.offsets))

    def to_cvxpy(self, values: CvxpyExpression) -> tuple[CvxpyExpression, list[CvxpyExpression]]:
        import cvxpy as cp

        differences, constraints = self.penalty.build_cvxpy_differences(values)
        return self.weight * np.sqrt(self.penalty.weight) * cp.norm(differences, "fro"), constraints

    def restrict_to_rows(self, subset: RowSubset) -> Self:
        return replace(self, penalty=self.penalty.restrict_to_rows(subset))

    def get_coupled_rows(self) -> tuple[Ints, Ints]:
        row_count = len(self.penalty.graph.degrees)  # the square root couples even disconnected components
        return np.array([0, row_count]), np.arange(row_count, dtype=np.int32)


@kernel
def _apply_incidence_laplacian(
    indptr: Ints, indices: Ints, weights: Floats, values: Floats, sums: Floats, first_edge: int, end_edge: int
) -> None:
    """Add to `sums` (row_count,) the Laplacian of hyperedges `first_edge:end_edge` times `values`."""
    for edge in range(first_edge, end_edge):
        start, end = np.uint64(indptr[edge]), np.uint64(indptr[edge + 1])
        if start == end or weights[edge] == 0:
            continue
        # Subtracting one member's value makes equal values give exactly zero.
        edge_size, weight, origin, total = end - start, weights[edge], values[np.uint32(indices[start])], 0.0
        for entry in range(start, end):
            prefetch_indirect(values, indices, entry)
            prefetch_indirect(sums, indices, entry)
            total += values[np.uint32(indices[entry])] - origin
        for entry in range(start, end):
            row = np.uint32(indices[entry])
            sums[row] += weight * (edge_size * (values[row] - origin) - total)


@fastmath_kernel
def _apply_adjacency_laplacian(
    indptr: Ints, neighbors: Ints, weights: Floats, values: Floats, product: Floats, first_row: int, end_row: int
) -> None:
    """Overwrite `product[first_row:end_row]` with the Laplacian of the CSR graph times `values`."""
    for row in range(first_row, end_row):
        row_value, total = values[row], 0.0
        for entry in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            prefetch_indirect(values, neighbors, entry)
            total += weights[entry] * (row_value - values[np.uint32(neighbors[entry])])
        product[row] = total


def compute_clique_degrees(indptr: Ints, indices: Ints, weights: Floats, row_count: int) -> Floats:
    """Return each row's degree in the graph that joins every two rows of hyperedge e with `weights[e]`."""
    degrees = np.zeros(row_count)
    _add_degrees(indptr, indices, weights, degrees)
    return degrees


@kernel
def _add_degrees(indptr: Ints, indices: Ints, weights: Floats, degrees: Floats) -> None:
    for edge in range(len(weights)):
        degree = weights[edge] * (indptr[edge + 1] - indptr[edge] - 1)
        for entry in range(np.uint64(indptr[edge]), np.uint64(indptr[edge + 1])):
            prefetch_indirect(degrees, indices, entry)
            degrees[np.uint32(indices[entry])] += degree
