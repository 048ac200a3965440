"""Products with the design matrix: dense for small inputs, and from the sparse basis in chunks for large ones."""

from collections.abc import Callable, Sequence

import numpy as np

from pohlang.additive.basis import AdditiveBasis
from pohlang.additive.encoding import NodeLocation
from pohlang.numerics.types import Floats, Ints
from pohlang.runtime.parallel import parallel_map, split_into_slices

MAX_DENSE_ENTRY_COUNT = 5_000_000
MAX_SPARSE_GRAM_COLUMN_COUNT = 100  # wider inputs have few coefficients for each column, so dense tiles are cheaper
MAX_TILE_ENTRY_COUNT = 4_000_000
CHUNK_ROW_COUNT = 16_384
MAX_PARTIAL_SUM_COUNT = 8
MAX_PARTIAL_SUM_BYTES = 300_000_000


class DenseDesign:
    def __init__(self, basis: AdditiveBasis, columns: Sequence[Floats | Ints], rows: Ints) -> None:
        self.matrix = basis.build_design_matrix(basis.layout.locate_rows(columns, rows))

    def multiply(self, coefficients: Floats) -> Floats:
        return self.matrix @ coefficients

    def multiply_transposed(self, row_values: Floats) -> Floats:
        return self.matrix.T @ row_values

    def compute_gram(self, weights: Floats) -> Floats:
        scaled = self.matrix * np.sqrt(weights)[:, None]
        return scaled.T @ scaled


class SparseDesign:
    """Stores a node index and a fraction for each row and axis. An axis is a column at fine or coarse resolution."""

    def __init__(self, basis: AdditiveBasis, columns: Sequence[Floats | Ints], rows: Ints) -> None:
        layout = basis.layout
        paired_columns = sorted({index for pair in layout.pairs for index in pair})
        axis_by_column = {index: axis for axis, index in enumerate(paired_columns, len(columns))}
        surfaces = [(axis_by_column[a], axis_by_column[b], layout.get_grid_shape((a, b))[1]) for a, b in layout.pairs]
        self._surfaces = np.array(surfaces, dtype=np.int64).reshape(-1, 3)
        self._offsets = layout.offsets.astype(np.int64)
        self._basis, self._transform = basis, basis.transform
        self._indices = np.empty((len(rows), len(columns) + len(paired_columns)), dtype=np.int16)
        self._fractions = np.empty(self._indices.shape)

        def locate_chunk(chunk: slice) -> None:
            locations: list[NodeLocation] = layout.locate_rows(columns, rows[chunk])
            locations += [layout.encodings[index].coarsen(locations[index]) for index in paired_columns]
            for axis, location in enumerate(locations):
                self._indices[chunk, axis], self._fractions[chunk, axis] = location

        parallel_map(locate_chunk, split_into_slices(len(rows), CHUNK_ROW_COUNT))

    def _get_arguments(self, chunk: slice) -> tuple[Ints, Floats, Ints, Ints]:
        return self._indices[chunk], self._fractions[chunk], self._offsets, self._surfaces

    def multiply(self, coefficients: Floats) -> Floats:
        from pohlang.additive.kernels import multiply_basis

        node_values = np.ascontiguousarray(self._transform @ coefficients)
        scores = np.zeros((len(self._indices), coefficients.shape[1]))
        parallel_map(
            lambda chunk: multiply_basis(*self._get_arguments(chunk), node_values, scores[chunk]),
            split_into_slices(len(scores), CHUNK_ROW_COUNT),
        )
        return scores

    def multiply_transposed(self, row_values: Floats) -> Floats:
        from pohlang.additive.kernels import accumulate_transposed_product

        shape = self._offsets[-1], row_values.shape[1]
        return self._transform.T @ self._sum_chunks(accumulate_transposed_product, row_values, shape)

    def compute_gram(self, weights: Floats) -> Floats:
        from pohlang.additive.kernels import accumulate_upper_gram

        if len(self._basis.columns) > MAX_SPARSE_GRAM_COLUMN_COUNT:
            return self._sum_chunks(self._accumulate_dense_gram, weights, (self._basis.coefficient_count,) * 2)
        upper = self._sum_chunks(accumulate_upper_gram, weights, (self._offsets[-1],) * 2)
        return self._transform.T @ (self._transform.T @ (upper + np.triu(upper, 1).T)).T

    def _accumulate_dense_gram(
        self, indices: Ints, fractions: Floats, _offsets: Ints, _surfaces: Ints, weights: Floats, gram: Floats
    ) -> None:
        for tile in split_into_slices(len(weights), MAX_TILE_ENTRY_COUNT // len(gram)):
            locations = [(indices[tile, axis], fractions[tile, axis]) for axis in range(len(self._basis.columns))]
            scaled = self._basis.build_design_matrix(locations) * np.sqrt(weights[tile])[:, None]
            gram += scaled.T @ scaled

    def _sum_chunks(self, accumulate: Callable[..., None], row_values: Floats, shape: tuple[int, int]) -> Floats:
        """The chunks and the order of their sum depend on the sizes alone, never on the thread count."""
        chunk_count = int(np.clip(MAX_PARTIAL_SUM_BYTES // (8 * shape[0] * shape[1]), 1, MAX_PARTIAL_SUM_COUNT))

        def compute_partial_sum(chunk: slice) -> Floats:
            partial_sum = np.zeros(shape)
            accumulate(*self._get_arguments(chunk), np.ascontiguousarray(row_values[chunk]), partial_sum)
            return partial_sum

        chunks = split_into_slices(len(row_values), max(4 * CHUNK_ROW_COUNT, -(-len(row_values) // chunk_count)))
        total, *partial_sums = parallel_map(compute_partial_sum, chunks)
        for partial_sum in partial_sums:
            total += partial_sum
        return total


type DesignOperator = DenseDesign | SparseDesign


def build_design(basis: AdditiveBasis, columns: Sequence[Floats | Ints], rows: Ints) -> DesignOperator:
    is_small = len(rows) * basis.coefficient_count <= MAX_DENSE_ENTRY_COUNT
    return DenseDesign(basis, columns, rows) if is_small else SparseDesign(basis, columns, rows)
