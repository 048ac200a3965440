"""Random models with linear bounds, links and row weights, against the dense reference.

POH_SEEDS=START:STOP runs other seeds, and POH_ROWS=60 larger tables. A failure prints its model.
"""

import os

import pytest

import pohlang
from pohlang.errors import InfeasibleError
from pohlang.results.driver import solve_model
from pohlang.solvers.settings import SolverSettings
from tests.reference.linear_bounds import build_reference_problems, generate_linked_model, solve_reference

SEEDS = range(*map(int, os.environ.get("POH_SEEDS", "0:24").split(":")))
MAX_ROW_COUNT = int(os.environ.get("POH_ROWS", 14))

pytestmark = [
    pytest.mark.filterwarnings("ignore::pohlang.errors.PohWarning"),
    pytest.mark.filterwarnings("ignore:Solution may be inaccurate"),
]


@pytest.mark.parametrize("seed", SEEDS)
def test_both_solvers_reach_the_reference_optimum(seed):
    model = generate_linked_model(seed, MAX_ROW_COUNT)
    print(model)
    program = pohlang.parse(str(model)).compile(model.table, data=model.build_frames())
    problems = build_reference_problems(model)
    optimum = solve_reference(model, problems)
    for solver in ("blocks", "cvxpy"):
        print("solver", solver)
        if optimum is None:
            with pytest.raises(InfeasibleError):
                program.solve(solver=solver)
        else:
            check_solution(model, problems, optimum, program.solve(solver=solver))


def check_solution(model, problems, optimum, solution):
    scale = optimum + 1e-3 * len(problems)
    has_absolute_loss = any(fit.loss == "absolute" for target in model.targets for fit in target.fits)
    assert solution.objective == pytest.approx(optimum, abs=(1e-4 if has_absolute_loss else 1e-5) * scale)
    assert solution.objective - optimum <= (solution.gap + 1e-7) * scale
    written = {name: solution.table[name].to_numpy() for name in solution.values}
    objectives, violations = zip(*(p.evaluate_values(written[p.target.name]) for p in problems), strict=True)
    assert sum(objectives) == pytest.approx(solution.objective, abs=1e-5 * scale)
    assert max(violations) <= 1e-9
    for bound in model.linear_bounds:
        assert max(bound.iter_violations(model, written), default=0) <= 1e-9 * model.unit


@pytest.mark.parametrize("seed", SEEDS)
def test_decomposed_problem_reaches_the_same_optimum(seed):
    """With the thresholds at zero, the stacked rows are split and reordered like those of a large problem."""
    model = generate_linked_model(seed, MAX_ROW_COUNT)
    print(model)
    program = pohlang.parse(str(model)).compile(model.table, data=model.build_frames())
    settings = SolverSettings(decomposition_min_rows=0, subproblem_min_rows=1, fusion_min_memberships=0)
    try:
        expected = program.solve(solver="blocks", tol=1e-6).objective
    except InfeasibleError:
        with pytest.raises(InfeasibleError):
            solve_model(program.context, "blocks", 1e-6, settings=settings)
    else:
        actual = solve_model(program.context, "blocks", 1e-6, settings=settings).objective
        assert actual == pytest.approx(expected, rel=1e-5, abs=1e-8)
