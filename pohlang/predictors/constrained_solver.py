"""Minimize a problem whose weights must lie in cones, by quasi-Newton ascent on the dual.

For any y in the dual cone, the unconstrained minimum of objective − y·w is a lower bound, and any solver can compute
it. At the minimizer w, y is a subgradient of the objective. A quadratic model with that gradient, minimized over the
cone, gives a feasible point and the next y. The model's Hessian is exact for the smooth terms, and BFGS updates add
the curvature of the others. If the gap stalls on a small problem, an interior-point solver supplies the point and y.
"""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
from scipy.optimize import minimize_scalar

from pohlang.additive.quadratic_program import solve_cone_qp
from pohlang.errors import ConvergenceError, LimitError
from pohlang.ir.problem import Problem
from pohlang.ir.row_subset import RowSubset
from pohlang.ir.separable import AbsoluteLoss
from pohlang.ir.term import CvxpyExpression, LocalQuadratic, SmoothTerm
from pohlang.numerics.types import Floats
from pohlang.predictors.base import SolveFunction
from pohlang.predictors.weighted_features import WeightConstraint
from pohlang.runtime.parallel import split_into_slices
from pohlang.runtime.progress import get_progress_listener
from pohlang.solvers.clique_hessian import approximate_hessians
from pohlang.solvers.newton import QuadraticModel
from pohlang.solvers.result import SolverResult
from pohlang.solvers.settings import DEFAULT_SETTINGS, Heuristic

MAX_OUTER_ITERATIONS = 200
MAX_INTERIOR_POINT_ENTRIES = 3_000_000  # outputs × rows × features
_FALLBACK_ITERATION, _POLYHEDRAL_FALLBACK_ITERATION = 30, 12
_INNER_TOLERANCE_RATIO = 0.1
_INNER_GAP_RATIO, _MAX_INNER_TOLERANCE = 0.02, 1e-3
_INNER_SETTINGS = replace(DEFAULT_SETTINGS, disabled=DEFAULT_SETTINGS.disabled | {Heuristic.EXTRA_ACCURACY})
_HESSIAN_BATCH_SIZE = 32  # features
_RELATIVE_RIDGE = 1e-10  # makes the Hessian positive definite with collinear features and no penalty


@dataclass(frozen=True, eq=False, kw_only=True)
class LinearCost(SmoothTerm):
    """Σ coefficients · weights"""

    coefficients: Floats
    is_quadratic: ClassVar[bool] = True

    def compute_derivatives(self, values: Floats) -> LocalQuadratic:
        return LocalQuadratic(float(np.sum(self.coefficients * values)), self.coefficients, np.zeros(values.shape))

    def to_cvxpy(self, values: CvxpyExpression) -> tuple[CvxpyExpression, list[CvxpyExpression]]:
        import cvxpy as cp

        return cp.sum(cp.multiply(self.coefficients, values)), []

    def restrict_to_rows(self, subset: RowSubset) -> Self:
        return self


def _add_linear_cost(problem: Problem, coefficients: Floats) -> Problem:
    cost = LinearCost(name="shape multipliers", argument="weights", coefficients=coefficients)
    return replace(problem, terms=(*problem.terms, cost))


def _search_segment(problem: Problem, start: Floats, stop: Floats) -> Floats:
    """Return the weights with the least objective on the segment from `start` to `stop`."""
    first, second = problem.apply_forward(start), problem.apply_forward(stop)

    def compute_objective(fraction: float) -> float:
        return problem.compute_objective(
            {name: first[name] + fraction * (second[name] - first[name]) for name in first}
        )

    search = minimize_scalar(compute_objective, bounds=(0, 1), method="bounded", options={"xatol": 0.01})
    return stop if compute_objective(1) <= search.fun else (1 - search.x) * start + search.x * stop


def _compute_hessian(model: QuadraticModel, constraint: WeightConstraint) -> Floats:
    """Return the Hessian of the smooth terms in the coefficients of `constraint`. Absolute loss counts as squared."""
    problem, mixing, indices = model.problem, constraint.mixing, constraint.feature_indices
    row_curvatures, coupled_hessians = np.zeros(problem.row_count), []
    for term in problem.terms:
        if isinstance(term, AbsoluteLoss):
            row_curvatures += 2 * mixing[term.output_index] ** 2 * term.weights
        elif isinstance(term, SmoothTerm) and term.argument == "values":
            derivatives = term.compute_derivatives(model.arguments["values"])
            if derivatives.apply_hessian is None:
                row_curvatures += mixing**2 @ derivatives.hessian_diagonal
            elif term.is_fit:  # it couples the outputs of a row, but no two rows
                row_curvatures += mixing @ derivatives.apply_hessian(np.outer(mixing, np.ones(problem.row_count)))
            else:
                coupled_hessians.append(derivatives.apply_hessian)
    hessian = problem.compute_gram_matrices(row_curvatures[None])[0]
    for batch in split_into_slices(len(hessian), _HESSIAN_BATCH_SIZE) if coupled_hessians else ():
        products = [
            sum(mixing @ apply_hessian(np.outer(mixing, column)) for apply_hessian in coupled_hessians)
            for column in problem.apply_forward(np.eye(len(hessian))[batch])["values"]
        ]
        hessian[batch] += problem.apply_adjoint({"values": np.array(products)})
    hessian = hessian[np.ix_(indices, indices)]
    hessian = (hessian + hessian.T) / 2 + np.diag(mixing**2 @ model.separable_diagonals["weights"][:, indices])
    return hessian + np.diag(_RELATIVE_RIDGE * (hessian.diagonal() + problem.total_fit_weight))


class _DualBlock:
    """The multipliers of one constraint, and the quadratic model that updates them."""

    def __init__(self, constraint: WeightConstraint, model: QuadraticModel) -> None:
        self.constraint = constraint
        self.hessian = _compute_hessian(model, constraint)
        self.coefficients = constraint.extract_coefficients(model.variables)
        self.multipliers: Floats = np.zeros(len(self.coefficients))
        self.trial_multipliers: Floats = self.multipliers

    def solve_model(self, objective_scale: float) -> Floats:
        """Return feasible coefficients, and set `trial_multipliers`. Errors far below `objective_scale` are ignored."""
        linear_term = self.hessian @ self.coefficients - self.multipliers
        solution = solve_cone_qp(self.hessian / objective_scale, linear_term / objective_scale, self.constraint.cone)
        self.trial_multipliers = objective_scale * solution.dual_vector
        return self.constraint.cone.restore_feasibility(solution.coefficients)

    def update_model(self, weights: Floats) -> None:
        """Apply the BFGS update for `weights`, the minimizer at `trial_multipliers`, and center the model there."""
        coefficients = self.constraint.extract_coefficients(weights)
        step, gradient_change = coefficients - self.coefficients, self.trial_multipliers - self.multipliers
        product = self.hessian @ step
        curvature = step @ gradient_change
        if curvature > 0.01 * (step @ product) > 0:
            # The nonsmooth terms add curvature in most directions, so part of the change applies to all of them.
            factor = np.sqrt(max(curvature / (step @ product), 1))
            self.hessian *= factor
            product *= factor
            self.hessian += np.outer(gradient_change, gradient_change / curvature)
            self.hessian -= np.outer(product, product / (step @ product))
        self.coefficients, self.multipliers = coefficients, self.trial_multipliers


def _solve_by_interior_point(problem: Problem, blocks: Sequence[_DualBlock], weights: Floats) -> list[Floats]:
    """Like `_DualBlock.solve_model` for all `blocks`, on the whole problem. Overwrites `weights` with its solution."""
    import cvxpy as cp

    from pohlang.solvers.cvxpy_backend import build_formulation

    formulation, scale = build_formulation(problem), problem.row_count / problem.total_fit_weight
    inequalities = [block.constraint.to_cvxpy(formulation.variables) for block in blocks]
    program = cp.Problem(cp.Minimize(scale * formulation.cost), [*formulation.constraints, *inequalities])
    with suppress(cp.SolverError), warnings.catch_warnings(action="ignore"), get_progress_listener().on_native_call():
        program.solve(cp.CLARABEL)
    if program.status not in (cp.OPTIMAL, cp.OPTIMAL_INACCURATE):
        raise ConvergenceError(f"Clarabel stopped without an answer: {program.status}")
    weights[:] = formulation.variables.value
    for block, inequality in zip(blocks, inequalities, strict=True):
        multipliers = np.maximum(inequality.dual_value / scale, 1e-300)
        block.trial_multipliers = block.constraint.cone.compute_dual_vector(multipliers)
    return [
        block.constraint.cone.restore_feasibility(block.constraint.extract_coefficients(weights)) for block in blocks
    ]


def _choose_interior_point_iteration(problem: Problem, solver: str) -> int | None:
    """Return the outer iteration that calls the interior-point solver, or None.

    The ascent can stall on a polyhedral loss with few labels.
    """
    if solver not in ("auto", "blocks", "gradient"):
        return 0
    if solver != "auto" or problem.labels.size * problem.feature_count > MAX_INTERIOR_POINT_ENTRIES:
        return None
    is_polyhedral = all(isinstance(term, AbsoluteLoss) for term in problem.terms if term.is_fit)
    return _POLYHEDRAL_FALLBACK_ITERATION if is_polyhedral else _FALLBACK_ITERATION


def solve_constrained(
    problem: Problem,
    constraints: Sequence[WeightConstraint],
    solve_problem: SolveFunction,
    solver: str,
    tolerance: float,
) -> SolverResult:
    """`problem` has no row offsets. The result's weights satisfy `constraints` exactly."""

    def minimize_lagrangian(costs: Floats, gap: float, previous_result: SolverResult | None = None) -> SolverResult:
        """Solve only as accurately as the current `gap` requires. The lower bound is valid at any accuracy."""
        inner_tolerance = max(
            _INNER_TOLERANCE_RATIO * tolerance, min(_INNER_GAP_RATIO * gap, _MAX_INNER_TOLERANCE), 1e-12
        )
        return solve_problem(
            _add_linear_cost(problem, costs),
            inner_tolerance,
            previous_result=previous_result,
            return_warm_start=True,
            settings=_INNER_SETTINGS,
        )

    result = minimize_lagrangian(np.zeros(problem.shape), 1.0)
    model = QuadraticModel(approximate_hessians(problem, _INNER_SETTINGS), result.variables)
    blocks = [_DualBlock(constraint, model) for constraint in constraints]
    best, lower_bound, iteration_count, history = replace(result, objective=np.inf), 0.0, 0, []
    interior_point_iteration = _choose_interior_point_iteration(problem, solver)
    for outer_iteration in range(MAX_OUTER_ITERATIONS):
        iteration_count += result.iteration_count
        lower_bound = max(lower_bound, result.objective if result.lower_bound is None else result.lower_bound)
        weights, costs = result.variables.copy(), np.zeros(problem.shape)
        objective_scale = 1e3 * tolerance * max(lower_bound, problem.gap_denominator_floor)
        points = [block.solve_model(objective_scale) for block in blocks]
        if outer_iteration == interior_point_iteration:
            with suppress(LimitError, ConvergenceError):
                points = _solve_by_interior_point(problem, blocks, weights)
        for block, coefficients in zip(blocks, points, strict=True):
            mixing, indices = block.constraint.mixing, block.constraint.feature_indices
            outputs = np.flatnonzero(mixing)
            weights[np.ix_(outputs, indices)] = np.outer(mixing[outputs], coefficients)
            costs[:, indices] -= np.outer(mixing / (mixing @ mixing), block.trial_multipliers)
        if np.isfinite(best.objective):
            weights = _search_segment(problem, best.variables, weights)
        arguments = problem.apply_forward(weights)
        if (objective := problem.compute_objective(arguments)) < best.objective:
            best = replace(result, variables=weights, values=arguments["values"], objective=objective)
        gap = (best.objective - lower_bound) / max(best.objective, problem.gap_denominator_floor)
        history.append((iteration_count, gap))
        if gap <= tolerance or not np.isfinite(gap):
            break
        result = minimize_lagrangian(costs, gap, result)
        for block in blocks:
            block.update_model(result.variables)
    return replace(
        best,
        lower_bound=None if result.lower_bound is None else min(lower_bound, best.objective),
        converged=bool(gap <= tolerance),
        iteration_count=iteration_count,
        history=tuple(history),
        warm_start=None,
    )
