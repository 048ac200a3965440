"""Each query row's objective for a free part, in standardized units, with the training values and weights frozen."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pohlang.check import typed_ast
from pohlang.data.row_weights import read_row_weights
from pohlang.errors import attach_span
from pohlang.inference import rule_blocks
from pohlang.inference.context import PredictionContext
from pohlang.inference.fitted_target import FittedFreePart, FittedSmooth, FittedTarget
from pohlang.inference.hinges import Hinges, HingeSums, build_absolute_error_hinges
from pohlang.inference.query_labels import read_query_labels
from pohlang.inference.scalar_solver import (
    ScalarObjectives,
    minimize_separately,
    minimize_with_softmax,
    minimize_with_zero_sum,
)
from pohlang.inference.soft_rules import TrainingValues, generate_rule_hinges
from pohlang.numerics.types import Floats, Ints
from pohlang.runtime.progress import track_progress

# Absolute errors can have an interval of minimizers. This multiple of their squares selects one.
_TIE_BREAKING_WEIGHT = 1e-9


class QueryFit(NamedTuple):
    """The arrays are outputs × query rows, and 0 where there is no label."""

    statement: typed_ast.FitStatement
    weights: Floats
    labels: Floats


class RowObjectives:
    """The sum of `fits`, the soft rules, and quadratic · x² − 2 · linear · x for smoothing and centering."""

    def __init__(
        self,
        target: FittedTarget,
        free_part: FittedFreePart,
        trend: Floats,
        uses_labels: bool,
        context: PredictionContext,
    ) -> None:
        """`trend` holds the predictor's values, or zeros without a predictor."""
        self._target, self._free_part, self._context = target, free_part, context
        self.fits: list[QueryFit] = []
        self.quadratic, self.linear = np.zeros((2, *trend.shape))
        self.is_labelled, is_reached = np.zeros(trend.shape[1], bool), np.zeros(trend.shape, bool)
        for fit, label_weights in zip(target.statement.fits, free_part.label_weights, strict=True):
            if uses_labels or not isinstance(fit.to, typed_ast.ColumnRef):
                labels = target.scaler.standardize(read_query_labels(fit, target.scaler, context))
                weights = ~np.isnan(labels) * label_weights[:, None]
                if fit.row_weight is not None:
                    weights = weights * read_row_weights(fit, target.scaler.kind, context.query)
                if target.comparison:
                    games = context.get_games(target.statement.name)
                    weights, labels = (array[None] for array in games.approximate_loss(trend[0]))
                self.fits.append(QueryFit(fit, weights, np.nan_to_num(labels)))
                self.is_labelled |= weights.any(axis=0)
                is_reached |= weights > 0
        for smooth in free_part.smooths:
            quadratic, linear, reached_affinities = self._compute_smooth_coefficients(smooth)
            self.quadratic += quadratic
            self.linear += linear + quadratic * trend
            is_reached[: len(reached_affinities)] |= reached_affinities > 0
        has_predictor = target.predictor is not None
        is_always_centered = target.scaler.logistic or has_predictor or target.comparison is not None
        centering_weights = free_part.centering_weight * (~is_reached | is_always_centered)
        self.quadratic += centering_weights
        self.linear += centering_weights * trend
        self.is_unreached = ~is_reached.any(axis=0) & (not has_predictor)

    def generate_soft_rule_hinges(self, output: int, rows: Ints) -> Iterator[Hinges]:
        """The hinges' rows are positions in `rows`."""
        for rule, rule_output, weight in self._target.output_rules:
            if rule_output == output and not rule.head.hard:
                with attach_span(rule.span):
                    yield from generate_rule_hinges(rule, weight, self._training_values[output], self._context, rows)

    def minimize_independently(self, lower_limits: Floats, upper_limits: Floats) -> Floats:
        """Return each query row's minimizer within its standardized limits, outputs × query rows."""
        target, values = self._target, np.empty(self.linear.shape)
        minimize = minimize_with_softmax if target.scaler.kind == "class" else minimize_separately
        if target.uses_simplex:
            minimize = minimize_with_zero_sum
        with track_progress(f"Predicting {target.statement.name}") as advance:
            for rows in rule_blocks.split_into_batches(self._context):
                values[:, rows] = minimize([
                    self._build_scalar_objectives(output, rows, lower_limits[output, rows], upper_limits[output, rows])
                    for output in range(target.output_count)
                ])  # fmt: skip
                advance((rows[-1] + 1) / values.shape[1])
        return values

    @cached_property
    def _training_values(self) -> list[TrainingValues]:
        scaler, values = self._target.scaler, self._free_part.training_values
        assert values is not None
        return [TrainingValues(output, scaler.scale) for output in scaler.standardize(scaler.convert_to_scores(values))]

    def _compute_smooth_coefficients(self, smooth: FittedSmooth) -> tuple[Floats, Floats, Floats]:
        """Return the free value's quadratic and linear coefficients, and the affinity to reached training rows."""
        is_reached = () if self._free_part.is_reached is None else self._free_part.is_reached
        summands = np.vstack([np.ones(smooth.values.shape[1]), smooth.values, *is_reached])
        sums = self._context.aggregate_neighbors(smooth.graph_name, summands.T, smooth.uses_kernel).T
        degrees, value_sums, reached_affinities = np.split(sums, [1, 1 + len(smooth.values)])
        if smooth.mean_degree is not None:
            value_sums = value_sums / np.sqrt(np.where(degrees > 0, degrees, 1.0)) * np.sqrt(smooth.mean_degree)
            degrees = smooth.mean_degree * (degrees > 0)
        return smooth.weight * degrees, smooth.weight * (value_sums - degrees * smooth.offsets), reached_affinities

    def _build_scalar_objectives(self, output: int, rows: Ints, lower: Floats, upper: Floats) -> ScalarObjectives:
        quadratic, linear, logistic_weights = (
            self.quadratic[output, rows],
            self.linear[output, rows],
            np.zeros(len(rows)),
        )
        hinges = []
        for fit in self.fits:
            weights, labels = fit.weights[output, rows], fit.labels[output, rows]
            if fit.statement.loss == "logistic":
                logistic_weights += weights
                linear += weights * labels / 2
                continue
            if fit.statement.loss == "absolute":
                hinges.append(build_absolute_error_hinges(labels, weights))
                weights = weights * _TIE_BREAKING_WEIGHT
            quadratic += weights
            linear += weights * labels
        hinge_sums = HingeSums.from_hinges([*hinges, *self.generate_soft_rule_hinges(output, rows)], len(rows))
        return ScalarObjectives(quadratic, linear, logistic_weights, hinge_sums, lower, upper)
