"""Solving two classes for one output must give the optimum of both, and valid duals for every term."""

from dataclasses import replace

import numpy as np
import pytest

from pohlang.ir.losses import SquaredLoss
from pohlang.solvers.newton import QuadraticModel
from pohlang.solvers.settings import Heuristic
from tests.solvers.support import assert_is_subgradient, assert_matches_optimum, compile_problem, solve_with_settings

pytestmark = pytest.mark.filterwarnings("ignore::pohlang.PohWarning")

FIT = "fit s to outcome as class\n"
EDGES = "edges near = nearest 4 by a, b\n"
SOFT_RULE = 'a>(i,j) -> s["yes"]>(i,j)'
MODELS = {
    "smoothing": FIT + EDGES + "smooth s over near normalized",
    "views": FIT + EDGES + "edges teams = same team\nsmooth s over near, teams weight 0.05",
    "soft rule": FIT + EDGES + "smooth s over near\n" + SOFT_RULE,
    "margin": FIT + SOFT_RULE + ' margin 0.2 weight 3\nb>(i,j) -> s["no"]>(i,j) squared',
    "hard rule": FIT + 'team=(i,j) & a>=(i,j) & b>=(i,j) -> s["no"]>=(i,j) hard\n' + SOFT_RULE,
    "logistic": FIT + "predict s = linear(a, b) + free\n" + SOFT_RULE + " margin 0.1",
}


def generate_table(row_count=60):
    rng = np.random.default_rng(0)
    a, b, noise = rng.normal(size=(3, row_count))
    outcomes = [("yes" if score > 0.4 else "no") if row % 3 else None for row, score in enumerate(a + noise)]
    return {"a": a, "b": b, "team": rng.integers(4, size=row_count), "outcome": outcomes}


@pytest.mark.parametrize("name", MODELS)
def test_optimum_and_duals_match_the_full_problem(name):
    problem = compile_problem(MODELS[name], generate_table())
    result = solve_with_settings(problem)
    assert result.activations[Heuristic.MIRROR_REDUCTION] == 1
    assert_matches_optimum(result, solve_with_settings(problem, "cvxpy").objective, 1e-8)
    assert problem.compute_objective(problem.apply_forward(result.variables)) == pytest.approx(result.objective)
    gradient = QuadraticModel(problem, result.variables).gradient
    dual_sum = problem.apply_adjoint(problem.sum_by_argument(result.duals))
    np.testing.assert_allclose(dual_sum, -gradient, atol=1e-3 / problem.row_count)
    for term, duals in zip(problem.proximal_terms, result.duals, strict=True):
        if term.is_hard:
            assert_is_subgradient(replace(term, output_index=0), duals, result.values[term.output_index][None])


def test_asymmetric_problem_is_solved_for_both_outputs():
    problem = compile_problem(FIT + SOFT_RULE, generate_table())
    prior = SquaredLoss(name="prior", weights=np.full((2, 60), 0.01), labels=np.full((2, 60), 0.3))
    problem = replace(problem, terms=(*problem.terms, prior))
    result = solve_with_settings(problem)
    assert not result.activations[Heuristic.MIRROR_REDUCTION]
    assert_matches_optimum(result, solve_with_settings(problem, "cvxpy").objective, 1e-8)


def test_rules_on_two_tags_are_not_mirror_images():
    model = 'fit s to outcome as tags\na>(i,j) -> s["yes"]>(i,j)\nb>(i,j) -> s["no"]>(i,j)'
    assert not solve_with_settings(compile_problem(model, generate_table())).activations[Heuristic.MIRROR_REDUCTION]
