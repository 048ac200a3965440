"""The cumulative-logit likelihood.

With d = strength[first] - strength[second] + advantage and draw threshold c, P(win) = sigmoid(d - c) and
P(loss) = sigmoid(-d - c). Then P(draw) = (exp(2c) - 1) P(win) P(loss), so a draw counts as one win and one loss, plus
a term in c alone. The negative log-likelihood is jointly convex in the strengths, the advantage and c.
"""

from dataclasses import dataclass

import numpy as np

from pohlang.comparisons.games import GameCounts
from pohlang.numerics.types import Floats


def compute_sigmoid(values: Floats) -> Floats:
    return np.exp(-np.logaddexp(0.0, -values))


@dataclass(frozen=True, eq=False)
class LikelihoodExpansion:
    """The negative log-likelihood and its first two derivatives at one point."""

    games: GameCounts
    value: float
    gradient: Floats  # in the strengths
    advantage_gradient: float
    threshold_gradient: float
    curvatures: Floats  # for each pair, the second derivative in d
    mixed_curvatures: Floats  # for each pair, the derivative in d and c
    draw_curvature: float  # the second derivative of the term in c alone

    def compute_hessian_diagonal(self) -> Floats:
        return self.games.sum_unsigned(self.curvatures)

    def multiply_hessian(self, direction: Floats) -> Floats:
        """The product of the Hessian in the strengths, a weighted graph Laplacian, with `direction`."""
        return self.games.sum_signed(self.curvatures * self.games.compute_differences(direction))


def _expand_softplus(arguments: Floats, weights: Floats) -> tuple[float, Floats, Floats]:
    """The sum of `weights * log(1 + exp(arguments))`, and each term's first and second derivative."""
    exponentials = np.exp(-np.abs(arguments))
    value = float(weights @ (np.maximum(arguments, 0.0) + np.log1p(exponentials)))
    slopes = weights * np.where(arguments > 0, 1.0, exponentials) / (1 + exponentials)
    return value, slopes, weights * exponentials / (1 + exponentials) ** 2


def expand_likelihood(
    games: GameCounts, strengths: Floats, advantage: float = 0.0, threshold: float = 0.0
) -> LikelihoodExpansion:
    """Evaluate the negative log-likelihood. `threshold` must be positive if `games` has draws."""
    differences = games.compute_differences(strengths) + advantage
    win_value, win_slopes, win_curvatures = _expand_softplus(threshold - differences, games.wins + games.draws)
    loss_value, loss_slopes, loss_curvatures = _expand_softplus(threshold + differences, games.losses + games.draws)
    value, threshold_gradient, draw_curvature = win_value + loss_value, win_slopes.sum() + loss_slopes.sum(), 0.0
    if draw_weight := games.draws.sum():
        complement = -np.expm1(-2 * threshold)
        value -= draw_weight * (2 * threshold + np.log(complement))
        threshold_gradient -= 2 * draw_weight / complement
        draw_curvature = 4 * draw_weight * np.exp(-2 * threshold) / complement**2
    slopes = loss_slopes - win_slopes
    return LikelihoodExpansion(
        games,
        float(value),
        games.sum_signed(slopes),
        float(slopes.sum()),
        float(threshold_gradient),
        win_curvatures + loss_curvatures,
        loss_curvatures - win_curvatures,
        float(draw_curvature),
    )


def predict_outcomes(differences: Floats, threshold: float) -> Floats:
    """Probabilities as pairings × (win, draw, loss). `differences` include the advantage."""
    wins, losses = compute_sigmoid(differences - threshold), compute_sigmoid(-differences - threshold)
    return np.column_stack([wins, np.expm1(2 * threshold) * wins * losses, losses])
