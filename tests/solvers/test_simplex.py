"""The simplex constraint, against a cvxpy formulation that lists every pair."""

from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest

from pohlang.ir.losses import SquaredLoss
from pohlang.ir.order import OrderConstraint, PairwiseHingeLoss
from pohlang.ir.problem import Problem
from pohlang.ir.separable import BoxConstraint
from pohlang.ir.simplex import SimplexConstraint
from pohlang.relations import Blocks
from pohlang.solvers.dispatch import solve_problem
from pohlang.solvers.feasibility.infeasibility import InfeasibleProblem

ROW_COUNT, CLASS_COUNT, LEVEL_COUNT = 60, 3, 5


def build_case(seed, hard_margins, soft_outputs=(), is_linear=False, upper_bound=None):
    """Return a problem, its reference optimum (None if infeasible), and (output, pairs, margin) for each hard rule."""
    rng = np.random.default_rng(seed)
    one_hot = np.eye(CLASS_COUNT)[rng.integers(CLASS_COUNT, size=ROW_COUNT)].T
    centers = one_hot.mean(axis=1, keepdims=True)
    weights = np.tile(np.where(rng.random(ROW_COUNT) < 0.7, 1, 1e-2) / ROW_COUNT, (CLASS_COUNT, 1))
    fit = SquaredLoss(name="fit", weights=weights, labels=one_hot - centers, is_fit=True)
    terms, hard_rules, features = [fit, SimplexConstraint(name="simplex", lower_bounds=-centers)], [], None
    variable = cp.Variable(one_hot.shape)
    cost = cp.sum(cp.multiply(weights, cp.square(variable - fit.labels)))
    constraints = [variable + centers >= 0, cp.sum(variable, axis=0) == 0]
    for output, margin in [*hard_margins.items(), *((output, None) for output in soft_outputs)]:
        levels = rng.permutation(np.arange(ROW_COUNT) % LEVEL_COUNT).astype(np.int32)
        order, pairs = np.argsort(levels).astype(np.int32), np.nonzero(levels[:, None] == levels + 1)
        shifts = margin * levels[order].astype(float) if margin else None
        blocks = Blocks(np.array([0, ROW_COUNT]), order, levels[order], np.ones(1), shifts)
        if margin is None:
            upper, lower = np.nonzero(levels[:, None] > levels)
            terms.append(PairwiseHingeLoss(name=f"soft{output}", blocks=blocks, weight=1e-3, output_index=output))
            cost += 1e-3 * cp.sum(cp.pos(variable[output, lower] - variable[output, upper]))
        else:
            terms.append(OrderConstraint(name=f"hard{output}", blocks=blocks, output_index=output))
            constraints.append(variable[output, pairs[0]] >= variable[output, pairs[1]] + margin)
            hard_rules.append((output, pairs, margin))
    for output in range(CLASS_COUNT if upper_bound else 0):
        high = np.full(ROW_COUNT, upper_bound - centers[output, 0])
        terms.append(
            BoxConstraint(
                name=f"box{output}", lower_bounds=np.full(ROW_COUNT, -np.inf), upper_bounds=high, output_index=output
            )
        )
        constraints.append(variable[output] <= high)
    if is_linear:
        features = np.column_stack((rng.normal(size=(ROW_COUNT, 2)), np.ones(ROW_COUNT)))
        offset_penalty = SquaredLoss(name="offsets", argument="free", weights=0 * weights + 0.01, labels=0 * weights)
        terms += [replace(fit, argument="trend"), offset_penalty]
        prediction = cp.Variable((CLASS_COUNT, 3)) @ features.T
        cost += cp.sum(cp.multiply(weights, cp.square(prediction - fit.labels)))
        cost += 0.01 * cp.sum_squares(variable - prediction)
    optimum = cp.Problem(cp.Minimize(cost), constraints).solve(cp.CLARABEL, canon_backend="SCIPY")
    problem = Problem(tuple(terms), fit.labels, weights[0].sum(), 1e-3, features)
    return problem, optimum if np.isfinite(optimum) else None, hard_rules


@pytest.mark.parametrize("solver", ["blocks", "cvxpy"])
@pytest.mark.parametrize("is_linear", [False, True])
@pytest.mark.parametrize(
    ("hard_margins", "soft_outputs"),
    [({}, (0, 1)), ({0: 0}, ()), ({0: 0.25}, (1,)), ({0: 0.1, 2: 0.05}, ()), ({0: 0, 1: 0, 2: 0}, ())],
)
def test_solution_is_optimal_and_feasible(hard_margins, soft_outputs, is_linear, solver):
    problem, optimum, hard_rules = build_case(len(hard_margins), hard_margins, soft_outputs, is_linear)
    result = solve_problem(problem, solver, 1e-6, lambda _: None)
    assert result.converged and result.lower_bound <= optimum + 1e-7
    assert result.objective == pytest.approx(optimum, rel=2e-6)
    assert (result.values >= problem.terms[1].lower_bounds).all()
    assert abs(result.values.sum(axis=0)).max() <= 2e-12
    for output, (upper, lower), margin in hard_rules:
        assert (result.values[output, upper] - result.values[output, lower]).min() >= margin * (1 - 1e-14)


@pytest.mark.parametrize("hard_margins", [{}, {1: 0.05}])
def test_box_constraints_hold_together_with_the_simplex(hard_margins):
    problem, optimum, _ = build_case(0, hard_margins, upper_bound=0.45)
    result = solve_problem(problem, "blocks", 1e-6, lambda _: None)
    assert result.converged and result.objective == pytest.approx(optimum, rel=2e-6)
    assert all(
        (result.values[box.output_index] <= box.upper_bounds).all()
        for box in problem.terms
        if isinstance(box, BoxConstraint)
    )
    assert abs(result.values.sum(axis=0)).max() <= 2e-12
    with pytest.raises(InfeasibleProblem):
        solve_problem(build_case(0, hard_margins, upper_bound=0.3)[0], "blocks", 1e-6, lambda _: None)


def test_gradient_solver_projects_onto_the_simplex():
    problem, optimum, _ = build_case(0, {}, (0, 1))
    result = solve_problem(problem, "gradient", 1e-6, lambda _: None)
    assert result.converged and result.objective == pytest.approx(optimum, rel=1e-4)
    assert abs(result.values.sum(axis=0)).max() <= 2e-12


@pytest.mark.parametrize("solver", ["blocks", "cvxpy"])
@pytest.mark.parametrize("hard_margins", [{1: 0.3}, {0: 0.2, 1: 0.2}, {0: 0.01, 1: 0.01, 2: 0.01}])
def test_infeasible_margins_name_their_rules(hard_margins, solver):
    problem, optimum, _ = build_case(0, hard_margins)
    assert optimum is None
    with pytest.raises(InfeasibleProblem) as caught:
        solve_problem(problem, solver, 1e-6, lambda _: None)
    assert caught.value.certificate.simplex_rules == tuple(f"hard{output}" for output in hard_margins)


@pytest.mark.parametrize("solver", ["blocks", "cvxpy"])
def test_unknown_hard_term_raises(solver):
    class UnknownConstraint(SquaredLoss):
        is_hard = True

    problem, _, _ = build_case(0, {})
    unknown = UnknownConstraint(name="unknown", weights=problem.terms[0].weights, labels=problem.labels)
    with pytest.raises(TypeError, match="'unknown'"):
        solve_problem(replace(problem, terms=(*problem.terms, unknown)), solver, 1e-6, lambda _: None)
