"""Negative log-likelihoods of (rows, outputs) scores, and their derivatives."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from pohlang.numerics.types import Floats, Ints

type LikelihoodName = Literal["gaussian", "binary", "multiclass"]


def compute_mean_response(scores: Floats, name: LikelihoodName) -> Floats:
    """Apply the inverse link: the identity, the logistic function or softmax."""
    if name == "gaussian":
        return scores
    if name == "binary":
        return 1 / (1 + np.exp(np.minimum(-scores, 700)))
    exponentials = np.exp(scores - scores.max(axis=1, keepdims=True))
    return exponentials / exponentials.sum(axis=1, keepdims=True)


@dataclass(frozen=True)
class LabelLikelihood:
    """The Gaussian loss is for unit noise variance."""

    name: LikelihoodName
    targets: Floats  # (rows, outputs): standardized numbers, 0 or 1, or one-hot rows
    weights: Floats  # (rows,)

    @property
    def free_output_count(self) -> int:
        """Softmax is invariant to a shift of all scores, which removes one degree of freedom."""
        return max(self.targets.shape[1] - 1, 1)

    def select_rows(self, rows: Ints) -> LabelLikelihood:
        return LabelLikelihood(self.name, self.targets[rows], self.weights[rows])

    def compute_loss(self, scores: Floats) -> float:
        if self.name == "gaussian":
            return float(self.weights @ (scores - self.targets)[:, 0] ** 2 / 2)
        normalizers = np.logaddexp(0, scores[:, 0]) if self.name == "binary" else np.logaddexp.reduce(scores, axis=1)
        return float(self.weights @ (normalizers - np.sum(self.targets * scores, axis=1)))

    def compute_derivatives(self, scores: Floats) -> tuple[Floats, Floats]:
        """Return the gradient in the scores, and each row's curvature. For softmax that is the mean eigenvalue."""
        means = compute_mean_response(scores, self.name)
        gradient = self.weights[:, None] * (means - self.targets)
        if self.name == "gaussian":
            return gradient, self.weights
        return gradient, self.weights * np.sum(means * (1 - means), axis=1) / self.free_output_count
