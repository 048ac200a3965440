"""Every source type gives the same values, and an unread column never affects the result."""

import csv
import datetime
import random
import subprocess
import sys

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pyarrow import parquet

from pohlang.errors import DataError
from pohlang.tables import ReadOptions, read_table

EPOCH, DAY = datetime.datetime(1970, 1, 1), datetime.timedelta(days=1)
ROW_COUNT = 25


def generate_columns(seed):
    rng = random.Random(seed)
    generators = {
        "flag": lambda: rng.random() < 0.5,
        "duration": lambda: datetime.timedelta(seconds=rng.randrange(300_000)),
        "time": lambda: datetime.time(rng.randrange(24), rng.randrange(60), rng.randrange(60)),
        "date": lambda: datetime.date(1905, 1, 1) + rng.randrange(60_000) * DAY,
        "timestamp": lambda: EPOCH + datetime.timedelta(seconds=rng.randrange(-(10**9), 3 * 10**9)),
        "tags": lambda: rng.sample(["red", "green", "blue"], rng.randrange(4)),
    }
    return {
        "code": [f"{number:05}" for number in rng.sample(range(2000), ROW_COUNT)],
        "serial": [rng.randrange(10**14, 10**15) * 10 ** rng.randrange(4) for _ in range(ROW_COUNT)],
    } | {name: [draw() if rng.random() < 0.8 else None for _ in range(ROW_COUNT)] for name, draw in generators.items()}


def join_tags(columns):
    return columns | {"tags": [None if tags is None else "|".join(tags) or "-" for tags in columns["tags"]]}


def write_csv(columns, directory):
    with open(directory / "t.csv", "w", newline="") as stream:
        csv.writer(stream).writerows([list(columns), *zip(*join_tags(columns).values(), strict=True)])
    return directory / "t.csv"


def write_pandas_csv(columns, directory):
    pd.DataFrame(join_tags(columns)).to_csv(directory / "t.csv", index=False)
    return directory / "t.csv"


def write_xlsx(columns, directory):
    workbook = openpyxl.Workbook()
    for row in [list(columns), *zip(*join_tags(columns).values(), strict=True)]:
        workbook.active.append(row)
    workbook.save(directory / "t.xlsx")
    return directory / "t.xlsx"


def write_parquet(columns, directory, **options):
    parquet.write_table(pa.table(columns), directory / "t.parquet", **options)
    return directory / "t.parquet"


SOURCES = {
    "csv": write_csv,
    "pandas_csv": write_pandas_csv,
    "xlsx": write_xlsx,
    "parquet": write_parquet,
    "pandas": lambda columns, _: pd.DataFrame(columns),
    "pandas_objects": lambda columns, _: pd.DataFrame(columns, dtype=object),
    "pandas_arrow": lambda columns, _: pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": lambda columns, _: pl.DataFrame(columns),
    "polars_lazy": lambda columns, _: pl.LazyFrame(columns),
    "arrow": lambda columns, _: pa.table(columns),
    "dict": lambda columns, _: columns,
}


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("source", SOURCES)
def test_values_round_trip_through_every_source(source, seed, get_values, tmp_path):
    columns = generate_columns(seed)
    table = read_table(SOURCES[source](columns, tmp_path), ReadOptions(required=["code"], mentioned=list(columns)))
    conversions = {
        "flag": ("number", float),
        "duration": ("number", lambda duration: duration / DAY),
        "time": ("number", lambda time: (datetime.datetime.combine(EPOCH, time) - EPOCH) / DAY),
        "date": ("date", lambda date: (date - EPOCH.date()).days),
        "timestamp": ("date", lambda timestamp: (timestamp - EPOCH) / DAY),
        "tags": ("text", lambda tags: "|".join(tags) or "-"),
    }
    for name, (kind, convert) in conversions.items():
        expected = [None if value is None else convert(value) for value in columns[name]]
        assert (name, table.get_kind(name), get_values(table, name)) == (name, kind, expected)
    for name in ("code", "serial"):
        assert table.get_strings(name).to_pylist() == list(map(str, columns[name]))


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (np.array([1, "NaT", -3], "m8[D]"), [1, None, -3]),
        (np.array([6, 36], "m8[h]"), [0.25, 1.5]),
        (np.array(["1970-02", "NaT"], "M8[M]"), [31, None]),
        ([np.timedelta64(2, "D"), pd.Timedelta(hours=-6), pd.NaT], [2, -0.25, None]),
        (pd.Series([datetime.date(1970, 1, 2), datetime.datetime(1970, 1, 2, 12)]), [1, 1.5]),
        (pd.Series([True, np.nan, False]), [1, None, 0]),
        ([["a", None], ("b", "c"), {"e", "d"}, np.array(["f"]), [None]], ["a", "b|c", "d|e", "f", "-"]),
        (pd.Series([["a", None], ["b", np.nan], np.nan]), ["a", "b", None]),
        (pl.Series([["a", "b"], None, []], dtype=pl.List(pl.Categorical)), ["a|b", None, "-"]),
        (pl.Series([["a", "b"], None, ["c", None]], dtype=pl.Array(pl.String, 2)), ["a|b", None, "c"]),
        (pa.array([["x"], ["a", None], None, ["b", "c"]], pa.list_view(pa.string()))[1:], ["a", None, "b|c"]),
        (pa.array([[], None, ["a"]], pa.large_list(pa.string())), ["-", None, "a"]),
        (pl.Series([1, None], dtype=pl.Int128), [1, None]),
        (pl.Series([[1, 2], [3]], dtype=pl.List(pl.Int128)), ["1|2", "3"]),
        (pl.Series(["a", "b"], dtype=pl.Object), ["a", "b"]),
        (np.array([0.1, 1 / 3, 9.76e-4, 0, 2.5e10], np.float32), [0.1, float(np.float32(1 / 3)), 9.76e-4, 0, 2.5e10]),
        (np.array([0.1, np.nan], np.float16), [0.1, None]),
    ],
)
def test_frame_column_types(values, expected, get_values):
    assert get_values(read_table({"x": values}), "x") == expected


@pytest.mark.parametrize("number_format", ["[h]:mm", "h:mm", "h:mm:ss AM/PM", "mm:ss.0"])
def test_workbook_times_are_days(number_format, get_values, tmp_path):
    expected = [0.125, 0, 1, 1.25]
    workbook = openpyxl.Workbook()
    workbook.active.append(["x"])
    for row, days in enumerate(expected, 2):
        workbook.active.cell(row, 1, days).number_format = number_format
    workbook.save(tmp_path / "t.xlsx")
    assert get_values(read_table(tmp_path / "t.xlsx"), "x") == expected


def test_short_decimals_survive_float32(get_values):
    rng = random.Random(0)
    expected = [float(f"{rng.randrange(-999_999, 10**6)}e{rng.randrange(-15, 10)}") for _ in range(5000)]
    assert get_values(read_table({"x": np.array(expected, np.float32)}), "x") == expected


def test_float_ids_are_written_without_an_exponent():
    for last, text in [(1.5, "1.5"), ("a", "a")]:
        table = read_table({"id": [2.57558300004457e16, 12345678901.0, last]})
        assert table.get_strings("id").to_pylist() == ["25755830000445700", "12345678901", text]


def test_a_number_among_datetime_objects_is_invalid():
    table = read_table(pd.DataFrame({"x": [EPOCH, EPOCH + DAY, 45292]}))
    with pytest.raises(DataError, match=r'"45292" .* is not a date'):
        table.get_column("x")


def test_int96_timestamps_do_not_overflow(get_values, tmp_path):
    timestamp = datetime.datetime(9999, 12, 31)
    path = write_parquet({"x": [timestamp]}, tmp_path, use_deprecated_int96_timestamps=True)
    assert get_values(read_table(path), "x") == [(timestamp - EPOCH).days]


def test_periods_and_a_range_index_survive_parquet_and_arrow(get_values, tmp_path):
    frame = pd.DataFrame({"month": pd.PeriodIndex(["1970-02", None], freq="M")}, pd.RangeIndex(5, 9, 2, name="id"))
    frame.to_parquet(tmp_path / "t.parquet")
    for source in (frame, pa.Table.from_pandas(frame), tmp_path / "t.parquet"):
        table = read_table(source)
        assert (table.get_kind("month"), get_values(table, "month"), get_values(table, "id")) == (
            "date",
            [31, None],
            [5, 7],
        )
    # In a new process, pandas has not registered its Arrow types.
    script = "import sys, pohlang.tables as t; print(t.read_table(sys.argv[1]).get_column('month').values[0])"
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path / "t.parquet"], text=True) == "31.0\n"


def test_an_unread_column_never_stops_a_run(get_values, tmp_path):
    nested = pa.StructArray.from_arrays([pa.array([2**31 - 1] * 2, pa.date32())], ["end"])
    invalid_text = pa.array([b"a", b"\xff"]).view(pa.string())
    sources = [
        pa.table({"other": nested, "text": invalid_text, "x": [1, 2]}),
        write_parquet({"other": nested, "x": [1, 2]}, tmp_path),
        pl.DataFrame({"other": pl.Series([[1], [2]], dtype=pl.List(pl.Int128)), "x": [1, 2]}),
        pd.DataFrame({"other": [object(), {1: 2}], "complex": [1j, 2j], "x": [1, 2]}),
        {"short": [1], "matrix": np.eye(2), "scalar": 3, "x": [1, 2]},
    ]
    for source in sources:
        assert get_values(read_table(source, ReadOptions(mentioned=["x"])), "x") == [1, 2]


def test_a_total_in_a_frame_is_kept_with_a_warning():
    table = read_table({"id": ["a", "b", "Total"], "x": [1, 2, 3]})
    assert (len(table), [warning.span.line for warning in table.warnings]) == (3, [3])
