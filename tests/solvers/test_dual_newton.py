"""Newton's method on the multipliers of sums, against cvxpy and the optimality conditions."""

import numpy as np
import pytest

import pohlang
from pohlang.solvers.newton import QuadraticModel
from pohlang.solvers.settings import Heuristic

OPTIONAL_STATEMENTS = (
    "bound pay at least salary",
    "bound pay at most 1.6 * salary",
    "bound sum(volume * pay) at most 1.12 * sum(volume * salary)",
    "bound mean(pay) at least 1.07 * mean(salary) per grade",
)


def solve_random_review(seed, solver="auto"):
    generator = np.random.default_rng(seed)
    staff = {name: generator.integers(count, size=300) for name, count in (("team", 3), ("grade", 4), ("female", 2))}
    staff["salary"] = (100 * 1.2 ** staff["grade"] - 6 * staff["female"] + generator.normal(0, 5, 300)).round()
    staff["volume"] = generator.choice((1, 2, 10), 300)
    statements = [
        f"fit pay to salary {generator.choice(('', 'weight volume'))}",
        f"team=(i,j) & grade>(i,j) -> pay>=(i,j) hard {generator.choice(('', 'margin 3'))}",
        "bound mean(pay where female = 1) - mean(pay where female = 0) "
        f"{generator.choice(('at least 0', 'between 0 and 0', 'between -1 and 1'))} per team, grade",
        *(statement for statement in OPTIONAL_STATEMENTS if generator.random() < 0.6),
    ]
    return pohlang.parse("\n".join(statements)).compile(staff).solve(solver=solver).targets["pay"]


@pytest.mark.filterwarnings("ignore::pohlang.errors.PohWarning")
@pytest.mark.parametrize("seed", range(12))
def test_optimum_and_duals(seed):
    solved, expected = solve_random_review(seed), solve_random_review(seed, "cvxpy")
    problem, result = solved.compiled.problem, solved.result
    assert result.activations[Heuristic.DUAL_NEWTON]
    assert result.objective == pytest.approx(expected.result.objective, rel=1e-7)
    assert result.lower_bound <= expected.result.objective * (1 + 1e-9)
    np.testing.assert_allclose(solved.values, expected.values, atol=1e-3)
    gradient = QuadraticModel(problem, result.variables).gradient[0]
    np.testing.assert_allclose(sum(result.duals), -gradient, atol=1e-7 * abs(gradient).max())
