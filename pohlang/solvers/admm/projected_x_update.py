"""Enforce a hard order and the row bounds in the x-update, by projection, so that they need no split variables.

A split constraint's multiplier grows by rho times its violation in each iteration. Where one row constrains a whole
level, the multiplier grows with the row count, and so does the iteration count. A projection computes it exactly.
"""

from math import sqrt

import numpy as np

from pohlang.ir.laplacian import LaplacianPenalty, compute_clique_degrees
from pohlang.ir.order import OrderConstraint
from pohlang.ir.problem import Problem
from pohlang.ir.separable import BoxConstraint
from pohlang.ir.term import TermArguments
from pohlang.numerics.types import Floats
from pohlang.numerics.vector_ops import dot
from pohlang.solvers.certificate.polishing import get_min_curvature
from pohlang.solvers.clique_hessian import CliquePenalty
from pohlang.solvers.nested_orders import has_disjoint_blocks, merge_nested_orders
from pohlang.solvers.newton import NewtonCG, QuadraticModel
from pohlang.solvers.order_projection import OrderProjector, Projection, supports_projection
from pohlang.solvers.settings import SolverSettings

_RELATIVE_ROUNDING_ERROR = 1e-14  # of a projection
_HELD_ROW_FACTOR = 0.3  # not 0, because a larger change releases the row


def create_projector(problem: Problem, settings: SolverSettings) -> OrderProjector | None:
    """Return a projector for the row bounds and the hard orders that share no row, or None."""
    if not supports_projection(problem, settings):
        return None
    candidates = [term for term in problem.terms if isinstance(term, OrderConstraint)]
    orders: list[OrderConstraint] = []
    for order in merge_nested_orders(candidates, problem.row_count):
        if has_disjoint_blocks([*orders, order]):
            orders.append(order)
    boxes = [term for term in problem.terms if isinstance(term, BoxConstraint)]
    has_smoothing = any(isinstance(term, LaplacianPenalty) for term in problem.terms)
    # With smoothing, conjugate gradients save more time than projecting onto row bounds alone does.
    return OrderProjector(orders, boxes, problem.row_count) if orders or (boxes and not has_smoothing) else None


def _compute_diagonal_majorant(model: QuadraticModel) -> Floats:
    """Return a positive diagonal D for which D − Hessian is positive semidefinite."""
    problem = model.problem
    majorant = np.zeros(problem.row_count) + model.separable_diagonals.get("values", np.zeros((1, 1)))[0]
    for term in problem.smooth_terms:
        if isinstance(term, CliquePenalty):
            majorant += term.degrees[0]
        if not isinstance(term, LaplacianPenalty):
            continue
        graph = term.graph
        if graph.is_adjacency:
            row_sums = 2 * graph.degrees
        else:  # a clique of k rows has the Laplacian k·I − 11ᵀ
            sizes = np.diff(graph.indptr)
            weights = graph.weights * sizes / np.maximum(sizes - 1, 1)
            row_sums = compute_clique_degrees(graph.indptr, graph.indices, weights, problem.row_count)
        majorant += 2 * term.weight * row_sums * (1 if term.scales is None else term.scales**2)
    return np.maximum(majorant, get_min_curvature(problem))


class ProjectedGradientSolver(NewtonCG):
    """Minimizes a quadratic subject to the projector's constraints, by accelerated projected gradient (FISTA)."""

    projection: Projection  # of the last step

    def __init__(self, model: QuadraticModel, projector: OrderProjector) -> None:
        super().__init__(model)
        self._projector, self._majorant = projector, _compute_diagonal_majorant(model)

    def estimate_squared_dual_norm(self, linear_term: TermArguments) -> float:
        """Discount the rows that a bound or a pool holds, which a small change in their gradient does not move."""
        projection = self.projection
        is_held = np.bincount(projection.leaders)[projection.leaders] > 1
        is_held |= projection.is_at_lower_bound | projection.is_at_upper_bound
        return super().estimate_squared_dual_norm(
            {"values": linear_term["values"] * np.where(is_held, _HELD_ROW_FACTOR, 1)}
        )

    def compute_newton_step(self, cg_tolerance: float, max_cg_iterations: int) -> tuple[Floats, Floats]:
        """Return a feasible step, and the negated gradient after it. The limits apply to the projections."""
        majorant, start = self._majorant, self.variables[0]
        point = search_point = start
        residual = search_residual = self._residual[0]
        momentum, max_squared_error = 1.0, None
        for _ in range(max_cg_iterations):
            self.projection = self._projector.project_values(search_point + search_residual / majorant, majorant)
            previous_point, previous_residual, point = point, residual, self.projection.values
            step = point - search_point
            residual = search_residual - self._model.apply_hessian(step[None])[0]
            scaled_step, optimality_error = majorant * step, residual - self.projection.normal
            if max_squared_error is None:
                rounding_error = _RELATIVE_ROUNDING_ERROR**2 * dot(point, majorant * point)
                max_squared_error = max(cg_tolerance**2 * dot(step, scaled_step), rounding_error)
            if dot(optimality_error, optimality_error / majorant) <= max_squared_error:
                break
            change = point - previous_point
            previous_momentum = momentum if dot(scaled_step, change) > 0 else 1.0  # adaptive restart
            momentum = (1 + sqrt(1 + 4 * previous_momentum**2)) / 2
            extrapolation = (previous_momentum - 1) / momentum
            search_point = point + extrapolation * change
            search_residual = residual + extrapolation * (residual - previous_residual)
        return (point - start)[None], residual[None]
