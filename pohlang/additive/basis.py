"""The whitened basis of a whole model: independent Gaussian coefficients, mapped linearly to node values."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from pohlang.additive.column_basis import ColumnBasis
from pohlang.additive.encoding import NodeLocation, TermLayout, interpolate_nodes
from pohlang.numerics.types import Floats, Ints


@dataclass(frozen=True)
class CoefficientBlock:
    """Coefficients that share a prior variance."""

    group: str
    term_index: int  # -1 for the intercept and the index, which belong to no single term
    coefficients: slice


class AdditiveBasis:
    """Coefficient 0 is the intercept. Coefficient 1 scales the index: the standardized sum of the directed slopes.

    Each column's coefficients follow, and then each surface's.
    """

    def __init__(
        self, columns: Sequence[ColumnBasis], pairs: Sequence[tuple[int, int]], surface_rank: int, index_scale: float
    ) -> None:
        self.columns, self.index_scale = tuple(columns), index_scale
        self.layout = TermLayout(tuple(column.encoding for column in columns), tuple(pairs))
        self.blocks = [CoefficientBlock("intercept", -1, slice(0, 1)), CoefficientBlock("index", -1, slice(1, 2))]
        self._index_values = [
            column.direction * index_scale * np.append(column.warp, 0)
            if column.direction
            else np.zeros(column.encoding.node_count)
            for column in columns
        ]
        self._curve_factors = [
            np.hstack([np.empty((column.encoding.node_count, 0)), *column.factors.values()]) for column in columns
        ]
        for term_index, column in enumerate(columns):
            for group, factor in column.factors.items():
                self._append_block(group, term_index, factor.shape[1])
        self.curve_coefficient_count = self.coefficient_count

        self._surface_components: list[tuple[Ints, Ints]] = []
        surface_factors = []
        for term_index, pair in enumerate(pairs, len(columns)):
            first, second = (columns[index] for index in pair)
            variances = np.outer(first.coarse_variances, second.coarse_variances)
            largest = np.argsort(-variances, axis=None, kind="stable")[:surface_rank]
            self._surface_components.append(np.divmod(largest, variances.shape[1]))
            surface_factors.append(np.kron(first.coarse_factor, second.coarse_factor)[:, largest])
            self._append_block("surface", term_index, len(largest))

        leading_columns = np.zeros((self.layout.offsets[-1], 2))
        leading_columns[0, 0] = 1
        leading_columns[1 : self.layout.offsets[len(columns)], 1] = np.concatenate(self._index_values)
        factors = [np.empty((1, 0)), *self._curve_factors, *surface_factors]
        term_columns = sparse.block_diag([sparse.coo_array(factor) for factor in factors])
        self.transform = sparse.hstack([sparse.coo_array(leading_columns), term_columns], format="csr")

    @property
    def coefficient_count(self) -> int:
        return self.blocks[-1].coefficients.stop

    def _append_block(self, group: str, term_index: int, size: int) -> None:
        start = self.coefficient_count
        self.blocks.append(CoefficientBlock(group, term_index, slice(start, start + size)))

    def build_design_matrix(self, locations: Sequence[NodeLocation]) -> Floats:
        """Return the dense (rows, coefficients) matrix."""
        index = np.sum(list(map(interpolate_nodes, self._index_values, locations, strict=True)), axis=0)
        parts = [np.ones((len(index), 1)), index[:, None]]
        parts += map(interpolate_nodes, self._curve_factors, locations, strict=True)
        paired_columns = {index for pair in self.layout.pairs for index in pair}
        coarse = {index: build_coarse_features(self.columns[index], locations[index]) for index in paired_columns}
        for pair, components in zip(self.layout.pairs, self._surface_components, strict=True):
            parts.append(coarse[pair[0]].take(components[0], axis=1) * coarse[pair[1]].take(components[1], axis=1))
        return np.hstack(parts)


def build_coarse_features(column: ColumnBasis, location: NodeLocation) -> Floats:
    return interpolate_nodes(column.coarse_factor, column.encoding.coarsen(location))


def compute_index_scale(columns: Sequence[ColumnBasis], locations: Sequence[NodeLocation]) -> float:
    """Return the factor that gives the sum of the directed, warped columns unit variance."""
    terms = [
        column.direction * interpolate_nodes(np.append(column.warp, 0), location)
        for column, location in zip(columns, locations, strict=True)
        if column.direction
    ]
    # Directions that cancel in the sample must not inflate the index.
    return 1 / np.sqrt(max(np.sum(terms, axis=0).var(), len(terms) / 2)) if terms else 0.0
