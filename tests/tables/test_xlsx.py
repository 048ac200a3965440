"""Excel workbooks."""

import datetime
import zipfile

import openpyxl
import pytest

from pohlang.errors import DataError, LimitError
from pohlang.tables import ReadOptions, read_table

ROWS = [["Name", "City", "Pay"], ["Ana", "Paris", 1.234], ["Bo", "Lyon", "2,5"], ["Cy", "Lyon", "1.000,5"]]


@pytest.fixture
def write_and_read_workbook(tmp_path):
    def write_and_read_workbook(sheets, edit=lambda sheet: None, **options):
        workbook = openpyxl.Workbook()
        workbook.remove(workbook.active)
        for title, rows in sheets.items():
            sheet = workbook.create_sheet(title)
            for row in rows:
                sheet.append(row)
        edit(sheet)
        workbook.save(tmp_path / "t.xlsx")
        return read_table(tmp_path / "t.xlsx", ReadOptions(mentioned=["name", "city", "pay"], **options))

    return write_and_read_workbook


def test_the_table_is_found_among_sheets_titles_and_totals(write_and_read_workbook, get_values):
    rows = [["Pay review"], [], ["Name", "Pay", "Day"], ["Ana", 1.5, datetime.date(1970, 1, 3)], [], ["Bo", "2", None]]
    table = write_and_read_workbook({"Notes": [["Read me"]], "Data": [[None, *row] for row in [*rows, ["Total", 3.5]]]})
    assert [get_values(table, name) for name in table.names] == [["Ana", "Bo"], [1.5, 2], [2, None]]
    assert (table.get_location(1, "pay").line, table.get_location(1, "pay").column) == (6, 3)
    assert table.warnings[0].span.line == 7


def test_a_numeric_cell_is_never_parsed_as_grouped(write_and_read_workbook, get_values):
    assert get_values(write_and_read_workbook({"a": ROWS}, decimal=","), "pay") == [1.234, 2.5, 1000.5]
    with pytest.raises(DataError, match="decimal mark"):
        write_and_read_workbook({"a": ROWS}).get_column("pay")


def test_two_matching_sheets_require_the_sheet_option(write_and_read_workbook):
    sheets = {"2024": ROWS, "2025": ROWS[:2]}
    with pytest.raises(DataError, match='sheet "2024"'):
        write_and_read_workbook(sheets)
    assert len(write_and_read_workbook(sheets, sheet="2025", header=1)) == 1
    with pytest.raises(DataError, match="did you mean"):
        write_and_read_workbook(sheets, sheet="2026")


def test_cells_are_read_as_they_are_shown(write_and_read_workbook, get_values):
    def edit(sheet):
        sheet["A2"].number_format = "000"
        sheet.merge_cells("B2:B3")

    table = write_and_read_workbook({"a": [ROWS[0], [7, "Paris", 1], [12, None, 2], [13, None, 3]]}, edit)
    assert table.get_strings("name").to_pylist() == ["007", "12", "13"]
    assert get_values(table, "city") == ["Paris", "Paris", None]


def test_a_formula_without_a_value_is_not_an_empty_cell(write_and_read_workbook):
    with pytest.raises(DataError, match="formula in C3"):
        write_and_read_workbook({"a": [*ROWS[:2], ["Bo", "Lyon", "=C2*2"]]})


def test_an_error_cell_is_invalid_and_not_empty(write_and_read_workbook, get_values):
    rows = [ROWS[0], ["Ana", "Paris", 1], ["Bo", "Lyon", 2], ["Cy", "Lyon", "#N/A"], ["Di", "Nice", "#DIV/0!"]]
    with pytest.raises(DataError, match="#DIV/0!"):
        write_and_read_workbook({"a": rows}).get_column("pay")
    assert get_values(write_and_read_workbook({"a": rows[:-1]}), "pay") == [1, 2, None]


@pytest.mark.parametrize("epoch", [datetime.datetime(1899, 12, 30), datetime.datetime(1904, 1, 1)])
def test_dates_before_the_epoch(write_and_read_workbook, get_values, epoch):
    days = [datetime.date(1850, 3, 4), datetime.date(1902, 1, 1), datetime.date(2020, 1, 2)]
    rows = [ROWS[0], *(["x", "y", day] for day in days)]
    table = write_and_read_workbook({"a": rows}, lambda sheet: setattr(sheet.parent, "epoch", epoch))
    assert get_values(table, "pay") == [(day - datetime.date(1970, 1, 1)).days for day in days]


def test_long_codes_keep_every_digit(write_and_read_workbook):
    codes = ["12345678901234567", "12345678901234568", "7"]

    def edit(sheet):
        for row, code in enumerate(codes, 2):
            sheet.cell(row, 1, code).data_type = "n"

    assert write_and_read_workbook({"a": ROWS}, edit).get_strings("name").to_pylist() == codes


def test_a_header_far_from_cell_a1(write_and_read_workbook, get_values):
    table = write_and_read_workbook({"a": [*[[]] * 5, *([None, None, *row] for row in ROWS[:2])]}, header=6)
    assert (get_values(table, "pay"), table.get_location(0, "pay").line, table.get_location(0, "pay").column) == (
        [1.234],
        7,
        5,
    )


def test_a_distant_cell_exceeds_the_size_limit(write_and_read_workbook):
    with pytest.raises(LimitError, match="XFD1048576"):
        write_and_read_workbook({"a": ROWS}, lambda sheet: sheet.cell(1_048_576, 16_384, "x"))


def test_a_plain_zip_archive_raises(tmp_path):
    with zipfile.ZipFile(tmp_path / "t.zip", "w") as archive:
        archive.writestr("t.csv", "a,b\n1,2\n")
    with pytest.raises(DataError, match="not an xlsx workbook"):
        read_table(tmp_path / "t.zip")


def test_an_ambiguous_point_in_text_requires_the_decimal_option(write_and_read_workbook, get_values):
    sheets = {"a": [["Name", "Pay", "Rate"], ["Ana", "1.656", "1.656"], ["Bo", 896, "2.5"]]}
    with pytest.raises(DataError, match="thousands separator"):
        write_and_read_workbook(sheets).get_column("pay")
    assert get_values(write_and_read_workbook(sheets, decimal=","), "pay") == [1656, 896]
    assert get_values(write_and_read_workbook(sheets, decimal="."), "pay") == [1.656, 896]
    assert get_values(write_and_read_workbook(sheets), "rate") == [1.656, 2.5]
