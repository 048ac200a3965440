"""Writes a table as a workbook, with a frozen header, column widths and number formats."""

from collections.abc import Callable
from datetime import date, datetime
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pohlang.errors import DataError, LimitError
from pohlang.numerics.types import Floats
from pohlang.tables import arrow_utils
from pohlang.tables.names import quote_cell

MAX_SHEET_ROWS, MAX_SHEET_COLUMNS, MAX_CELL_LENGTH = 1_048_576, 16_384, 32_767
DECIMAL_SEPARATOR_KEY = b"pohlang.decimal_separator"  # field metadata of a string column that holds decimal numbers

_MAX_EXACT_INTEGER = 10**15  # a spreadsheet keeps 15 significant digits
_MIN_WIDTH, _MAX_WIDTH, _CELL_PADDING, _FILTER_BUTTON_WIDTH = 8, 60, 2, 2  # in characters
_DISPLAYED_DIGITS, _MAX_DECIMAL_COUNT = 4, 8
_MIN_DATE = date(1900, 3, 1)  # spreadsheets disagree about earlier dates


class _FullPrecisionFloat(float):
    """XlsxWriter would round a float to 16 digits."""

    def __format__(self, _: str) -> str:
        return repr(self)


def write_workbook(table: pa.Table, path: Path) -> None:
    from xlsxwriter import Workbook
    from xlsxwriter.exceptions import FileCreateError

    columns = list(map(_convert_column, table.schema, table.columns, strict=True))
    table = pa.Table.from_arrays(columns, names=table.column_names)
    _check_sheet_limits(table)
    workbook = Workbook(path, {"constant_memory": True, "tmpdir": path.parent, "use_zip64": True})
    workbook.set_properties({"created": datetime(1980, 1, 1)})  # so that the same result has the same bytes
    sheet = workbook.add_worksheet("result")
    header_format = workbook.add_format({"bold": True, "bottom": 1, "bg_color": "#E8EEF5"})
    cell_formats = []
    for index, (name, cells) in enumerate(zip(table.column_names, table.columns, strict=True)):
        number_format, cell_width = _choose_format(cells)
        cell_formats.append(workbook.add_format({"num_format": number_format}) if number_format else None)
        width = max(cell_width, len(name) + _FILTER_BUTTON_WIDTH) + _CELL_PADDING
        sheet.set_column(index, index, min(max(width, _MIN_WIDTH), _MAX_WIDTH))
        _write_text(sheet, 0, index, name, header_format)
    sheet.freeze_panes(1, 0)
    sheet.autofilter(0, 0, len(table), table.num_columns - 1)
    sheet.repeat_rows(0)
    batches = (zip(*(cells.to_pylist() for cells in batch.columns), strict=True) for batch in table.to_batches(4096))
    for row, values in enumerate(chain.from_iterable(batches), 1):
        for column, value in enumerate(values):
            if isinstance(value, float):
                sheet.write_number(row, column, _FullPrecisionFloat(value), cell_formats[column])
            elif isinstance(value, str):
                _write_text(sheet, row, column, value)
            elif value is not None:
                sheet.write(row, column, value, cell_formats[column])
    try:
        workbook.close()
    except FileCreateError as error:
        raise error.args[0] from None


def _write_text(sheet: Any, row: int, column: int, text: str, *cell_format: Any) -> None:
    if text.startswith("<r>"):  # XlsxWriter would treat the unsplit string as rich-text markup
        sheet.write_rich_string(row, column, "<", "r", text[2:], *cell_format)
    else:
        sheet.write_string(row, column, text, *cell_format)


def _convert_column(field: pa.Field, cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Convert marked decimal strings to numbers, and integers or dates that a sheet cannot hold to strings."""
    if separator := (field.metadata or {}).get(DECIMAL_SEPARATOR_KEY):
        return pc.replace_substring(cells, separator.decode(), ".").cast(pa.float64())
    if pa.types.is_integer(cells.type) and cells.null_count < len(cells):
        is_exact = max(-pc.min(cells).as_py(), pc.max(cells).as_py()) < _MAX_EXACT_INTEGER
        return cells if is_exact else cells.cast(pa.string())
    if (pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type)) and cells.null_count < len(cells):
        timestamps, dates = cells.cast(pa.timestamp("us"), safe=False), cells.cast(pa.date32(), safe=False)
        days = arrow_utils.to_floats(dates.cast(pa.int32()))
        min_days, max_days = ((limit - date(1970, 1, 1)).days for limit in (_MIN_DATE, date.max))
        if np.nanmin(days) < min_days or np.nanmax(days) > max_days:
            return cells.cast(pa.string())
        return dates if dates.cast(pa.timestamp("us")).equals(timestamps) else timestamps
    return cells


def _choose_format(cells: pa.ChunkedArray) -> tuple[str | None, int]:
    """Return the number format of `cells`, and the width in characters of the widest one."""
    if cells.null_count == len(cells):
        return None, 0
    if pa.types.is_floating(cells.type):
        values = arrow_utils.to_floats(cells)
        return _choose_float_format(values[~np.isnan(values)])
    temporal_formats: dict[Callable[[pa.DataType], bool], str] = {
        pa.types.is_date: "yyyy-mm-dd",
        pa.types.is_timestamp: "yyyy-mm-dd hh:mm:ss",
    }
    for has_type, number_format in temporal_formats.items():
        if has_type(cells.type):
            return number_format, len(number_format)
    # Integers have no thousands separator, because they may be years or codes.
    return "0" if pa.types.is_integer(cells.type) else None, pc.max(pc.utf8_length(cells.cast(pa.string()))).as_py()


def _choose_float_format(values: Floats) -> tuple[str, int]:
    """Display `_DISPLAYED_DIGITS` digits of a typical value and at least two decimals, or fewer if they are exact."""
    magnitudes = abs(values[values != 0])
    if not len(magnitudes):
        return "0", 1
    decimal_count = max(_DISPLAYED_DIGITS - 1 - int(np.floor(np.log10(np.quantile(magnitudes, 0.5)))), 2)
    if decimal_count > _MAX_DECIMAL_COUNT or magnitudes.max() >= _MAX_EXACT_INTEGER:
        return "0.000E+00", len("-0.000E+100")
    exact_counts = (count for count in (0, *range(2, decimal_count)) if (np.round(values, count) == values).all())
    decimal_count = next(exact_counts, decimal_count)
    integer_format = "#,##0" if magnitudes.max() >= 10_000 else "0"
    return f"{integer_format}.{'0' * decimal_count}".rstrip("."), len(f"-{magnitudes.max():,.{decimal_count}f}")


def _check_sheet_limits(table: pa.Table) -> None:
    if table.num_columns > MAX_SHEET_COLUMNS:
        message = f"the result has {table.num_columns:,} columns, and an xlsx sheet holds {MAX_SHEET_COLUMNS:,}"
        raise LimitError(message, hint="write it as .csv or .parquet")
    texts = [cells.cast(pa.string()) for cells in table.columns if not pa.types.is_primitive(cells.type)]
    for cells in (arrow_utils.from_strings(table.column_names), *texts):
        # The limit counts UTF-16 code units, and a character above U+FFFF takes two.
        surrogate_counts = arrow_utils.to_ints(pc.count_substring_regex(cells, r"[\x{10000}-\x{10FFFF}]"))
        for row in np.flatnonzero(arrow_utils.to_ints(pc.utf8_length(cells)) + surrogate_counts > MAX_CELL_LENGTH):
            message = f"the text {quote_cell(cells[int(row)].as_py())} is too long for a cell of an xlsx sheet"
            raise DataError(message, hint="write the result as .csv or .parquet")
