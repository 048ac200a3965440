"""The label term of a supervised factor model: a loss on U·W + intercept over the known labels."""

from collections.abc import Sequence

import numpy as np
from scipy.special import expit, log_softmax

from pohlang.factors.supervision import Supervision
from pohlang.numerics.dense import compute_gram, multiply_tall
from pohlang.numerics.types import Floats


class LabelLoss:
    """Weights have shape (k + 1, output_count), with the intercept last and the targets' outputs concatenated."""

    def __init__(self, supervision: Sequence[Supervision], logistic: bool) -> None:
        labels = np.hstack([target.labels for target in supervision])
        output_counts = [target.labels.shape[1] for target in supervision]
        self.rows = np.flatnonzero(~np.isnan(labels).all(axis=1))
        self.is_known = ~np.isnan(labels[self.rows])
        self.labels = np.nan_to_num(labels[self.rows])
        self.output_weights = np.repeat([target.weight for target in supervision], output_counts)
        row_weights = [
            np.ones(len(labels)) if target.row_weights is None else target.row_weights for target in supervision
        ]
        selected_row_weights = np.repeat(np.column_stack(row_weights)[self.rows], output_counts, axis=1)
        self.loss_weights = self.is_known * self.output_weights * selected_row_weights
        self.target_slices = [
            (slice(stop - output_count, stop), target.kind if logistic else "number")
            for target, output_count, stop in zip(supervision, output_counts, np.cumsum(output_counts), strict=True)
        ]
        # Each output's maximum second derivative, for preconditioning.
        self.curvature = self.output_weights * np.repeat(
            [2 if kind == "number" else 0.25 for _, kind in self.target_slices], output_counts
        )

    @property
    def output_count(self) -> int:
        return self.labels.shape[1]

    def compute_initial_weights(self, rank: int) -> Floats:
        """Return the intercept-only weights that are optimal without row weights."""
        weights = np.zeros((rank + 1, self.output_count))
        totals, counts = self.labels.sum(axis=0), self.is_known.sum(axis=0)
        for output_slice, kind in self.target_slices:
            frequency = (totals[output_slice] + 0.5) / (counts[output_slice] + 1)
            if kind == "number":
                weights[-1, output_slice] = totals[output_slice] / np.maximum(counts[output_slice], 1)
            else:
                weights[-1, output_slice] = np.log(frequency if kind == "class" else frequency / (1 - frequency))
        return weights

    def add_gradient(
        self, features: Floats, weights: Floats, feature_gradient: Floats, weight_gradient: Floats
    ) -> float:
        """Return the loss, and add its gradients to `feature_gradient` and `weight_gradient`."""
        labeled_features = features[self.rows]
        scores = multiply_tall(labeled_features, weights[:-1]).astype(np.float64) + weights[-1]
        losses, derivatives = np.empty_like(scores), np.empty_like(scores)
        for output_slice, kind in self.target_slices:
            losses[:, output_slice], derivatives[:, output_slice] = _compute_loss_and_derivative(
                kind, scores[:, output_slice], self.labels[:, output_slice]
            )
        score_gradient = (derivatives * self.loss_weights).astype(features.dtype)
        feature_gradient[self.rows] += multiply_tall(score_gradient, weights[:-1].T)
        weight_gradient[:-1] += compute_gram(labeled_features, score_gradient)
        weight_gradient[-1] += score_gradient.sum(axis=0, dtype=np.float64)
        return float((losses * self.loss_weights).sum())

    def compute_feature_curvature(self, weights: Floats) -> Floats:
        """Return an upper bound on the Hessian in the features of one labeled row of weight 1."""
        return (weights[:-1] * self.curvature) @ weights[:-1].T

    def compute_weight_curvature(self, features: Floats) -> Floats:
        """Return an upper bound on the Hessian's diagonal in the weights."""
        squares = np.square(features[self.rows]).sum(axis=0, dtype=np.float64)
        return np.outer(np.append(squares, len(self.rows)), self.curvature)


def _compute_loss_and_derivative(kind: str, scores: Floats, labels: Floats) -> tuple[Floats, Floats]:
    if kind == "number":
        return (scores - labels) ** 2, 2 * (scores - labels)
    if kind == "tags":
        return np.logaddexp(0, scores) - labels * scores, expit(scores) - labels
    log_probabilities = log_softmax(scores, axis=1)
    return -labels * log_probabilities, np.exp(log_probabilities) * labels.sum(axis=1, keepdims=True) - labels
