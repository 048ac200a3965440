"""Map column values to the sparse basis, in which a value interpolates between two adjacent nodes.

A numeric column's nodes are its knots and then the missing value. A categorical column's nodes are its levels, then
one node for all other levels, then the missing value. A surface uses a coarser set of nodes for each of its columns.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pohlang.numerics.types import Floats, Ints

MAX_EXTRAPOLATION = 1e100  # in knot intervals; keeps linear extrapolation finite

type NodeLocation = tuple[Ints, Floats]  # each value's lower node, and the weight of the next node


@dataclass(frozen=True)
class AdditiveInput:
    """One column. NaN is a missing number, and a negative code is a missing category."""

    values: Floats | Ints
    is_categorical: bool = False
    direction: int = 0  # 1 for increasing, -1 for decreasing
    curvature: int = 0  # 1 for convex, -1 for concave


@dataclass(frozen=True)
class InputEncoding:
    nodes: Floats  # increasing knots, or increasing category codes
    is_categorical: bool
    extrapolates: bool  # linearly beyond the outer knots; otherwise the function is constant there
    coarse_positions: Floats  # each node's fractional index among the coarse nodes
    density: Floats  # the fraction of rows at each node

    @property
    def node_count(self) -> int:
        return len(self.density)

    @property
    def coarse_node_count(self) -> int:
        return int(self.coarse_positions.max()) + 1

    def locate(self, values: Floats | Ints) -> NodeLocation:
        return locate_values(values, self.nodes, self.is_categorical, self.extrapolates)

    def coarsen(self, location: NodeLocation) -> NodeLocation:
        positions = interpolate_nodes(self.coarse_positions, location)
        indices = np.minimum(positions.astype(np.intp), self.coarse_node_count - 2)
        return indices, positions - indices


def locate_values(values: Floats | Ints, nodes: Floats, is_categorical: bool, extrapolates: bool) -> NodeLocation:
    values = np.asarray(values, dtype=np.float64)
    if is_categorical:
        indices = np.searchsorted(nodes, values)
        indices[np.append(nodes, np.nan)[indices] != values] = len(nodes)
        return indices, np.where(values >= 0, 0.0, 1.0)
    indices = np.searchsorted(nodes[1:-1], values, side="right")
    with np.errstate(over="ignore"):
        fractions = (values - nodes[indices]) / np.diff(nodes)[indices]
    np.clip(fractions, *((-MAX_EXTRAPOLATION, MAX_EXTRAPOLATION) if extrapolates else (0, 1)), out=fractions)
    is_missing = np.isnan(values)
    indices[is_missing], fractions[is_missing] = len(nodes) - 1, 1
    return indices, fractions


def interpolate_nodes(node_values: Floats, location: NodeLocation) -> Floats:
    """Interpolate along the first axis of `node_values`."""
    indices, fractions = location
    result = np.diff(node_values, axis=0).take(indices, axis=0)
    result *= fractions.reshape(-1, *[1] * (node_values.ndim - 1))
    result += node_values.take(indices, axis=0)
    return result


def interpolate_grid(grid: Floats, first: NodeLocation, second: NodeLocation) -> Floats:
    """Interpolate bilinearly in `grid`, whose shape is (first nodes, second nodes, outputs)."""
    values = grid.reshape(-1, grid.shape[2])
    indices = first[0] * grid.shape[1] + second[0]
    lower = interpolate_nodes(values, (indices, second[1]))
    upper = interpolate_nodes(values, (indices + grid.shape[1], second[1]))
    return lower + first[1][:, None] * (upper - lower)


@dataclass(frozen=True)
class TermLayout:
    """The order of all node values in one array: the intercept, each column's curve, then each surface's grid."""

    encodings: tuple[InputEncoding, ...]
    pairs: tuple[tuple[int, int], ...]

    @cached_property
    def offsets(self) -> Ints:
        """The start of each curve and surface, followed by the total size."""
        curve_sizes = [encoding.node_count for encoding in self.encodings]
        return np.cumsum([1, *curve_sizes, *(np.prod(self.get_grid_shape(pair)) for pair in self.pairs)])

    def get_grid_shape(self, pair: tuple[int, int]) -> tuple[int, int]:
        return self.encodings[pair[0]].coarse_node_count, self.encodings[pair[1]].coarse_node_count

    def get_term_slice(self, term_index: int) -> slice:
        return slice(self.offsets[term_index], self.offsets[term_index + 1])

    def locate_rows(self, columns: Sequence[Floats | Ints], rows: slice | Ints) -> list[NodeLocation]:
        return [encoding.locate(values[rows]) for encoding, values in zip(self.encodings, columns, strict=True)]

    def evaluate_terms(self, node_values: Floats, locations: Sequence[NodeLocation]) -> list[Floats]:
        """Return a (rows, outputs) array for each curve and then each surface."""
        terms = [
            interpolate_nodes(node_values[self.get_term_slice(index)], location)
            for index, location in enumerate(locations)
        ]
        paired_columns = {index for pair in self.pairs for index in pair}
        coarse = {index: self.encodings[index].coarsen(locations[index]) for index in paired_columns}
        for term_index, pair in enumerate(self.pairs, len(locations)):
            grid = node_values[self.get_term_slice(term_index)].reshape(*self.get_grid_shape(pair), -1)
            terms.append(interpolate_grid(grid, coarse[pair[0]], coarse[pair[1]]))
        return terms

    def compute_scores(self, node_values: Floats, locations: Sequence[NodeLocation]) -> Floats:
        """Elementwise arithmetic only, so that a row's score does not depend on the other rows.

        Unbounded terms are added last. Otherwise their rounding error could exceed the margin by which a curve's slope
        outweighs the slopes of its surfaces.
        """
        terms = self.evaluate_terms(node_values, locations)
        is_unbounded = [encoding.extrapolates for encoding in self.encodings] + [False] * len(self.pairs)
        scores = np.zeros_like(terms[0])
        for term_index in np.argsort(is_unbounded, kind="stable"):
            scores += terms[term_index]
        return scores + node_values[0]
