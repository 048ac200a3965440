"""Held-out games of a target fitted `as comparison`, scored by the expected result: 1, 1/2 or 0."""

from dataclasses import dataclass

import numpy as np

from pohlang.numerics.types import Floats, Ints
from pohlang.results.solved_target import SolvedTarget
from pohlang.weights.validation_loss import LinearizedPrediction, ValidationSplit

OUTCOME_SCORES = np.array([1.0, 0.5, 0.0])  # indexed by outcome code: win, draw, loss


@dataclass(frozen=True, eq=False)
class GameValidationSplit(ValidationSplit):
    first: Ints
    second: Ints
    outcomes: Ints

    def linearize_prediction(self, solved: SolvedTarget) -> LinearizedPrediction:
        """The Jacobian treats the advantage and the draw threshold as constants."""
        assert solved.comparison is not None
        probabilities = solved.comparison.outcome_model.predict_pairings(self.first, self.second)
        win, _, loss = probabilities.T
        slopes, row_count = (win * (1 - win) + loss * (1 - loss)) / 2, solved.compiled.problem.row_count

        def apply_jacobian(direction: Floats) -> Floats:
            return slopes * (direction[:, self.first] - direction[:, self.second])

        def apply_transpose(gradient: Floats) -> Floats:
            weighted = slopes * gradient[0]
            sums = np.bincount(self.first, weighted, row_count) - np.bincount(self.second, weighted, row_count)
            return sums[None].astype(float)

        predictions, truth = probabilities @ OUTCOME_SCORES, OUTCOME_SCORES[self.outcomes]
        return LinearizedPrediction(predictions[None], truth[None], apply_jacobian, apply_transpose)
