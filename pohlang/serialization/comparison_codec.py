"""The codec of a target fitted `as comparison`."""

import math

from pohlang.inference.fitted_comparison import FittedComparison
from pohlang.numerics.validation import (
    SerializedDict,
    require_finite_floats,
    require_non_negative,
    require_positive,
    require_strings,
    require_valid,
)
from pohlang.results.solved_comparison import OutcomeModel


def serialize_comparison(comparison: FittedComparison) -> SerializedDict:
    return {
        "ids": list(comparison.ids),
        "strengths": comparison.outcome_model.strengths,
        "advantage": comparison.outcome_model.advantage,
        "draw_threshold": comparison.outcome_model.threshold,
        "game_weight": comparison.game_weight,
        "prior_variance": comparison.prior_variance,
        "new_item_error": comparison.new_item_error,
        "mean_shifts": comparison.mean_shifts,
        "standard_errors": comparison.standard_errors,
    }


def deserialize_comparison(serialized: SerializedDict, row_count: int, has_draws: bool) -> FittedComparison:
    ids, advantage = require_strings(serialized["ids"]), serialized["advantage"]
    strengths, mean_shifts, standard_errors = (
        require_finite_floats(serialized[key], row_count) for key in ("strengths", "mean_shifts", "standard_errors")
    )
    threshold = require_non_negative(serialized["draw_threshold"])
    require_valid(len(ids) == row_count and math.isfinite(advantage) and (standard_errors >= 0).all())
    require_valid((threshold > 0) == has_draws)
    return FittedComparison(
        ids,
        OutcomeModel(strengths, float(advantage), threshold),
        require_positive(serialized["game_weight"]),
        require_positive(serialized["prior_variance"]),
        require_positive(serialized["new_item_error"]),
        mean_shifts,
        standard_errors,
    )
