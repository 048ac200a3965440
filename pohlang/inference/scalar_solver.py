"""Minimize each row's objective independently. A row's outputs are coupled through at most one scalar."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pohlang.inference.hinges import HingeSums
from pohlang.numerics.types import Floats, Ints

_SUM_TOLERANCE = 1e-13
_MAX_BRACKET_EXPANSIONS = 20


@dataclass(frozen=True, eq=False)
class ScalarObjectives:
    """For one output of each row: quadratic · x² − 2 · linear · x + hinges + logistic_weights · log normalizer."""

    quadratic: Floats  # positive
    linear: Floats
    logistic_weights: Floats
    hinge_sums: HingeSums
    lower_limits: Floats
    upper_limits: Floats

    def compute_argmin(
        self, rows: Ints, log_normalizers: Floats | None = None, multipliers: Floats | float = 0.0
    ) -> Floats:
        """`multipliers` · x is added to the objective. Without `log_normalizers` the logistic loss is binary."""
        rows = rows.astype(np.int64, copy=False)
        coefficients = self.quadratic[rows], self.linear[rows] - multipliers / 2, self.logistic_weights[rows]
        minimizers = self.hinge_sums.compute_argmin(rows, *coefficients, log_normalizers)
        return minimizers.clip(self.lower_limits[rows], self.upper_limits[rows])


def minimize_separately(outputs: Sequence[ScalarObjectives]) -> Floats:
    """Return outputs × rows."""
    return np.stack([output.compute_argmin(np.arange(len(output.linear))) for output in outputs])


def minimize_with_softmax(outputs: Sequence[ScalarObjectives]) -> Floats:
    """Softmax couples the outputs of a labelled row through its log normalizer, which is found as a root."""
    values = minimize_separately(outputs)
    if not len(labelled_rows := np.flatnonzero(outputs[0].logistic_weights)):
        return values
    from scipy.optimize.elementwise import find_root

    def compute_logits(log_normalizers: Floats, rows: Ints) -> Floats:
        return np.stack([output.compute_argmin(rows, log_normalizers) for output in outputs])

    def compute_residuals(log_normalizers: Floats, rows: Ints) -> Floats:
        return np.logaddexp.reduce(compute_logits(log_normalizers, rows)) - log_normalizers

    # Infinite normalizers make every probability 1 or 0, which brackets the root.
    low, high = (
        np.logaddexp.reduce(compute_logits(np.full(len(labelled_rows), extreme), labelled_rows))
        for extreme in (-np.inf, np.inf)
    )
    tolerances = {"xatol": 1e-12, "fatol": 1e-14}
    root = find_root(compute_residuals, (low - 1, high + 1), args=(labelled_rows,), tolerances=tolerances)
    values[:, labelled_rows] = compute_logits(root.x, labelled_rows)
    return values


def minimize_with_zero_sum(outputs: Sequence[ScalarObjectives]) -> Floats:
    """Constrain each row's outputs to sum to 0, by finding the constraint's multiplier as a root."""
    values = minimize_separately(outputs)
    if not len(active_rows := np.flatnonzero(abs(values.sum(axis=0)) > _SUM_TOLERANCE)):
        return values
    from scipy.optimize.elementwise import find_root

    def compute_values(multipliers: Floats, rows: Ints) -> Floats:
        return np.stack([output.compute_argmin(rows, multipliers=multipliers) for output in outputs])

    def compute_sums(multipliers: Floats, rows: Ints) -> Floats:
        return compute_values(multipliers, rows).sum(axis=0)

    signs = np.sign(values[:, active_rows].sum(axis=0))
    row_weights = np.sum([output.quadratic + output.hinge_sums.total_weights for output in outputs], axis=0)
    bracket_ends = signs * row_weights[active_rows]
    unbracketed = np.arange(len(active_rows))
    for _ in range(_MAX_BRACKET_EXPANSIONS):
        bracket_ends[unbracketed] *= 8
        sums = compute_sums(bracket_ends[unbracketed], active_rows[unbracketed])
        unbracketed = unbracketed[signs[unbracketed] * sums >= 0]
    # A row that is still not bracketed has limits that sum to 0 up to rounding, so it takes those limits.
    values[:, active_rows[unbracketed]] = compute_values(bracket_ends[unbracketed], active_rows[unbracketed])
    rows, bracket_ends = np.delete(active_rows, unbracketed), np.delete(bracket_ends, unbracketed)
    if len(rows):
        root = find_root(compute_sums, (bracket_ends.clip(max=0), bracket_ends.clip(min=0)), args=(rows,))
        # Under absolute loss the sum is nearly discontinuous in the multiplier, so interpolate across the bracket.
        first, second = (compute_values(multipliers, rows) for multipliers in root.bracket)
        differences = (first - second).sum(axis=0)
        fractions = np.divide(first.sum(axis=0), differences, out=np.zeros(len(rows)), where=differences != 0)
        values[:, rows] = np.clip(first + fractions * (second - first), np.fmin(first, second), np.fmax(first, second))
    return values
