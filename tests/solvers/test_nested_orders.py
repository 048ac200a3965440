"""A hard order merged with one inside its levels must keep the feasible set, and give each rule its own duals."""

import cvxpy as cp
import numpy as np
import pytest

from pohlang.ir.order import OrderConstraint
from pohlang.ir.separable import BoxConstraint
from pohlang.solvers.nested_orders import merge_nested_orders
from pohlang.solvers.order_projection import OrderProjector
from pohlang.solvers.settings import Heuristic
from tests.solvers.support import assert_is_subgradient, assert_matches_optimum, compile_problem, solve_with_settings

pytestmark = pytest.mark.filterwarnings("ignore::pohlang.PohWarning")

GRADES = "team=(i,j) & grade>(i,j) -> s>(i,j) margin 0.1 hard\n"
SAME_GRADE = "team=(i,j) & grade=(i,j) & "
YEARS = SAME_GRADE + "years>(i,j) -> s>(i,j) slope 0.02 hard\n"
NESTED_RULES = {
    "slope": GRADES + YEARS,
    "inner rule first": YEARS + GRADES,
    "no margins": "team=(i,j) & grade>(i,j) -> s>=(i,j) hard\n" + SAME_GRADE + "years>(i,j) -> s>=(i,j) hard\n",
    "equal levels": GRADES + SAME_GRADE + "years>=(i,j) -> s>=(i,j) hard\n",
    "descending": "team=(i,j) & grade>(i,j) -> s<(i,j) slope 0.1 hard\n" + YEARS,
    "three rules": GRADES + YEARS + SAME_GRADE + "years=(i,j) & skill>(i,j) -> s>(i,j) margin 0.01 hard\n",
}
UNNESTED_RULES = {
    "other groups": GRADES + "grade=(i,j) & years>(i,j) -> s>=(i,j) hard\n",
    "part of a level": GRADES + SAME_GRADE + "partial>(i,j) -> s>=(i,j) hard\n",
    "across levels": GRADES + "team=(i,j) & years>(i,j) -> s>=(i,j) hard\n",
}


def generate_table(row_count, seed):
    """Team 3 has a single grade, so only the inner rules contain its rows."""
    rng = np.random.default_rng(seed)
    team, grade, years = (rng.integers(count, size=row_count) for count in (4, 4, 4))
    label, skill = rng.normal(size=(2, row_count))
    columns = {"team": team, "grade": grade * (team < 3), "years": years, "skill": skill, "label": label}
    sparse = np.where(np.arange(row_count) % 3, np.nan, label)
    return columns | {"partial": np.where(skill > 0.5, np.nan, years), "sparse": sparse, "floor": label - 1.5}


def get_terms(problem, term_type):
    return [term for term in problem.terms if isinstance(term, term_type)]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", NESTED_RULES)
def test_projection_onto_merged_orders_matches_cvxpy(name, seed):
    rng, row_count = np.random.default_rng(seed), 60
    model = "fit s to label\nbound s at least floor\n" + NESTED_RULES[name]
    problem = compile_problem(model, generate_table(row_count, seed))
    merged = merge_nested_orders(get_terms(problem, OrderConstraint), row_count)
    assert len(merged) == 1
    projector, x = OrderProjector(merged, get_terms(problem, BoxConstraint), row_count), cp.Variable((1, row_count))
    targets, weights = 2 * rng.normal(size=row_count), rng.lognormal(size=row_count)
    projection = projector.project_values(targets, weights)
    constraints = [constraint for term in problem.proximal_terms for constraint in term.to_cvxpy(x)[1]]
    cp.Problem(cp.Minimize(weights @ cp.square(x[0] - targets)), constraints).solve(cp.CLARABEL)
    np.testing.assert_allclose(projection.values, x.value[0], atol=1e-3)
    duals = projector.compute_term_duals(projection)
    np.testing.assert_allclose(sum(duals), weights * (targets - projection.values), atol=1e-12)
    assert set(projector.terms) == set(problem.proximal_terms)
    for term, term_duals in zip(projector.terms, duals, strict=True):
        assert_is_subgradient(term, term_duals, projection.values[None])


@pytest.mark.parametrize("name", UNNESTED_RULES)
def test_unnested_orders_are_not_merged(name):
    orders = get_terms(
        compile_problem("fit s to label\n" + UNNESTED_RULES[name], generate_table(200, 0)), OrderConstraint
    )
    assert set(merge_nested_orders(orders, 200)) == set(orders)


@pytest.mark.parametrize("extra_statement", ["skill>(i,j) -> s>(i,j)", "bound mean(s where years = 0) at least 0.2"])
def test_optimum_is_preserved(extra_statement):
    problem = compile_problem("fit s to sparse\n" + NESTED_RULES["slope"] + extra_statement, generate_table(90, 0))
    result = solve_with_settings(problem, order_projection_min_rows=0)
    assert result.activations[Heuristic.ORDER_PROJECTION] + result.activations[Heuristic.DUAL_NEWTON] == 1
    assert_matches_optimum(result, solve_with_settings(problem, "cvxpy").objective, 1e-9)


def test_nested_orders_alone_need_few_iterations():
    problem = compile_problem("fit s to sparse\n" + NESTED_RULES["slope"], generate_table(8_000, 0))
    assert solve_with_settings(problem, max_iterations=5).converged
