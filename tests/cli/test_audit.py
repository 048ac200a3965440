import csv
from pathlib import Path

import pytest

STAFF = """person,dept,grade,salary,band,hired
ann,A,3,20000,low,2020-01-05
bob,A,2,30000.3,high,2019-03-01
=cy,A,1,30000.1,low,2021-07-01
dee,B,2,50000,high,2018-01-01
eve,B,1,40000,high,2022-01-01
"""
TABLE_STATEMENT = 'table "staff.csv" id person\n'
RULES = "rule seniority: dept=(i,j) & grade>(i,j) -> salary>=(i,j)\nbound salary at least 21_000\n"


@pytest.fixture
def write_model():
    Path("staff.csv").write_text(STAFF)
    return lambda statements=RULES: Path("m.poh").write_text(TABLE_STATEMENT + statements)


def read_lines(path):
    return list(csv.reader(Path(path).read_text().splitlines()))


def test_outputs(poh, write_model):
    write_model()
    result = poh("audit", "m.poh", "-o", "v.csv", "--rows", "r.csv", "--report", "a.html", "--json")
    assert result.status == 0
    assert [(rule["name"], rule["pairs"], rule["broken"]) for rule in result.json["rules"]] == [("seniority", 4, 2)]
    assert [(bound["line"], bound["broken"]) for bound in result.json["bounds"]] == [(3, 1)]
    header, *lines = read_lines("v.csv")
    assert header[:6] == ["statement", "first", "second", "first_value", "second_value", "violation"]
    assert header[6:] == ["first_dept", "second_dept", "first_grade", "second_grade"]
    assert lines == [
        ["seniority", "ann", "bob", "20000", "30000.3", "10000.3", "A", "A", "3", "2"],
        ["seniority", "ann", "'=cy", "20000", "30000.1", "10000.1", "A", "A", "3", "1"],
        ["bound on line 3", "ann", "", "20000", "21000", "1000", "", "", "", ""],
    ]
    assert [count for _, count in read_lines("r.csv")] == ["violation_count", "3", "1", "1", "0", "0"]
    assert "Largest violations of seniority" in Path("a.html").read_text()


def test_strict_exit_status(poh, write_model):
    write_model()
    assert poh("audit", "m.poh", "--strict", "--limit", 1, "-o", "v.csv").status == 4
    assert [line[0] for line in read_lines("v.csv")] == ["statement", "seniority", "bound on line 3"]
    write_model("bound salary at least 1.1 * 100 * 181\nbound grade + 109 at least 1.1 * 100")
    assert poh("audit", "m.poh", "--strict", "-o", "v.csv").status == 0
    assert len(read_lines("v.csv")) == 1


def test_audit_only_model_is_checked_but_not_solved(poh, write_model):
    write_model()
    assert poh("check", "m.poh").status == 0
    result = poh("solve", "m.poh", "--json")
    assert result.status == 1
    assert "`poh audit`" in result.json["errors"][0]["hint"]


@pytest.mark.parametrize(
    ("statements", "expected"),
    [
        ("dept=(i,j) & grade>(i,j) -> band=(i,j)", ("ann", "bob", "low", "high", "1")),
        ('order band: "low" < "high"\ngrade>(i,j) -> band>=(i,j)', ("ann", "bob", "low", "high", "1")),
        ("dept=(i,j) & grade>(i,j) -> hired<=(i,j)", ("ann", "bob", "2020-01-05", "2019-03-01", "310")),
        ('fit level to band as class\ngrade>(i,j) -> level["high"]>(i,j)', ("ann", "bob", "0", "1", "1")),
        ("fit pay to salary as log\ngrade>(i,j) -> pay>=(i,j)", ("ann", "dee", "20000", "50000", "0.91629073187")),
        ("bound sum(salary) at most 85_000 per dept", ("B", "", "90000", "85000", "5000")),
    ],
)
def test_first_violation(poh, write_model, statements, expected):
    write_model(statements)
    assert tuple(poh("audit", "m.poh").rows[0].values())[1:6] == expected


@pytest.mark.parametrize(
    ("statements", "message"),
    [
        ("grade>(i,j) -> band>=(i,j)", "holds text"),
        ("grade>(i,j) -> salry>=(i,j)", "did you mean `salary`"),
        ('grade>(i,j) -> band["low"]>=(i,j)', "no class probabilities"),
        ("fit pay to salary", "no rule or bound"),
        ("fit pay to 0\ngrade>(i,j) -> pay>(i,j) margin 1", "no values to audit"),
    ],
)
def test_invalid_model_writes_nothing(poh, write_model, statements, message):
    write_model(statements)
    result = poh("audit", "m.poh", "-o", "v.csv")
    assert result.status == 1
    assert message in result.err
    assert not Path("v.csv").exists()


def test_input_is_not_overwritten(poh, write_model):
    write_model()
    assert poh("audit", "m.poh", "--rows", "staff.csv").status == 2
    assert Path("staff.csv").read_text() == STAFF
