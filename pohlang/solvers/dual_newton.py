"""Newton's method on the multipliers of a few sums, for squared loss under row bounds and one hard order.

For given multipliers the Lagrangian is minimized exactly, by isotonic regression. Its minimum is a lower bound on the
optimum, and a concave, piecewise quadratic function of the multipliers.
"""

from collections import Counter
from typing import NamedTuple

import numpy as np

from pohlang.ir.group_sum import GroupSumConstraint
from pohlang.ir.losses import SquaredLoss
from pohlang.ir.order import OrderConstraint
from pohlang.ir.problem import Problem
from pohlang.ir.separable import BoxConstraint
from pohlang.ir.term import Term
from pohlang.numerics.conjugate_gradient import invert_diagonal
from pohlang.numerics.types import Bools, Floats
from pohlang.numerics.vector_ops import dot
from pohlang.solvers.certificate.incumbent import Incumbent
from pohlang.solvers.feasibility.linear_correction import FEASIBILITY_TOLERANCE, LinearSystem
from pohlang.solvers.nested_orders import merge_nested_orders
from pohlang.solvers.order_projection import OrderProjector, Projection, can_project_onto
from pohlang.solvers.result import SolverResult
from pohlang.solvers.settings import Heuristic, SolverSettings

_MAX_ITERATIONS = 100
_MIN_DAMPING, _INITIAL_DAMPING = 1e-10, 1e-2  # relative to the curvature without bounds and ties
_DIVERGENCE_RATIO = 1e8  # a lower bound this many times the fits' weight suggests infeasibility


class _DualIterate(NamedTuple):
    multipliers: Floats
    projection: Projection  # the minimizer of the Lagrangian subject to the row bounds and the order
    residuals: Floats  # of the sums
    lower_bound: float


def can_solve_by_dual_newton(problem: Problem, settings: SolverSettings) -> bool:
    totals = [term for term in problem.terms if isinstance(term, GroupSumConstraint)]
    orders = [term for term in problem.terms if isinstance(term, OrderConstraint)]
    if not (settings.is_enabled(Heuristic.DUAL_NEWTON) and any(total.coefficients is not None for total in totals)):
        return False
    return (
        problem.features is None
        and all(
            isinstance(t, SquaredLoss | BoxConstraint | GroupSumConstraint | OrderConstraint) for t in problem.terms
        )
        and not any(total.log_scale for total in totals)
        and sum(len(total.bounds) for total in totals) <= settings.dual_newton_max_sums
        and can_project_onto(orders, problem.row_count)
        and bool(np.all(sum(term.weights for term in problem.terms if isinstance(term, SquaredLoss))))
    )


def solve_dual_newton(problem: Problem, settings: SolverSettings) -> SolverResult | None:
    """Return a result within the tolerance, or None if the method fails to reach it."""
    incumbent, dual = Incumbent(problem), _DualFunction(problem)
    iterate, iteration_count = _maximize_dual(dual, problem, min(_MAX_ITERATIONS, settings.max_iterations))
    values = iterate.projection.values[None]
    incumbent.submit_candidate(values, values)
    if incumbent.objective == np.inf:
        incumbent.feasible_set.check_feasibility()
        return None
    gap = max(incumbent.objective - iterate.lower_bound, 0) / max(incumbent.objective, problem.gap_denominator_floor)
    if gap > settings.tolerance:
        return None
    duals = dual.compute_term_duals(iterate)
    return SolverResult(
        "blocks",
        incumbent.variables,
        incumbent.values,
        incumbent.objective,
        iterate.lower_bound,
        tuple(duals[term] for term in problem.proximal_terms),
        iteration_count=iteration_count,
        history=((iteration_count, gap),),
        activations=Counter([Heuristic.DUAL_NEWTON]),
    )


def _maximize_dual(dual: _DualFunction, problem: Problem, max_iterations: int) -> tuple[_DualIterate, int]:
    """Take projected Newton steps with Levenberg-Marquardt damping. The sums are aimed inside their margins."""
    margins, damping, accurate_count = dual.system.margins, _INITIAL_DAMPING, 0
    iterate, hessian = dual.evaluate_multipliers(np.zeros(len(margins))), None
    for iteration in range(1, max_iterations + 1):
        gradient = iterate.residuals + margins
        is_free = (iterate.multipliers > 0) | (gradient > 0) & ~dual.system.find_exact_constraints(iterate.residuals)
        errors = abs(gradient[is_free])
        accurate_count += bool((errors <= FEASIBILITY_TOLERANCE).all())
        is_diverging = iterate.lower_bound > _DIVERGENCE_RATIO * problem.total_fit_weight
        if (errors <= margins[is_free] / 4).all() or accurate_count > 2 or is_diverging:
            return iterate, iteration
        hessian = dual.compute_hessian(iterate) if hessian is None else hessian
        step = _compute_step(hessian + np.diag(damping * dual.max_curvature), gradient, iterate.multipliers, is_free)
        trial = dual.evaluate_multipliers(iterate.multipliers + step)
        expected_increase = float(gradient @ step - step @ hessian @ step / 2)
        increase = trial.lower_bound - iterate.lower_bound + margins @ step
        rounding_error = 1e-13 * max(abs(iterate.lower_bound), problem.gap_denominator_floor)
        if increase + rounding_error < 0.1 * max(expected_increase, 0):
            damping = max(10 * damping, 1e-6)
            continue
        if increase + rounding_error > 0.5 * expected_increase:
            damping = max(damping / 20, _MIN_DAMPING)
        iterate, hessian = trial, None
    return iterate, max_iterations


def _compute_step(hessian: Floats, gradient: Floats, multipliers: Floats, is_free: Bools) -> Floats:
    """Return a Newton step in the free multipliers. Those that it would make negative are set to 0 instead."""
    step, is_free = np.zeros(len(gradient)), is_free.copy()
    while is_free.any():
        rhs = (gradient - hessian[:, ~is_free] @ step[~is_free])[is_free]
        step[is_free] = np.linalg.solve(hessian[np.ix_(is_free, is_free)], rhs)
        if not (is_negative := multipliers + step < 0).any():
            break
        step[is_negative], is_free[is_negative] = -multipliers[is_negative], False
    return step


class _DualFunction:
    def __init__(self, problem: Problem) -> None:
        losses, row_count = [term for term in problem.terms if isinstance(term, SquaredLoss)], problem.row_count
        boxes = [term for term in problem.terms if isinstance(term, BoxConstraint)]
        orders = merge_nested_orders([term for term in problem.terms if isinstance(term, OrderConstraint)], row_count)
        self._totals = [term for term in problem.terms if isinstance(term, GroupSumConstraint)]
        self.system, self._projector = LinearSystem(self._totals), OrderProjector(orders, boxes, row_count)
        self._curvature = sum((2 * loss.weights[0] for loss in losses), np.zeros(row_count))
        # With one label, each ratio is exactly 0 or 1, so a row that nothing moves keeps its label.
        labels = sum((2 * loss.weights[0] / self._curvature * loss.labels[0] for loss in losses), np.zeros(row_count))
        self._min_loss = sum(loss.compute_cost(labels[None]) for loss in losses)
        self._labels, self._matrix = labels, self.system.build_jacobian(labels)
        self.max_curvature: Floats = self._matrix.power(2) @ (1 / self._curvature)

    def evaluate_multipliers(self, multipliers: Floats) -> _DualIterate:
        targets = self._labels - (self._matrix.T @ multipliers) / self._curvature
        projection = self._projector.project_values(targets, self._curvature)
        changes, residuals = projection.values - self._labels, self._matrix @ projection.values - self.system.limits
        lower_bound = self._min_loss + dot(changes, self._curvature * changes) / 2 + float(multipliers @ residuals)
        return _DualIterate(multipliers, projection, residuals, lower_bound)

    def compute_hessian(self, iterate: _DualIterate) -> Floats:
        """Return the negated Hessian: each pool that no bound holds moves as one row."""
        from scipy.sparse import csr_array

        projection, leaders, matrix = iterate.projection, iterate.projection.leaders, self._matrix
        is_held = (projection.is_at_lower_bound | projection.is_at_upper_bound) & (projection.normal != 0)
        scales = np.sqrt(invert_diagonal(np.bincount(leaders, self._curvature, len(leaders))))
        scales[leaders[is_held]] = 0
        columns = leaders[matrix.indices]
        pooled = csr_array((matrix.data * scales[columns], columns, matrix.indptr.copy()), matrix.shape)
        pooled.eliminate_zeros()
        transposed = pooled.T.tocsr()
        transposed.sum_duplicates()
        return (transposed.T @ transposed).toarray()

    def compute_term_duals(self, iterate: _DualIterate) -> dict[Term, Floats]:
        """Return a subgradient of each constraint. Together they cancel the gradient of the loss."""
        projector = self._projector
        duals = dict[Term, Floats](zip(projector.terms, projector.compute_term_duals(iterate.projection), strict=True))
        for total, start, stop in zip(self._totals, self.system.offsets, self.system.offsets[1:], strict=False):
            duals[total] = self._matrix[start:stop].T @ iterate.multipliers[start:stop]
        return duals
