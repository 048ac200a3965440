"""The results of a target fitted `as comparison`: outcome probabilities, intervals and its summary."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from pohlang.check.typed_ast import PairsStatement
from pohlang.comparisons.likelihood import predict_outcomes
from pohlang.compile.lower_comparison import LoweredComparison
from pohlang.compile.lower_target import CompiledTarget
from pohlang.data import Dataset
from pohlang.data.game_results import UNKNOWN_OUTCOME
from pohlang.errors import ModelError
from pohlang.numerics.types import Floats, Ints
from pohlang.solvers.result import SolverResult
from pohlang.tables import make_table

OUTCOME_NAMES = ("win", "draw", "loss")  # indexed by outcome code


@dataclass(frozen=True, eq=False)
class OutcomeModel:
    """The parameters that turn two strengths into outcome probabilities."""

    strengths: Floats
    advantage: float
    threshold: float

    def predict_pairings(self, first: Ints, second: Ints, new_strengths: Floats | None = None) -> Floats:
        """Return pairings × (win, draw, loss).

        `new_strengths` are indexed after `strengths`. Index -1 is an unknown item, whose strength is the mean.
        """
        appended = () if new_strengths is None else new_strengths
        strengths = np.concatenate([self.strengths, appended, [self.strengths.mean()]])
        return predict_outcomes(strengths[first] - strengths[second] + self.advantage, self.threshold)


@dataclass(frozen=True, eq=False)
class SolvedComparison:
    lowered: LoweredComparison
    strengths: Floats  # as written

    @cached_property
    def outcome_model(self) -> OutcomeModel:
        loss = self.lowered.loss
        is_optimal = self.lowered.optimal_variables is not None
        nuisance = loss.initial_nuisance if is_optimal else loss.minimize_nuisance(self.strengths).nuisance
        advantage, threshold = map(float, nuisance)
        if self.lowered.statement.draw is not None and not threshold:
            # No game was drawn. Equal items then draw with probability 1 / (2 · (games + 1)), and not 0.
            threshold = 1 / (float(loss.games.wins.sum() + loss.games.losses.sum()) + 1)
        return OutcomeModel(self.strengths, advantage, threshold)

    def count_outcomes(self, dataset: Dataset) -> Ints:
        """Return items × (wins, draws, losses), as counts of fitted lines."""
        pairs, results = dataset.get_pairs(self.lowered.statement.pairs), self.lowered.results
        is_fitted = results.is_fitted
        as_first, as_second = (
            np.bincount(3 * items[is_fitted] + results.outcomes[is_fitted], minlength=3 * len(dataset)).reshape(-1, 3)
            for items in (pairs.first, pairs.second)
        )
        return as_first + as_second[:, ::-1]

    def build_summary(self) -> dict[str, Any]:
        lowered, model = self.lowered, self.outcome_model
        variance = lowered.estimate.model.prior_variance
        return {
            "pairs": lowered.statement.pairs,
            "games": int(np.count_nonzero(lowered.results.is_fitted)),
            "prior": math.sqrt(variance) if lowered.has_prior else None,
            "advantage": model.advantage if lowered.statement.has_advantage else None,
            "draw_threshold": model.threshold if lowered.statement.draw is not None else None,
        }

    def build_pair_table(self, dataset: Dataset) -> pa.Table:
        """Predict the listings whose outcome is unknown, in file order."""
        fit = self.lowered.statement
        pairs, listings = dataset.get_pairs(fit.pairs), np.flatnonzero(self.lowered.results.outcomes == UNKNOWN_OUTCOME)
        if not len(listings):
            hint = "list the pairs to predict with the cells that `win` reads empty, or use `--save` and `poh predict`"
            raise ModelError(f"`{fit.pairs}` has no pair with an unknown outcome to predict", fit.span, hint)
        probabilities = self.outcome_model.predict_pairings(pairs.first[listings], pairs.second[listings])
        return build_outcome_table(pairs.statement, pairs.get_id_texts(listings), probabilities)


def build_outcome_table(statement: PairsStatement, ids: tuple[pa.Array, pa.Array], probabilities: Floats) -> pa.Table:
    columns = {f"outcome[{name}]": column for name, column in zip(OUTCOME_NAMES, probabilities.T, strict=True)}
    return make_table({statement.first: ids[0], statement.second: ids[1]} | columns)


def get_comparison_result(compiled: CompiledTarget, solver: str) -> SolverResult | None:
    """Return the optimum that lowering has already computed, or None if the problem needs a solver."""
    lowered = compiled.comparison
    if lowered is None or lowered.optimal_variables is None or (solver != "auto" and lowered.has_prior):
        return None
    estimate, weight = lowered.estimate, lowered.loss.weight
    lower_bound = weight * (estimate.objective - estimate.gap) if math.isfinite(estimate.gap) else None
    values, duals = estimate.model.strengths[None], ()
    return SolverResult("newton", lowered.optimal_variables, values, weight * estimate.objective, lower_bound, duals)
