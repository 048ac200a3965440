"""The smooth terms of a target fitted to wins, draws and losses."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from pohlang.comparisons.estimation import ADVANTAGE_VARIANCE, NEWTON_ITERATION_LIMIT, THRESHOLD_VARIANCE
from pohlang.comparisons.games import GameCounts
from pohlang.comparisons.likelihood import LikelihoodExpansion, expand_likelihood
from pohlang.errors import ConvergenceError
from pohlang.ir.row_subset import RowSubset
from pohlang.ir.term import CvxpyExpression, LocalQuadratic, SmoothTerm
from pohlang.numerics.sorting import invert_permutation
from pohlang.numerics.types import Floats, Ints

_NUISANCE_PRECISIONS = 1 / np.array([ADVANTAGE_VARIANCE, THRESHOLD_VARIANCE])
_DECREMENT_TOLERANCE = 1e-20  # on the squared Newton decrement, relative to the cost


@dataclass(frozen=True, eq=False)
class ProfilePoint:
    """The likelihood at given strengths, with the priors of the nuisance parameters (advantage, threshold)."""

    nuisance: Floats
    expansion: LikelihoodExpansion
    value: float
    gradient: Floats  # in the nuisance parameters
    inverse_hessian: Floats  # 0 in the row and column of a parameter that is not estimated


@dataclass(frozen=True, eq=False, kw_only=True)
class _GlobalTerm(SmoothTerm):
    """Couples all rows, so a subset can only permute them."""

    row_count: int

    def get_coupled_rows(self) -> tuple[Ints, Ints]:
        return np.array([0, self.row_count]), np.arange(self.row_count, dtype=np.int32)


@dataclass(frozen=True, eq=False, kw_only=True)
class ComparisonLoss(_GlobalTerm):
    """weight · the negative log-likelihood, minimized over the advantage and the draw threshold.

    Partial minimization preserves convexity, and keeps those two parameters out of the solver's variables.
    """

    games: GameCounts
    weight: float
    has_advantage: bool
    initial_nuisance: Floats

    @property
    def can_leave_label_range(self) -> bool:
        return True

    def _evaluate_point(self, strengths: Floats, nuisance: Floats) -> ProfilePoint:
        expansion = expand_likelihood(self.games, strengths, *nuisance)
        is_estimated = np.array([self.has_advantage, self.games.draws.any()])
        total, mixed_total = expansion.curvatures.sum(), expansion.mixed_curvatures.sum()
        mask = np.outer(is_estimated, is_estimated)
        hessian = mask * np.array([[total, mixed_total], [mixed_total, total + expansion.draw_curvature]])
        return ProfilePoint(
            nuisance,
            expansion,
            expansion.value + float(_NUISANCE_PRECISIONS @ nuisance**2) / 2,
            _NUISANCE_PRECISIONS * nuisance + [expansion.advantage_gradient, expansion.threshold_gradient],
            mask * np.linalg.inv(hessian + np.diag(_NUISANCE_PRECISIONS)),
        )

    def minimize_nuisance(self, strengths: Floats) -> ProfilePoint:
        point = self._evaluate_point(strengths, self.initial_nuisance)
        for _ in range(NEWTON_ITERATION_LIMIT):
            step = -point.inverse_hessian @ point.gradient
            decrement = -float(point.gradient @ step)
            magnitude = point.value + 2 * self.games.draws.sum() * point.nuisance[1]  # the draw term cancels in part
            if not decrement > _DECREMENT_TOLERANCE * magnitude:
                return point
            length = (
                min(1.0, -0.9 * point.nuisance[1] / step[1]) if step[1] < 0 else 1.0
            )  # keeps the threshold positive
            while (candidate := self._evaluate_point(strengths, point.nuisance + length * step)).value > (
                point.value - 1e-4 * length * decrement + 1e-12 * magnitude
            ):
                length /= 2
            point = candidate
        raise ConvergenceError(f"the advantage and draw threshold did not converge in {NEWTON_ITERATION_LIMIT} steps")

    def compute_derivatives(self, values: Floats) -> LocalQuadratic:
        point = self.minimize_nuisance(values[0])
        expansion = point.expansion
        border = np.stack([self.games.sum_signed(row) for row in (expansion.curvatures, expansion.mixed_curvatures)])

        def apply_hessian(direction: Floats) -> Floats:
            correction = (point.inverse_hessian @ (border @ direction[0])) @ border  # the Schur complement's
            return self.weight * (expansion.multiply_hessian(direction[0]) - correction)[None]

        gradient, diagonal = expansion.gradient[None], expansion.compute_hessian_diagonal()[None]
        return LocalQuadratic(self.weight * point.value, self.weight * gradient, self.weight * diagonal, apply_hessian)

    def to_cvxpy(self, values: CvxpyExpression) -> tuple[CvxpyExpression, list[CvxpyExpression]]:
        import cvxpy as cp

        games = self.games
        differences, threshold, cost = values[0, games.first] - values[0, games.second], 0.0, cp.Constant(0.0)
        if self.has_advantage:
            advantage = cp.Variable()
            differences, cost = differences + advantage, cost + advantage**2 / (2 * ADVANTAGE_VARIANCE)
        if draw_weight := games.draws.sum():
            threshold = cp.Variable()
            cost += threshold**2 / (2 * THRESHOLD_VARIANCE)
            cost -= draw_weight * (2 * threshold + cp.log(1 - cp.exp(-2 * threshold)))
        for weights, sign in ((games.wins + games.draws, -1), (games.losses + games.draws, 1)):
            if len(pairs := np.flatnonzero(weights)):
                cost += weights[pairs] @ cp.logistic(threshold + sign * differences[pairs])
        return self.weight * cost, []

    def restrict_to_rows(self, subset: RowSubset) -> Self:
        games, positions = self.games, invert_permutation(subset.rows)
        return replace(self, games=replace(games, first=positions[games.first], second=positions[games.second]))


@dataclass(frozen=True, eq=False, kw_only=True)
class MeanPenalty(_GlobalTerm):
    """weight · mean(values)². It fixes the common level of the strengths, which no game observes."""

    weight: float

    is_quadratic: ClassVar[bool] = True

    def compute_derivatives(self, values: Floats) -> LocalQuadratic:
        def apply_hessian(direction: Floats) -> Floats:
            return np.full(direction.shape, 2 * self.weight * direction.mean() / self.row_count)

        diagonal = np.full(values.shape, 2 * self.weight / self.row_count**2)
        return LocalQuadratic(self.weight * float(values.mean()) ** 2, apply_hessian(values), diagonal, apply_hessian)

    def to_cvxpy(self, values: CvxpyExpression) -> tuple[CvxpyExpression, list[CvxpyExpression]]:
        import cvxpy as cp

        return self.weight * cp.square(cp.sum(values) / self.row_count), []

    def restrict_to_rows(self, subset: RowSubset) -> Self:
        return self
