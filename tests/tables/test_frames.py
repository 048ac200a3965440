"""Frames and Parquet."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pyarrow import parquet

from pohlang.errors import DataError
from pohlang.tables import ReadOptions, read_table

COLUMNS = {
    "id": ["007", "b", "c"],
    "pay": [1.5, float("nan"), 3.0],
    "count": [1, 2, 12345678901234],
    "city": ["Paris ", None, "Lyon"],
    "day": [datetime.date(1970, 1, 2), None, datetime.date(1969, 12, 31)],
    "price": [Decimal("0.10"), Decimal("2.25"), None],
    "flag": [True, False, True],
}


def write_parquet(directory):
    parquet.write_table(pa.table(COLUMNS), directory / "t.parquet")
    return directory / "t.parquet"


@pytest.mark.parametrize(
    "build_frame",
    [
        lambda _: COLUMNS,
        lambda _: {name: np.array(values) for name, values in COLUMNS.items()},
        lambda _: pa.table(COLUMNS),
        lambda _: pd.DataFrame(COLUMNS),
        lambda _: pd.DataFrame(COLUMNS).convert_dtypes(),
        lambda _: pd.DataFrame(COLUMNS).astype({"city": "category", "day": "datetime64[ns]"}).set_index("id"),
        lambda _: pl.DataFrame(COLUMNS),
        lambda _: pl.DataFrame(COLUMNS).cast({"city": pl.Categorical, "pay": pl.Float32}),
        write_parquet,
    ],
)
def test_every_frame_type_gives_the_same_values(build_frame, get_values, tmp_path):
    table = read_table(build_frame(tmp_path), ReadOptions(mentioned=["id", "pay"]))
    assert table.get_strings("id").to_pylist() == ["007", "b", "c"]
    assert table.get_strings("count").to_pylist() == ["1", "2", "12345678901234"]
    assert table.get_strings("day").to_pylist() == ["1970-01-02", None, "1969-12-31"]
    assert get_values(table, "pay") == [1.5, None, 3]
    assert get_values(table, "city") == ["Paris", None, "Lyon"]
    assert (table.get_kind("day"), get_values(table, "day")) == ("date", [1, None, -1])
    assert get_values(table, "price") == [0.1, 2.25, None]
    assert get_values(table, "flag") == [1, 0, 1]


def test_unusual_column_types(get_values):
    frame = pd.DataFrame(
        {
            "mixed": [1.234, "2.5", pd.NA],
            "whole": [7.0, np.nan, 12345678901.0],
            "single": np.array([0.1, 0.2, 0.3], np.float32),
            "wait": pd.to_timedelta([12, 24, None], "h"),
            "zoned": pd.to_datetime(["1970-01-02 09:00"] * 3).tz_localize("Asia/Tokyo"),
            "band": pd.cut([1, 5, 9], [0, 6, 10]),
            "tags": [["a", "b"], [], None],
            "nothing": [None] * 3,
            "huge": [2**70, 2**70 + 1, 5],
            0: [1, 2, 3],
        }
    )
    table = read_table(frame)
    assert get_values(table, "mixed") == [1.234, 2.5, None]
    assert table.get_strings("whole").to_pylist() == ["7", None, "12345678901"]
    assert get_values(table, "single") == [0.1, 0.2, 0.3]
    assert get_values(table, "wait") == [0.5, 1, None]
    assert get_values(table, "zoned") == [1, 1, 1]
    assert get_values(table, "band") == ["(0, 6]", "(0, 6]", "(6, 10]"]
    assert get_values(table, "tags") == ["a|b", "-", None]
    assert get_values(table, "nothing") == [None] * 3
    assert len(set(get_values(table, "huge"))) == 3
    assert get_values(table, "0") == [1, 2, 3]


def test_mutating_a_frame_does_not_change_the_table(get_values):
    arrays, frame = {"x": np.ones(2)}, pd.DataFrame({"x": np.ones(2)})
    tables = read_table(arrays), read_table(frame)
    arrays["x"][0] = frame.loc[0, "x"] = 5
    assert [get_values(table, "x") for table in tables] == [[1, 1], [1, 1]]


def test_a_frame_keeps_all_rows():
    frame = pd.DataFrame({"id": ["a", None, "b"], "pay": [1, None, 2]})
    assert len(read_table(frame)) == 3
    assert len(read_table(frame, ReadOptions(required=["id"]))) == 3
    frame = frame.dropna().set_index("id")
    frame.loc["Total"] = frame.sum()
    assert read_table(frame).get_strings("id").to_pylist() == ["a", "b", "Total"]


def test_an_invalid_cell_raises_with_its_row():
    table = read_table(pd.DataFrame({"a": [1, np.inf, 2], "b": [1, 2, "?"], "c": [{"k": 1}] * 3}))
    for name, row, expected_message in [("a", 2, "finite"), ("b", 3, "not a number")]:
        with pytest.raises(DataError, match=expected_message) as error_info:
            table.get_column(name)
        assert error_info.value.span.line == row
    with pytest.raises(DataError, match="numbers, dates or text"):
        table.get_kind("c")


@pytest.mark.parametrize("frame", [[1, 2], np.ones((2, 2)), pd.Series([1]), {"a": [1], "b": [1, 2]}, {"a": 1}])
def test_a_non_frame_raises(frame):
    with pytest.raises(DataError):
        read_table(frame)
