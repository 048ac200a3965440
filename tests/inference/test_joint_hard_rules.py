"""Hard rules among the rows of one prediction, checked by enumerating all pairs in the written files.

POH_SEEDS=START:STOP runs other seeds.
"""

import csv
import os
from dataclasses import dataclass

import cvxpy as cp
import numpy as np
import pytest

import pohlang
from pohlang.cli.session import run_command

SEEDS = range(*map(int, os.environ.get("POH_SEEDS", "0:30").split(":")))
TRAINING_ROW_COUNT, QUERY_ROW_COUNT = 25, 150

pytestmark = pytest.mark.filterwarnings("ignore::pohlang.errors.PohWarning")

# By kind: the fit statement, the head's target, the constrained output column, and a typical margin.
TARGETS = {
    "number": ("fit v to amount", "v", "v", 0.4),
    "log": ("fit v to amount as log", "v", "v", 0.02),
    "two classes": ("fit v to answer as class", 'v["yes"]', "v[yes]", 0.01),
    "three classes": ("fit v to level as class loss squared", 'v["high"]', "v[high]", 0.01),
    "tags": ("fit v to skills as tags", 'v["law"]', "v[law]", 0.01),
}
PREDICTORS = ["", "predict v = linear(x, y) + free", "edges near = nearest 4 by x, y\nsmooth v over near"]


def compare_all(values):
    return np.subtract.outer(values, values)


# Each body, with a function from a table to the matrix of the pairs (i, j) that it matches.
BODIES = {
    "x>(i,j)": lambda table: compare_all(table["x"]) > 0,
    "g=(i,j) & x>(i,j)": lambda table: (compare_all(table["g"]) == 0) & (compare_all(table["x"]) > 0),
    "team(i,j) & x>(i,j)": lambda table: (compare_all(table["g"]) == 0) & (compare_all(table["x"]) > 0),
    "x>(i,j) & y>=(i,j)": lambda table: (compare_all(table["x"]) > 0) & (compare_all(table["y"]) >= 0),
}


def generate_table(rng, row_count, prefix, group_count):
    x, y = rng.integers(60, size=row_count), rng.integers(5, size=row_count)
    signal = (x - 30) / 20 + rng.normal(size=row_count)
    signal[:3] = -1, 0, 1  # every class occurs
    return {
        "id": np.array([f"{prefix}{row}" for row in range(row_count)]),
        "x": x,
        "y": y,
        "g": rng.integers(group_count, size=row_count),
        "amount": np.round(np.exp(3 + signal / 3), 2),
        "answer": np.where(signal > 0, "yes", "no"),
        "level": np.array(["low", "mid", "high"])[np.digitize(signal, [-0.5, 0.5])],
        "skills": np.where(signal > 0, "law", "art"),
    }


def write_csv(table, path):
    with open(path, "w", newline="") as file:
        csv.writer(file).writerows([table, *zip(*table.values(), strict=True)])
    return str(path)


def read_csv(path):
    with open(path, newline="") as file:
        rows = list(csv.DictReader(file))
    return {name: [row[name] for row in rows] for name in rows[0]}


def parse_numbers(cells):
    return np.array([float(cell or "nan") for cell in cells])


@pytest.mark.parametrize("seed", SEEDS)
def test_the_written_file_violates_no_hard_rule(seed, tmp_path, capsys):
    rng, kind = np.random.default_rng(seed), list(TARGETS)[seed % len(TARGETS)]
    fit, head, column, typical_margin = TARGETS[kind]
    body, margin = rng.choice(list(BODIES)), typical_margin * int(rng.integers(2))
    rule = f"{body} -> {head}>(i,j) margin {margin} hard" if margin else f"{body} -> {head}>=(i,j) hard"
    statements = ['table "training.csv" id id', "edges team = same g", fit, PREDICTORS[seed // 5 % 3], rule]
    statements += [f"y>(i,j) -> {head}<(i,j) weight 0.3"] * int(rng.integers(2))
    print(model_text := "\n".join(statements))
    (tmp_path / "model.poh").write_text(model_text)
    training, query = generate_table(rng, TRAINING_ROW_COUNT, "t", 2), generate_table(rng, QUERY_ROW_COUNT, "q", 3)
    write_csv(training, tmp_path / "training.csv")
    fit_path, solved_path, output_path = (str(tmp_path / name) for name in ("f.pohfit", "solved.csv", "output.csv"))
    assert run_command(["solve", str(tmp_path / "model.poh"), "-o", solved_path, "--save", fit_path]) == 0
    query_path, policy = write_csv(query, tmp_path / "query.csv"), rng.choice(["use", "use", "ignore"])
    exit_status = run_command(["predict", fit_path, query_path, "-o", output_path, "--labels", str(policy)])

    assert "did not converge" not in capsys.readouterr().err
    output = read_csv(output_path)
    assert output["id"] == list(query["id"])
    query_values = parse_numbers(output[column])
    is_infeasible = np.array(output.get("v_infeasible", ["false"] * QUERY_ROW_COUNT)) == "true"
    assert np.array_equal(np.isnan(query_values), is_infeasible)
    assert exit_status == (3 if is_infeasible.any() else 0)
    assert margin or not is_infeasible.any()
    assert not (query_values < parse_numbers(output[f"{column}_low"])).any()
    assert not (query_values > parse_numbers(output[f"{column}_high"])).any()
    if "classes" in kind:
        probabilities = [parse_numbers(cells) for name, cells in output.items() if name.endswith("]")]
        np.testing.assert_allclose(np.sum(probabilities, axis=0)[~is_infeasible], 1, atol=1e-8)

    values = np.append(parse_numbers(read_csv(solved_path)[column]), query_values)
    values = np.log(values) if kind == "log" else values
    is_matched = BODIES[body]({name: np.append(training[name], query[name]) for name in "xyg"})
    assert not (compare_all(values)[is_matched] < margin * (1 - 1e-6)).any()
    # An infeasible row must have an empty interval, given all written values.
    minimum, maximum = (-np.inf, np.inf) if column == "v" else (0, 1)
    for row in TRAINING_ROW_COUNT + np.flatnonzero(is_infeasible):
        lower = np.nanmax([minimum, *values[is_matched[row]] + margin])
        upper = np.nanmin([maximum, *values[is_matched[:, row]] - margin])
        assert lower > upper


@dataclass
class DenseCase:
    statements: str
    loss: object = cp.square
    soft_loss: object = None
    margin: float = 0.0


@pytest.mark.parametrize(
    "case",
    [
        DenseCase("fit v to amount"),
        DenseCase("fit v to amount", margin=0.01),
        DenseCase("fit v to amount loss absolute", cp.abs),
        DenseCase("fit v to amount\ny>(i,j) -> v>(i,j)", soft_loss=cp.pos),
        DenseCase("fit v to amount\ny>(i,j) -> v>(i,j) squared", soft_loss=lambda x: cp.square(cp.pos(x))),
    ],
    ids=["squared", "margin", "absolute", "soft rule", "squared soft rule"],
)
def test_the_joint_solution_is_optimal(case, save_and_load):
    rng = np.random.default_rng(1)
    training, query = generate_table(rng, 8, "t", 1), generate_table(rng, 60, "q", 2)
    training["amount"], query["x"] = 12 + training["x"] / 3, query["x"] + 0.5
    head = f"v>(i,j) margin {case.margin}" if case.margin else "v>=(i,j)"
    solution = pohlang.parse(f"{case.statements}\ng=(i,j) & x>(i,j) -> {head} hard").compile(training).solve()
    actual, training_values = save_and_load(solution).predict(query).values["v"], solution.values["v"]

    variable, label_scale = cp.Variable(60), training["amount"].std()
    values = cp.hstack([training_values, variable])
    table = {name: np.append(training[name], query[name]) for name in "xyg"}
    is_query = np.arange(68) >= 8
    first, second = np.nonzero(BODIES["g=(i,j) & x>(i,j)"](table) & np.logical_or.outer(is_query, is_query))
    constraints = [values[first] >= values[second] + case.margin]
    cost = cp.sum(case.loss((variable - query["amount"]) / label_scale)) / 8
    if case.soft_loss:
        first, second = np.nonzero((compare_all(table["y"]) > 0) & np.not_equal.outer(is_query, is_query))
        training_pair_count = (compare_all(training["y"]) > 0).sum()
        cost += cp.sum(case.soft_loss((values[second] - values[first]) / label_scale)) / training_pair_count
    expected_cost = cp.Problem(cp.Minimize(cost), constraints).solve(solver="CLARABEL")
    variable.value = actual
    assert np.max(constraints[0].violation()) < 1e-8
    assert cost.value == pytest.approx(expected_cost, rel=1e-4 if case.loss is cp.abs else 2e-6)


def fit_model(text, table, save_and_load, **options):
    return save_and_load(pohlang.parse(text).compile(table, **options).solve())


def get_partial_prediction(fit, query):
    with pytest.raises(pohlang.InfeasibleError) as raised:
        fit.predict(query)
    return raised.value.prediction, raised.value.message


def test_rows_in_no_violated_pair_keep_their_own_values(save_and_load):
    fit = fit_model("fit v to p\nx>(i,j) -> v>=(i,j) hard", {"x": [0, 100], "p": [0, 100]}, save_and_load)
    actual = fit.predict({"x": [10, 20, 30, 40], "p": [11.5, 40, 30, 77.25]}).values["v"]
    assert actual.tolist() == [11.5, pytest.approx(35), pytest.approx(35), 77.25]


def test_an_overfull_gap_does_not_make_other_rows_infeasible(save_and_load):
    training = {"x": [0, 10, 20], "p": [0, 25, 100]}
    fit = fit_model("fit v to p\nx>(i,j) -> v>(i,j) margin 10 hard", training, save_and_load)
    prediction, message = get_partial_prediction(fit, {"x": [*range(1, 10), 15, 30], "p": [12] * 9 + [50, 200]})
    np.testing.assert_allclose(prediction.values["v"], [12, *[np.nan] * 8, 50, 200])
    assert prediction.table["v_infeasible"].to_pylist() == [False, *[True] * 8, False, False]
    assert prediction.summary()["infeasible"] == {"v": 8}
    assert "at least 22, as the new row 1 has 12" in message and "8 infeasible rows: 2, 3, 4, 5, 6, ..." in message


def test_each_cycle_of_margins_loses_one_row(save_and_load):
    text = "fit v to p\ng=(i,j) & x>(i,j) -> v>(i,j) margin 1 hard\ng=(i,j) & y>(i,j) -> v>(i,j) margin 1 hard"
    fit = fit_model(text, {"g": [-1, -1], "x": [0, 1], "y": [0, 1], "p": [0, 5]}, save_and_load)
    query = {"g": np.arange(400) // 2, "x": [0, 1] * 200, "y": [1, 0] * 200, "p": [3] * 400}
    np.testing.assert_allclose(get_partial_prediction(fit, query)[0].values["v"], [3, np.nan] * 200)


def test_a_conflict_that_is_implied_through_an_excluded_row_is_found(save_and_load):
    text = "fit v to p\nx>(i,j) -> v>=(i,j) hard\nbound v at least floor\nbound v at most cap"
    fit = fit_model(text, {"x": [0, 99], "p": [0, 100], "floor": [0, 0], "cap": [100, 100]}, save_and_load)
    query = {"x": np.arange(1, 31), "p": [50] * 30, "floor": [50] + [0] * 29, "cap": [100, *range(1, 29), 100]}
    np.testing.assert_allclose(get_partial_prediction(fit, query)[0].values["v"], [50, *[np.nan] * 28, 50])


def test_a_non_positive_bound_on_a_log_target_empties_only_its_row(save_and_load):
    fit = fit_model("fit v to p as log\nbound v at most cap", {"p": [1, 2], "cap": [5, 5]}, save_and_load)
    prediction, message = get_partial_prediction(fit, {"p": [9, 9], "cap": [0, 4]})
    assert prediction.table["v"].to_pylist() == [None, 4] and "always above 0" in message


@pytest.mark.parametrize(
    ("declaration", "listings"),
    [
        ("edges near = within 2 by x raw", None),
        ("edges near = nearest 2 by x", None),
        ('pairs near = "n.csv" (a, b) undirected', {"a": ["q1"], "b": ["q2"]}),
        ('pairs clubs = "n.csv" (a, b of names)\nedges near = members of clubs', {"a": ["q1", "q2"], "b": ["z", "z"]}),
    ],
)
def test_graph_atoms_match_pairs_of_new_rows(declaration, listings, save_and_load):
    text = f'table "t.csv" id id\n{declaration}\nfit v to p\nnear(i,j) -> v=(i,j) hard'
    training = {"id": ["t1", "t2", "t3", "t4"], "x": [0, 1, 10, 11], "p": [0, 0, 9, 9]}
    pairs_name = declaration.split()[1]
    training_listings = {pairs_name: {"a": ["t1"], "b": ["t2"]}} if listings else {}
    fit = fit_model(text, training, save_and_load, data=training_listings)
    query = {"id": ["q1", "q2"], "x": [100, 101], "p": [2, 4]}
    actual = fit.predict(query, {pairs_name: listings} if listings else {}).values["v"]
    # Under `nearest`, each new row is also tied to its nearest training row.
    np.testing.assert_allclose(actual, [9, 9] if "nearest" in declaration else [3, 3])


def test_rules_on_every_class_hold_on_the_simplex(save_and_load):
    rules = 'x>(i,j) -> v["high"]>=(i,j) hard\nx>(i,j) -> v["low"]<=(i,j) hard\ny>(i,j) -> v["mid"]>=(i,j) hard'
    rng = np.random.default_rng(2)
    training, query = generate_table(rng, 6, "t", 1), generate_table(rng, 40, "q", 1)
    output = fit_model(f"fit v to level as class loss squared\n{rules}", training, save_and_load).predict(query).table
    probabilities = {name: output[f"v[{name}]"].to_numpy() for name in ("high", "low", "mid")}
    np.testing.assert_allclose(sum(probabilities.values()), 1, atol=1e-8)
    for name, column, sign in (("high", "x", 1), ("low", "x", -1), ("mid", "y", 1)):
        assert (sign * compare_all(probabilities[name])[compare_all(query[column]) > 0] >= 0).all()


def test_many_new_rows_are_solved_without_enumerating_pairs(save_and_load):
    """The 10⁹ pairs far exceed the limit on enumerated pairs."""
    from scipy.optimize import isotonic_regression

    x = np.arange(45_000)
    labels = x / 1000 + np.random.default_rng(0).normal(size=len(x))
    fit = fit_model("fit v to p\nx>(i,j) -> v>=(i,j) hard", {"x": [-1, 10**6], "p": [-10, 60]}, save_and_load)
    actual = fit.predict({"x": x, "p": labels}).values["v"]
    assert (np.diff(actual) >= 0).all()
    np.testing.assert_allclose(actual, isotonic_regression(labels).x, atol=1e-2)


def test_an_estimator_keeps_hard_rules_among_its_rows():
    from pohlang.sklearn import PohRegressor

    model_text = "fit v to y\npredict v = linear(x1) + free\nx0>(i,j) -> v>=(i,j) hard"
    estimator = PohRegressor(model_text).fit([[0, 0], [10, 10]], [0, 10])
    single_values = [estimator.predict([row])[0] for row in ([4, 8], [6, 2])]
    assert single_values[0] > single_values[1] + 1
    np.testing.assert_allclose(estimator.predict([[4, 8], [6, 2]]), np.mean(single_values), atol=1e-6)
