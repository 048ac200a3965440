"""Writing results."""

import csv
import os
import stat
import subprocess
import sys

import numpy as np
import openpyxl
import pandas as pd
import pytest

from pohlang.errors import ConvergenceError, DataError, LimitError, UsageError
from pohlang.runtime.parallel import limit_threads
from pohlang.tables import atomic_path, check_output, make_table, read_table, write_table

SMALL = make_table({"id": ["a", "b,c"], "value": [0.1, None]})
IDS = ["007", "-5", "+44", "-1.5e3", "-", 'say "hi"', "a,b", "two\nlines", "é", "'quoted", "1E5"]
FORMULAS = ["=1+1", "+cmd", "-2+3", "@SUM(A1)", "\t=1"]


@pytest.mark.parametrize("name", ["r.csv", "r.TSV", "r.csv.gz", "r.tsv.gz", "r.parquet", "r.xlsx"])
def test_ids_and_values_round_trip_exactly(tmp_path, name):
    values = np.random.default_rng(0).normal(size=len(IDS)) * 10.0 ** np.arange(-150, 180, 30)
    values[0] = np.nan
    write_table(make_table({"id": IDS, "value": values}), path := tmp_path / name)
    if name.endswith("parquet"):
        frame = pd.read_parquet(path)
    elif name.endswith("xlsx"):
        frame = pd.read_excel(path, engine="openpyxl", dtype={"id": str, "value": float})
    else:
        frame = pd.read_csv(path, sep="\t" if "tsv" in name.lower() else ",", dtype=str)
    assert frame["id"].tolist() == IDS
    np.testing.assert_array_equal(list(map(float, frame["value"])), values)
    assert os.listdir(tmp_path) == [name]


def test_csv_is_minimally_quoted(capsys):
    write_table(make_table({"id": ["a", "b,c"], "x": [0.1, None], "n": np.array([-0.0, 2.0])}), None)
    assert capsys.readouterr().out == 'id,x,n\na,0.1,0\n"b,c",,2\n'


def test_many_batches_give_the_same_bytes_on_any_threads(tmp_path):
    ids = [f"r{n}" if n % 250_000 else f"r,{n}" for n in range(600_000)]
    table = make_table({"id": ids, "n": np.arange(600_000)})
    for threads in (1, 3):
        with limit_threads(threads):
            write_table(table, tmp_path / f"{threads}.csv")
    assert (tmp_path / "1.csv").read_bytes() == (tmp_path / "3.csv").read_bytes()
    assert pd.read_csv(tmp_path / "3.csv").to_dict("list") == table.to_pydict()


def test_a_workbook_stores_any_text_verbatim(tmp_path):
    texts = ["<r>a</r>", "<r><t>x</t></r>", "a\x01b", "_x0041_", "a\rb", "http://example.com", "#N/A", "{=1}", "a & b"]
    write_table(make_table({"id": texts, "x": np.arange(len(texts))}), tmp_path / "r.xlsx")
    assert read_table(tmp_path / "r.xlsx").get_strings("id").to_pylist() == texts


def test_formulas_stay_text(tmp_path):
    table = make_table({"=id": FORMULAS})
    write_table(table, tmp_path / "r.csv")
    write_table(table, tmp_path / "r.xlsx")
    with open(tmp_path / "r.csv", newline="") as file:
        assert list(csv.reader(file)) == [[f"'{text}"] for text in ["=id", *FORMULAS]]
    written = openpyxl.load_workbook(tmp_path / "r.xlsx").active["A"]
    assert [(cell.value, cell.data_type) for cell in written] == [(text, "s") for text in ["=id", *FORMULAS]]


def test_an_input_is_never_overwritten(tmp_path):
    (source := tmp_path / "in.csv").write_text("precious")
    (tmp_path / "soft.csv").symlink_to(source)
    (tmp_path / "hard.csv").hardlink_to(source)
    for name in ("in.csv", "soft.csv", "hard.csv"):
        with pytest.raises(UsageError, match="one of the inputs"):
            write_table(SMALL, tmp_path / name, [source])
    assert source.read_text() == "precious"


def test_a_failure_leaves_the_earlier_file(tmp_path):
    (path := tmp_path / "r.xlsx").write_text("earlier")
    with pytest.raises(KeyboardInterrupt), atomic_path(path) as temporary:
        temporary.write_text("half")
        raise KeyboardInterrupt
    with pytest.raises(ConvergenceError, match="row 2"):
        write_table(make_table({"x": [1, np.inf]}), path)
    with pytest.raises(DataError, match="too long"):
        write_table(make_table({"x": ["a" * 32_768]}), path)
    assert (os.listdir(tmp_path), path.read_text()) == (["r.xlsx"], "earlier")


def test_permissions_and_links_are_as_for_any_file(tmp_path):
    (usual := tmp_path / "usual").touch()
    write_table(SMALL, path := tmp_path / "r.csv")
    assert path.stat().st_mode == usual.stat().st_mode
    path.chmod(0o600)
    (link := tmp_path / "link.csv").symlink_to(path)
    write_table(make_table({"x": [1]}), link)
    assert (link.is_symlink(), path.read_text(), stat.S_IMODE(path.stat().st_mode)) == (True, "x\n1\n", 0o600)


def test_check_output_rejects_unwritable_paths(tmp_path):
    check_output(tmp_path / "r.xlsx", row_count=1_048_575)
    with pytest.raises(LimitError, match="1,048,576 rows"):
        check_output(tmp_path / "r.xlsx", row_count=1_048_576)
    for path, expected_message in [
        (tmp_path, "directory"),
        (tmp_path / "no" / "r.csv", "no directory"),
        (tmp_path / "r.xls", "format"),
    ]:
        with pytest.raises(UsageError, match=expected_message):
            check_output(path)


@pytest.mark.skipif(not os.path.exists("/dev/stdout"), reason="needs /dev/stdout")
def test_a_pipe_is_written_to():
    script = "from pohlang.tables import *; write_table(make_table({'x': [1]}), '/dev/stdout')"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout == b"x\n1\n"


def test_xlsx_cell_limit_counts_utf16_code_units(tmp_path):
    text = "😀" * 16_383 + "x"
    write_table(make_table({"id": [text]}), tmp_path / "t.xlsx")
    assert openpyxl.load_workbook(tmp_path / "t.xlsx").active["A2"].value == text
    with pytest.raises(DataError, match="too long"):
        write_table(make_table({"id": [text + "x"]}), tmp_path / "t.xlsx")
