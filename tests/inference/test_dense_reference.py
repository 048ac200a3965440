"""Random models, fitted without their last rows, predict those rows as a dense one-row minimization does.

POH_SEEDS=START:STOP runs other seeds. A failure prints its model.
"""

import os
from dataclasses import replace

import numpy as np
import pytest

import pohlang
from tests.inference.single_row_reference import SingleRowProblem, restrict_to_rows
from tests.reference import objective
from tests.reference.generate import generate_model

SEEDS = range(*map(int, os.environ.get("POH_SEEDS", "0:64").split(":")))
QUERY_ROW_COUNT = 3

pytestmark = pytest.mark.filterwarnings("ignore::pohlang.errors.PohWarning", "ignore:Solution may be inaccurate")


def fit_random_model(seed):
    """The first model from this seed on that can be solved without its last rows."""
    for attempt in range(seed, 10**9, 8_000_000):
        model = generate_model(attempt)
        training = restrict_to_rows(model, range(model.row_count - QUERY_ROW_COUNT))
        if all(set(cells) - {None} for cells in training.table.values()) and all(
            pairs_statement.entries for pairs_statement in training.pairs.values()
        ):
            try:
                return (
                    model,
                    training,
                    pohlang.parse(str(training)).compile(training.table, data=training.build_frames()).solve(),
                )
            except pohlang.InfeasibleError, pohlang.ModelError:
                pass
    raise AssertionError


def build_reference(model, training, solution, target, row):
    solved = solution.targets[target.name]
    trend = solved.compiled.scaler.unstandardize(solved.variables.get("trend", 0 * solved.scores))
    return SingleRowProblem(
        training, restrict_to_rows(model, [*range(training.row_count), row]), target, solved.scores, trend
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_new_rows_take_their_own_optimum(seed, tmp_path):
    model, training, solution = fit_random_model(seed)
    print(model)
    # The reference has no calibration; test_predict.py covers it.
    targets = {name: replace(target, calibration=None) for name, target in solution.targets.items()}
    replace(solution, targets=targets).save(tmp_path / "fit.pohfit")
    fit, listings = (
        pohlang.load_fit(tmp_path / "fit.pohfit"),
        {name: pairs_statement.to_frame() for name, pairs_statement in model.pairs.items()},
    )
    problems = {}
    for row in range(training.row_count, model.row_count):
        references = [build_reference(model, training, solution, target, row) for target in model.targets]
        if all(problem.is_feasible() for problem in references):
            problems[row] = references
        else:
            with pytest.raises(pohlang.InfeasibleError, match=f"new row r{row}:"):
                fit.predict(restrict_to_rows(model, [row]).table, listings, labels="use")
    has_hard_rules = any(rule.hard for target in model.targets for rule in target.rules)
    for batch in ([row] for row in problems) if has_hard_rules else [list(problems)] * bool(problems):
        output_rows = fit.predict(restrict_to_rows(model, batch).table, listings, labels="use").table.to_pylist()
        for cells, references in zip(output_rows, map(problems.get, batch), strict=True):
            for problem in references:
                (check_number if problem.target.kind in ("number", "log") else check_probabilities)(problem, cells)


def check_number(problem, cells):
    target, optimum = problem.target, problem.solve_reference()
    score = np.log if target.kind == "log" else float
    actual, tolerance = score(cells[target.name]), 3e-9 * problem.s
    assert problem.low - tolerance <= actual <= problem.high + tolerance
    assert cells.get(f"{target.name}_unreached", False) == (not target.linear and not problem.is_reached.any())
    if any(rule.hard for rule in target.rules):
        for side, expected in (("low", problem.low[0]), ("high", problem.high[0])):
            limit = cells[f"{target.name}_{side}"]
            assert limit is None if np.isinf(expected) else score(limit) == pytest.approx(expected, abs=tolerance)
    if actual != pytest.approx(optimum[0], abs=1e-6 * problem.s):  # then pohlang's value must cost no more
        assert not target.linear or target.linear.free
        assert problem.evaluate_cost(np.array([actual])) <= problem.evaluate_cost(optimum) * (1 + 1e-9) + 1e-15


def check_probabilities(problem, cells):
    expected = objective.ReferenceProblem(problem.training, problem.target).to_output_columns(
        problem.solve_reference()[:, None]
    )
    for column, (probability,) in expected.items():
        assert np.isnan(probability) or cells[column] == pytest.approx(probability, abs=2e-3)
