"""The trivial predictor that is scored beside each model: the mean, or the base rates."""

import numpy as np

from pohlang.compile.labels import compute_nanmean
from pohlang.evaluation.metrics import COVERAGE_LEVEL, LabelArrays


def predict_baseline(training_truth: LabelArrays, sample_count: int) -> LabelArrays:
    """Return the same prediction for `sample_count` samples. Its interval is the central range of the truth."""
    numbers = intervals = indicators = probabilities = None
    if training_truth.numbers is not None:
        numbers = np.full(sample_count, np.nanmean(training_truth.numbers))
        levels = [[(1 - COVERAGE_LEVEL) / 2], [(1 + COVERAGE_LEVEL) / 2]]
        intervals = np.nanquantile(training_truth.numbers, levels, method="weibull").repeat(sample_count, axis=1)
    if training_truth.indicators is not None:
        base_rates = np.nan_to_num(compute_nanmean(training_truth.indicators.astype(float), axis=1))
        is_most_frequent = np.arange(len(base_rates)) == base_rates.argmax()
        is_predicted = is_most_frequent if training_truth.is_exclusive else base_rates > 0.5
        indicators = is_predicted.astype(np.float32)[:, None].repeat(sample_count, axis=1)
        probabilities = base_rates[:, None].repeat(sample_count, axis=1)
    return LabelArrays(
        numbers, training_truth.classes, indicators, probabilities, training_truth.is_exclusive, intervals
    )
