"""`--interval` on `solve` and `predict`, checked against labels that the model never saw."""

import json
from pathlib import Path

import numpy as np
import pyarrow.csv
import pytest

import pohlang
from pohlang.cli.session import run_command
from pohlang.errors import DataError, UsageError
from pohlang.results.held_out_errors import ErrorQuantiles

pytestmark = pytest.mark.filterwarnings("ignore::pohlang.PohWarning")

MODELS = {
    "additive": "fit value to y\npredict value = additive(a, b)\nshape value increasing a",
    "additive log": "fit value to y as log\npredict value = additive(a, b)",
    "additive free": "fit value to y\npredict value = additive(a, b) + free",
    "linear": "fit value to y\npredict value = linear(a, b)",
    "smooth log": "fit value to y as log\nedges near = nearest 5 by a, b\nsmooth value over near",
    "hard rule": "fit value to y\na>(i,j) -> value>=(i,j)",
    "fit alone": "fit value to y",
}


def generate_rows(row_count, seed, label_count=None):
    """Return a frame with `label_count` labels, and all the labels."""
    generator = np.random.default_rng(seed)
    a, b = generator.uniform(-2, 2, (2, row_count))
    labels = 100 * np.exp(0.4 * a + 0.3 * np.sin(2 * b) + 0.15 * generator.normal(size=row_count))
    is_labelled = np.arange(row_count) < (row_count if label_count is None else label_count)
    return {"a": a, "b": b, "y": np.where(is_labelled, labels, np.nan)}, labels


def read_limits(table, percent=90):
    return table[f"value_lower{percent}"].to_numpy(), table[f"value_upper{percent}"].to_numpy()


def compute_coverage(limits, labels):
    return np.mean((limits[0] <= labels) & (labels <= limits[1]))


def save_and_load(solution, directory):
    solution.save(directory / "fit.pohfit")
    return pohlang.load_fit(directory / "fit.pohfit")


@pytest.mark.parametrize("name", MODELS)
def test_intervals_cover_hidden_labels_in_solve_and_predict(name, tmp_path):
    frame, labels = generate_rows(1_200, 0, 500)
    solution = pohlang.parse(MODELS[name]).compile(frame).solve(interval=0.9)
    assert compute_coverage(np.array(read_limits(solution.table))[:, 500:], labels[500:]) == pytest.approx(
        0.9, abs=0.05
    )
    query, expected = generate_rows(700, 1, 0)
    prediction = save_and_load(solution, tmp_path).predict(query, interval=0.8)
    assert compute_coverage(read_limits(prediction.table, 80), expected) == pytest.approx(0.8, abs=0.07)


@pytest.mark.parametrize("name", ["additive log", "linear"])
def test_fit_saved_without_interval_reproduces_the_solve(name, tmp_path):
    frame, _ = generate_rows(80, 2, 50)
    program = pohlang.parse(MODELS[name]).compile(frame)
    plain_solution = program.solve()
    assert plain_solution.table.column_names[1:] == ["value"]
    prediction = save_and_load(plain_solution, tmp_path).predict(frame, interval=0.9)
    np.testing.assert_allclose(read_limits(prediction.table), read_limits(program.solve(interval=0.9).table), rtol=1e-9)


@pytest.mark.parametrize("name", ["additive log", "smooth log"])
def test_intervals_are_nested_and_positive_with_few_labels(name):
    program = pohlang.parse(MODELS[name]).compile(generate_rows(30, 3, 6)[0])
    inner, outer = (program.solve(interval=level).table for level in (0.5, 0.975))
    limits = np.array([*read_limits(outer, 97.5), *read_limits(inner, 50), inner["value"]])[[0, 2, 4, 3, 1]]
    assert (np.diff(limits, axis=0, prepend=0) > 0).all()


def test_unreached_rows_get_the_spread_of_the_labels():
    groups = np.append(np.arange(300) % 10, 99)
    labels = np.where(groups < 99, 10 * groups + np.random.default_rng(0).normal(size=301), np.nan)
    model = pohlang.parse("fit value to y\nedges peers = same team\nsmooth value over peers")
    lower, upper = read_limits(model.compile({"team": groups, "y": labels}).solve(interval=0.9).table)
    assert upper[0] - lower[0] < 5 and upper[-1] - lower[-1] > 80


def test_conformal_quantile_is_the_order_statistic():
    errors = ErrorQuantiles.from_errors(np.arange(19.0, 0, -1))
    assert [errors.compute_quantile(level) for level in (0.5, 0.9, 0.95)] == [10, 18, 19]
    assert errors.compute_quantile(0.99) > 19


@pytest.mark.parametrize("name", ["additive", "linear", "fit alone"])
def test_one_label_saves_but_has_no_interval(name, tmp_path):
    frame, _ = generate_rows(10, 4, 1)
    program = pohlang.parse(MODELS[name]).compile(frame)
    with pytest.raises(DataError, match="at least 2 different labels"):
        program.solve(interval=0.9)
    fit = save_and_load(program.solve(), tmp_path)
    assert len(fit.predict(frame).table) == 10
    with pytest.raises(DataError, match="at least 2 different labels"):
        fit.predict(frame, interval=0.9)


@pytest.mark.parametrize("level", [0, 1, 90, -0.5, float("nan"), "0.9"])
def test_invalid_level_is_rejected(level):
    with pytest.raises(UsageError, match="interval level"):
        pohlang.parse(MODELS["linear"]).compile(generate_rows(10, 0)[0]).solve(interval=level)


def test_version_1_fit_without_errors_has_no_interval():
    path = Path(__file__).parents[1] / "serialization/version_1/linear.pohfit"
    frame = json.loads(path.with_suffix(".json").read_text())["frame"]
    with pytest.raises(DataError, match="saved without the held-out errors"):
        pohlang.load_fit(path).predict(frame, interval=0.9)


def test_classes_have_no_interval():
    with pytest.raises(UsageError, match="numeric target"):
        pohlang.parse("fit kind to y as class").compile({"y": ["a", "b"]}).solve(interval=0.9)


def test_command_line_writes_the_columns(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pyarrow.csv.write_csv(pyarrow.table(generate_rows(40, 5)[0]), "rows.csv")
    Path("model.poh").write_text('table "rows.csv"\n' + MODELS["linear"])
    assert run_command(["solve", "model.poh", "--interval", "0.9", "--save", "fit.pohfit", "-o", "solved.csv"]) == 0
    assert run_command(["predict", "fit.pohfit", "rows.csv", "--interval", "0.9", "-o", "predicted.csv"]) == 0
    np.testing.assert_allclose(*(read_limits(pyarrow.csv.read_csv(name)) for name in ("solved.csv", "predicted.csv")))


@pytest.mark.parametrize("name", ["additive", "smooth log"])
def test_coverage_metric_and_baselines(name):
    frame, labels = generate_rows(400, 6)
    evaluation = pohlang.parse(MODELS[name] + "\nevaluate value by coverage, rmse, tau folds 2").evaluate(frame)
    summary = json.loads(json.dumps(evaluation.summary()))
    baselines = {metric: score["mean"] for metric, score in summary["baselines"]["value"].items()}
    assert summary["metrics"]["value"]["coverage"]["mean"] == pytest.approx(0.9, abs=0.05)
    is_first_fold = np.array(evaluation.predictions["value"]["fold"].to_pylist()) == evaluation.folds["value"][0]
    errors = [np.sqrt(np.mean((labels[test] - labels[~test].mean()) ** 2)) for test in (is_first_fold, ~is_first_fold)]
    assert baselines == {"coverage": pytest.approx(0.9, abs=0.04), "rmse": pytest.approx(np.mean(errors)), "tau": 0}
    assert "baseline" in str(evaluation)
