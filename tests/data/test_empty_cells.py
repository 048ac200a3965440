"""An empty cell never exempts a row from a hard rule or a bound silently."""

import pytest

import pohlang
from pohlang.errors import WarningCode

pytestmark = pytest.mark.filterwarnings("ignore::pohlang.errors.PohWarning")

CSV = "name,team,level,cap,ask\nann,red,1,90,50\nbob,red,,90,60\ncyd,,3,90,70\ndee,red,4,,80\n"
ASKED_PAY = {"bob": 60, "cyd": 70, "dee": 80}


@pytest.fixture
def load_model(tmp_path):
    def write_and_load(statements):
        (tmp_path / "staff.csv").write_text(CSV)
        (tmp_path / "m.poh").write_text(f'table "staff.csv" id name\nfit pay to ask\n{statements}\n')
        return pohlang.load(tmp_path / "m.poh")

    return write_and_load


@pytest.mark.parametrize(
    ("statements", "column", "row_id", "line"),
    [
        ("bound sum(pay) at most 90 per team", "team", "cyd", 4),
        ("bound sum(pay) at most 90 where level > 0", "level", "bob", 3),
        ("bound sum(pay) between 0 and cap", "cap", "dee", 5),
        ("let room = 1 * cap\nbound sum(pay) at most room", "cap", "dee", 5),
    ],
)
def test_a_total_asks_and_its_hint_settles_it(load_model, statements, column, row_id, line):
    with pytest.raises(pohlang.DataError, match=f"`{column}` is empty for {row_id}") as raised:
        load_model(statements).check()
    assert (raised.value.span.line, raised.value.exit_status) == (line, 1) and "`skip empty`" in raised.value.hint
    table = load_model(f"{statements} skip empty").compile().solve().table.to_pydict()
    pay = dict(zip(table["name"], table["pay"], strict=True))
    assert pay.pop(row_id) == ASKED_PAY[row_id] and sum(pay.values()) == pytest.approx(90)


def test_a_total_ignores_empty_cells_in_rows_that_where_rules_out(load_model):
    assert load_model("bound sum(pay) at most cap per team where ask < 65").check() == 4


@pytest.mark.parametrize(
    ("statements", "count", "row_id"),
    [
        ("team=(i,j) & level>(i,j) -> pay>=(i,j) hard", "2 rows", "bob"),
        ("edges e = same team\ne(i,j) & ask>(i,j) -> pay>=(i,j) hard", "1 row", "cyd"),
        ("cap(i) > 0 & ask>(i,j) -> pay>=(i,j) hard", "1 row", "dee"),
        ("let floor = cap - level\nbound pay at least floor", "2 rows", "bob"),
        ("bound pay between 0 and cap", "1 row", "dee"),
        ('bound pay at least 55 where team = "red"', "1 row", "cyd"),
    ],
)
def test_a_warning_counts_the_exempt_rows_and_names_the_first(load_model, statements, count, row_id):
    (warning,) = load_model(statements).compile().solve().warnings
    assert warning.code == WarningCode.EMPTY_CELL
    assert f"exempt {count} from" in warning.message and f"the first is {row_id}" in warning.message


@pytest.mark.parametrize(
    "statements",
    [
        "level>(i,j) -> pay>(i,j)",
        "ask(i) > 65 & ask(j) > 65 & level>(i,j) -> pay>=(i,j) hard",
        "bound pay at most cap where ask < 75",
    ],
)
def test_no_warning_unless_a_hard_constraint_loses_a_row(load_model, statements):
    assert not load_model(statements).compile().solve().warnings
