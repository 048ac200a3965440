"""Partial polishing leaves the widest groups unequal if making them equal would exceed the gap."""

import numpy as np
import pytest

from pohlang.ir.losses import SquaredLoss
from pohlang.ir.problem import Problem
from pohlang.solvers.certificate.polishing import ActiveSet
from pohlang.solvers.newton import QuadraticModel
from pohlang.solvers.settings import Heuristic
from tests.solvers.support import assert_matches_optimum, compile_problem, solve_with_settings

pytestmark = pytest.mark.filterwarnings("ignore::pohlang.PohWarning")


def generate_table(row_count=30_000):
    truth, a, b, noise = np.random.default_rng(8).normal(size=(4, row_count))
    return {"a": truth + a, "b": truth + b, "label": truth + noise / 2, "kind": np.arange(row_count) % 3}


def test_widest_groups_are_dropped_until_the_cost_fits():
    values = np.array([[0.1, 0.2, 1.0, 1.002, 2.0, 2.02, 3.0, 3.2]])
    problem = Problem((SquaredLoss(name="fit", weights=np.ones((1, 8)), labels=values),), values, 8.0, 1.0)
    active_set = ActiveSet(QuadraticModel(problem, values), np.repeat(np.arange(4), 2), np.zeros(8))
    assert active_set.drop_widest_groups(0.03) is None
    for max_cost, expected in [(0.01, [2.01, 2.01]), (1e-4, [2.0, 2.02])]:
        polished = active_set.drop_widest_groups(max_cost).polish_values(())
        assert polished[0] == pytest.approx([0, 0, 1.001, 1.001, *expected, 3.0, 3.2])


def test_partial_polishing_saves_iterations_without_losing_accuracy():
    problem = compile_problem("fit s to label\na>(i,j) -> s>(i,j)\nb>(i,j) -> s>(i,j) margin 0.2", generate_table())
    disabled = [Heuristic.LINEARIZATION]  # it leaves too few blocks for long chains of equalities
    result, exact = solve_with_settings(problem, disabled=disabled), solve_with_settings(problem, tolerance=1e-10)
    fully_polished = solve_with_settings(problem, disabled=[*disabled, Heuristic.PARTIAL_POLISHING])
    assert result.iteration_count < fully_polished.iteration_count
    assert_matches_optimum(result, exact.objective, 0)
    assert result.values == pytest.approx(exact.values, abs=5e-3)


def test_partial_polishing_keeps_the_optimums_ties_exact():
    problem = compile_problem("fit s to label\nkind=(i,j) & a>(i,j) -> s<(i,j) weight 100", generate_table())
    fully_polished = solve_with_settings(problem, disabled=[Heuristic.PARTIAL_POLISHING])
    assert len(np.unique(solve_with_settings(problem).values)) == len(np.unique(fully_polished.values)) < 300
