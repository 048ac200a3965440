"""Values whose meaning depends on how the model uses them."""

import numpy as np
import pandas as pd
import pytest

import pohlang
from pohlang.check.typed_ast import ColumnRef
from pohlang.errors import DataError, PohError


def solve(text, **columns):
    return pohlang.parse(text).compile(columns).solve()


def format_csv(name, values):
    return "\n".join([f"id,{name}", *(f"r{index},{value}" for index, value in enumerate(values)), ""])


@pytest.mark.parametrize(
    ("formula", "values", "meaning"),
    [
        ('("2025-01-01" - x) / 365.25', [43835, 43528], "day number"),
        ('("2025-01-01" - x) / 365.25', [14611, 16000], "day number"),
        ('x - "2020-01-01"', [43835.5, ""], "day number"),
        ('"2025-01-01" - x', [2020, 1995], "a year"),
        ('"2025-01-01" - x', [20200105, 20190304], "one number"),
    ],
)
def test_a_date_written_as_a_number_is_not_subtracted_from_a_date(build, formula, values, meaning):
    with pytest.raises(DataError, match=meaning) as caught:
        build(f'table "t.csv"\nlet y = {formula}\nfit v to row', t=format_csv("x", values))
    assert caught.value.span.line == 2


@pytest.mark.parametrize(
    ("formula", "values", "expected"),
    [
        ('"1970-01-31" - x', [30, 12000], [0, -11970]),
        ('"1970-01-01" + -x', [43835], [-43835]),
        ('"2025-01-01" - ("1899-12-30" + x)', [43835], [1823]),
    ],
)
def test_a_number_of_days_shifts_a_date(build, formula, values, expected):
    dataset = build(f'table "t.csv"\nlet y = {formula}\nfit v to row', t=format_csv("x", values))
    assert dataset.get_column(ColumnRef("y")).values.tolist() == expected


@pytest.mark.parametrize("kind", ["class", "tags"])
@pytest.mark.parametrize("labels", ["yes no NA", "YES NO NA", "EU US N/A", "cat dog null", "cat dog ?"])
def test_a_marker_among_classes_needs_missing_or_text(build, kind, labels):
    *classes, marker = labels.split()
    content = format_csv("y", labels.split())
    with pytest.raises(DataError) as caught:
        build(f'table "t.csv"\nfit v to y as {kind}', t=content)
    assert (caught.value.span.line, f'missing "{marker}"' in caught.value.hint) == (4, True)
    dataset = build(f'table "t.csv" missing "{marker}"\nfit v to y as {kind}')
    assert set(dataset.get_text_column(ColumnRef("y")).labels) == set(classes)
    dataset = build(f'table "t.csv"\nlet z = text(y)\nfit v to z as {kind}')
    assert set(dataset.get_text_column(ColumnRef("z")).labels) == {*classes, marker}


@pytest.mark.parametrize("labels", ["EU APAC NA", "+ -"])
def test_a_marker_among_codes_is_a_class(build, labels):
    dataset = build('table "t.csv"\nfit v to y as class', t=format_csv("y", labels.split()))
    assert set(dataset.get_text_column(ColumnRef("y")).labels) == set(labels.split())


@pytest.mark.parametrize(
    ("options", "values", "expected"),
    [
        ('where x = "TRUE"', ["True", "False", "true"], ["r0", "r2"]),
        ('where x < "3:00:00"', ["2:59:10", "10:01:00"], ["r0"]),
        ('durations ms where x < "0:20:00"', ["18:31", "22:07"], ["r0"]),
        ('century 1930 where x < "1950-01-01"', ["15/06/52", "23/04/48"], ["r1"]),
    ],
)
def test_conditions_use_the_parsed_values(build, options, values, expected):
    assert build(f'table "t.csv" id id {options}\nfit v to row_count', t=add_counts(values)).ids.to_pylist() == expected


def add_counts(values):
    return format_csv("x,row_count", [f"{value},1" for value in values])


@pytest.mark.parametrize("options", ["century 30", "durations hours", 'where x < "3:07"'])
def test_invalid_time_options_are_rejected(build, options):
    with pytest.raises(PohError, match=r"century|durations|minutes and seconds"):
        build(f'table "t.csv" {options}\nfit v to row_count', t=add_counts(["2:59:10"]))


def test_a_float32_passes_a_condition_on_its_decimal_value():
    model = pohlang.parse('table "t.csv" where p <= 0.1\nfit v to p')
    assert model.check({"p": np.array([0.1, 0.12345679, 0.01], np.float32)}) == 2


@pytest.mark.filterwarnings("ignore::pohlang.PohWarning")
def test_a_prediction_has_a_row_for_each_empty_row(tmp_path):
    text = 'table "t.csv" id id\nfit v to y\npredict v = linear(x) penalty 0'
    solve(text, id=["a", "b", "c"], x=[1, 2, 3], y=[2, 4, 6]).save(tmp_path / "m.pohfit")
    fit = pohlang.load_fit(tmp_path / "m.pohfit")
    frame = pd.DataFrame({"id": ["d", None, None, "Total"], "x": [1, None, None, 4]})
    assert fit.predict(frame).values["v"] == pytest.approx([2, 4, 4, 8], abs=1e-4)
    with pytest.raises(DataError, match="row 2 and again on row 4"):
        fit.predict(frame.assign(id=[None, "d", None, "d"]))
