"""Linearizing the low-weight blocks must preserve the optimum."""

import numpy as np
import pytest

from pohlang.solvers.settings import Heuristic
from tests.solvers.support import assert_matches_optimum, compile_problem, solve_with_settings

pytestmark = pytest.mark.filterwarnings("ignore::pohlang.PohWarning")

TWO_COLUMNS, MARGIN = "a>(i,j) & b>(i,j) -> s>(i,j)", "a>(i,j) -> s>(i,j) margin 0.3"
MODELS = {
    "two columns": "fit s to label\n" + TWO_COLUMNS,
    "margin": "fit s to label\n" + MARGIN,
    "tied labels": "fit s to rounded\n" + MARGIN + " weight 2",
    "two rules and a bound": f"fit s to label\nbound s at least 0\n{TWO_COLUMNS} weight 0.1\n{MARGIN}",
    "linear": "fit s to sparse\npredict s = linear(a, b, x) penalty 0.1\n" + TWO_COLUMNS,
    "sparse labels": "fit s to sparse\n" + MARGIN,
}


def generate_table(row_count):
    x, _, a, b, noise = np.random.default_rng(5).normal(size=(5, row_count))
    label = x + a + noise
    sparse = np.where(np.arange(row_count) % 20, np.nan, label)
    return {"x": x, "a": a, "b": b, "label": label, "rounded": label.round(), "sparse": sparse}


@pytest.mark.parametrize("name", MODELS)
def test_linearization_preserves_the_optimum(name):
    problem = compile_problem(MODELS[name], generate_table(100))
    result = solve_with_settings(
        problem, linearization_min_memberships=0, linearization_max_pair_weight=1e3, linearization_max_total_weight=0.4
    )
    assert result.activations[Heuristic.LINEARIZATION] == MODELS[name].count("->")
    assert_matches_optimum(result, solve_with_settings(problem, "cvxpy").objective)
    assert len(result.duals) == len(problem.proximal_terms)


@pytest.mark.parametrize(("name", "expected_run_count"), [("two columns", 1), ("margin", 1), ("sparse labels", 2)])
def test_admm_restarts_without_linearization_only_if_it_stalls(name, expected_run_count):
    problem = compile_problem(MODELS[name], generate_table(3_000 if MARGIN in MODELS[name] else 5_000))
    max_pair_weight = 1.0 if name == "sparse labels" else 1e-3  # the default excludes rows that only the anchor holds
    result = solve_with_settings(
        problem, linearization_min_memberships=0, linearization_max_pair_weight=max_pair_weight
    )
    assert result.activations[Heuristic.LINEARIZATION] == 1
    assert result.activations[Heuristic.OVER_RELAXATION] == expected_run_count  # it activates once in each run
    iterations = [iteration for iteration, _ in result.history]
    assert iterations == sorted(set(iterations))
    exact = solve_with_settings(problem, tolerance=1e-7, disabled=[Heuristic.LINEARIZATION])
    assert_matches_optimum(result, exact.objective, 0)


def test_line_search_converges_where_full_steps_oscillate():
    problem = compile_problem(MODELS["two columns"] + " weight 2", generate_table(5_000))
    damped = solve_with_settings(problem, linearization_max_total_weight=0.5)
    undamped = solve_with_settings(problem, linearization_max_total_weight=0.5, minorant_damping=1e12)
    assert damped.activations[Heuristic.LINEARIZATION] == damped.activations[Heuristic.OVER_RELAXATION] == 1
    assert undamped.activations[Heuristic.OVER_RELAXATION] == 2  # it restarted without linearization
    assert_matches_optimum(damped, undamped.objective, 0)


def test_rows_tied_at_a_bound_do_not_stall_linearization():
    result = solve_with_settings(
        compile_problem(MODELS["two columns"] + "\nbound s at least -1", generate_table(8_000))
    )
    assert result.activations[Heuristic.LINEARIZATION] == 1
    assert result.converged
    assert result.iteration_count < 30


def test_heavy_pairs_are_not_linearized():
    problem = compile_problem(MODELS["margin"], generate_table(40))
    assert not solve_with_settings(problem, linearization_min_memberships=0).activations[Heuristic.LINEARIZATION]


def test_identical_rows_get_the_same_value():
    table = {name: np.tile(column, 2) for name, column in generate_table(3_000).items()}
    result = solve_with_settings(compile_problem(MODELS["two columns"], table), linearization_min_memberships=0)
    assert result.activations[Heuristic.LINEARIZATION] == 1
    assert result.values[0, :3_000] == pytest.approx(result.values[0, 3_000:], abs=1e-12)


def test_rows_of_low_curvature_are_not_linearized():
    problem = compile_problem(MODELS["sparse labels"], generate_table(3_000))
    result = solve_with_settings(problem, tolerance=1e-3, linearization_min_memberships=0)
    assert not result.activations[Heuristic.LINEARIZATION]
