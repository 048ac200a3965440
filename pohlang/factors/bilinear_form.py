"""The bilinear form by which every factor model scores a pair from its row's and column's parameters."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pohlang.numerics.types import Floats, Ints
from pohlang.runtime.jit import fastmath_kernel
from pohlang.runtime.parallel import parallel_map, split_into_slices

CHUNK_OBSERVATION_COUNT = 40_000  # listings


@dataclass(frozen=True, eq=False)
class BilinearForm:
    """A pair has one score per component; `basis` (component_count, outcome_count) maps the scores to logits.

    A parameter matrix has one row per row or column of the data. Its columns are `rank` factors for each of the
    first `factored_count` components, a bias for every component, and `slope_count` slopes on the pair side
    information for each factored component. With one outcome, the logit is the prediction and the loss is squared.
    """

    basis: Floats
    factored_count: int
    rank: int
    slope_count: int

    @property
    def factor_count(self) -> int:
        return self.factored_count * self.rank

    @property
    def effect_count(self) -> int:
        return len(self.basis) + self.factored_count * self.slope_count

    @property
    def parameter_count(self) -> int:
        return self.factor_count + self.effect_count

    @cached_property
    def _component_layout(self) -> Ints:
        """Per component: its bias column, then the start and count of its factor and of its slope columns."""
        components = np.arange(len(self.basis))
        is_factored, first_slope = components < self.factored_count, self.factor_count + len(self.basis)
        factor_ranges = components * self.rank, is_factored * self.rank
        slope_ranges = first_slope + components * self.slope_count, is_factored * self.slope_count
        # Unsigned indices avoid numba's check for negative ones, which would prevent vectorization.
        return np.column_stack([self.factor_count + components, *factor_ranges, *slope_ranges]).astype(np.uint64)

    def compute_scores(self, rows: Floats, columns: Floats, first: Ints, second: Ints, side: Floats) -> Floats:
        """Return scores of shape (component_count, pair_count). No index may be negative."""
        scores = np.empty((len(self.basis), len(first)), rows.dtype)
        for layout, component_scores in zip(self._component_layout, scores, strict=True):
            _compute_component_scores(rows, columns, first, second, side, layout, component_scores)
        return scores

    def add_parameter_gradient(
        self,
        gradient: Floats,
        other_parameters: Floats,
        first: Ints,
        second: Ints,
        side: Floats,
        score_gradients: Floats,
    ) -> None:
        """Backpropagate `score_gradients` to the parameters of `first`, adding to `gradient`."""
        for layout, component_gradients in zip(self._component_layout, score_gradients, strict=True):
            _add_component_gradient(gradient, other_parameters, first, second, side, layout, component_gradients)

    def compute_logits(self, rows: Floats, columns: Floats, first: Ints, second: Ints, side: Floats) -> Floats:
        """Return logits of shape (pair_count, outcome_count). Index -1 selects the last parameter row."""

        def score_chunk(chunk: slice) -> Floats:
            return (
                self.compute_scores(
                    rows, columns, first[chunk] % len(rows), second[chunk] % len(columns), side[chunk]
                ).T
                @ self.basis
            )

        return np.concatenate(parallel_map(score_chunk, split_into_slices(len(first), CHUNK_OBSERVATION_COUNT)))

    def compute_all_logits(self, rows: Floats, columns: Floats) -> Floats:
        """Return logits of shape (row_count, column_count, outcome_count), at the mean pair side information."""
        bias_columns = slice(self.factor_count, self.factor_count + len(self.basis))
        basis = self.basis.astype(rows.dtype)
        logits = (rows[:, bias_columns] @ basis).T[:, :, None] + (columns[:, bias_columns] @ basis).T[:, None, :]
        for component in range(self.factored_count):
            factor_columns = slice(component * self.rank, (component + 1) * self.rank)
            products = rows[:, factor_columns] @ columns[:, factor_columns].T
            for outcome in np.flatnonzero(basis[component]):
                logits[outcome] += basis[component, outcome] * products
        return np.moveaxis(logits, 0, -1)


def build_least_squares_form(rank: int, slope_count: int = 0) -> BilinearForm:
    return BilinearForm(np.ones((1, 1)), 1, rank, slope_count)


@fastmath_kernel
def _compute_component_scores(
    rows: Floats, columns: Floats, first: Ints, second: Ints, side: Floats, layout: Ints, scores: Floats
) -> None:
    """Overwrite `scores` (pair_count,) for the component whose columns `layout` gives."""
    bias_column, factor_start, rank, slope_start, slope_count = layout
    for index in range(len(first)):
        scores[index] = rows[np.uint32(first[index]), bias_column] + columns[np.uint32(second[index]), bias_column]
    for index in range(len(first) if rank or slope_count else 0):
        i, j, total = np.uint32(first[index]), np.uint32(second[index]), scores[index]
        for k in range(rank):
            total += rows[i, factor_start + k] * columns[j, factor_start + k]
        for k in range(slope_count):
            total += (rows[i, slope_start + k] + columns[j, slope_start + k]) * side[index, k]
        scores[index] = total


@fastmath_kernel
def _add_component_gradient(
    gradient: Floats,
    other_parameters: Floats,
    first: Ints,
    second: Ints,
    side: Floats,
    layout: Ints,
    score_gradients: Floats,
) -> None:
    """Add to `gradient[first]` the contribution of one component's `score_gradients` (pair_count,)."""
    bias_column, factor_start, rank, slope_start, slope_count = layout
    for index in range(len(first)):
        gradient[np.uint32(first[index]), bias_column] += score_gradients[index]
    for index in range(len(first) if rank or slope_count else 0):
        i, j, score_gradient = np.uint32(first[index]), np.uint32(second[index]), score_gradients[index]
        for k in range(rank):
            gradient[i, factor_start + k] += score_gradient * other_parameters[j, factor_start + k]
        for k in range(slope_count):
            gradient[i, slope_start + k] += score_gradient * side[index, k]
