"""Finds the columns in which a label is monotone while the other columns are held fixed."""

from collections.abc import Sequence

import numpy as np

from pohlang.errors import ConvergenceError
from pohlang.numerics.types import Floats
from pohlang.runtime.blas import single_threaded_blas
from pohlang.tables import Column

MIN_LABEL_COUNT = 10
MAX_LABEL_COUNT = 20_000
MIN_TREND_Z_SCORE = 3.0
MAX_REVERSAL_Z_SCORE = 2.0
MAX_REVERSAL_FRACTION = 0.25  # of the curve's range; a larger reversal rejects the direction even if it is uncertain
TAIL_FRACTION = 0.02  # of the rows at each end, where a curve is not tested


def find_directions(features: Sequence[Column], labels: Floats, is_binary: bool, seed: int) -> list[int]:
    """Return 1, -1 or 0 for each of `features`, from the curves of an unconstrained additive model.

    A column with two values gets 0, because it usually encodes unordered groups.
    """
    rows = np.sort(np.random.default_rng(seed).permutation(np.flatnonzero(~np.isnan(labels)))[:MAX_LABEL_COUNT])
    directions, features = [0] * len(features), [column.take(rows) for column in features]
    candidates = [
        index
        for index, column in enumerate(features)
        if column.kind != "text" and len(np.unique(column.values[column.filled])) > 2
    ]
    if len(rows) < MIN_LABEL_COUNT or not candidates or not np.ptp(labels[rows]):
        return directions
    from scipy.linalg import cholesky, solve_triangular

    from pohlang.additive import AdditiveInput, fit_additive

    inputs = [
        AdditiveInput(np.nan_to_num(column.values, nan=-1).astype(np.int64), is_categorical=True)
        if column.kind == "text"
        else AdditiveInput(column.values)
        for column in features
    ]
    try:
        fit = fit_additive(inputs, labels[rows], "binary" if is_binary else "gaussian", interaction_count=0)
    except ConvergenceError:
        return directions
    with single_threaded_blas():
        hessian_factor, layout = cholesky(fit.hessian, lower=True), fit.basis.layout
        for index in candidates:
            density = layout.encodings[index].density[:-1]  # the last node is the missing value
            transform = fit.basis.transform[layout.offsets[index] + np.arange(len(density))].toarray()
            root = solve_triangular(hessian_factor, transform.T, lower=True)
            directions[index] = _test_curve(transform @ fit.coefficients[:, 0], root.T @ root, density / density.sum())
    return directions


def _test_curve(curve: Floats, covariance: Floats, density: Floats) -> int:
    """Return the sign of the curve's trend over the ranks of its knots, if it is significant and has no reversal."""
    cumulative = np.cumsum(density)
    contrast = density * (cumulative - density / 2 - 0.5)
    trend = float(contrast @ curve)
    if abs(trend) <= MIN_TREND_Z_SCORE * max(float(contrast @ covariance @ contrast), 0.0) ** 0.5:
        return 0
    direction = 1 if trend > 0 else -1
    first, last = np.searchsorted(cumulative, [TAIL_FRACTION, 1 - TAIL_FRACTION])
    left, right = first + np.array(np.triu_indices(last - first + 1, 1))
    reversals = direction * (curve[left] - curve[right])
    variances = covariance[left, left] + covariance[right, right] - 2 * covariance[left, right]
    limits = MAX_REVERSAL_Z_SCORE * np.sqrt(np.maximum(variances, 0))
    return (
        0
        if (reversals > np.minimum(limits, MAX_REVERSAL_FRACTION * np.ptp(curve[first : last + 1]))).any()
        else direction
    )
