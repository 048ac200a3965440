"""`--keep`, `--details` and the workbook, checked on the written files."""

import csv
from datetime import datetime

import numpy as np
import openpyxl
import pandas as pd
import pytest

import pohlang
from pohlang.cli.session import run_command

pytestmark = pytest.mark.filterwarnings("ignore::pohlang.PohWarning")

STAFF = """name,zip,hired,rate,note,grade,salary,pay_change
Ann,00712,2020-03-01,12.50,=1+1,1,300,NA
Bob,10001,2021-11-30,7.25," a, b ",2,200,
Cy,02134,,100.00,<r>x,3,500,1e3
Di,99999,2019-01-05,1.00,,1,90,+5
"""
MODEL = """table "staff.csv" id name
fit pay to salary
bound pay at least salary
bound pay at least 100
rule grades: grade>(i,j) -> pay>=(i,j) hard
"""


@pytest.fixture
def staff_directory(tmp_path, monkeypatch):
    (tmp_path / "staff.csv").write_text(STAFF)
    (tmp_path / "pay.poh").write_text(MODEL)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def solve_with_details(source, frame):
    return pohlang.parse(source).compile(frame).solve(details=True).table.to_pandas()


def test_csv_has_the_input_cells_and_the_details(staff_directory):
    assert run_command(["solve", "pay.poh", "--keep", "*", "--details", "-o", "out.csv"]) == 0
    header, *rows = csv.reader((staff_directory / "out.csv").read_text().splitlines())
    input_header, *input_rows = csv.reader(STAFF.replace("=1+1", "'=1+1").splitlines())
    assert header == [*input_header, "pay", "pay_label", "pay_change_", "pay_rank", "pay_reason"]
    assert [row[:8] for row in rows] == input_rows
    assert [row[8:] for row in rows] == [
        ["300", "300", "0", "2", ""],
        ["300", "200", "100", "2", "rule grades, with Ann"],
        ["500", "500", "0", "1", ""],
        ["100", "90", "10", "4", "bound on line 4"],
    ]


def test_workbook_has_typed_cells_and_a_frozen_header(staff_directory):
    assert (
        run_command(["solve", "pay.poh", "--keep", "zip,hired", "--keep", "rate,note", "--details", "-o", "o.xlsx"])
        == 0
    )
    sheet = openpyxl.load_workbook("o.xlsx").active
    assert sheet.freeze_panes == "A2" and sheet["A1"].font.bold
    assert [cell.value for cell in sheet[2]][:6] == ["Ann", "00712", datetime(2020, 3, 1), 12.5, "=1+1", 300]
    assert (sheet["E2"].data_type, sheet["E4"].value) == ("s", "<r>x")
    assert [sheet[cell].number_format for cell in ("C2", "D2", "F2")] == ["yyyy-mm-dd", "0.00", "0"]
    assert sheet.column_dimensions["J"].width >= len("rule grades, with Ann")


def test_kept_cells_follow_where_and_include_lets(staff_directory):
    model = pohlang.parse('table "staff.csv" where salary > 250\nlet double = 2 * salary\nfit pay to salary')
    table = model.compile().solve(keep=["NAME", "double"]).table
    assert table.to_pydict() == {"row": ["1", "3"], "name": ["Ann", "Cy"], "double": [600, 1000], "pay": [300, 500]}


def test_kept_frame_columns_survive_every_format(tmp_path):
    from pohlang.tables import write_table

    frame = pd.DataFrame({"y": [1.0, 2], "ratio": [np.inf, 1], "code": [2**60, 1], "flag": [True, False]})
    frame["time"] = pd.to_datetime(["2020-01-01 10:30", "2020-01-02 00:00"])
    table = pohlang.parse("fit v to y").compile(frame).solve(keep="*").table
    for suffix in ("csv", "parquet", "xlsx"):
        write_table(table, tmp_path / f"out.{suffix}")
    first_row = [cell.value for cell in openpyxl.load_workbook(tmp_path / "out.xlsx").active[2]]
    assert first_row == ["1", 1, "inf", str(2**60), True, datetime(2020, 1, 1, 10, 30), 1]


def test_unknown_kept_column_writes_nothing(staff_directory, capsys):
    assert run_command(["solve", "pay.poh", "--keep", "salry", "-o", "out.csv"]) != 0
    assert 'did you mean "salary"' in capsys.readouterr().err and not (staff_directory / "out.csv").exists()


@pytest.mark.parametrize("fit_options", ["", "as log", "loss absolute", "weight x"])
@pytest.mark.parametrize("head", ["v>=(i,j) hard", "v>(i,j) margin 0.01 weight 5", "v>(i,j) squared weight 5"])
def test_reason_names_a_pair_that_pushes_in_the_direction_of_the_change(fit_options, head):
    generator = np.random.default_rng(1)
    x = generator.integers(1, 30, 200)
    frame = pd.DataFrame(
        {"g": generator.integers(0, 12, 200), "x": x, "y": np.exp(x / 10 + generator.normal(0, 0.2, 200))}
    )
    frame.loc[:19, "g"] = 100 + np.arange(20)  # these rows are in no pair
    output = solve_with_details(f"fit v to y {fit_options}\nrule size: g=(i,j) & x>(i,j) -> {head}", frame)
    assert output.v_label.equals(frame.y) and (output.v[:20] == frame.y[:20]).all()
    assert output.v_change.to_numpy() == pytest.approx((output.v - frame.y).to_numpy(), abs=1e-12)
    assert output.v_rank.equals(output.v.rank(method="min", ascending=False).astype(int))
    assert output.v_reason.isna().equals(output.v_change == 0)
    moved = output[output.v_change != 0]
    partners = moved.v_reason.str.removeprefix("rule size, with ").astype(int).to_numpy() - 1
    directions = np.sign(moved.v_change.to_numpy())
    assert len(moved) > 10 and (frame.g[partners].to_numpy() == frame.g[moved.index]).all()
    assert (np.sign(x[moved.index] - x[partners]) == directions).all()
    scores = (np.log(output.v) if "log" in fit_options else output.v).to_numpy()
    assert (directions * (scores[moved.index] - scores[partners]) <= 0.01 * ("margin" in head) + 1e-4).all()


def test_equality_rule_never_names_the_row_itself():
    output = solve_with_details("fit v to y\nrule same: g=(i,j) -> v=(i,j) hard", {"g": [1, 1, 1], "y": [1, 2, 9]})
    assert output.v_reason.tolist() == ["rule same, with 3", "rule same, with 3", "rule same, with 1"]


def test_unlabelled_rows_have_no_change_and_name_the_predictor():
    output = solve_with_details("fit v to y\npredict v = linear(x)", {"x": [1, 2, 3, 4], "y": [1, 3, 2, None]})
    assert output.v_change.isna().tolist() == [False, False, False, True]
    assert output.v_reason[3] == "predict on line 2"


def test_class_details_mark_the_relabelled_rows():
    frame = {"x": [1, 2, 3, 4, 5], "kind": ["b", "b", "a", "b", None]}
    output = solve_with_details('fit c to kind as class\nrule up: x<(i,j) -> c["a"]>=(i,j) hard', frame)
    assert output.c_label[:4].tolist() == frame["kind"][:4] and output.c_change[:4].tolist() == [0, 0, 1, 0]
    assert output.c_reason[2].startswith("rule up, with ")


@pytest.mark.parametrize(
    ("query", "expected"), [("Wolfgang", "Wolfgang Amadeus"), ("Wolfgang Amadeos", "Wolfgang Amadeus")]
)
def test_explain_suggests_an_id_from_anywhere_in_the_table(query, expected):
    names = [*(f"person {index}" for index in range(30_000)), expected]
    solution = (
        pohlang.parse('table "t.csv" id name\nfit v to y').compile({"name": names, "y": np.arange(30_001)}).solve()
    )
    with pytest.raises(pohlang.DataError, match=expected):
        solution.explain(query)


@pytest.mark.parametrize("fit_options", ["", "as log", "weight x", "weight x as log"])
def test_explanation_leads_with_the_reason_in_the_columns_units(fit_options):
    model = pohlang.parse(f"fit v to y {fit_options}\nrule size: x>(i,j) -> v>=(i,j) hard")
    solution = model.compile({"x": [1, 3, 8], "y": [1600, 1000, 3000]}).solve(tol=1e-10)
    explanation, change = solution.explain(2), solution.values["v"][1] - 1000
    account, lines = explanation.accounts[0], str(explanation).splitlines()
    assert lines[1].startswith("The main reason is rule size, with row 1 (at 1,")
    assert explanation.summary()["reason"]["partner"]["id"] == "1"
    assert [pull.pull * account.units_per_pull for pull in account.pulls[:2]] == pytest.approx([-change, change], 1e-4)
    assert f"{change:.4g}  up" in str(explanation)
    assert str(solution.explain(3)).splitlines()[1] == "Nothing moves it."


@pytest.mark.parametrize("solver", ["blocks", "cvxpy"])
def test_unmoved_rows_keep_their_labels_under_each_solver(solver):
    labels = np.sort(np.random.default_rng(0).normal(size=30))
    labels[[10, 11]] = labels[[11, 10]]
    program = pohlang.parse("fit v to y\nx>(i,j) -> v>=(i,j) hard").compile({"x": np.arange(30), "y": labels})
    assert np.flatnonzero(program.solve(solver, 1e-9).values["v"] != labels).tolist() == [10, 11]


def test_round_is_the_reason_only_where_it_moves_a_row_most():
    model = pohlang.parse("fit v to y\nrule size: x>(i,j) -> v>=(i,j) hard\nround v to 10")
    solution = model.compile({"x": [1, 2, 3, 4], "y": [164, 100, 303, 400]}).solve(details=True)
    assert solution.table["v_reason"].to_pylist() == ["rule size, with 2", "rule size, with 1", "round on line 3", None]
    assert "Before rounding it is 132." in str(solution.explain(1))


def test_kept_workbook_cells_keep_their_leading_zeros_and_dates(tmp_path):
    workbook = openpyxl.Workbook()
    for row in (["Staff list"], [], ["zip", "hired", "count", "y"], [712, datetime(2020, 3, 1), 12345678901, 1.5]):
        workbook.active.append(row)
    workbook.active["A4"].number_format = "00000"
    workbook.save(tmp_path / "staff.xlsx")
    (row,) = pohlang.parse("fit v to y").compile(tmp_path / "staff.xlsx").solve(keep="*").table.to_pylist()
    assert list(row.values()) == ["1", "00712", datetime(2020, 3, 1).date(), 12345678901, 1.5, 1.5]
