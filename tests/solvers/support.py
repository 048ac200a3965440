"""Compile a model to its problem, and solve that under given settings."""

import cvxpy as cp
import pytest

import pohlang
from pohlang.compile.lower_target import compile_target
from pohlang.solvers.dispatch import solve_problem
from pohlang.solvers.settings import SolverSettings


def compile_problem(model_text, table):
    context = pohlang.parse(model_text).compile(table).context
    return compile_target(context.model.targets["s"], context).problem


def solve_with_settings(problem, solver="blocks", tolerance=1e-6, previous_result=None, disabled=(), **overrides):
    settings = SolverSettings(disabled=frozenset(disabled), **overrides)
    return solve_problem(problem, solver, tolerance, lambda _: None, previous_result, None, True, settings=settings)


def assert_matches_optimum(result, optimum, bound_tolerance=1e-12):
    assert result.converged
    assert result.lower_bound <= optimum + bound_tolerance
    assert abs(result.objective - optimum) <= 1e-6 * optimum


def assert_is_subgradient(term, duals, values):
    """Assert that `values` maximize `duals @ x` over the x near them that satisfy the hard `term`."""
    x = cp.Variable(values.shape)
    constraints = [*term.to_cvxpy(x)[1], cp.abs(x - values) <= 1]
    maximum = cp.Problem(cp.Maximize(duals @ (x - values)[0]), constraints).solve(cp.CLARABEL)
    assert maximum == pytest.approx(0, abs=1e-5 * max(1, abs(duals).sum()))
