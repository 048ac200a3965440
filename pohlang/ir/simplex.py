"""The constraint that makes each row's class scores a probability distribution."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from pohlang.ir.row_subset import RowSubset
from pohlang.ir.term import CvxpyExpression, ProximalTerm
from pohlang.numerics.types import Floats


def project_onto_simplex(points: Floats, lower_bounds: Floats, totals: Floats | float = 0.0) -> Floats:
    """Project each column of `points` onto {v : v ≥ `lower_bounds`, Σ v = its entry of `totals`}."""
    descending = np.sort(points - lower_bounds, axis=0)[::-1]
    mass = totals - lower_bounds.sum(axis=0)
    # The threshold that leaves `mass` above the bounds is the largest of these candidates (Held et al., 1974).
    thresholds = (np.cumsum(descending, axis=0) - mass) / np.arange(1, len(points) + 1)[:, None]
    return np.maximum(points - thresholds.max(axis=0), lower_bounds)


@dataclass(frozen=True, eq=False, kw_only=True)
class SimplexConstraint(ProximalTerm):
    """On every row, values ≥ lower_bounds and the values sum to 0 over the outputs.

    It covers all outputs, so its multipliers have the shape outputs × rows.
    """

    lower_bounds: Floats  # outputs × 1

    is_hard: ClassVar[bool] = True

    @property
    def output_selector(self) -> slice:
        return slice(None)

    @property
    def can_leave_label_range(self) -> bool:
        return True

    def compute_cost(self, values: Floats) -> float:
        return 0.0

    def to_cvxpy(self, values: CvxpyExpression) -> tuple[CvxpyExpression, list[CvxpyExpression]]:
        import cvxpy as cp

        return 0.0, [values >= np.broadcast_to(self.lower_bounds, values.shape), cp.sum(values, axis=0) == 0]

    def restrict_to_rows(self, selection: RowSubset) -> Self:
        return self
