"""The adjacency, modularity and Laplacian transforms of a matrix, as implicit sparse plus low-rank operators."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from pohlang.factors.observations import Observations
from pohlang.numerics.sparse_low_rank import SparsePlusLowRank
from pohlang.numerics.types import Floats, Ints

type TransformKind = Literal["adjacency", "modularity", "laplacian"]

SMALL_COMPONENT_FRACTION = 0.01  # of the non-isolated rows and columns


@dataclass(frozen=True, eq=False)
class MatrixTransform:
    """A transform fitted to the training matrix, which can be applied to new rows and inverted."""

    kind: TransformKind
    row_degrees: Floats
    column_degrees: Floats
    row_fill: Floats  # the imputed value of a missing entry in the transposed matrix
    column_fill: Floats  # the imputed value of a missing entry

    @classmethod
    def fit(cls, observations: Observations, kind: TransformKind) -> MatrixTransform:
        """Fit to symmetrized, duplicate-free `observations`.

        A missing entry is imputed with its column's mean or, in a graph, with the global mean.
        """
        row_count, column_count = observations.shape
        mean = 0.0 if observations.is_implicit_feedback else float(observations.values.mean())
        fill = np.full(column_count, mean)
        if (
            not observations.is_implicit_feedback and not observations.is_graph
        ):  # a graph's rows and columns must be imputed identically
            counts = np.bincount(observations.second, minlength=column_count)
            np.divide(
                np.bincount(observations.second, observations.values, column_count), counts, out=fill, where=counts > 0
            )
        column_degrees = (
            np.bincount(observations.second, observations.values - fill[observations.second], column_count)
            + row_count * fill
        )
        return cls(kind, _compute_row_degrees(observations, fill), column_degrees, np.full(row_count, mean), fill)

    def discount_small_components(self, observations: Observations) -> MatrixTransform:
        """Scale up the degrees of small connected components.

        Each component has a Laplacian eigenvalue of 1, so a few isolated pairs would otherwise take every feature. The
        scaling lowers a small component's eigenvalues in proportion to its size, and leaves the others unchanged.
        """
        if self.kind != "laplacian" or not observations.is_implicit_feedback:
            return self
        from scipy.sparse import coo_array, csgraph

        offset = 0 if observations.is_graph else observations.shape[0]
        node_count, is_edge = offset + observations.shape[1], observations.values != 0
        endpoints = observations.first[is_edge], observations.second[is_edge] + offset
        adjacency = coo_array((np.ones(len(endpoints[0]), np.bool_), endpoints), shape=(node_count, node_count))
        component_labels = csgraph.connected_components(adjacency, directed=False)[1]
        component_sizes = np.bincount(component_labels)
        degree_factors = np.maximum(
            SMALL_COMPONENT_FRACTION * component_sizes[component_sizes > 1].sum() / component_sizes, 1
        )[component_labels[offset:]]
        if not observations.is_graph:  # scale only the columns, which new rows share
            return replace(self, column_degrees=self.column_degrees * degree_factors**2)
        return replace(
            self, row_degrees=self.row_degrees * degree_factors, column_degrees=self.column_degrees * degree_factors
        )

    def transpose(self) -> MatrixTransform:
        return MatrixTransform(self.kind, self.column_degrees, self.row_degrees, self.column_fill, self.row_fill)

    def refit_rows(self, observations: Observations) -> MatrixTransform:
        """Return this transform for the rows of `observations`, against the same columns."""
        return replace(self, row_degrees=_compute_row_degrees(observations, self.column_fill))

    def apply(self, values: Floats, first: Ints, second: Ints) -> Floats:
        if self.kind == "laplacian":
            return values * _compute_inverse_sqrt(self.compute_degree_products(first, second))
        return (
            values - self.compute_degree_products(first, second) / self.total_degree
            if self.kind == "modularity"
            else values
        )

    def invert(self, values: Floats, first: Ints, second: Ints) -> Floats:
        if self.kind == "laplacian":
            return values * np.sqrt(np.maximum(self.compute_degree_products(first, second), 0))
        return (
            values + self.compute_degree_products(first, second) / self.total_degree
            if self.kind == "modularity"
            else values
        )

    def compute_degree_products(self, first: Ints, second: Ints) -> Floats:
        """Return dᵢ·dⱼ for each pair. Index -1, an id unseen in training, has the mean degree."""
        row_degrees, column_degrees = self._padded_degrees
        return row_degrees[first] * column_degrees[second]

    @cached_property
    def _padded_degrees(self) -> list[Floats]:
        return [np.append(degrees, degrees.mean()) for degrees in (self.row_degrees, self.column_degrees)]

    @cached_property
    def total_degree(self) -> float:
        return float(self.column_degrees.sum()) or 1.0

    def build_operator(self, observations: Observations, dtype: type) -> SparsePlusLowRank:
        """Return the transformed matrix of duplicate-free `observations` on this transform's rows."""
        values = observations.values - self.column_fill[observations.second]
        left, right = (np.empty((size, 0)) for size in observations.shape)
        if not observations.is_implicit_feedback:
            left, right = np.column_stack([left, np.ones(len(left))]), np.column_stack([right, self.column_fill])
        if self.kind == "modularity":
            left = np.column_stack([left, -self.row_degrees / self.total_degree])
            right = np.column_stack([right, self.column_degrees])
        if self.kind == "laplacian":
            row_scales, column_scales = (
                _compute_inverse_sqrt(self.row_degrees),
                _compute_inverse_sqrt(self.column_degrees),
            )
            values *= row_scales[observations.first] * column_scales[observations.second]
            left, right = left * row_scales[:, None], right * column_scales[:, None]
        return SparsePlusLowRank(
            observations.compute_row_indptr(),
            observations.second,
            values.astype(dtype),
            left.astype(dtype),
            right.astype(dtype),
        )


def _compute_row_degrees(observations: Observations, fill: Floats) -> Floats:
    return (
        np.bincount(observations.first, observations.values - fill[observations.second], observations.shape[0])
        + fill.sum()
    )


def _compute_inverse_sqrt(degrees: Floats) -> Floats:
    """Return d^-½, or 0 where the degree is 0."""
    return np.where(degrees > 0, degrees, np.inf) ** -0.5
