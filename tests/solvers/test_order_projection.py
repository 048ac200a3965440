"""Projection in the x-update and bound propagation must preserve the optimum, and keep the iteration count flat."""

import cvxpy as cp
import numpy as np
import pytest

import pohlang
from pohlang.ir.order import OrderConstraint
from pohlang.ir.separable import BoxConstraint
from pohlang.solvers.newton import QuadraticModel
from pohlang.solvers.order_projection import OrderProjector
from pohlang.solvers.settings import Heuristic
from tests.solvers.support import assert_is_subgradient, assert_matches_optimum, compile_problem, solve_with_settings

pytestmark = pytest.mark.filterwarnings("ignore::pohlang.PohWarning")

GRADE_MARGIN = "team=(i,j) & grade>(i,j) -> s>(i,j) margin 0.1 hard\n"
SOFT_RULE = "a>(i,j) -> s>(i,j)\n"
FLOOR = "bound s at least floor\n"
CEILING = "bound s at most ceiling\n"
SMOOTHING = "edges near = nearest 5 by a, b\nsmooth s over near"
YEARS_MARGIN = "grade=(i,j) & years>(i,j) -> s>(i,j) margin 0.001 hard\n"
ORDERS = {
    "margin": GRADE_MARGIN,
    "slope": "grade=(i,j) & years>(i,j) -> s>(i,j) slope 0.02 hard\n",
    "equal levels": "team=(i,j) & grade>=(i,j) -> s>=(i,j) hard\n",
}
MODELS = {
    "floor": "fit s to label\n" + GRADE_MARGIN + FLOOR + SOFT_RULE,
    "bounds without an order": "fit s to sparse\n" + FLOOR + CEILING + SOFT_RULE,
    "ceiling and equal levels": "fit s to label\n" + ORDERS["equal levels"] + CEILING + SOFT_RULE,
    "sparse labels": "fit s to sparse\n" + GRADE_MARGIN + "bound s at least -1\na>(i,j) -> s>(i,j) margin 0.05",
    "smoothing": "fit s to sparse\n" + GRADE_MARGIN + FLOOR + SMOOTHING,
    "normalized smoothing": "fit s to label\n" + GRADE_MARGIN + FLOOR + SMOOTHING + " normalized",
    "two orders and a floor": "fit s to label\n" + GRADE_MARGIN + YEARS_MARGIN + FLOOR + "bound s at least -1",
    "two orders and a ceiling": "fit s to label\n" + GRADE_MARGIN + YEARS_MARGIN + CEILING + SOFT_RULE,
}


def generate_table(row_count, seed=3):
    rng = np.random.default_rng(seed)
    a, b, noise = rng.normal(size=(3, row_count))
    team, grade, years = (rng.integers(count, size=row_count) for count in (3, 5, 10))
    label = 0.3 * (a + grade) + noise
    sparse = np.where(np.arange(row_count) % 20, np.nan, label)
    columns = {"a": a, "b": b, "team": team, "grade": grade, "years": years}
    return columns | {"label": label, "sparse": sparse, "floor": label - 0.5, "ceiling": label + 0.5}


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("name", ORDERS)
def test_projection_matches_cvxpy(name, seed):
    rng, table = np.random.default_rng(seed), generate_table(40, seed)
    table["floor"] = rng.choice([-2.0, -1.0, 0.0], 40)
    table["ceiling"] = rng.choice([1.0, 2.0], 40)
    problem = compile_problem("fit s to label\n" + ORDERS[name] + FLOOR + CEILING + "bound s at least -1.5", table)
    orders, boxes = ([t for t in problem.terms if isinstance(t, kind)] for kind in (OrderConstraint, BoxConstraint))
    projector, targets, weights = OrderProjector(orders, boxes, 40), 2 * rng.normal(size=40), rng.lognormal(size=40)
    projection, x = projector.project_values(targets, weights), cp.Variable((1, 40))
    constraints = [constraint for term in projector.terms for constraint in term.to_cvxpy(x)[1]]
    cp.Problem(cp.Minimize(weights @ cp.square(x[0] - targets)), constraints).solve(cp.CLARABEL)
    np.testing.assert_allclose(projection.values, x.value[0], atol=1e-3)
    duals = projector.compute_term_duals(projection)
    np.testing.assert_allclose(sum(duals), weights * (targets - projection.values), atol=1e-12)
    for term, term_duals in zip(projector.terms, duals, strict=True):
        assert_is_subgradient(term, term_duals, projection.values[None])


@pytest.mark.parametrize("name", MODELS)
def test_optimum_and_duals_are_preserved(name):
    problem = compile_problem(MODELS[name], generate_table(80))
    result = solve_with_settings(problem, order_projection_min_rows=0, bound_propagation_min_rows=0)
    assert result.activations[Heuristic.ORDER_PROJECTION]
    assert result.activations[Heuristic.BOUND_PROPAGATION] == name.startswith("two orders")
    assert_matches_optimum(result, solve_with_settings(problem, "cvxpy").objective, 1e-9)
    gradient = QuadraticModel(problem, result.variables).gradient[0]
    np.testing.assert_allclose(sum(result.duals), -gradient, atol=1e-3 * abs(gradient).max())
    for term, duals in zip(problem.proximal_terms, result.duals, strict=True):
        if term.is_hard:
            assert_is_subgradient(term, duals, result.values)


@pytest.mark.parametrize("name", ["floor", "sparse labels", "smoothing", "two orders and a floor"])
def test_iteration_count_is_small_at_many_rows(name):
    result = solve_with_settings(compile_problem(MODELS[name], generate_table(8_000)), max_iterations=150)
    assert result.converged


def test_extreme_label_disables_projection():
    table = generate_table(1_200)
    table["label"][0] = 1e5
    problem = compile_problem("fit s to label\ngrade>(i,j) -> s>(i,j) margin 0.1 hard\n" + SOFT_RULE, table)
    assert not solve_with_settings(problem).activations[Heuristic.ORDER_PROJECTION]


def test_extreme_label_does_not_change_the_levels_below_it():
    """The hard rule only pushes higher grades up, and the soft rule's pull does not depend on the distance."""
    table = generate_table(1_200)
    row = int(np.argmax(table["grade"] == np.unique(table["grade"])[-2]))
    is_below, values = table["grade"] < table["grade"][row], []
    for label in (1e4, 1e6):
        table["label"][row] = label
        rules = "grade>(i,j) -> s>(i,j) margin 0.1 hard\nteam=(i,j) & years>(i,j) -> s>(i,j)"
        model = pohlang.parse(f"fit s to label\n{rules}")
        values.append(model.compile(table).solve().values["s"][is_below])
    np.testing.assert_allclose(values[1], values[0], atol=1e-3)
