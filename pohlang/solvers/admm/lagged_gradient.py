"""Approximate large squared rules in the x-update, so that one pass over their blocks serves several iterations."""

import numpy as np

from pohlang.numerics.types import Floats
from pohlang.solvers.clique_hessian import CliqueHessianTerm

_MIN_DEGREE_RATIO, _MAX_DEGREE_RATIO = 0.5, 1.25


class LaggedRuleModel:
    """A quadratic with the gradient of `term` at a recent x, the center. Its Hessian can be from an earlier one."""

    linear_term: Floats  # the negated coefficients of the linear part

    def __init__(self, term: CliqueHessianTerm, values: Floats) -> None:
        self.term, self.penalty = term, term.build_penalty(np.zeros(values.shape))  # `penalty` is the quadratic part
        self.update_center(values)

    def update_center(self, values: Floats) -> None:
        self._center, self._derivatives = values, self.term.compute_derivatives(values)
        self._update_linear_term()

    def update_hessian(self) -> None:
        """Adopt the degrees at the center. They fall gradually, because a row without any could take a huge step."""
        degrees = np.maximum(self._derivatives.hessian_diagonal, _MIN_DEGREE_RATIO * self.penalty.degrees)
        self.penalty = self.term.build_penalty(degrees)
        self._update_linear_term()

    def can_overshoot(self, subproblem_diagonal: Floats) -> bool:
        """Return whether some row's degree has outgrown the x-update's curvature, which makes its steps too long."""
        return bool((self._derivatives.hessian_diagonal > _MAX_DEGREE_RATIO * subproblem_diagonal).any())

    def _update_linear_term(self) -> None:
        self.linear_term = self.penalty.apply_hessian(self._center) - self._derivatives.gradient
