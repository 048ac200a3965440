"""A design matrix that consists mostly of one-hot columns, as a sparse matrix plus a constant for each column."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from pohlang.numerics.types import Floats, Ints
from pohlang.runtime.parallel import split_into_slices

_MIN_ENTRY_COUNT = 1_000_000  # a smaller matrix stays in the CPU cache
_MAX_DENSITY = 0.2  # above this, dense products are as fast
_SAMPLE_ROW_COUNT = 1_001
_CHUNK_ROW_COUNT = 4_096


@dataclass(frozen=True, eq=False)
class SparseFeatures:
    """The features are `deviations + offsets`."""

    deviations: Any  # CSR, rows × features
    offsets: Floats  # for each feature

    @property
    def shape(self) -> tuple[int, int]:
        return self.deviations.shape[0], len(self.offsets)

    def multiply(self, weights: Floats) -> Floats:
        return np.stack([self.deviations @ row + row @ self.offsets for row in weights])

    def multiply_transposed(self, row_values: Floats) -> Floats:
        return np.stack([row @ self.deviations + row.sum() * self.offsets for row in row_values])

    def compute_gram(self, row_weights: Floats) -> Floats:
        gram: Floats = (self.deviations.T @ self.deviations.multiply(row_weights[:, None])).toarray()
        cross_terms = np.outer(row_weights @ self.deviations + row_weights.sum() / 2 * self.offsets, self.offsets)
        return gram + cross_terms + cross_terms.T

    def __getitem__(self, rows: Ints) -> Self:
        return replace(self, deviations=self.deviations[rows])

    def to_dense(self) -> Floats:
        entries: Floats = self.deviations.toarray()
        entries += self.offsets
        return entries


def compress_features(features: Floats) -> Floats | SparseFeatures:
    """Return `features` in sparse form if they are large and most entries equal their column's median."""
    if features.size < _MIN_ENTRY_COUNT:
        return features
    sample = features[np.linspace(0, len(features) - 1, _SAMPLE_ROW_COUNT).astype(np.intp)]
    medians = np.median(sample, axis=0)
    densities = (sample != medians).mean(axis=0)
    if densities.mean() > _MAX_DENSITY:
        return features
    from scipy.sparse import csr_array, vstack

    offsets = np.where(densities < 0.5, medians, 0.0)  # the other columns keep their entries exactly
    chunks = [csr_array(features[rows] - offsets) for rows in split_into_slices(len(features), _CHUNK_ROW_COUNT)]
    return SparseFeatures(vstack(chunks, format="csr"), offsets)
