"""The frozen state of a target fitted `as comparison`."""

import math
from dataclasses import dataclass

from pohlang.comparisons.posterior import approximate_marginals, compute_new_item_error
from pohlang.data import Dataset
from pohlang.numerics.types import Floats
from pohlang.results.solved_comparison import OutcomeModel, SolvedComparison


@dataclass(frozen=True, eq=False)
class FittedComparison:
    ids: tuple[str, ...]
    outcome_model: OutcomeModel
    game_weight: float  # of one game's negative log-likelihood in the objective
    prior_variance: float  # of a new item's free part
    new_item_error: float  # the standard error of a new item's strength, before its own games
    mean_shifts: Floats  # for each training item, the posterior mean minus the strength
    standard_errors: Floats

    @classmethod
    def from_solution(cls, solved: SolvedComparison, dataset: Dataset, seed: int) -> FittedComparison:
        estimate = solved.lowered.estimate
        prior_variance, new_item_error = estimate.model.prior_variance, 0.0
        if math.isinf(prior_variance):  # new items are then assumed to vary as the training items do
            prior_variance = float(solved.strengths.var()) or 1.0
        else:
            new_item_error = compute_new_item_error(estimate)
        marginals = approximate_marginals(estimate, seed)
        return cls(
            tuple(dataset.ids.to_pylist()),
            solved.outcome_model,
            solved.lowered.loss.weight,
            prior_variance,
            new_item_error or math.sqrt(prior_variance),
            marginals.mean_shifts,
            marginals.standard_errors,
        )

    @property
    def prior_weight(self) -> float:
        """The weight of a new item's squared free part."""
        return self.game_weight / (2 * self.prior_variance)
