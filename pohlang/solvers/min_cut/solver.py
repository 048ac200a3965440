"""Solve a problem whose only coupling term is one transitive hard order, and prove the gap from the flows."""

from collections import Counter
from dataclasses import replace

import numpy as np

from pohlang.ir.dominance import DominanceConstraint, DominanceOrder
from pohlang.ir.losses import SquaredLoss
from pohlang.ir.order import OrderConstraint
from pohlang.ir.problem import Problem
from pohlang.ir.separable import AbsoluteLoss, BoxConstraint
from pohlang.ir.term import Term
from pohlang.numerics.dominance_tree import MAX_KEY
from pohlang.numerics.types import Floats
from pohlang.numerics.vector_ops import dot
from pohlang.runtime.progress import ProgressCallback
from pohlang.solvers.feasibility.infeasibility import InfeasibilityCertificate, InfeasibleProblem
from pohlang.solvers.feasibility.linear_correction import FEASIBILITY_TOLERANCE
from pohlang.solvers.min_cut.aggregation import solve_aggregated
from pohlang.solvers.min_cut.row_costs import RowCosts, build_row_costs
from pohlang.solvers.nested_orders import has_disjoint_blocks
from pohlang.solvers.result import ConstraintEdge, SolverResult
from pohlang.solvers.settings import Heuristic

_REGULARIZATION_FRACTION = 1e-3  # of the tolerance: what the tie-breaking of absolute loss may add to the gap


def solve_min_cut(problem: Problem, tolerance: float, report_progress: ProgressCallback) -> SolverResult | None:
    """Return the optimum, or None if `problem` has another form or rounding errors leave a gap above `tolerance`."""
    coupling_terms = [t for t in problem.terms if not isinstance(t, SquaredLoss | AbsoluteLoss | BoxConstraint)]
    if len(coupling_terms) != 1 or problem.features is not None or len(problem.labels) > 1:
        return None
    if not (shifted_order := _get_shifted_order(coupling_terms[0], problem)):
        return None
    order, shifts = shifted_order
    label_range = max(float(np.ptp(problem.labels - shifts)), 1.0)
    costs, linear_terms = build_row_costs(problem, shifts, _REGULARIZATION_FRACTION * tolerance / label_range)
    if not costs.curvatures.all():
        return None
    costs = _reconcile_bounds(costs, linear_terms, coupling_terms[0].name, order, shifts)
    order = _add_isolated_rows(order, problem.row_count)
    solution = solve_aggregated(order, costs.select_rows(order.rows), report_progress)
    shifted_values, order_dual = np.empty((2, problem.row_count))
    shifted_values[order.rows], order_dual[order.rows] = solution.values, solution.net_outflows
    values = (shifted_values + shifts)[None]
    for term in linear_terms if shifts.any() else ():
        if isinstance(term, BoxConstraint):  # adding the shifts can round a value past its bound
            values = values.clip(term.lower_bounds, term.upper_bounds)
    objective = problem.compute_objective({"values": values})
    duals, absolute_gap = _compute_certificate(problem, costs, linear_terms, values, shifted_values, order_dual)
    gap = absolute_gap / max(objective, problem.gap_denominator_floor)
    if not gap <= tolerance:
        return None
    duals[coupling_terms[0]] = order_dual
    return SolverResult(
        "blocks",
        values,
        values,
        objective,
        objective - absolute_gap,
        tuple(duals.get(term, np.zeros(problem.row_count)) for term in problem.proximal_terms),
        iteration_count=solution.round_count,
        history=((solution.round_count, gap),),
        activations=Counter([Heuristic.MIN_CUT]),
    )


def _get_shifted_order(term: Term, problem: Problem) -> tuple[DominanceOrder, Floats] | None:
    """Return an order and shifts such that `term` holds if the values less the shifts follow the order, or None.

    Disjoint blocks are an order in one column. ADMM solves that in a few iterations, except under absolute loss.
    """
    shifts = np.zeros(problem.row_count)
    if isinstance(term, DominanceConstraint):
        return term.order, shifts
    has_absolute_loss = any(isinstance(other, AbsoluteLoss) for other in problem.terms)
    if not (isinstance(term, OrderConstraint) and has_absolute_loss and problem.row_count < MAX_KEY):
        return None
    blocks = term.blocks
    if term.is_empty or not has_disjoint_blocks([term]):
        return None
    shifts[blocks.rows] = term.shifts if len(term.shifts) else 0.0
    groups, keys = np.repeat(np.arange(len(blocks)), term.block_sizes), blocks.levels[:, None]
    return DominanceOrder(groups, blocks.rows, keys + blocks.orders_equal_levels, keys), shifts


def _add_isolated_rows(order: DominanceOrder, row_count: int) -> DominanceOrder:
    """Return `order` with one more group for each row that is not a member."""
    rows = np.flatnonzero(np.bincount(order.rows, minlength=row_count) == 0)
    groups = order.groups.max(initial=0) + 1 + np.arange(len(rows))
    upper_keys, lower_keys = (np.pad(keys, ((0, len(rows)), (0, 0))) for keys in (order.upper_keys, order.lower_keys))
    return DominanceOrder(np.append(order.groups, groups), np.append(order.rows, rows), upper_keys, lower_keys)


def _reconcile_bounds(
    costs: RowCosts, terms: list[Term], rule_name: str, order: DominanceOrder, shifts: Floats
) -> RowCosts:
    """Raise `InfeasibleProblem` if the bounds conflict. Upper bounds that do so by rounding error alone are raised."""
    is_lower, is_upper = np.isinf(costs.left_slopes[:, :1]), np.isinf(costs.right_slopes[:, :1])
    if not (is_lower.any() and is_upper.any()):
        return costs
    lower_bounds = np.where(is_lower, costs.breakpoints, -np.inf)
    upper_bounds = np.where(is_upper, costs.breakpoints, np.inf)
    floors = lower_bounds.max(axis=0)
    partners = order.find_envelope_rows(floors)
    excesses = floors[partners] - upper_bounds.min(axis=0)
    if excesses[row := int(excesses.argmax())] > FEASIBILITY_TOLERANCE:
        partner = int(partners[row])
        path = (ConstraintEdge(partner, rule_name),) if partner != row else ()
        names = terms[lower_bounds[:, partner].argmax()].name, terms[upper_bounds[:, row].argmin()].name
        min_value = float(floors[partner] + shifts[row])
        raise InfeasibleProblem(InfeasibilityCertificate(path, names, row, min_value))
    return replace(costs, breakpoints=np.where(is_upper, np.maximum(upper_bounds, floors[partners]), costs.breakpoints))


def _compute_certificate(
    problem: Problem, costs: RowCosts, terms: list[Term], values: Floats, shifted_values: Floats, order_dual: Floats
) -> tuple[dict[Term, Floats], float]:
    """Return a subgradient of each of `terms`, and a bound on the objective's excess over the optimum.

    The subgradients cancel as much of the Lagrangian's gradient as they can. What remains is bounded through the
    curvature, or through the range of the labels and values, which contains an optimum.
    """
    expansions = [term.compute_derivatives(values) for term in problem.smooth_terms]
    residuals = sum((expansion.gradient[0] for expansion in expansions), order_dual)
    curvatures = sum((expansion.hessian_diagonal[0] for expansion in expansions), np.zeros(problem.row_count))
    min_slopes = np.where(costs.breakpoints < shifted_values, costs.right_slopes, costs.left_slopes)
    max_slopes = np.where(costs.breakpoints <= shifted_values, costs.right_slopes, costs.left_slopes)
    slopes = np.clip(0.0, min_slopes, max_slopes)
    residuals, duals = residuals + slopes.sum(axis=0), dict[Term, Floats]()
    for term, slope, min_slope, max_slope in zip(terms, slopes, min_slopes, max_slopes, strict=True):
        adjusted_slope = (slope - residuals).clip(min_slope, max_slope)
        residuals, duals[term] = residuals + (adjusted_slope - slope), duals.get(term, 0.0) + adjusted_slope
    is_label = (costs.left_slopes < 0) & (costs.right_slopes > 0)
    value_range = np.ptp(np.concatenate((shifted_values, costs.centers, costs.breakpoints[is_label])))
    steps = np.divide(abs(residuals), curvatures, out=np.full(len(residuals), np.inf), where=curvatures > 0)
    steps = steps.clip(max=value_range)
    decrease = dot(steps, abs(residuals) - curvatures * steps / 2)
    return duals, max(decrease - dot(order_dual, shifted_values), 0.0)
