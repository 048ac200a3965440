from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import isotonic_regression

import pohlang
from pohlang.results.driver import solve_model
from pohlang.solvers.settings import Heuristic, SolverSettings
from tests.solvers.support import assert_matches_optimum, compile_problem, solve_with_settings

pytestmark = pytest.mark.filterwarnings("ignore::pohlang.PohWarning")

NEAR = "edges near = nearest 5 by x, y\nsmooth s over near\n"
RULES = "city=(i,j) & a>(i,j) -> s>(i,j)\ncity=(i,j) & b>(i,j) -> s>(i,j) weight 2\n"
MODELS = {
    "groups": "fit s to partial\n" + RULES,
    "near": "fit s to partial\n" + NEAR + "near(i,j) & a>(i,j) -> s>(i,j) margin 0.1",
    "linear": "fit s to partial\npredict s = linear(x, y, a) + free\n" + NEAR + RULES,
    "limits": "fit s to label\ncity=(i,j) & a>(i,j) -> s>=(i,j) hard\nbound s at least -1 where city < 3\n"
    "bound sum(s) at most 0 per city where city < 2",
    "classes": 'fit s to kind as class\nedges e = same city\nsmooth s over e\ncity=(i,j) & a>(i,j) -> s["p"]>(i,j)',
}


def generate_table(row_count, seed=0):
    rng = np.random.default_rng(seed)
    x, y, a, b, noise = rng.normal(size=(5, row_count))
    label, is_labelled = x + a + noise, rng.random(row_count) < 0.7
    kind = np.where(is_labelled, np.where(label > 0, "p", "q"), "")
    partial_labels = np.where(is_labelled, label, np.nan)
    return {
        "x": x,
        "y": y,
        "a": a,
        "b": b,
        "label": label,
        "partial": partial_labels,
        "kind": kind,
        "city": rng.integers(9, size=row_count),
    }


@pytest.mark.parametrize("name", ["groups", "near"])
def test_result_is_independent_of_the_thread_count(name):
    text, table = MODELS[name].replace("partial", "label").replace(" margin 0.1", ""), generate_table(50_000)
    serial, parallel = (pohlang.parse(text).compile(table, threads=threads).solve() for threads in (1, 2))
    assert serial.objective == parallel.objective
    assert np.array_equal(serial.values["s"], parallel.values["s"])


def test_sparse_labels_converge_in_few_iterations():
    table = generate_table(10_000)
    table["label"][np.arange(10_000) % 200 > 0] = np.nan
    text = "fit s to label\nedges e = nearest 10 by x, y, b\nsmooth s over e\ne(i,j) & a>(i,j) -> s>(i,j)"
    assert pohlang.parse(text).compile(table).solve().summary()["targets"]["s"]["rounds"] < 100


def build_heavy_model(weight):
    rules = "".join(f"e(i,j) & {column}>(i,j) -> s>(i,j) weight {weight}\n" for column in "ab")
    return "fit s to label\nedges e = nearest 10 by x, y\nsmooth s over e\n" + rules


def test_heavy_rules_converge_in_few_iterations():
    assert solve_with_settings(compile_problem(build_heavy_model(60), generate_table(20_000))).iteration_count < 130


def test_gap_is_certified_where_views_make_the_values_constant():
    table = generate_table(10_000)
    table["label"][np.arange(10_000) % 200 > 0] = np.nan
    text = "fit s to label\nedges e = nearest 10 by x, y, b\nedges g = same city\nsmooth s over e, g weight 100"
    solution = pohlang.parse(text).compile(table).solve("blocks")
    assert solution.gap <= 1e-6
    assert solution.values["s"] == pytest.approx(np.nanmean(table["label"]), abs=1e-6)


def test_a_hard_order_is_isotonic_regression():
    table = generate_table(5_000)
    values = pohlang.parse("fit s to label\na>(i,j) -> s>=(i,j) hard").compile(table).solve().values["s"]
    order = np.argsort(table["a"])
    assert values[order] == pytest.approx(isotonic_regression(table["label"][order]).x, abs=1e-9)


@pytest.mark.parametrize("solver", ["gradient", "cvxpy", "scs", "OSQP"])
@pytest.mark.parametrize("name", ["groups", "near", "linear"])
def test_other_solvers_agree(name, solver):
    program = pohlang.parse(MODELS[name].replace("partial", "label")).compile(generate_table(80))
    expected, actual = program.solve("blocks"), program.solve(solver)
    assert actual.objective == pytest.approx(expected.objective, rel=1e-5)
    assert (actual.gap is None) == (solver != "cvxpy")


def test_cvxpy_result_is_polished():
    program = pohlang.parse(MODELS["groups"].replace("partial", "label")).compile(generate_table(150))
    expected = program.solve("blocks").rules
    assert expected[0].tied > 20
    assert program.solve("cvxpy").rules == expected


def test_a_loose_gap_still_bounds_the_optimum():
    program = pohlang.parse(MODELS["near"]).compile(generate_table(6_000))
    approximate, exact = program.solve(tol=0.05), program.solve(tol=1e-9)
    assert approximate.objective * (1 - approximate.gap) <= exact.objective < approximate.objective


def test_unsupported_solver_raises():
    program = pohlang.parse(MODELS["limits"]).compile(generate_table(50))
    with pytest.raises(pohlang.ModelError, match="cannot keep rule1"):
        program.solve("gradient")
    with pytest.raises(pohlang.UsageError, match="no solver called simplex"):
        program.solve("simplex")


def test_to_cvxpy_is_in_the_targets_units_and_can_be_extended():
    import cvxpy as cp

    table = generate_table(60)
    table["label"] = 5_000 + 100 * table["label"]
    program = pohlang.parse(MODELS["groups"].replace("partial", "label")).compile(table)
    solution, (problem, variables) = program.solve(), program.to_cvxpy()
    assert problem.solve(cp.CLARABEL) == pytest.approx(solution.objective, rel=1e-6)
    assert variables["s"].value == pytest.approx(solution.values["s"], abs=0.1)
    cp.Problem(problem.objective, [*problem.constraints, variables["s"][0] == 6_000]).solve(cp.CLARABEL)
    assert variables["s"].value[0] == pytest.approx(6_000)


@pytest.mark.parametrize("name", MODELS)
def test_decomposition_and_reordering_preserve_the_optimum(name):
    problem = compile_problem(MODELS[name], generate_table(600))
    expected = solve_with_settings(problem, tolerance=1e-8)
    result = solve_with_settings(problem, tolerance=1e-8, decomposition_min_rows=10, subproblem_min_rows=100)
    assert result.activations[Heuristic.DECOMPOSITION] or result.activations[Heuristic.REORDERING]
    assert result.converged and result.objective == pytest.approx(expected.objective, rel=2e-8)
    assert result.variables == pytest.approx(expected.variables, abs=2e-2)


def test_isotonic_polishing_and_dual_refinement_preserve_the_optimum_and_its_ties():
    problem = compile_problem(build_heavy_model(4), generate_table(3_000))
    exact = solve_with_settings(problem, tolerance=1e-10)
    result = solve_with_settings(
        problem, isotonic_polishing_min_memberships=0, slow_convergence_iteration=0, dual_refinement_iteration=0
    )
    assert result.activations[Heuristic.ISOTONIC_POLISHING] and result.activations[Heuristic.DUAL_REFINEMENT]
    assert_matches_optimum(result, exact.objective)
    assert len(np.unique(result.values)) == pytest.approx(len(np.unique(exact.values)), rel=0.02)


@pytest.mark.parametrize("labels", ["label", "partial"])
def test_mixed_precision_preserves_the_optimum(labels):
    problem = compile_problem(build_heavy_model(0.3).replace("label", labels), generate_table(20_000))
    result, exact = solve_with_settings(problem), solve_with_settings(problem, tolerance=1e-9)
    assert result.activations[Heuristic.MIXED_PRECISION] and not exact.activations[Heuristic.MIXED_PRECISION]
    assert_matches_optimum(result, exact.objective)


@pytest.mark.parametrize(
    ("model", "heuristic"),
    [
        ("fit s to label\na>(i,j) -> s>(i,j) weight {}", Heuristic.WARM_START_RESCALING),
        ("fit s to label\nfit s to 2 weight {}\ncity>=(i,j) -> s>=(i,j) hard", Heuristic.VARIABLE_AGGREGATION),
    ],
)
def test_warm_start_preserves_the_optimum(model, heuristic):
    first = compile_problem(model.format(1), generate_table(120))
    # A warm start requires the same blocks, so only the weights are taken from the second compilation.
    second = compile_problem(model.format(3), generate_table(120))
    terms = (
        replace(term, blocks=first_term.blocks) if hasattr(term, "blocks") else term
        for term, first_term in zip(second.terms, first.terms, strict=True)
    )
    second = replace(second, terms=tuple(terms))
    previous_result = solve_with_settings(first, aggregation_min_rows=0)
    result = solve_with_settings(second, previous_result=previous_result, aggregation_min_rows=0)
    assert result.activations[heuristic] and not result.activations[Heuristic.INITIAL_POINT]
    assert_matches_optimum(result, solve_with_settings(second, "cvxpy").objective, 1e-10)


def test_only_auto_falls_back_to_cvxpy():
    problem = compile_problem(MODELS["near"], generate_table(100))
    assert not solve_with_settings(problem, "blocks", max_iterations=2).converged
    assert not solve_with_settings(problem, "auto", max_iterations=2, disabled=[Heuristic.FALLBACK_SOLVER]).converged
    result = solve_with_settings(problem, "auto", max_iterations=2)
    assert (result.solver, result.converged, result.activations[Heuristic.FALLBACK_SOLVER]) == ("cvxpy", True, 1)


def test_unconverged_solve_raises():
    context = pohlang.parse(MODELS["near"]).compile(generate_table(100)).context
    with pytest.raises(pohlang.ConvergenceError, match="did not converge on s"):
        solve_model(context, "blocks", settings=SolverSettings(max_iterations=2))
