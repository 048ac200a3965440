"""Under absolute loss, the lower bound must stay valid at every iterate, and close the gap soon after the values."""

import numpy as np
import pytest

from tests.solvers.support import compile_problem, solve_with_settings

pytestmark = pytest.mark.filterwarnings("ignore::pohlang.PohWarning")

SMOOTHING = "edges near = nearest 6 by a, b\nsmooth s over near\n"
MODELS = {
    "sparse labels": f"fit s to sparse loss absolute\n{SMOOTHING}near(i,j) & a>(i,j) -> s>(i,j)",
    "margin and floor": f"fit s to label loss absolute\n{SMOOTHING}a>(i,j) -> s>(i,j) margin 0.3\nbound s at least -1",
    "two fits": f"fit s to sparse loss absolute\nfit s to b loss absolute weight 0.1\n{SMOOTHING}",
    "squared rule": "fit s to label loss absolute\na>(i,j) -> s>(i,j) squared weight 5",
}


def generate_table(row_count, seed):
    a, b, noise = np.random.default_rng(seed).normal(size=(3, row_count))
    label = a + np.sin(b) + noise
    return {"a": a, "b": b, "label": label, "sparse": np.where(np.arange(row_count) % 10, np.nan, label)}


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("name", MODELS)
def test_early_bounds_are_below_the_optimum(name, seed):
    problem = compile_problem(MODELS[name], generate_table(70, seed))
    optimum = solve_with_settings(problem, "cvxpy", 1e-9).objective
    bounds = [solve_with_settings(problem, max_iterations=count).lower_bound for count in (10, 20, 30, 50, 80, 300)]
    assert 0.999 * optimum < max(bounds) <= optimum + 1e-9


def test_gap_closes_soon_after_the_objective_has_converged():
    problem = compile_problem(MODELS["sparse labels"], generate_table(5_000, 0))
    result = solve_with_settings(problem, tolerance=1e-4)
    halfway = solve_with_settings(problem, tolerance=1e-4, max_iterations=result.iteration_count // 2)
    assert result.converged
    assert halfway.objective > (1 + 1e-4) * result.objective
