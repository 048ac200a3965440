"""Meet sums with coefficients of either sign, which no monotone shift of the values can repair."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pohlang.ir.group_sum import GroupSumConstraint
from pohlang.numerics.conjugate_gradient import invert_diagonal
from pohlang.numerics.types import Bools, Floats, Ints

# Residuals are in standard deviations of the labels. Output rounding changes one by less than half of the margin.
_MARGIN = 4e-12
_EQUALITY_TOLERANCE = 2e-14  # for a constraint that the data, or an opposite constraint, holds at its limit
FEASIBILITY_TOLERANCE = 1e-10  # for constraints that leave no room for the margin
_MAX_DENSE_CONSTRAINTS = 400
_MAX_REPAIR_ITERATIONS = 25
_MAX_STALLED_ITERATIONS = 4


class LinearSystem:
    """The groups of `totals` as one list of constraints `residual ≤ 0`, each scaled to a weighted mean of values."""

    def __init__(self, totals: Sequence[GroupSumConstraint]) -> None:
        self._totals = totals
        self.norms = np.concatenate([total.coefficient_norms for total in totals])
        self.limits = np.concatenate([total.sign * total.bounds for total in totals]) / self.norms
        self.offsets = np.cumsum([0, *(len(total.bounds) for total in totals)])  # of each total's constraints
        self._rounding_errors = 1e-15 * (abs(self.limits) + max(total.center_magnitude for total in totals))
        self.margins = _MARGIN + 8 * self._rounding_errors

    def compute_residuals(self, values: Floats) -> Floats:
        return np.concatenate([total.compute_violations(values) for total in self._totals]) / self.norms

    def find_exact_constraints(self, residuals: Floats) -> Bools:
        """Return a mask of the constraints that hold with equality. They need no margin."""
        return abs(residuals) <= _EQUALITY_TOLERANCE + self._rounding_errors

    def build_jacobian(self, values: Floats) -> Any:
        """Return the sparse matrix, constraints × rows, of the residuals' derivatives."""
        from scipy.sparse import vstack

        return vstack([total.build_jacobian(values) for total in self._totals], format="csr")

    def find_active_constraints(self, values: Floats, dual_steps: Sequence[Floats]) -> Bools:
        """Return a mask of the constraints that `values` would violate without each total's entry of `dual_steps`."""
        changes = [
            total.sign * total.sum_by_group(total.compute_amount_derivatives(values) * step)
            for total, step in zip(self._totals, dual_steps, strict=True)
        ]
        return self.compute_residuals(values) + np.concatenate(changes) / self.norms > 2 * _EQUALITY_TOLERANCE

    def project_values(self, values: Floats, is_active: Bools, clusters: Ints, inverse_weights: Floats) -> Floats:
        """Return the nearest values that put the active constraints at their limits, less the margin.

        All rows of a cluster move by the same amount. `inverse_weights` has an entry for each cluster, which is 0 if
        the cluster is fixed. Inconsistent constraints are met in the least-squares sense.
        """
        from scipy.sparse import csr_array
        from scipy.sparse.linalg import lsmr

        if not is_active.any():
            return values
        scales, jacobian = np.sqrt(inverse_weights)[clusters], self.build_jacobian(values)[is_active]
        entries = jacobian.data * scales[jacobian.indices]
        uncancelled_norms = _compute_row_norms(csr_array((entries, jacobian.indices, jacobian.indptr), jacobian.shape))
        row_indices = np.arange(len(values) + 1)
        matrix = jacobian @ csr_array((scales, clusters, row_indices), (len(values), len(inverse_weights)))
        norms = _compute_row_norms(matrix)
        # Where the coefficients cancel within the clusters, only rounding errors remain.
        factors = invert_diagonal(np.where(norms > 1e-9 * uncancelled_norms, norms, 0.0))
        matrix.data *= np.repeat(factors, np.diff(matrix.indptr))
        excess = factors * (self.compute_residuals(values) + self.margins)[is_active]
        if len(excess) <= _MAX_DENSE_CONSTRAINTS:
            step = matrix.T @ np.linalg.lstsq((matrix @ matrix.T).toarray(), excess, rcond=1e-12)[0]
        else:
            step = lsmr(matrix, excess, atol=1e-11, btol=1e-11, maxiter=200)[0]
        return values - scales * step[clusters]

    def repair_values(
        self, values: Floats, repair_order: Callable[[Floats], Floats], label_clusters: Callable[[Floats], Ints]
    ) -> Floats | None:
        """Return nearby values that satisfy these constraints too, or None if none were found.

        `repair_order` restores the hard rules and row bounds, which `values` satisfy. `label_clusters` labels the rows
        that those tie together, with 0 for fixed rows. Each step treats as equalities these ties and the constraints
        violated so far. After a step without progress, the next one releases the ties.
        """
        is_active, best_values, min_violation = np.zeros(len(self.norms), np.bool_), values, np.inf
        stalled_count, is_released = 0, False
        for _ in range(_MAX_REPAIR_ITERATIONS):
            residuals = self.compute_residuals(values)
            is_violated = residuals > -self.margins / 2
            is_violated &= ~self.find_exact_constraints(residuals)
            if not is_violated.any():
                return values
            violation = float((residuals + self.margins)[is_violated].max())
            has_progress = violation < 0.9 * min_violation or (is_violated & ~is_active).any()
            if violation < min_violation:
                best_values, min_violation = values, violation
            stalled_count += not has_progress
            if stalled_count > _MAX_STALLED_ITERATIONS or not np.isfinite(violation):
                break
            is_released = not has_progress and not is_released
            is_active = is_violated if is_released else is_active | is_violated
            clusters = np.arange(1, len(values) + 1) if is_released else label_clusters(values)
            inverse_sizes = invert_diagonal(np.bincount(clusters).astype(float))
            inverse_sizes[0] = 0
            values = repair_order(self.project_values(values, is_active, clusters, inverse_sizes))
        is_tolerable = self.compute_residuals(best_values) <= FEASIBILITY_TOLERANCE + self._rounding_errors
        return best_values if is_tolerable.all() else None


def _compute_row_norms(matrix: Any) -> Floats:
    entry_rows = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
    return np.sqrt(np.bincount(entry_rows, matrix.data**2, matrix.shape[0]))
