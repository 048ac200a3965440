"""Headers that span rows, section headings, formulas and hidden rows, in CSV and xlsx."""

import csv

import pytest
import xlsxwriter

from pohlang.errors import DataError
from pohlang.tables import ReadOptions, read_table


@pytest.fixture
def read_rows(tmp_path):
    def read_rows(rows, names="", suffix="xlsx", edit=lambda sheet: None, **options):
        path = tmp_path / f"t.{suffix}"
        rows = [[*row, *[None] * (max(map(len, rows)) - len(row))] for row in rows]
        if suffix == "csv":
            with path.open("w", newline="") as file:
                csv.writer(file).writerows(rows)
        else:
            with xlsxwriter.Workbook(path) as workbook:
                sheet = workbook.add_worksheet()
                for index, row in enumerate(rows):
                    sheet.write_row(index, 0, row)
                edit(sheet)
        return read_table(path, ReadOptions(mentioned=names.split(), **options))

    return read_rows


both_formats = pytest.mark.parametrize("suffix", ["csv", "xlsx"])
PAY_ROWS = [["a", 100, 5, 1], ["b", 200, 9, 2], ["c", 300, 8, 3]]


@both_formats
@pytest.mark.parametrize("header", [None, 1, 2])
@pytest.mark.parametrize("names", ["id Base Bonus", "id Base", "id Years", "Bonus", ""])
@pytest.mark.parametrize(
    "header_rows",
    [
        [["id", "Pay", None, "Years"], [None, "Base", "Bonus", None]],
        [["id", "Pay", "Pay", "Years"], [None, "Base", "Bonus", None]],
        [[None, "Pay", None, "Years"], ["id", "Base", "Bonus", None]],
    ],
)
def test_two_row_header(read_rows, get_values, suffix, header, names, header_rows):
    table = read_rows(header_rows + PAY_ROWS, names, suffix, header=header)
    assert table.names == ("id", "Base", "Bonus", "Years")
    assert [get_values(table, name) for name in table.names] == list(map(list, zip(*PAY_ROWS, strict=True)))


@both_formats
def test_repeated_names_take_their_group_heading(read_rows, get_values, suffix):
    table = read_rows([["id", 2024, 2025, None], [None, "Base", "Base", "Bonus"], *PAY_ROWS], "id Bonus", suffix)
    assert table.names == ("id", "2024 Base", "2025 Base", "Bonus")
    assert get_values(table, "2025 Base") == [5, 9, 8]


@both_formats
def test_years_under_a_group_heading(read_rows, suffix):
    table = read_rows([["id", "Sales", None, "Age"], [None, 2024, 2025], *PAY_ROWS], "id Age", suffix)
    assert (table.names, len(table)) == (("id", "2024", "2025", "Age"), 3)


@both_formats
@pytest.mark.parametrize(
    "rows",
    [
        [[None, "x", "y", "z"], ["first", "unknown", "unknown", "unknown"]],
        [["id", "x", None, "z"], ["first", "NA", "NA", "NA"]],
        [["id", "x", None, "z"], ["first", 1, "note", 2]],
        [["id", "x", "x", "z"], ["first", None, "?", None]],
    ],
)
def test_first_data_row_is_not_a_subheader(read_rows, suffix, rows):
    assert len(read_rows(rows + PAY_ROWS, "z", suffix)) == 4


PRODUCTS = [[1, "Nail", 10], [2, "Bolt", 25], [3, "Nut", 40], [4, "Saw", 30], [5, "Axe", 90]]


@both_formats
@pytest.mark.parametrize("names", ["Price", "No Name Price"])
@pytest.mark.parametrize("order", [[0, 1, 2], [1, 0, 2]])
def test_section_headings_and_a_split_total(read_rows, get_values, suffix, names, order):
    header, *products = ([row[k] for k in order] for row in (["No", "Name", "Price"], *PRODUCTS))
    rows = [header, ["Fixings"], *products[:3], ["Tools"], *products[3:], ["Grand Total"], [195]]
    table = read_rows(rows, names, suffix)
    assert get_values(table, "Price") == [10, 25, 40, 30, 90]
    (warning,) = table.warnings
    assert '2 ("Fixings")' in warning.message and warning.message.endswith("6, 9, 10")


def test_merged_section_heading(read_rows, get_values):
    def merge_heading(sheet):
        sheet.merge_range("A3:B3", "Tools")

    table = read_rows([["Name", "Price"], ["Nail", 1], [], ["Saw", 2]], "Name Price", edit=merge_heading)
    assert get_values(table, "Name") == ["Nail", "Saw"]


@both_formats
def test_row_with_only_an_id_is_data(read_rows, suffix):
    rows = [["id", "x", "y"], ["a"], ["b", 1, 2], ["c", 3, 4], ["d", 5, 6], ["e"], ["f"]]
    table = read_rows(rows, "id x y", suffix)
    assert (len(table), list(table.warnings)) == (6, [])


def test_formulas_stored_as_zero_are_uncalculated(read_rows, get_values):
    rows = [["id", "x", "y"], ["a", 2, "=B2*10"], ["b", 3, "=B3*10"]]
    with pytest.raises(DataError, match="formula in C2 has no saved value"):
        read_rows(rows, "id y")
    assert get_values(read_rows(rows, "id x"), "x") == [2, 3]


def test_calculated_zero_is_a_value(read_rows, get_values):
    def write_formulas(sheet):
        sheet.write_formula("B2", "=1-1", None, 0)
        sheet.write_formula("B3", "=1+1", None, 2)

    assert get_values(read_rows([["id", "y"], ["a"], ["b"]], "id y", edit=write_formulas), "y") == [0, 2]


@pytest.mark.parametrize("label", ["Total", "Visible", None])
@pytest.mark.parametrize(("formula", "value"), [("=SUBTOTAL(109,B2:B5)", 15), ("=SUM($B$2:$B$5)", 0)])
def test_formula_total_and_hidden_rows(read_rows, get_values, label, formula, value):
    def hide_rows(sheet):
        sheet.write_formula("B6", formula, None, value)
        for row in (2, 3):
            sheet.set_row(row, options={"hidden": True})

    table = read_rows([["id", "y"], ["a", 10], ["b", 20], ["c", 90], ["d", 5], [label]], "id y", edit=hide_rows)
    assert get_values(table, "y") == [10, 20, 90, 5]
    assert "row of totals" in table.warnings[0].message and "rows 3, 4 are hidden" in table.warnings[1].message


@both_formats
def test_keep_all_rows(read_rows, get_values, suffix):
    rows = [["id", "x"], ["a", 1], [None, None], ["b", 2], ["id", "x"], ["Total", 3]]
    assert get_values(read_rows(rows, "id x", suffix, keep_all_rows=True), "x") == [1, None, 2, 3]


def test_short_row_with_a_numbered_id_is_not_a_comment(read_file):
    with pytest.raises(DataError, match="line 3 has 2 cells"):
        read_file("id,x,y\n#1,1,2\n#2,3\n#3,4,5\n", "id y")


@pytest.mark.parametrize("last_line", ["", "Source: survey\n"])
@pytest.mark.parametrize("cell", ["x" * 3_000_000, '"' + "some text\n" * 300_000 + '"'], ids=["plain", "multiline"])
@pytest.mark.parametrize("preceding_rows", [0, 300])
def test_long_cell_in_an_unread_column(read_file, get_values, cell, last_line, preceding_rows):
    text = "id,note,y\n" + "a,n,1\n" * preceding_rows + f"b,{cell},2\nc,n,3\n{last_line}"
    assert get_values(read_file(text, "id y"), "y") == [1] * preceding_rows + [2, 3]


@both_formats
@pytest.mark.parametrize("units", [[None, "EUR", "(m2)", None], [None, "-", None, "-"]])
def test_units_row(read_rows, get_values, suffix, units):
    table = read_rows([["id", "pay", "area", "years"], units, *PAY_ROWS], "id pay", suffix)
    assert get_values(table, "pay") == [100, 200, 300]
    assert "row of units" in table.warnings[0].message
