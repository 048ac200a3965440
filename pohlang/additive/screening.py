"""Choose column pairs by the evidence for a surface in the residuals of the curves."""

from collections.abc import Sequence

import numpy as np

from pohlang.additive.basis import build_coarse_features
from pohlang.additive.column_basis import ColumnBasis
from pohlang.additive.encoding import NodeLocation
from pohlang.numerics.types import Floats

MAX_SCREENED_COLUMN_COUNT = 40
CANDIDATE_VARIANCES = np.logspace(-3, 1, 9)
MIN_RANKED_LOG_FACTOR = -1.0
MIN_GREEDY_LOG_FACTOR = 1.0
HEREDITY_EXPONENT = 1.5  # a pair's prior odds grow with this power of each column's relative importance
HEREDITY_OFFSET = 0.2  # keeps a column without a curve eligible


class PairScreener:
    """Scores pairs among the columns of greatest `importances`, from the loss's derivatives in each row's scores.

    A score is a log Bayes factor that treats a surface's features as orthogonal, so one product serves all pairs.
    """

    def __init__(
        self,
        columns: Sequence[ColumnBasis],
        locations: Sequence[NodeLocation],
        importances: Floats,
        score_gradient: Floats,
        curvatures: Floats,
    ) -> None:
        by_importance = np.argsort(-importances, kind="stable").tolist()
        eligible = [index for index in by_importance if columns[index].coarse_factor.size]
        self._indices = sorted(eligible[:MAX_SCREENED_COLUMN_COUNT])
        self._pairs = np.triu_indices(len(self._indices), 1)
        relative_importances = importances[self._indices] / max(float(importances.mean()), 1e-300)
        log_odds = HEREDITY_EXPONENT * np.log(relative_importances + HEREDITY_OFFSET)
        self._log_prior_odds = log_odds[self._pairs[0]] + log_odds[self._pairs[1]]
        self._parts = [build_coarse_features(columns[index], locations[index]) for index in self._indices]
        self._starts = np.cumsum([0, *(part.shape[1] for part in self._parts)])[:-1]
        self._features = np.hstack([np.empty((len(curvatures), 0)), *self._parts])
        self._score_gradient, self._curvatures = score_gradient, curvatures
        squares = self._features**2 * np.sqrt(curvatures)[:, None]
        self._information = squares.T @ squares

    def select_top_pairs(self, max_count: int) -> list[tuple[int, int]]:
        """For few rows, where weak surfaces are cheap and the prior shrinks them."""
        log_factors = self._compute_log_factors(self._score_gradient) + self._log_prior_odds
        best = np.argsort(-log_factors, kind="stable")[:max_count]
        return [self._get_pair(index) for index in best if log_factors[index] >= MIN_RANKED_LOG_FACTOR]

    def select_pairs_greedily(self, max_count: int) -> list[tuple[int, int]]:
        """For many rows. Each chosen surface is removed from the residuals, so correlated pairs are not chosen too."""
        gradient = self._score_gradient
        chosen: list[int] = []
        while len(chosen) < min(max_count, len(self._pairs[0])):
            log_factors = self._compute_log_factors(gradient)
            log_factors[chosen] = -np.inf
            if log_factors.max() < MIN_GREEDY_LOG_FACTOR:
                break
            chosen.append(int(log_factors.argmax()))
            first, second = (
                np.column_stack([np.ones(len(gradient)), self._parts[positions[chosen[-1]]]])
                for positions in self._pairs
            )
            products = (first[:, :, None] * second[:, None, :]).reshape(len(gradient), -1)
            scaled = products * np.sqrt(self._curvatures)[:, None]
            hessian = scaled.T @ scaled + np.eye(products.shape[1]) / CANDIDATE_VARIANCES[-1]
            newton_step = np.linalg.solve(hessian, -products.T @ gradient)
            gradient = gradient + self._curvatures[:, None] * (products @ newton_step)
        return [self._get_pair(index) for index in chosen]

    def _get_pair(self, pair_index: int) -> tuple[int, int]:
        return self._indices[self._pairs[0][pair_index]], self._indices[self._pairs[1][pair_index]]

    def _compute_log_factors(self, score_gradient: Floats) -> Floats:
        squared_gradient = sum(((self._features.T * gradient) @ self._features) ** 2 for gradient in score_gradient.T)
        variances = CANDIDATE_VARIANCES[:, None, None]
        gains = variances * squared_gradient / (1 + variances * self._information)
        gains -= score_gradient.shape[1] * np.log1p(variances * self._information)
        log_factors = np.add.reduceat(np.add.reduceat(gains, self._starts, axis=1), self._starts, axis=2) / 2
        return np.logaddexp.reduce(log_factors, axis=0)[self._pairs] - np.log(len(CANDIDATE_VARIANCES))
