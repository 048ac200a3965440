"""Converts a solver's standardized values to the output columns."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from pohlang.compile.labels import NO_TAGS, TargetScaler
from pohlang.data import Dataset
from pohlang.ir.losses import compute_probabilities as logistic_probabilities
from pohlang.numerics.types import Bools, Floats
from pohlang.results.calibration import Calibration
from pohlang.results.unmoved_rows import snap_to_labels
from pohlang.tables import make_table

_PROBABILITY_DIGITS = 12
_SIMPLEX_TOLERANCE = 1e-7


def convert_to_numbers(
    standardized: Floats,
    scaler: TargetScaler,
    limits: Sequence[tuple[Floats, Floats]],
    digits: int = 12,
    labels: Floats | None = None,
) -> Floats:
    """Convert `standardized` to the column's units, rounded and exactly within `limits`.

    Rounding keeps `digits` significant digits of the labels' standard deviation. Every step is monotone, so
    ties are preserved and no order is reversed. A value within rounding error of its row's entry of `labels` equals it.
    """
    numbers = scaler.unstandardize(standardized)[0]
    if scaler.kind == "log":
        numbers = np.exp(numbers)
    resolution = scaler.scale * (numbers.min() if scaler.kind == "log" else 1.0)
    if 1e-200 < resolution < 1e200:
        decimal_count = digits - int(np.floor(np.log10(resolution)))
        numbers = np.round(numbers, decimal_count) + 0.0  # no "-0"
        if labels is not None:
            numbers = snap_to_labels(numbers, labels, 10.0**-decimal_count)
    if not limits:
        return numbers
    # A value equal to any row's bound in standardized units must also equal it in the column's units.
    breakpoints = np.unique(limits)
    breakpoints = np.concatenate(([-np.inf], breakpoints[np.isfinite(breakpoints)], [np.inf]))
    standardized_breakpoints = scaler.standardize(scaler.convert_to_scores(breakpoints))[0]
    lower_breakpoints = breakpoints[np.searchsorted(standardized_breakpoints, standardized, side="right") - 1]
    numbers = np.clip(
        numbers, lower_breakpoints, breakpoints[np.searchsorted(standardized_breakpoints, standardized, side="left")]
    )
    for low, high in limits:
        numbers = np.clip(numbers, low, high)
    return numbers


def symmetrize_scores(scores: Floats, scaler: TargetScaler) -> Floats:
    """Two classes have one degree of freedom: average each score with the complement of the other."""
    if scaler.kind != "class" or len(scores) != 2:
        return scores
    total = 0.0 if scaler.logistic else 1.0
    return (scores + (total - scores[::-1])) / 2


def _compute_sigmoid(logits: Floats) -> Floats:
    """Monotone in floating point too: distinct rounded logits differ by far more than the error of `exp`."""
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp(-np.round(logits, _PROBABILITY_DIGITS)))


def _compute_softmax(logits: Floats) -> Floats:
    return _compute_sigmoid(logits - logits[::-1]) if len(logits) == 2 else logistic_probabilities(logits, True)[0]


def _clip_probabilities(scores: Floats) -> Floats:
    return np.round(scores.clip(0, 1), _PROBABILITY_DIGITS) + 0.0


def convert_to_probabilities(
    scores: Floats, scaler: TargetScaler, calibration: Calibration | None = None, is_labelled: Bools | None = None
) -> Floats:
    """Return probabilities of shape (classes, rows). `is_labelled` marks the rows whose label was fitted."""
    scores = symmetrize_scores(scores, scaler)
    if calibration:
        mapped = calibration.transform_scores(scores)
        probabilities = _compute_softmax(mapped) if calibration.is_softmax else convert_to_probabilities(mapped, scaler)
        if calibration.skips_labelled_rows and is_labelled is not None:
            probabilities[:, is_labelled] = convert_to_probabilities(scores[:, is_labelled], scaler)
        return probabilities
    if scaler.kind == "tags":
        return _compute_sigmoid(scores) if scaler.logistic else _clip_probabilities(scores)
    if scaler.logistic:
        return _compute_softmax(scores)
    clipped = _clip_probabilities(scores)
    totals = clipped.sum(axis=0)
    # Dividing a row of the simplex by its rounded total could reverse a tie.
    totals[abs(totals - 1) <= _SIMPLEX_TOLERANCE] = 1
    return np.divide(clipped, totals, out=np.full(clipped.shape, 1 / len(clipped)), where=totals > 0)


def convert_score_limits(
    limits: Floats, output: int, scaler: TargetScaler, calibration: Calibration | None = None
) -> Floats:
    """Convert `limits` on the score of `output` to limits on its probability; NaN where not finite."""
    is_finite = np.isfinite(limits)
    output_scores = np.where(is_finite, limits, 0.0)
    if not scaler.logistic:
        output_scores = output_scores.clip(0, 1)
    remainder = -output_scores if scaler.logistic else 1 - output_scores
    scores = np.tile(remainder / max(len(scaler.classes) - 1, 1), (len(scaler.classes), 1))
    scores[output] = output_scores
    return np.where(is_finite, convert_to_probabilities(scores, scaler, calibration)[output], np.nan)


def choose_tag_threshold(probabilities: Floats, labels: Floats, memorized: bool) -> float:
    """Return the threshold that maximizes micro F1 on the labelled rows.

    If `memorized`, free offsets have fitted those rows exactly, so return instead the threshold at which tags
    are as frequent in the unlabelled rows as in the labelled ones.
    """
    known = ~np.isnan(labels)
    if memorized and not known.all():
        return float(np.quantile(probabilities[~known], 1 - labels[known].mean()).clip(0.001, 0.5))
    order = np.argsort(-probabilities[known])
    ranked, hits = np.append(probabilities[known][order], 0.0), np.cumsum(labels[known][order])
    scores = np.where(ranked[:-1] > ranked[1:], hits / (np.arange(1, len(hits) + 1) + hits[-1]), 0)
    best = int(np.argmax(scores))
    return float(ranked[best : best + 2].mean())


def build_output_table(rows: Dataset, by_target: Mapping[str, Mapping[str, Any]]) -> pa.Table:
    """Return the ids and each target's columns. A derived column's name gets `_` appended if it collides."""
    table = {rows.id_name: rows.ids}
    for target, columns in by_target.items():
        for name, cells in columns.items():
            column_name = name
            while name != target and (column_name in table or column_name in by_target):
                column_name += "_"
            table[column_name] = cells
    return make_table(table)


def get_probability_column_names(target: str, classes: Sequence[str]) -> list[str]:
    return [f"{target}[{label}]" for label in classes]


def choose_classes(probabilities: Floats, classes: Sequence[str]) -> np.ndarray[Any, Any]:
    return np.array(classes, dtype=object)[probabilities.argmax(axis=0)]


def join_tags(present: Bools, tags: Sequence[str]) -> np.ndarray[Any, Any]:
    """Return each row's `tags` that are `present`, joined as in a label cell."""
    packed = np.ascontiguousarray(np.packbits(present, axis=0).T)
    _, first_indices, pattern = np.unique(packed.view(f"V{packed.shape[1]}"), return_index=True, return_inverse=True)
    names = np.array(tags, dtype=object)
    return np.array(["|".join(names[present[:, row]]) or NO_TAGS for row in first_indices], dtype=object)[
        pattern.ravel()
    ]
