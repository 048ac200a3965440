"""Reads CSV and TSV. Arrow's reader parses a well-formed file directly; any other is normalized first."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv as csv

from pohlang.errors import DataError, LimitError, Span
from pohlang.tables import arrow_utils
from pohlang.tables.parsing.numbers import NumberFormatHints, detect_decimal_separator
from pohlang.tables.parsing.type_inference import MISSING_MARKER_SPELLINGS, is_text, to_strings
from pohlang.tables.read_options import ReadOptions
from pohlang.tables.readers.byte_source import ByteSource, check_clean_utf8
from pohlang.tables.readers.csv_prescan import CsvPrescan, prescan_csv
from pohlang.tables.readers.csv_records import (
    CsvRecord,
    build_cell_count_error,
    check_quotes,
    iterate_records,
    normalize_records,
)
from pohlang.tables.readers.header_detection import SEARCHED_ROWS, find_header, is_numeric_text
from pohlang.tables.readers.row_filter import drop_non_data_rows, looks_like_data
from pohlang.tables.table import RawTable, Table

_SEPARATORS = (",", ";", "\t", "|")
_SAMPLED_LINES = 2 * SEARCHED_ROWS
_MAX_COLUMNS = 1_000_000
_MAX_BLOCK_SIZE = 2**31 - 1


class CsvDataSection(NamedTuple):
    """The byte range below the header, with the settings for Arrow's reader."""

    byte_source: ByteSource
    start: int  # byte offset
    separator: str
    column_count: int
    has_quotes: bool = True  # if so, Arrow needs a pass on one thread to find where records end
    decimal: str = "."  # in the columns that are read as numbers

    def read(self, types: dict[int, pa.DataType], missing: Sequence[str] = ()) -> dict[int, pa.ChunkedArray]:
        try:
            return self._read_blocks(types, missing, max(1 << 20, self.column_count << 10))
        except pa.ArrowInvalid as error:
            if "straddl" not in str(error):  # Arrow's word for a record that is longer than a block
                raise
        return self._read_blocks(types, missing, min(self.byte_source.get_size(), _MAX_BLOCK_SIZE))

    def _read_blocks(
        self, types: dict[int, pa.DataType], missing: Sequence[str], block_size: int
    ) -> dict[int, pa.ChunkedArray]:
        stream = self.byte_source.open_native()
        if self.start >= stream.size():
            return {column_index: pa.chunked_array([], pa.string()) for column_index in types}
        stream.seek(self.start)
        types_by_name = {str(column_index): data_type for column_index, data_type in types.items()}
        with arrow_utils.limit_thread_pool() as use_threads:
            cells = csv.read_csv(
                stream,
                csv.ReadOptions(
                    column_names=[str(column_index) for column_index in range(self.column_count)],
                    use_threads=use_threads,
                    block_size=block_size,
                ),
                csv.ParseOptions(delimiter=self.separator, newlines_in_values=self.has_quotes),
                csv.ConvertOptions(
                    column_types=types_by_name,
                    include_columns=list(types_by_name),
                    null_values=["", *MISSING_MARKER_SPELLINGS, *missing],
                    decimal_point=self.decimal,
                    check_utf8=False,
                ),
            )
        return dict(zip(types, cells.columns, strict=True))


@dataclass(eq=False, kw_only=True)
class RawCsvTable(RawTable):
    byte_source: ByteSource
    header: CsvRecord
    data_section: CsvDataSection
    line_count: int = 0  # below the header

    unit = "line"

    def get_cells(self, column_index: int) -> pa.ChunkedArray:
        return self.columns[column_index] if column_index in self.columns else self.get_raw_cells(column_index)

    def get_raw_cells(self, column_index: int) -> pa.ChunkedArray:
        if column_index not in self.columns or not is_text(self.columns[column_index]):
            self.columns |= self.data_section.read({column_index: pa.string()})
        return self.columns[column_index]

    def get_record(self, record_index: int) -> CsvRecord | None:
        if record_index < 0:
            return self.header
        # with one record per line, earlier lines need no parsing
        skipped_count = record_index if self.line_count == self.record_count else 0
        return next(
            islice(
                _iterate_data_records(self.byte_source, self.header, self.data_section.separator, skipped_count),
                record_index - skipped_count,
                None,
            ),
            None,
        )

    def get_location(self, record: int, column_index: int) -> Span:
        try:
            csv_record = self.get_record(record)
        except DataError:  # the file is unavailable, as on another machine of a cluster
            csv_record = None
        if csv_record is None:
            return Span(self.origin, self.header.line + record + 1)
        return csv_record.get_location(self.origin, self.data_section.separator, column_index)


def read_csv(byte_source: ByteSource, origin: str, options: ReadOptions) -> Table:
    if options.encoding is None:
        with suppress(UnicodeError):  # the prescan raises it, so a UTF-8 file needs no separate validation pass
            return _read_utf8(byte_source, origin, options)
    return _read_utf8(byte_source.to_utf8(options.encoding), origin, options)


def _read_utf8(byte_source: ByteSource, origin: str, options: ReadOptions) -> Table:
    first_lines = list(islice(byte_source.iterate_lines(), (options.header or 0) + _SAMPLED_LINES))
    check_clean_utf8("".join(first_lines).encode())
    separator, header, headers, rows = _detect_layout(first_lines, options)
    if len(header.lines) > 1:
        check_quotes(header, origin, separator, len(headers))
    if rows and all(len(row) == len(headers) + 1 and not row[-1].strip() for row in rows):
        headers.append("")  # every row ends with a separator
    samples = [[row[column_index] for row in rows if column_index < len(row)] for column_index in range(len(headers))]
    decimal_separators = list(map(detect_decimal_separator, samples))
    number_hints = NumberFormatHints.from_separators(decimal_separators, separator if len(headers) > 1 else None)
    start = len("".join(first_lines[: header.line - 1 + len(header.lines)]).encode())
    has_quotes = any('"' in line for line in first_lines[header.line :])
    data_section = CsvDataSection(
        byte_source,
        start,
        separator,
        len(headers),
        has_quotes,
        options.decimal or number_hints.decimal_separator or ".",
    )
    raw_table = RawCsvTable(
        origin, headers, 0, {}, number_hints, byte_source=byte_source, header=header, data_section=data_section
    )
    # Arrow runs first because it releases the GIL, which the command's concurrent imports need.
    is_loaded = _preload_columns(raw_table, decimal_separators, options)
    prescan = prescan_csv(byte_source, start, separator, header.lines[0])
    raw_table.line_count = prescan.line_count
    if prescan.has_quotes and not has_quotes:
        raw_table.data_section = data_section._replace(has_quotes=True)
        is_loaded = _preload_columns(raw_table, decimal_separators, options)
    has_headings = _may_have_units(rows) or _may_have_sections(rows)
    if is_loaded and _is_regular(raw_table, prescan) and not has_headings and _has_only_data_rows(raw_table, prescan):
        return Table(raw_table, options)
    return _read_irregular(raw_table, prescan, options)


def _preload_columns(raw_table: RawCsvTable, decimal_separators: Sequence[str | None], options: ReadOptions) -> bool:
    """Load only the columns that the model names, and return whether that succeeded."""
    column_indices = [
        column_index for column_index, name in enumerate(raw_table.headers) if name and options.should_preload(name)
    ] or [0]
    string_types = dict.fromkeys(column_indices, pa.string())
    # Arrow parses decimals as it reads. Integers may be identifiers, so they are read as strings.
    float_types = {
        column_index: pa.float64()
        for column_index in column_indices
        if decimal_separators[column_index] == raw_table.data_section.decimal
        and not options.is_required(raw_table.headers[column_index])
    }
    return _try_load_columns(raw_table, string_types | float_types, options) or (
        bool(float_types) and _try_load_columns(raw_table, string_types, options)
    )


def _read_irregular(raw_table: RawCsvTable, prescan: CsvPrescan, options: ReadOptions) -> Table:
    separator, column_count = raw_table.data_section.separator, raw_table.data_section.column_count
    # As in a sheet, cells beyond the last named column are not part of the table.
    named_count = max((count for count, name in enumerate(raw_table.headers, 1) if name), default=1)
    raw_table.headers = raw_table.headers[:named_count]
    string_types = dict.fromkeys(range(named_count), pa.string())
    short_records: list[int] = []
    if not (_try_load_columns(raw_table, string_types, options) and _is_regular(raw_table, prescan)):
        byte_source, short_records = normalize_records(
            _iterate_data_records(raw_table.byte_source, raw_table.header, separator),
            raw_table.origin,
            separator,
            column_count,
        )
        raw_table.data_section = CsvDataSection(byte_source, 0, separator, column_count)
        raw_table.columns = raw_table.data_section.read(string_types)
        raw_table.record_count = len(raw_table.columns[0])
    table = drop_non_data_rows(Table(raw_table, options), short_records=short_records)
    kept_short_records = (
        short_records if table.record_indices is None else np.intersect1d(short_records, table.record_indices)
    )
    if len(kept_short_records) and (record := raw_table.get_record(int(kept_short_records[0]))):
        raise build_cell_count_error(record, raw_table.origin, separator, column_count)
    return table


def _try_load_columns(raw_table: RawCsvTable, types: dict[int, pa.DataType], options: ReadOptions) -> bool:
    """Load columns into `raw_table`. Return False if record lengths differ or a cell does not fit `types`."""
    try:
        raw_table.columns = raw_table.data_section.read(types, options.missing)
    except pa.ArrowInvalid:
        return False
    raw_table.record_count = len(next(iter(raw_table.columns.values())))
    return True


def _is_regular(raw_table: RawTable, prescan: CsvPrescan) -> bool:
    """Return whether Arrow's quote handling matches that of `iterate_records`, with one record per line."""
    return not prescan.has_spaced_quotes and (not prescan.has_quotes or raw_table.record_count == prescan.line_count)


def _has_only_data_rows(raw_table: RawCsvTable, prescan: CsvPrescan) -> bool:
    last_record = next(iterate_records([prescan.last_line.rstrip("\r\n")], raw_table.data_section.separator), None)
    return (
        not prescan.may_have_non_data_rows
        and bool(last_record and looks_like_data(last_record.cells or []))
        and not _may_have_empty_rows(raw_table)
    )


def _may_have_units(rows: Sequence[Sequence[str]]) -> bool:
    return any(not row[0].strip() and not any(map(is_numeric_text, row)) for row in rows[:1] if row)


def _may_have_sections(rows: Sequence[Sequence[str]]) -> bool:
    """Return whether a single-cell row is first in `rows`, is a comment, or has text above a number."""
    for index, (row, next_row) in enumerate(pairwise(rows)):
        filled = [column for column, cell in enumerate(row) if cell.strip()]
        if len(filled) != 1 or len(row) < 3 or len(next_row) != len(row) or is_numeric_text(cell := row[filled[0]]):
            continue
        if index == 0 or cell.startswith("# ") or is_numeric_text(next_row[filled[0]]):
            return True
    return False


def _may_have_empty_rows(raw_table: RawTable) -> bool:
    empty = np.ones(raw_table.record_count, np.bool_)
    for cells in sorted(raw_table.columns.values(), key=is_text):
        empty &= arrow_utils.to_bools((to_strings(cells, ()) if is_text(cells) else cells).is_null())
        if not empty.any():
            return False
    return True


def _iterate_data_records(
    byte_source: ByteSource, header: CsvRecord, separator: str, skipped_count: int = 0
) -> Iterator[CsvRecord]:
    preceding_line_count = header.line - 1 + len(header.lines) + skipped_count
    return iterate_records(
        islice(byte_source.iterate_lines(), preceding_line_count, None), separator, preceding_line_count + 1
    )


def _detect_layout(first_lines: list[str], options: ReadOptions) -> tuple[str, CsvRecord, list[str], list[list[str]]]:
    """Return the separator, the header's last record, the column names, and the first data rows."""
    skipped_count = (options.header or 1) - 1
    layouts = []
    for separator in [options.separator] if options.separator else _SEPARATORS:
        if any(line.count(separator) >= _MAX_COLUMNS and '"' not in line for line in first_lines):
            raise LimitError(f"it has more than {_MAX_COLUMNS:,} columns", hint="delete the unused columns")
        csv_records = list(iterate_records(first_lines[skipped_count:], separator, skipped_count + 1))
        # Parsed separately, so that an unclosed quote above an explicit header cannot consume it.
        preamble = list(iterate_records(first_lines[:skipped_count], separator))
        csv_records = preamble + csv_records
        rows = [record.cells or [] for record in csv_records]
        header = find_header(rows, options, len(preamble) if options.header else None)
        if header and (column_count := len(header.columns)):
            consistent_fraction = sum(len(row) == column_count for row in rows[header.row :]) / len(rows)
            score = (
                header.model_name_count,
                column_count > 1 and (header.model_name_count > 0 or consistent_fraction > 0.5),
                consistent_fraction,
                column_count,
            )
            layouts.append((score, (separator, csv_records[header.row], header.columns, rows[header.row + 1 :])))
    if not layouts:
        problem = f"has nothing on line {options.header} or below" if options.header else "is empty"
        raise DataError(f"it {problem}", hint="a table needs a line of column names, with its rows below")
    return max(layouts, key=lambda layout: layout[0])[1]
