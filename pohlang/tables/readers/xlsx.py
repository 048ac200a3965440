"""Reads Excel workbooks."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple
from zipfile import BadZipFile, ZipFile

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum

from pohlang.errors import DataError, LimitError, PohWarning, Span
from pohlang.runtime.progress import track_progress
from pohlang.tables.names import find_name, quote_cell, suggest_name
from pohlang.tables.parsing.conversion import format_value, from_values
from pohlang.tables.parsing.numbers import NumberFormatHints
from pohlang.tables.read_options import ReadOptions
from pohlang.tables.readers.byte_source import ByteSource
from pohlang.tables.readers.header_detection import SEARCHED_ROWS, DetectedHeader, find_header
from pohlang.tables.readers.row_filter import drop_non_data_rows, format_row_numbers
from pohlang.tables.readers.xlsx_size import WorkbookSizeCheck
from pohlang.tables.readers.xlsx_xml import SheetAnnotations, format_cell_reference, restore_cells
from pohlang.tables.table import RawTable, Table

_CORRUPTION_ERRORS = (BadZipFile, CalamineError, NotImplementedError, LookupError, OverflowError, SyntaxError)


@dataclass(eq=False, kw_only=True)
class RawSheetTable(RawTable):
    row_numbers: list[int]  # 1-based: the header's, then each record's

    def get_location(self, record: int, column_index: int) -> Span:
        return Span(self.origin, self.row_numbers[record + 1], column_index + 1)


class _SheetCandidate(NamedTuple):
    sheet: CalamineSheet
    header: DetectedHeader
    names: list[str]


def read_workbook(byte_source: ByteSource, origin: str, options: ReadOptions) -> Table:
    try:
        with track_progress(f"Reading {origin}"), byte_source.open() as stream, ZipFile(stream) as archive:
            size_check = WorkbookSizeCheck(archive, byte_source.get_size())
            stream.seek(0)
            sheet, header, names = _choose_sheet(CalamineWorkbook.from_filelike(stream), options, size_check)
            rows = _read_rows(sheet)
            columns = [_replace_error_cells([row[column_index] for row in rows]) for column_index in range(len(names))]
            preloaded_columns = {
                column_index: columns[column_index]
                for column_index, name in enumerate(names)
                if name and options.should_preload(name)
            }
            annotations = restore_cells(archive, sheet.name, preloaded_columns, header.row + 1)
    except BaseException as error:
        # An out-of-range date makes calamine panic, and `PanicException` cannot be imported.
        if not isinstance(error, _CORRUPTION_ERRORS) and type(error).__name__ != "PanicException":
            raise
        if "Cell limit exceeded" in str(error):
            hint = "delete any stray cell far from the table, or save the table as CSV"
            raise LimitError("a sheet spans more than 100,000,000 cells", hint=hint) from None
        hint = "if it is a zip archive or an .ods file, unpack it or save it as xlsx or CSV"
        raise DataError("it is not an xlsx workbook, or is damaged", hint=hint) from None
    column_count = len(names)
    records = [row for row in range(header.row + 1, len(rows)) if rows[row][:column_count].count(None) < column_count]
    if options.keep_all_rows and records:
        records = list(range(records[0], records[-1] + 1))
    # A row of uncalculated formulas has no values, but is not empty.
    records = sorted({*records, *(row for row, _ in annotations.uncalculated_cells if row < len(rows))})
    merged_rows = set()
    for (top, left), (bottom, right) in sheet.merged_cell_ranges:  # each of its rows has a merged cell's value
        if header.row < top < len(rows) and left < column_count:
            columns[left][top : bottom + 1] = [columns[left][top]] * len(columns[left][top : bottom + 1])
            if right > left:
                merged_rows.add(top)
    cells = {
        index: from_values([column[row] for row in records], options.decimal) for index, column in enumerate(columns)
    }
    row_numbers = [row + 1 for row in (header.row, *records)]
    table = drop_non_data_rows(
        Table(
            RawSheetTable(
                origin, names, len(records), cells, NumberFormatHints(is_workbook=True), row_numbers=row_numbers
            ),
            options,
        ),
        merged_records=[index for index, row in enumerate(records) if row in merged_rows],
        sum_records=[index for index, row in enumerate(records) if row in annotations.sum_rows],
    )
    kept_rows = set(records if table.record_indices is None else (records[index] for index in table.record_indices))
    return _apply_annotations(table, annotations, set(records) - kept_rows, kept_rows)


def _apply_annotations(
    table: Table, annotations: SheetAnnotations, dropped_rows: set[int], kept_rows: set[int]
) -> Table:
    """Raise on an uncalculated formula outside `dropped_rows`, and warn of hidden rows among `kept_rows`."""
    if cell := min((cell for cell in annotations.uncalculated_cells if cell[0] not in dropped_rows), default=None):
        hint = "open the workbook in a spreadsheet program, recalculate all formulas, and save it"
        span = Span(table.origin, cell[0] + 1, cell[1] + 1)
        raise DataError(f"the formula in {format_cell_reference(*cell)} has no saved value", span, hint)
    hidden = sorted(row + 1 for row in annotations.hidden_rows & kept_rows)
    if not hidden:
        return table
    subject = f"rows {format_row_numbers(hidden, len(hidden))} are" if len(hidden) > 1 else f"row {hidden[0]} is"
    hint = "to leave hidden or filtered rows out, delete them or use `where`"
    warning = PohWarning(f"{subject} hidden in the sheet, but read as data", Span(table.origin, hidden[0]), hint)
    return replace(table, warnings=[*table.warnings, warning])


def _read_rows(sheet: CalamineSheet, max_rows: int | None = None) -> list[list[Any]]:
    """Return up to `max_rows` rows of `sheet`, starting at cell A1."""
    return sheet.to_python(skip_empty_area=False, nrows=max_rows, preserve_errors=True, empty_as_none=True)


def _replace_error_cells(values: list[Any]) -> list[Any]:
    """Replace each error value with its display text, such as #DIV/0!."""
    return [value.value if type(value) is CellError else value for value in values]


def _choose_sheet(workbook: CalamineWorkbook, options: ReadOptions, size_check: WorkbookSizeCheck) -> _SheetCandidate:
    """Return the sheet that `options` names, or else the one whose header has the most model names."""
    sheets = [sheet for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    titles = [sheet.name for sheet in sheets]
    if options.sheet is None:
        titles = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
    elif title := find_name(options.sheet, titles):
        titles = [title]
    else:
        hint = suggest_name(options.sheet, titles) or f"its sheets are {', '.join(map(quote_cell, titles))}"
        raise DataError(f"it has no sheet {quote_cell(options.sheet)}", hint=hint)
    for title in titles:
        size_check.check_sheet(title)
    opened = (workbook.get_sheet_by_name(title, load_merged_cells=True) for title in titles)
    candidates = [candidate for sheet in opened if (candidate := _detect_sheet_header(sheet, options))]
    if not candidates:
        problem = f"has nothing in row {options.header}" if options.header else "is empty"
        raise DataError(f"it {problem}", hint="a table needs a row of column names, with its rows below")
    max_name_count = max(candidate.header.model_name_count for candidate in candidates)
    candidates = [candidate for candidate in candidates if candidate.header.model_name_count == max_name_count]
    has_names = bool(options.required or options.mentioned)
    if not has_names:  # without names, a single-column sheet is assumed to hold notes
        candidates = [candidate for candidate in candidates if sum(map(bool, candidate.names)) > 1] or candidates[:1]
    best, *ties = candidates
    if ties and (max_name_count or not has_names):
        best_title, tied_title = quote_cell(best.sheet.name), quote_cell(ties[0].sheet.name)
        message = (
            f"sheets {best_title} and {tied_title} both have {"the model's columns" if max_name_count else 'a table'}"
        )
        raise DataError(message, hint=f"choose one by adding `sheet {best_title}`")
    return best


def _detect_sheet_header(sheet: CalamineSheet, options: ReadOptions) -> _SheetCandidate | None:
    rows = _read_rows(sheet, (options.header or 0) + SEARCHED_ROWS)
    first_rows = [[format_value(value) or "" for value in _replace_error_cells(row)] for row in rows]
    header = find_header(first_rows, options, options.header - 1 if options.header else None)
    if header is None or not any(header.columns):
        return None
    column_count = max(column_index for column_index, name in enumerate(header.columns, 1) if name)
    return _SheetCandidate(sheet, header, header.columns[:column_count])
