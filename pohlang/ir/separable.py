"""Nonsmooth costs and constraints with one split variable per covered row."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from pohlang.ir.row_subset import RowSubset
from pohlang.ir.term import CvxpyExpression, ProximalTerm
from pohlang.numerics.types import Bools, Floats, Ints
from pohlang.numerics.vector_ops import dot


@dataclass(frozen=True, eq=False, kw_only=True)
class RowwiseTerm(ProximalTerm):
    is_separable: ClassVar[bool] = True  # the proximal operator acts on each row independently

    @abstractmethod
    def get_row_mask(self) -> Bools: ...

    @abstractmethod
    def apply_prox(self, prox_input: Floats, rows: Ints, rho: Floats | float) -> Floats: ...

    @property
    def is_empty(self) -> bool:
        return not self.get_row_mask().any()

    @property
    def can_leave_label_range(self) -> bool:
        return self.is_hard

    def get_breakpoints(self) -> tuple[Floats, ...]:
        """Return arrays of shape (row_count,) with the values at which the term is not differentiable."""
        return ()

    def compute_cost(self, values: Floats) -> float:
        return 0.0


@dataclass(frozen=True, eq=False, kw_only=True)
class AbsoluteLoss(RowwiseTerm):
    """Σ weights · |values − labels|"""

    weights: Floats
    labels: Floats  # 0 where the weight is 0

    @property
    def dual_scale(self) -> float:
        return float(self.weights.max())

    def get_row_mask(self) -> Bools:
        return self.weights > 0

    def get_breakpoints(self) -> tuple[Floats, ...]:
        return (self.labels,)

    def compute_cost(self, values: Floats) -> float:
        return dot(self.weights, abs(values[self.output_index] - self.labels))

    def apply_prox(self, prox_input: Floats, rows: Ints, rho: Floats | float) -> Floats:
        prox_step = self.weights[rows] / rho
        return np.clip(self.labels[rows], prox_input - prox_step, prox_input + prox_step)

    def to_cvxpy(self, values: CvxpyExpression) -> tuple[CvxpyExpression, list[CvxpyExpression]]:
        import cvxpy as cp

        rows = np.flatnonzero(self.weights)
        return self.weights[rows] @ cp.abs(values[self.output_index, rows] - self.labels[rows]), []

    def restrict_to_rows(self, subset: RowSubset) -> Self:
        return replace(self, weights=self.weights[subset.rows], labels=self.labels[subset.rows])


@dataclass(frozen=True, eq=False, kw_only=True)
class BoxConstraint(RowwiseTerm):
    """lower_bounds ≤ values ≤ upper_bounds, where an absent bound is infinite"""

    lower_bounds: Floats
    upper_bounds: Floats

    is_hard: ClassVar[bool] = True

    def get_row_mask(self) -> Bools:
        return np.isfinite(self.lower_bounds) | np.isfinite(self.upper_bounds)

    def get_breakpoints(self) -> tuple[Floats, ...]:
        return self.lower_bounds, self.upper_bounds

    def apply_prox(self, prox_input: Floats, rows: Ints, rho: Floats | float) -> Floats:
        return np.clip(prox_input, self.lower_bounds[rows], self.upper_bounds[rows])

    def to_cvxpy(self, values: CvxpyExpression) -> tuple[CvxpyExpression, list[CvxpyExpression]]:
        lower_bounded_rows, upper_bounded_rows = (
            np.flatnonzero(np.isfinite(self.lower_bounds)),
            np.flatnonzero(np.isfinite(self.upper_bounds)),
        )
        lower_constraints = (
            [values[self.output_index, lower_bounded_rows] >= self.lower_bounds[lower_bounded_rows]]
            if len(lower_bounded_rows)
            else []
        )
        upper_constraints = (
            [values[self.output_index, upper_bounded_rows] <= self.upper_bounds[upper_bounded_rows]]
            if len(upper_bounded_rows)
            else []
        )
        return 0.0, lower_constraints + upper_constraints

    def restrict_to_rows(self, subset: RowSubset) -> Self:
        return replace(self, lower_bounds=self.lower_bounds[subset.rows], upper_bounds=self.upper_bounds[subset.rows])
