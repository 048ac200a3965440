"""Small files that would expand to gigabytes."""

import gzip
import zipfile

import pyarrow as pa
import pytest
import xlsxwriter
from pyarrow import parquet

from pohlang.errors import DataError, LimitError
from pohlang.tables import read_table


@pytest.mark.parametrize("row", [b"\n", b",\n", b"\r", b"," * 999 + b"\n", b"x"], ids=range(5))
def test_gzip_of_repeated_rows(read_file, row):
    member = gzip.compress(row * ((1 << 22) // len(row)))
    with pytest.raises(LimitError, match="expands to more than"):
        read_file(gzip.compress(b"id,y\na,1\n") + member * 30)


def test_short_rows_under_a_wide_header(read_file):
    with pytest.raises(DataError, match="has 1 cell"):
        read_file(",".join(f"c{k}" for k in range(2_000)) + "\n" + "1\n" * 100_000, "c0 c1")


def write_workbook(path, cells):
    with xlsxwriter.Workbook(path) as workbook:
        sheet = workbook.add_worksheet()
        for reference, value in {"A1": "id", "B1": "y", "A2": "a", "B2": 1, **cells}.items():
            sheet.write(reference, value)
    return path


@pytest.mark.parametrize("references", [["CL1000000"], ["XFD2", "A5000"]])
def test_distant_cells(tmp_path, references):
    with pytest.raises(LimitError, match=references[0]):
        read_table(write_workbook(tmp_path / "t.xlsx", dict.fromkeys(references, "note")))


def test_shared_string_used_in_many_cells(tmp_path):
    with pytest.raises(LimitError, match="expands to more than"):
        read_table(write_workbook(tmp_path / "t.xlsx", {f"A{row}": "x" * 32_000 for row in range(2, 3_000)}))


@pytest.mark.parametrize("part", ["xl/sharedStrings.xml", "xl/worksheets/sheet1.xml", "xl/styles.xml"])
def test_oversized_part(tmp_path, part):
    source = zipfile.ZipFile(write_workbook(tmp_path / "small.xlsx", {}))
    with source, zipfile.ZipFile(tmp_path / "t.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        for name in source.namelist():
            archive.writestr(name, source.read(name) + b" " * (20 << 20) * (name == part))
    with pytest.raises(LimitError, match="expands to more than"):
        read_table(tmp_path / "t.xlsx")


def test_parquet_of_null_rows(tmp_path):
    parquet.write_table(pa.table({"y": pa.nulls(5_000_000, pa.int8())}), tmp_path / "t.parquet")
    with pytest.raises(LimitError, match="expands to more than"):
        read_table(tmp_path / "t.parquet")


def test_oversized_cell_within_the_expansion_ratio(tmp_path, monkeypatch):
    monkeypatch.setattr("pohlang.tables.readers.xlsx_xml.MAX_ELEMENT_BYTES", 1 << 20)
    source = zipfile.ZipFile(write_workbook(tmp_path / "small.xlsx", {"C2": "note"}))
    with source, zipfile.ZipFile(tmp_path / "t.xlsx", "w") as archive:
        for name in source.namelist():
            archive.writestr(name, source.read(name).replace(b">note<", b">" + b"x" * (9 << 20) + b"<"))
    with pytest.raises(LimitError, match="a row or cell takes"):
        read_table(tmp_path / "t.xlsx")
