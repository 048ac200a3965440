"""A bound on the sum over each group of rows."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from pohlang.ir.row_subset import RowSubset
from pohlang.ir.separable import RowwiseTerm
from pohlang.ir.term import CvxpyExpression
from pohlang.numerics.csr import group_rows
from pohlang.numerics.types import Bools, Floats, Ints

_MAX_LINEARIZED_STEP = 0.25  # a step in log space beyond which linearizing exp is inaccurate
_NEWTON_TOLERANCE = 1e-8  # the error after a step of this size is about its square


@dataclass(frozen=True, eq=False, kw_only=True)
class GroupSumConstraint(RowwiseTerm):
    """sign · Σ amount(value) ≤ sign · bound in each group.

    The amount is the value itself or, for a target on a logarithmic scale, exp(log_scale · value) / log_scale.
    It is multiplied by the row's entry of `coefficients`, which is nonzero in a group, and positive on a log scale.
    """

    groups: Ints  # -1 for a row in no group
    bounds: Floats
    sign: int  # 1 for "at most", -1 for "at least"
    log_scale: float = 0.0
    coefficients: Floats | None = None  # None if all are 1
    center_magnitude: float = 0.0  # |center / scale| of the values, which limits their precision in the column's units

    is_hard: ClassVar[bool] = True
    is_separable: ClassVar[bool] = False

    def get_row_mask(self) -> Bools:
        return self.groups >= 0

    def sum_by_group(self, row_values: Floats) -> Floats:
        return np.bincount(self.groups + 1, row_values, len(self.bounds) + 1)[1:].astype(float)

    def broadcast_to_rows(self, group_values: Floats) -> Floats:
        """Return each row's entry of `group_values`, or 0 for a row in no group."""
        return np.append(group_values, 0.0)[self.groups]

    def compute_amounts(self, values: Floats) -> Floats:
        amounts = np.exp(self.log_scale * values) / self.log_scale if self.log_scale else values
        return amounts if self.coefficients is None else self.coefficients * amounts

    def compute_amount_derivatives(self, values: Floats) -> Floats:
        derivatives = np.exp(self.log_scale * values) if self.log_scale else np.ones(len(values))
        return derivatives if self.coefficients is None else self.coefficients * derivatives

    @cached_property
    def coefficient_norms(self) -> Floats:
        """The sum of each group's absolute coefficients."""
        return self.sum_by_group(np.ones(len(self.groups)) if self.coefficients is None else abs(self.coefficients))

    @cached_property
    def _squared_norms(self) -> Floats:
        return self.coefficient_norms if self.coefficients is None else self.sum_by_group(self.coefficients**2)

    @cached_property
    def _normalized_matrix(self) -> Any:
        """The sparse matrix, groups × rows, of sign · coefficient / the group's norm."""
        from scipy.sparse import csr_array

        rows = np.flatnonzero(self.get_row_mask())
        entries = self.sign / self.coefficient_norms[self.groups[rows]]
        if self.coefficients is not None:
            entries *= self.coefficients[rows]
        return csr_array((entries, (self.groups[rows], rows)), (len(self.bounds), len(self.groups)))

    def build_jacobian(self, values: Floats) -> Any:
        """Return the sparse matrix of the derivatives of `compute_violations(values) / coefficient_norms`."""
        matrix = self._normalized_matrix
        return matrix.multiply(np.exp(self.log_scale * values)).tocsr() if self.log_scale else matrix

    def compute_violations(self, values: Floats) -> Floats:
        """Return each group's signed violation, which is positive where the bound is exceeded."""
        return self.sign * (self.sum_by_group(self.compute_amounts(values)) - self.bounds)

    def apply_prox(self, prox_input: Floats, rows: Ints, rho: Floats | float) -> Floats:
        groups, group_count = self.groups[rows], len(self.bounds)
        coefficients = 1.0 if self.coefficients is None else self.coefficients[rows]
        if self.log_scale:
            shifts = np.log(coefficients) / self.log_scale  # c · exp(s · x) = exp(s · (x + shift))
            return self._project_exponentials(prox_input + shifts, groups) - shifts
        sums = np.bincount(groups, coefficients * prox_input, group_count)
        violations = np.maximum(self.sign * (sums - self.bounds), 0)
        return prox_input - coefficients * (self.sign * violations / self._squared_norms)[groups]

    def _project_exponentials(self, prox_input: Floats, groups: Ints) -> Floats:
        """Project onto the constraint when `log_scale` is nonzero.

        Each row decreases by W(multiplier · exp(log_scale · prox_input)) / log_scale, with one multiplier per group.
        Lambert's W is expensive, so Newton's method solves for the decreases and the multipliers jointly, and W is
        evaluated only for rows whose step exceeds `_MAX_LINEARIZED_STEP`.
        """
        group_count, log_amounts = len(self.bounds), self.log_scale * prox_input
        multipliers, log_decreases = np.zeros(group_count), np.zeros(len(prox_input))
        for _ in range(200):
            amounts = np.exp(log_amounts - log_decreases)
            constraint_gradients = multipliers[groups] * amounts
            row_residuals, sensitivities = (
                (constraint_gradients - log_decreases) / (1 + constraint_gradients),
                amounts / (1 + constraint_gradients),
            )
            group_residuals = (
                np.bincount(groups, amounts * (1 - row_residuals), group_count) - self.log_scale * self.bounds
            )
            group_derivatives = np.bincount(groups, amounts * sensitivities, group_count)
            multiplier_steps = np.divide(
                group_residuals, group_derivatives, out=np.zeros(group_count), where=group_derivatives > 0
            ).clip(-multipliers / 2)
            row_steps = row_residuals + multiplier_steps[groups] * sensitivities
            multipliers, log_decreases, step_sizes = (
                multipliers + multiplier_steps,
                log_decreases + row_steps,
                abs(row_steps),
            )
            if step_sizes.max(initial=0) < _NEWTON_TOLERANCE:
                break
            if len(large_step_rows := np.flatnonzero(step_sizes > _MAX_LINEARIZED_STEP)):
                from scipy.special import wrightomega

                log_decreases[large_step_rows] = wrightomega(
                    np.log(multipliers[groups[large_step_rows]]) + log_amounts[large_step_rows]
                )  # W(exp(·)), for reals
        return prox_input - log_decreases / self.log_scale

    def to_cvxpy(self, values: CvxpyExpression) -> tuple[CvxpyExpression, list[CvxpyExpression]]:
        import cvxpy as cp

        rows = np.flatnonzero(self.get_row_mask())
        amounts = values[self.output_index, rows]
        if self.log_scale:
            amounts = cp.exp(self.log_scale * amounts) / self.log_scale
        sizes = np.bincount(self.groups[rows])  # each group is scaled to a mean absolute coefficient of 1
        matrix = self._normalized_matrix[:, rows].multiply(sizes[:, None]).tocsr()
        return 0.0, [matrix @ amounts <= self.sign * self.bounds * (sizes / self.coefficient_norms)]

    def restrict_to_rows(self, subset: RowSubset) -> Self:
        groups = self.groups[subset.rows]
        present_groups = np.unique(groups[groups >= 0])
        renumbered = np.where(groups >= 0, np.searchsorted(present_groups, groups), -1)
        coefficients = None if self.coefficients is None else self.coefficients[subset.rows]
        return replace(self, groups=renumbered, bounds=self.bounds[present_groups], coefficients=coefficients)

    def get_coupled_rows(self) -> tuple[Ints, Ints]:
        return group_rows(self.groups)[:2]
