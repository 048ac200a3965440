"""The `linear` and `latent` predictors."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from pohlang.check import typed_ast
from pohlang.errors import PohWarning
from pohlang.ir.losses import SquaredLoss
from pohlang.ir.problem import Problem
from pohlang.numerics.types import Floats
from pohlang.numerics.validation import SerializedDict, require_finite_floats
from pohlang.predictors.base import (
    FittedPredictor,
    NeighborAggregator,
    PredictorContext,
    PredictorDimensions,
    PredictorTask,
    SolveFunction,
)
from pohlang.predictors.feature_map import FeatureMap
from pohlang.predictors.regularization_search import build_penalty_term, choose_penalty
from pohlang.predictors.shapes import ResolvedShape, build_conflict_warning, resolve_shapes
from pohlang.predictors.sparse_features import compress_features
from pohlang.predictors.weighted_features import (
    OutputGroup,
    WeightConstraint,
    WeightedFeatures,
    attach_features,
    check_hessian_size,
    split_outputs,
)
from pohlang.solvers.result import SolverResult

_ACTIVE_WEIGHT_TOLERANCE = 1e-5  # in standardized units


@dataclass(frozen=True, eq=False)
class FittedLinearPredictor(FittedPredictor):
    weights: Floats  # outputs × (features, then the intercept)
    has_shapes: bool

    @classmethod
    def deserialize(
        cls, serialized: SerializedDict, statement: typed_ast.PredictStatement, dimensions: PredictorDimensions
    ) -> Self:
        weights = require_finite_floats(serialized["weights"], dimensions.output_count, dimensions.feature_count + 1)
        return cls(weights, bool(statement.shapes))

    def serialize(self) -> SerializedDict:
        return {"weights": self.weights}

    def predict_standardized(self, features: Floats, aggregate_neighbors: NeighborAggregator | None = None) -> Floats:
        if not self.has_shapes:
            return self.weights[:, :-1] @ features.T + self.weights[:, -1:]
        # BLAS may sum two rows in different orders, and its rounding errors could then reverse a direction.
        values = np.repeat(self.weights[:, -1:], len(features), axis=1)
        for weights, column in zip(self.weights.T, features.T, strict=False):
            values += np.outer(weights, column)
        return values


class LinearParameterization(WeightedFeatures):
    fitted_class = FittedLinearPredictor

    def __init__(self, task: PredictorTask, context: PredictorContext) -> None:
        statement, weights = task.target.predictor, task.label_weights
        self.feature_map = context.get_feature_map(statement.features)
        features = context.get_design_matrix(statement.features)
        output_count, feature_count = len(weights), features.shape[1]
        hint = "use fewer columns; a text column makes a feature of each of its values"
        check_hessian_size(output_count, feature_count, hint)
        penalty = statement.penalty
        if penalty is None:
            fits = [term for term in task.problem.terms if term.is_fit]
            choose = partial(choose_penalty, features, fits, weights, task.problem.labels, context.seed)
            penalty = context.get_cached("penalty", [task.label_key, *statement.features], choose)
        self.penalty = penalty
        is_iterative = not all(term.is_fit and isinstance(term, SquaredLoss) for term in task.problem.terms)
        penalty_term = build_penalty_term(penalty, output_count, feature_count)
        self.problem = attach_features(task, compress_features(features) if is_iterative else features, penalty_term)
        if statement.shapes:
            groups = split_outputs(task.outputs)
            # A linear function is both convex and concave.
            directions = [shape for shape in resolve_shapes(task, groups) if not shape.statement.is_curvature]
            self.constraints = list(self._build_constraints(groups, directions))
            context.warn(*self._find_conflicts(task, features, groups, directions))

    @classmethod
    def from_problem(cls, problem: Problem, feature_map: FeatureMap) -> Self:
        """Wrap a problem that already has its features and its penalty, such as that of a fit to comparisons."""
        parameterization = cls.__new__(cls)
        parameterization.problem, parameterization.feature_map = problem, feature_map
        return parameterization

    def _get_feature_index(self, shape: ResolvedShape) -> int:
        return self.feature_map.names.index(shape.statement.column.name)

    def _build_constraints(
        self, groups: Sequence[OutputGroup], directions: Sequence[ResolvedShape]
    ) -> Iterator[WeightConstraint]:
        from pohlang.additive.constraints import ShapeCone

        for group_index in sorted({shape.group_index for shape in directions}):
            signs = np.zeros(self.problem.feature_count, np.intp)
            for shape in (shape for shape in directions if shape.group_index == group_index):
                signs[self._get_feature_index(shape)] = shape.sign
            yield WeightConstraint(groups[group_index].mixing[0], np.arange(len(signs)), ShapeCone.from_signs(signs))

    def _find_conflicts(
        self, task: PredictorTask, features: Floats, groups: Sequence[OutputGroup], directions: Sequence[ResolvedShape]
    ) -> Iterator[PohWarning]:
        """Test each directed coefficient of a least-squares fit to the labels or class indicators."""
        from pohlang.additive.conflicts import MIN_VIOLATION, MIN_Z_SCORE

        for group_index in sorted({shape.group_index for shape in directions}):
            output = groups[group_index].label_output
            weights, labels = task.label_weights[output], task.problem.labels[output]
            weights = weights / weights.sum()
            degrees_of_freedom = 1 / (weights @ weights) - features.shape[1]
            if degrees_of_freedom < 5:
                continue
            inverse_gram = np.linalg.pinv(self.problem.compute_gram_matrices(weights[None])[0], hermitian=True)
            coefficients = inverse_gram @ ((weights * labels) @ features)
            variance = weights @ (labels - features @ coefficients) ** 2 / degrees_of_freedom
            label_std = np.sqrt(weights @ (labels - weights @ labels) ** 2)
            for shape in (shape for shape in directions if shape.group_index == group_index):
                index = self._get_feature_index(shape)
                violation = -shape.sign * coefficients[index]
                z_score = violation / np.sqrt(max(variance * inverse_gram[index, index], 1e-300))
                if z_score >= MIN_Z_SCORE and violation >= MIN_VIOLATION * label_std > 0:
                    yield build_conflict_warning(task.target.name, shape.statement, z_score)

    def solve(self, solve_problem: SolveFunction, solver: str, tolerance: float) -> SolverResult:
        if not self.constraints:
            return solve_problem(self.problem, tolerance)
        from pohlang.predictors.constrained_solver import solve_constrained

        result = solve_constrained(self.problem, self.constraints, solve_problem, solver, tolerance)
        result = self._clear_active_weights(result)
        assert self.problem.features is not None
        return replace(result, values=self.freeze(result).predict_standardized(self.problem.dense_features[:, :-1]))

    def _clear_active_weights(self, result: SolverResult) -> SolverResult:
        """Set the directed weights that the solver left just inside their limit to 0, unless the objective rises."""
        weights = result.variables.copy()
        for constraint in self.constraints:
            is_directed = np.outer(constraint.mixing, constraint.cone.interior_point) != 0
            weights[is_directed & (abs(weights) < _ACTIVE_WEIGHT_TOLERANCE)] = 0
        objective = self.problem.compute_objective(self.problem.apply_forward(weights))
        return replace(result, variables=weights, objective=objective) if objective <= result.objective else result

    def freeze(self, result: SolverResult) -> FittedLinearPredictor:
        return FittedLinearPredictor(result.variables[:, : self.problem.feature_count], bool(self.constraints))
