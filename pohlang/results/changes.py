"""Each row's label, and the change from it to the written value."""

from typing import Any

import numpy as np

from pohlang.numerics.types import Floats, Ints
from pohlang.results.output_columns import join_tags
from pohlang.results.solved_target import SolvedTarget

_CHANGE_DIGITS = 14  # a difference has at most the significant digits of its larger operand


def get_categorical_labels(solved: SolvedTarget) -> np.ndarray[Any, Any]:
    """Return each row's labelled class or joined tags, or None."""
    indicators = solved.compiled.labels.pooled
    labels = join_tags(indicators > 0, solved.compiled.scaler.classes)
    labels[np.isnan(indicators).all(axis=0)] = None
    return labels


def compute_changes(solved: SolvedTarget) -> Floats:
    """Return each row's value minus its label, or NaN without a label.

    For a class or tags, return 1 where the value contradicts the label and 0 elsewhere.
    """
    if not solved.numeric:
        indicators = solved.compiled.labels.pooled
        if solved.compiled.scaler.kind == "class":
            is_changed = indicators[solved.class_indices, np.arange(indicators.shape[1])] == 0
        else:
            is_changed = (~np.isnan(indicators) & ((indicators > 0) != (solved.probabilities > solved.threshold))).any(
                0
            )
        return np.where(np.isnan(indicators).all(axis=0), np.nan, is_changed)
    labels = solved.compiled.labels.numbers
    changes = solved.values - labels
    magnitudes = np.fmax(abs(solved.values), abs(labels)).clip(1e-200, 1e200)
    decimal_counts = _CHANGE_DIGITS - np.floor(np.log10(magnitudes)).astype(int)
    for decimal_count in np.unique(decimal_counts[(decimal_counts >= 0) & (decimal_counts <= 22)]):
        is_selected = decimal_counts == decimal_count
        changes[is_selected] = np.round(changes[is_selected], decimal_count)  # 0.1, not 0.09999999999854481
    return changes + 0.0


def compute_ranks(solved: SolvedTarget) -> Ints:
    """Return 1 plus the number of rows with a higher value, or a higher probability of the row's likeliest output."""
    scores = solved.values[None] if solved.numeric else solved.probabilities
    outputs, ranks = scores.argmax(axis=0), np.empty(scores.shape[1], np.int64)
    for output in np.unique(outputs):
        is_selected, negated = outputs == output, -scores[output]
        ranks[is_selected] = 1 + np.searchsorted(np.sort(negated), negated[is_selected])
    return ranks
