"""The score that ranks the top-K lists of pairs with values: the chance of being listed, times the value's utility.

The expected value alone favors rarely listed columns with a few high values, which a row seldom goes on to list.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pohlang.factors.base import PairScorer
from pohlang.factors.cooccurrence import CooccurrenceTrainer, score_rows
from pohlang.factors.observations import Observations
from pohlang.factors.top_lists import ListValidator, sample_holdout_mask
from pohlang.numerics.types import Floats, Ints
from pohlang.runtime.parallel import parallel_map

MIN_HELD_OUT_COUNT = 20
MIN_T_STATISTIC = 3.0  # of the calibration slope; below it, the pairs count as listed at random
UTILITY_EXPONENT = 0.5
MAX_UTILITY_KNOT_COUNT = 64
EXPECTED_VALUE_WEIGHT = 0.25  # with implicit feedback, relative to the co-occurrence score

type ListScorer = Callable[[Ints, Floats], Floats]  # from row indices and their expected values to scores


@dataclass(frozen=True, eq=False)
class _ListingModel:
    """The chance that a pair is listed is proportional to `offset` + max(score, 0)."""

    scorer: PairScorer
    offset: float

    def predict(self, rows: Ints) -> Floats:
        return np.maximum(score_rows(self.scorer, rows), 0) + np.float32(self.offset)


def fit_list_scorer(observations: Observations, seed: int) -> ListScorer:
    """Return the list score, which is the expected value if the listed pairs are unpredictable."""
    is_implicit = observations.is_implicit_feedback
    model = _fit_listing_model(observations.take(observations.values > 0) if is_implicit else observations, seed)
    if model is None:
        return lambda rows, expected_values: expected_values
    if is_implicit:  # the expected value already includes the chance of being listed
        weight = EXPECTED_VALUE_WEIGHT / float(np.abs(observations.values).mean())
        return lambda rows, expected_values: model.predict(rows) + weight * expected_values
    sorted_values = np.sort(observations.values)
    knots = np.unique(np.quantile(sorted_values, np.linspace(0, 1, MAX_UTILITY_KNOT_COUNT), method="nearest"))
    midranks = sum(np.searchsorted(sorted_values, knots, side) for side in ("left", "right"))
    utilities = (midranks / (2 * len(sorted_values))) ** UTILITY_EXPONENT
    return lambda rows, expected_values: model.predict(rows) * np.interp(expected_values, knots, utilities)


def _fit_listing_model(observations: Observations, seed: int) -> _ListingModel | None:
    rng = np.random.default_rng(seed)
    is_held_out = sample_holdout_mask(observations, rng)
    if is_held_out.sum() < MIN_HELD_OUT_COUNT or is_held_out.all():
        return None
    training = observations.take(~is_held_out)
    validator = ListValidator.from_split(training, observations.take(is_held_out).average_duplicates(), rng)
    trainer = CooccurrenceTrainer(training, seed)
    config = trainer.select_config(validator)
    offset = _calibrate_offset(trainer.train(config), validator)
    del trainer
    if offset is None:
        return None
    return _ListingModel(CooccurrenceTrainer(observations, seed, config.rank).train(config), offset)


def _calibrate_offset(scorer: PairScorer, validator: ListValidator) -> float | None:
    """Regress the held-out indicator on the score within rows; return intercept / slope if the slope is significant."""
    from scipy.sparse import csr_array

    builder = validator.builder
    held_out = csr_array(
        (np.ones(len(validator.first), bool), (validator.first, validator.second)), shape=builder.is_observed.shape
    )

    def compute_moments(rows: Ints) -> Floats:
        is_candidate = ~builder.get_excluded_mask(rows)
        scores = np.maximum(score_rows(scorer, rows), 0).astype(np.float64) * is_candidate
        is_hit = held_out[rows].toarray() & is_candidate
        candidate_counts = np.maximum(is_candidate.sum(axis=1, keepdims=True), 1)
        centered = (scores - scores.sum(axis=1, keepdims=True) / candidate_counts) * is_candidate
        residuals = is_hit - is_hit.sum(axis=1, keepdims=True) / candidate_counts
        products = centered * residuals
        sums = is_candidate, is_hit, scores, np.square(centered), products, np.square(products)
        return np.array([array.sum() for array in sums])

    moments = np.sum(parallel_map(compute_moments, builder.split_rows(np.unique(validator.first))), axis=0)
    candidate_count, hit_count, score_sum, score_variation, covariation, covariation_variance = moments.tolist()
    if covariation <= MIN_T_STATISTIC * covariation_variance**0.5:
        return None
    slope, mean_score = covariation / score_variation, score_sum / candidate_count
    return float(max(hit_count / candidate_count / slope - mean_score, 0.01 * mean_score))
