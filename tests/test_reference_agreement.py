"""Random models through the public API, against the dense reference.

POH_SEEDS=START:STOP runs other seeds, and POH_ROWS=200 larger tables. A failure prints its model.
"""

import os
from dataclasses import replace

import numpy as np
import pytest

import pohlang
from pohlang.errors import InfeasibleError
from tests.reference import matrices
from tests.reference.description import (
    Compare,
    Family,
    Fit,
    Model,
    RowBound,
    RowCondition,
    Rule,
    Smooth,
    SumBound,
    Target,
)
from tests.reference.generate import generate_model
from tests.reference.objective import ReferenceProblem, count_pairs

SEEDS = range(*map(int, os.environ.get("POH_SEEDS", "0:104").split(":")))
MAX_ROW_COUNT = int(os.environ.get("POH_ROWS", 18))
GAP_DENOMINATOR_FLOOR = 1e-3  # gaps are relative to the objective, or to this if it is smaller
REFERENCE_ERROR = 1e-7

pytestmark = [
    pytest.mark.filterwarnings("ignore::pohlang.errors.PohWarning"),
    pytest.mark.filterwarnings("ignore:Solution may be inaccurate"),
]


def compile_model(model):
    print(model)
    return pohlang.parse(str(model)).compile(model.table, data=model.build_frames())


def assert_same(actual, expected):
    np.testing.assert_allclose(actual.toarray(), expected, rtol=1e-12, atol=1e-13)


@pytest.mark.parametrize("seed", SEEDS)
def test_matrices(seed):
    model = generate_model(seed, MAX_ROW_COUNT)
    program = compile_model(model)
    for name in model.edges:
        actual, expected = program.incidence(name).toarray(), matrices.build_incidence(model, name)
        assert sorted(actual.T.tolist()) == sorted(expected.T.tolist())
        if all(family.kind != "same" and not family.pairwise for family in model.edges[name]):
            assert np.array_equal(actual, expected)  # these hyperedges have the numbers of their rows or things
        assert_same(program.cooccurrence(name), matrices.build_cooccurrence(model, name))
        assert_same(program.laplacian(name), matrices.build_laplacian(model, name))
    for rule in (rule for target in model.targets for rule in target.rules):
        assert_same(program.partial_incidence(rule.name), matrices.build_partial_incidence(model, rule.body))
        assert_same(program.relation(rule.name), matrices.build_relation_matrix(model, rule.body))


@pytest.mark.parametrize("seed", SEEDS)
def test_optimum(seed):
    check_both_solvers(generate_model(seed, MAX_ROW_COUNT))


@pytest.mark.parametrize("seed", [8053, 8786, 20435, 30565, 30575, 30682, 8601, 20058, 30227])
def test_weights_far_enough_apart_to_stall_inexact_updates(seed):
    check_both_solvers(generate_model(seed, 30))


def test_absolute_loss_under_hard_rules_and_a_total():
    check_both_solvers(generate_model(2513, 120))


def build_half_labelled_model(seed, target):
    """The target on a table of 20 rows, with two graphs to smooth over."""
    columns = dict(zip("xay", np.random.default_rng(seed).normal(size=(3, 20)).round(3).tolist(), strict=True))
    columns["y"][::2] = [None] * 10
    edges = {f"by_{column}": (Family("nearest", (column,), 3),) for column in "xa"}
    return Model({"id": [f"r{row}" for row in range(20)], **columns}, (target,), edges=edges)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("loss", "graphs"), [("absolute", ("by_x",)), ("squared", ("by_x", "by_a"))])
@pytest.mark.parametrize(
    "push",
    [
        {"bounds": (SumBound("least", 300),)},
        {"bounds": (RowBound(low=30, where=RowCondition("a", ">", 0.5)),)},
        {"rules": (Rule("steep", Compare("a", ">"), ">", weight=30, margin=20),)},
    ],
    ids=["total", "floor", "margin"],
)
def test_optimum_far_from_the_labels(seed, loss, graphs, push):
    """Unlabelled rows have no curvature here, so a proof of the gap must know how far away their optimum can be."""
    target = Target("score", "number", (Fit("y", loss=loss),), smooths=(Smooth(graphs),), **push)
    check_both_solvers(build_half_labelled_model(seed, target))


@pytest.mark.parametrize("weight", [3, 100])
def test_views_that_flatten_the_values(weight):
    """The optimum lies on the kink of each view's root."""
    smooths, rules = (Smooth(("by_x", "by_a"), weight),), (Rule("rises", Compare("a", ">"), ">"),)
    check_both_solvers(
        build_half_labelled_model(0, Target("score", "number", (Fit("y"),), smooths=smooths, rules=rules))
    )


def check_both_solvers(model):
    program, problems = compile_model(model), [ReferenceProblem(model, target) for target in model.targets]
    optima = [problem.solve() for problem in problems]
    for solver in ("blocks", "cvxpy"):
        print("solver", solver)
        check_solver(model, program, solver, problems, optima)


def check_solver(model, program, solver, problems, optima):
    if None in optima:
        with pytest.raises(InfeasibleError):
            program.solve(solver=solver)
        return
    solution = program.solve(solver=solver)

    best = sum(optimum.objective for optimum in optima)
    scale = max(best, GAP_DENOMINATOR_FLOOR)
    absolute = any(fit.loss == "absolute" for target in model.targets for fit in target.fits)
    assert solution.objective == pytest.approx(best, abs=(1e-4 if absolute else 1e-5) * scale)
    if solver == "blocks" or solution.gap is not None:
        # Each target proves a gap of its own, so each has its own floor.
        proven = solution.gap * sum(max(optimum.objective, GAP_DENOMINATOR_FLOOR) for optimum in optima)
        assert solution.objective - best <= proven * 1.001 + REFERENCE_ERROR * scale

    if model.targets[0].kind in ("class", "tags"):
        check_probabilities(model, solution, optima[0])
    else:
        objective = sum(check_objective(model, problem, solution) for problem in problems)
        assert solution.objective == pytest.approx(objective, abs=(1e-5 if has_linear_part(model) else 1e-8) * scale)


def has_linear_part(model):
    """Its coefficients are not among the values, so the reference takes the best for them."""
    return any(target.linear for target in model.targets)


def check_probabilities(model, solution, optimum):
    """The probabilities before calibration are the optimum's, and the counts are those of the written ones."""
    target = model.targets[0]
    uncalibrated_columns = replace(solution.targets[target.name], calibration=None).build_columns()
    for column, expected in optimum.values.items():
        np.testing.assert_allclose(uncalibrated_columns[column], expected, atol=0.02)
    reported = {rule.name: rule for rule in solution.rules}
    for rule in target.rules:
        probabilities = solution.table[f"{target.name}[{rule.label}]"].to_numpy()
        check_counts(model, rule, reported[rule.name], probabilities, 1.0)


def check_counts(model, rule, reported, values, scale):
    # A pair that sits on its margin may fall to either side of it by rounding.
    strict, lenient = (count_pairs(model, rule, values, slack * scale) for slack in (-1e-12, 1e-8))
    for name in strict:
        assert min(strict[name], lenient[name]) <= getattr(reported, name) <= max(strict[name], lenient[name]), name
    assert reported.held + reported.tied + reported.broken == reported.pairs
    if rule.hard:
        assert reported.broken == 0


def check_objective(model, problem, solution):
    """The reference's objective at a numeric target's values, which must keep its hard limits and match its counts."""
    target, s = problem.target, problem.scores[0].s
    written = solution.values[target.name]
    values = np.log(written) if target.kind == "log" else written
    objective, violation = problem.evaluate_values(values)
    assert violation <= 1e-9
    reported = {rule.name: rule for rule in solution.rules}
    for rule in target.rules:
        check_counts(model, rule, reported[rule.name], values, s)
    return objective
