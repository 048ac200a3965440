"""Smooth losses that are separable across rows."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from pohlang.ir.row_subset import RowSubset
from pohlang.ir.term import CvxpyExpression, LocalQuadratic, SmoothTerm
from pohlang.numerics.types import Floats
from pohlang.numerics.vector_ops import dot


@dataclass(frozen=True, eq=False, kw_only=True)
class _SeparableLoss(SmoothTerm):
    weights: Floats
    labels: Floats  # 0 where the weight is 0

    def restrict_to_rows(self, subset: RowSubset) -> Self:
        return replace(self, weights=self.weights.take(subset.rows, 1), labels=self.labels.take(subset.rows, 1))


@dataclass(frozen=True, eq=False, kw_only=True)
class SquaredLoss(_SeparableLoss):
    """Σ weights · (values − labels)²"""

    is_quadratic: ClassVar[bool] = True

    def compute_derivatives(self, values: Floats) -> LocalQuadratic:
        residuals, curvature = values - self.labels, 2 * self.weights
        gradient = curvature * residuals
        return LocalQuadratic(dot(gradient, residuals) / 2, gradient, curvature)

    def to_cvxpy(self, values: CvxpyExpression) -> tuple[CvxpyExpression, list[CvxpyExpression]]:
        import cvxpy as cp

        return cp.sum_squares(cp.multiply(np.sqrt(self.weights), values - self.labels)), []


def compute_probabilities(scores: Floats, is_multiclass: bool) -> tuple[Floats, Floats]:
    """Return the softmax of `scores` if `is_multiclass`, else their sigmoids, and the log normalizer."""
    max_score = scores.max(axis=0) if is_multiclass else np.maximum(scores, 0)
    exponentials = np.exp(scores - max_score)
    normalizer = exponentials.sum(axis=0) if is_multiclass else exponentials + np.exp(-max_score)
    return exponentials / normalizer, max_score + np.log(normalizer)


@dataclass(frozen=True, eq=False, kw_only=True)
class LogisticLoss(_SeparableLoss):
    """Weighted cross-entropy. If `is_multiclass`, all outputs of a row have the same weight."""

    is_multiclass: bool
    logit_scale: float = 1.0  # the logits are this multiple of the values

    def compute_derivatives(self, values: Floats) -> LocalQuadratic:
        logits = self.logit_scale * values
        probabilities, log_normalizer = compute_probabilities(logits, self.is_multiclass)
        value = dot(self.weights[0] if self.is_multiclass else self.weights, log_normalizer)
        value -= dot(self.weights * self.labels, logits)
        weighted_probabilities = self.logit_scale**2 * self.weights * probabilities

        def apply_softmax_hessian(direction: Floats) -> Floats:
            return weighted_probabilities * (direction - (probabilities * direction).sum(axis=0))

        gradient = self.logit_scale * self.weights * (probabilities - self.labels)
        return LocalQuadratic(
            value,
            gradient,
            weighted_probabilities * (1 - probabilities),
            apply_softmax_hessian if self.is_multiclass else None,
        )

    def to_cvxpy(self, values: CvxpyExpression) -> tuple[CvxpyExpression, list[CvxpyExpression]]:
        import cvxpy as cp

        labeled_rows = np.flatnonzero(self.weights.any(axis=0))
        scores, weights = self.logit_scale * values[:, labeled_rows], self.weights[:, labeled_rows]
        if self.is_multiclass:
            normalizers = weights[0] @ cp.log_sum_exp(scores, axis=0)
        else:
            normalizers = cp.sum(cp.multiply(weights, cp.logistic(scores)))
        return normalizers - cp.sum(cp.multiply(weights * self.labels[:, labeled_rows], scores)), []
