"""Approximating a squared rule's Hessian must preserve the optimum, and save passes over its blocks."""

import numpy as np
import pytest

from pohlang.ir.squared_order import PairwiseSquaredHingeLoss
from pohlang.solvers.settings import Heuristic
from tests.solvers.support import assert_matches_optimum, compile_problem, solve_with_settings

pytestmark = pytest.mark.filterwarnings("ignore::pohlang.PohWarning")

ALWAYS_ACTIVE = {
    "clique_hessian_min_rows": 0,
    "clique_hessian_min_memberships_per_row": 0,
    "clique_hessian_min_pairs_per_row": 0,
}
SQUARED_RULE = "team=(i,j) & a>(i,j) & b>(i,j) -> s>(i,j) margin 0.2 squared"
HARD_RULE = "\ngrade>(i,j) -> s>(i,j) margin 0.1 hard"
MODELS = {
    "alone": "fit s to label\n" + SQUARED_RULE,
    "heavy": f"fit s to label\n{SQUARED_RULE} weight 30",
    "sparse labels": "fit s to sparse\n" + SQUARED_RULE,
    "heavy with sparse labels": f"fit s to sparse\n{SQUARED_RULE} weight 10\nb>(i,j) -> s>(i,j) weight 0.1",
    "soft rule": f"fit s to label\n{SQUARED_RULE}\nb>(i,j) -> s>(i,j)",
    "hard rule": "fit s to label\n" + SQUARED_RULE + HARD_RULE,
    "absolute loss": "fit s to label loss absolute\n" + SQUARED_RULE,
    "linear": "fit s to sparse\npredict s = linear(a, b) penalty 0.1\n" + SQUARED_RULE,
    "three classes": 'fit s to band as class\na>(i,j) & b>(i,j) -> s["high"]>(i,j) squared',
}


def generate_table(row_count):
    rng = np.random.default_rng(2)
    a, b, noise = rng.normal(size=(3, row_count))
    label, (team, grade) = a + noise, rng.integers(3, size=(2, row_count))
    band = np.array(["low", "middle", "high"])[np.digitize(label, [-0.5, 0.5])]
    sparse = np.where(np.arange(row_count) % 5, np.nan, label)
    return {"a": a, "b": b, "team": team, "grade": grade, "label": label, "sparse": sparse, "band": band}


@pytest.mark.parametrize("name", MODELS)
def test_optimum_is_preserved(name):
    problem = compile_problem(MODELS[name], generate_table(80))
    result = solve_with_settings(problem, order_projection_min_rows=0, **ALWAYS_ACTIVE)
    assert result.activations[Heuristic.CLIQUE_HESSIAN]
    assert bool(result.activations[Heuristic.ORDER_PROJECTION]) == (name == "hard rule")
    assert_matches_optimum(result, solve_with_settings(problem, "cvxpy").objective, 1e-8)


def test_stalled_solve_restarts_with_the_exact_hessian():
    problem = compile_problem(MODELS["soft rule"], generate_table(80))
    result = solve_with_settings(problem, gradient_update_interval=1_000, stall_iteration=-1_000, **ALWAYS_ACTIVE)
    assert result.activations[Heuristic.CLIQUE_HESSIAN] == 1
    assert result.activations[Heuristic.OVER_RELAXATION] == 2  # it activates once in each run
    assert_matches_optimum(result, solve_with_settings(problem, "cvxpy").objective, 1e-8)


def test_small_groups_keep_the_exact_hessian():
    assert not solve_with_settings(compile_problem(MODELS["alone"], generate_table(80))).activations[
        Heuristic.CLIQUE_HESSIAN
    ]


@pytest.mark.parametrize(("weight", "is_approximated"), [(1, True), (10, False)])
def test_rule_with_few_pairs_is_approximated_only_if_it_is_light(weight, is_approximated):
    table = generate_table(1_200) | {"team": np.arange(1_200) // 20}
    problem = compile_problem(f"fit s to label\n{SQUARED_RULE} weight {weight}\nb>(i,j) -> s>(i,j)", table)
    result = solve_with_settings(problem)
    assert result.converged
    assert bool(result.activations[Heuristic.CLIQUE_HESSIAN]) == is_approximated


def test_rule_is_evaluated_less_often_than_once_per_iteration(monkeypatch):
    problem, evaluated_terms = compile_problem(MODELS["soft rule"], generate_table(4_000)), []
    compute_derivatives = PairwiseSquaredHingeLoss.compute_derivatives

    def record_evaluation(term, values):
        evaluated_terms.append(term)
        return compute_derivatives(term, values)

    monkeypatch.setattr(PairwiseSquaredHingeLoss, "compute_derivatives", record_evaluation)
    result = solve_with_settings(problem)
    assert result.converged
    assert len(evaluated_terms) < result.iteration_count
