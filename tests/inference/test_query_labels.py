"""The `labels` option, its defaults, and the summary of a prediction."""

import json

import pytest

import pohlang
from pohlang.cli.session import run_command

pytestmark = pytest.mark.filterwarnings("ignore::pohlang.errors.PohWarning")

TRAINING = {"x": [1, 2, 3, 4], "g": list("aabb"), "price": [100, 200, 300, 400]}
QUERY = {"x": [2, 2], "g": ["a", "a"], "price": [900, None]}
STATEMENTS = {
    "predictor": "predict v = linear(x) + free",
    "no free part": "predict v = linear(x)",
    "rules": "x>(i,j) -> v>(i,j)",
    "smooth": "edges team = same g\nsmooth v over team",
}


def solve_model(statements):
    return pohlang.parse(f"fit v to price\n{statements}").compile(TRAINING).solve()


@pytest.mark.parametrize(
    ("model_name", "policy", "expected_status"),
    [
        ("predictor", None, "ignored"),
        ("predictor", "use", "used"),
        ("no free part", "use", "ignored"),
        ("rules", None, "used"),
        ("rules", "ignore", "ignored"),
        ("smooth", "use", "used"),
        ("smooth", "ignore", "ignored"),
    ],
)
def test_a_label_changes_the_value_only_if_it_is_used(model_name, policy, expected_status, save_and_load):
    prediction = save_and_load(solve_model(STATEMENTS[model_name])).predict(QUERY, labels=policy)
    labelled_value, unlabelled_value = prediction.values["v"]
    assert prediction.summary()["labels"] == {"v": expected_status}
    assert labelled_value > unlabelled_value if expected_status == "used" else labelled_value == unlabelled_value


def test_a_smoothed_target_requires_the_option_only_if_a_label_is_filled(save_and_load):
    fit = save_and_load(solve_model(STATEMENTS["smooth"]))
    with pytest.raises(pohlang.UsageError, match="--labels use or --labels ignore"):
        fit.predict(QUERY)
    for query in ({"g": ["a"]}, {"g": ["a"], "price": [None]}):
        assert fit.predict(query).summary()["labels"] == {"v": "absent"}
    with pytest.raises(pohlang.UsageError, match="labels cannot be 'yes'"):
        fit.predict(QUERY, labels="yes")


def test_an_invalid_label_is_an_error_only_if_labels_are_used(save_and_load):
    fit, query = save_and_load(solve_model(STATEMENTS["predictor"])), {"x": [2, 2], "price": ["900", "on request"]}
    assert fit.predict(query).values["v"] == pytest.approx([200, 200], abs=1)
    with pytest.raises(pohlang.DataError, match="on request"):
        fit.predict(query, labels="use")


def test_a_bound_still_reads_an_ignored_label(save_and_load):
    fit = save_and_load(solve_model(f"{STATEMENTS['predictor']}\nbound v at least price - 100"))
    assert fit.predict(QUERY).values["v"] == pytest.approx([800, 200], abs=1)


def test_every_input_row_has_an_output_row(save_and_load, tmp_path):
    fit = save_and_load(solve_model(STATEMENTS["no free part"]))
    (tmp_path / "query.csv").write_text("x,note\n1,a\n,\n4,b\n")
    for source in (tmp_path / "query.csv", {"x": [1, float("nan"), 4]}):
        assert fit.predict(source).values["v"] == pytest.approx([100, 250, 400], abs=1)


def test_the_command_reports_labels_totals_and_infeasible_rows(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    solve_model("x>(i,j) -> v>(i,j) margin 60 hard\nbound sum(v) at most 5000").save("fit.pohfit")
    (tmp_path / "query.csv").write_text("x,price\n1.5,150\n9,900\n")
    assert run_command(["predict", "fit.pohfit", "query.csv"]) == 3
    stdout, stderr = capsys.readouterr()
    assert [line.split(",")[1] for line in stdout.splitlines()] == ["v", "", "900"]
    assert "labels were used" in stderr and "line 3 was not applied: bound sum(v) at most 5000" in stderr
    assert "no feasible value for the new row 1" in stderr
    assert run_command(["predict", "fit.pohfit", "query.csv", "--json", "-o", "output.csv"]) == 3
    summary = json.loads(capsys.readouterr().out)
    assert summary["unapplied_bounds"] == [{"target": "v", "line": 3, "text": "bound sum(v) at most 5000"}]
    assert len(summary["errors"]) == 1 and (tmp_path / "output.csv").read_text() == stdout
