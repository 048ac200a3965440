"""Reads typed sources: pandas, polars, Arrow, dicts of arrays or lists, and Parquet files.

Every row is kept, so that results align with the input. An unreadable column raises only when accessed.
"""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from pohlang.errors import DataError, PohWarning
from pohlang.tables import arrow_utils
from pohlang.tables.names import quote_cell
from pohlang.tables.parsing.conversion import format_value, from_values, simplify_type
from pohlang.tables.read_options import ReadOptions
from pohlang.tables.readers.byte_source import ByteSource
from pohlang.tables.readers.header_detection import normalize_header
from pohlang.tables.table import RawTable, Table

__all__ = ["format_value", "from_values", "get_named_columns", "read_frame", "read_parquet"]

_CONVERSION_ERRORS = (pa.ArrowException, OverflowError, TypeError, ValueError)
_TOTAL_LABEL = r"(?i)(grand )?totals?:?"


@dataclass(eq=False)
class RawFrameTable(RawTable):
    errors: dict[int, tuple[str, str]] = field(default_factory=dict)  # message and hint, by column index

    def get_cells(self, column_index: int) -> pa.ChunkedArray:
        if column_index in self.errors:
            message, hint = self.errors[column_index]
            raise DataError(message, hint=hint)
        cells = self.columns[column_index]
        try:
            return simplify_type(cells)
        except _CONVERSION_ERRORS:
            message = f"column `{self.headers[column_index]}` of {self.origin} holds values of type {cells.type}"
            raise DataError(message, hint="a column must hold numbers, dates or text") from None


@dataclass(eq=False, kw_only=True)
class RawParquetTable(RawFrameTable):
    byte_source: ByteSource
    fields: Sequence[str]

    def get_cells(self, column_index: int) -> pa.ChunkedArray:
        if column_index not in self.columns:
            try:
                self.load_columns([column_index])
            except OSError, pa.ArrowException:
                message = f"column `{self.headers[column_index]}` of {self.origin} is damaged"
                raise DataError(message, hint="save the file again") from None
        return super().get_cells(column_index)

    def load_columns(self, column_indices: Sequence[int]) -> None:
        from pyarrow.parquet import ParquetFile

        fields = [self.fields[column_index] for column_index in column_indices]
        # In the default unit, nanoseconds, an INT96 timestamp outside the years 1677 to 2262 overflows silently.
        file = ParquetFile(self.byte_source.open_native(), pre_buffer=False, coerce_int96_timestamp_unit="us")
        with arrow_utils.limit_thread_pool() as use_threads:
            table = file.read(fields, use_threads=use_threads)
        for column_index, name in zip(column_indices, fields, strict=True):
            index = table.column_names.index(name)
            self.columns[column_index] = _decode_periods(table.column(index), table.field(index))


def read_parquet(byte_source: ByteSource, origin: str, options: ReadOptions) -> Table:
    from pyarrow.parquet import ParquetFile

    file = ParquetFile(byte_source.open_native())
    schema, row_count = file.schema_arrow, file.metadata.num_rows
    indexes = _restore_range_indexes(schema, row_count)
    headers = list(map(normalize_header, [*schema.names, *indexes]))
    columns = dict(enumerate(indexes.values(), len(schema)))
    raw_table = RawParquetTable(origin, headers, row_count, columns, byte_source=byte_source, fields=schema.names)
    with suppress(DataError):  # raised again if that column is accessed
        raw_table.load_columns([index for index in range(len(schema)) if options.should_preload(headers[index])])
    return Table(raw_table, options, warnings=_warn_about_total(raw_table, options))


def read_frame(frame: Any, origin: str, options: ReadOptions) -> Table:
    named_columns = get_named_columns(frame, origin)
    raw_table = RawFrameTable(origin, [normalize_header(str(name)) for name, _ in named_columns], 0, {})
    for index, (name, values) in enumerate(named_columns):
        try:
            raw_table.columns[index] = _to_arrow(name, values, origin, options)
        except DataError as error:
            raw_table.errors[index] = error.message, error.hint or ""
    mentioned = [index for index, header in enumerate(raw_table.headers) if options.should_preload(header)]
    if raw_table.columns:
        first = next((index for index in mentioned if index in raw_table.columns), min(raw_table.columns))
        raw_table.record_count = len(raw_table.columns[first])
        for index, cells in raw_table.columns.items():
            if len(cells) != raw_table.record_count:
                message = (
                    f"column `{raw_table.headers[index]}` has {len(cells):,} "
                    f"values but `{raw_table.headers[first]}` has"
                )
                raw_table.errors[index] = (
                    f"in {origin}, {message} {raw_table.record_count:,}",
                    "give every column one value for each row",
                )
    for index in raw_table.errors.keys() & mentioned:
        raw_table.get_cells(index)  # raises the error
    return Table(raw_table, options, warnings=_warn_about_total(raw_table, options))


def _warn_about_total(raw_table: RawFrameTable, options: ReadOptions) -> list[PohWarning]:
    for index, cells in raw_table.columns.items() if raw_table.record_count > 1 and not options.keep_all_rows else ():
        if cells.type in (pa.string(), pa.large_string(), pa.string_view()) and index not in raw_table.errors:
            with suppress(UnicodeError):
                if re.fullmatch(_TOTAL_LABEL, label := (cells[-1].as_py() or "").strip()):
                    message = f"the last row of {raw_table.origin} is called {quote_cell(label)}, and is read as data"
                    return [
                        PohWarning(
                            message,
                            raw_table.get_location(raw_table.record_count - 1, index),
                            "drop it if it is a row of totals",
                        )
                    ]
    return []


def get_named_columns(frame: Any, origin: str) -> list[tuple[Any, Any]]:
    """Return each column's name and unconverted values. The named levels of a pandas index come last."""
    if isinstance(frame, Mapping):
        return list(frame.items())
    if hasattr(frame, "iloc") and hasattr(frame, "columns"):  # pandas, whose own conversion refuses mixed columns
        names = enumerate(frame.index.names)
        levels = [(level, name) for level, name in names if name is not None and name not in frame]
        return [*frame.items(), *((name, frame.index.get_level_values(level)) for level, name in levels)]
    if isinstance(frame, np.ndarray) and frame.dtype.names:
        return [(name, frame[name]) for name in frame.dtype.names]
    if hasattr(type(frame), "collect_schema"):  # polars, some of whose types Arrow cannot import
        frame = frame.collect() if hasattr(frame, "collect") else frame
        return [(series.name, series) for series in frame.get_columns()]
    try:
        table = frame if isinstance(frame, pa.Table) else pa.RecordBatchReader.from_stream(frame).read_all()
    except TypeError, pa.ArrowException:
        hint = "pass a pandas or polars DataFrame, an Arrow table, a dict of columns, or a file's path"
        raise DataError(f"{origin} is a {type(frame).__name__}, not a table with named columns", hint=hint) from None
    columns = zip(table.column_names, table.columns, strict=True)
    return [*columns, *_restore_range_indexes(table.schema, len(table)).items()]


def _restore_range_indexes(schema: pa.Schema, row_count: int) -> dict[str, pa.ChunkedArray]:
    """Return a named pandas `RangeIndex`, which is stored in the schema's metadata and not as a column."""
    columns = {}
    with suppress(LookupError, TypeError, ValueError):  # the metadata is absent or malformed
        for index in (schema.pandas_metadata or {})["index_columns"]:
            if isinstance(index, dict) and index["name"] not in (None, *schema.names):
                bounds = index["start"], index["stop"], index["step"]
                if len(range(*bounds)) == row_count:
                    columns[str(index["name"])] = pa.chunked_array([arrow_utils.from_numpy(np.arange(*bounds))])
    return columns


def _decode_periods(cells: pa.ChunkedArray, arrow_field: pa.Field | None = None) -> pa.ChunkedArray:
    """Convert pandas periods to text. Until pandas registers their type, only the field's metadata names it."""
    metadata = (arrow_field.metadata if arrow_field is not None else None) or {}
    if getattr(cells.type, "extension_name", None) == "pandas.period":
        frequency = cells.type.freq
    elif metadata.get(b"ARROW:extension:name") == b"pandas.period":
        frequency = json.loads(metadata[b"ARROW:extension:metadata"])["freq"]
    else:
        return cells
    try:
        import pandas as pd
    except ImportError:
        hint = "install pandas, or convert the column with `dt.to_timestamp()` before saving it"
        raise DataError("a column holds pandas periods, which only pandas can decode", hint=hint) from None
    ordinals = cells.cast(pa.int64()).fill_null(np.iinfo(np.int64).min).to_numpy()  # the ordinal of NaT
    return from_values(list(pd.PeriodIndex.from_ordinals(ordinals, freq=frequency)), None)


def _to_arrow(name: Any, values: Any, origin: str, options: ReadOptions) -> pa.ChunkedArray:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return _decode_periods(pa.chunked_array([values]) if isinstance(values, pa.Array) else values)
    if isinstance(values, str | Mapping) or not hasattr(values, "__len__") or getattr(values, "ndim", 1) != 1:
        raise DataError(f"column `{name}` of {origin} is not a list of values", hint="give one value for each row")
    if type(values) is np.ndarray and values.dtype.kind in "biuf" and values.dtype.isnative and values.itemsize <= 8:
        return pa.chunked_array([arrow_utils.from_numpy(values.copy())])
    if not isinstance(values, list | tuple | range):
        with suppress(*_CONVERSION_ERRORS):
            if (cells := _convert_array(values)) is not None:
                return cells
    try:
        return from_values(values.to_list() if hasattr(values, "to_list") else list(values), options.decimal)
    except _CONVERSION_ERRORS as error:
        message = f"column `{name}` of {origin} cannot be converted: {error}"
        raise DataError(message, hint="a column must hold numbers, dates or text") from None


def _convert_array(values: Any) -> pa.ChunkedArray | None:
    """Convert an array or a series with Arrow. Return None where Arrow would change its values."""
    dtype = getattr(values, "dtype", None)
    if hasattr(values, "to_arrow"):  # polars, which exports Python objects as their addresses
        return None if str(dtype) == "Object" else pa.chunked_array(values)
    if isinstance(values, np.ndarray) and values.dtype.kind in "mM" and np.datetime_data(values.dtype)[0] in "YMWDhm":
        values = values.astype(f"{values.dtype.kind}8[s]")
    cells = pa.array(values.copy() if hasattr(values, "copy") else values, from_pandas=True)
    if isinstance(getattr(cells.type, "value_type", cells.type), pa.BaseExtensionType):  # periods, intervals
        return None
    # Arrow casts mixed objects to the type of the first: a number beside dates would become a date in 1970.
    if str(dtype) == "object" and cells.type != pa.string():
        filled = np.asarray(values)[arrow_utils.to_bools(cells.is_valid())]
        if len(set(map(type, filled))) > 1:
            return None
    return cells if isinstance(cells, pa.ChunkedArray) else pa.chunked_array([cells])
