"""Copies input columns to the output, for `--keep`."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pohlang.check.typed_ast import MAIN_TABLE
from pohlang.data.dataset import Dataset
from pohlang.data.table_view import TableView
from pohlang.errors import DataError, UsageError
from pohlang.tables import Table, arrow_utils, find_name, make_table, read_table
from pohlang.tables.names import is_mentioned, normalize_name, suggest_name
from pohlang.tables.parsing.type_inference import to_strings
from pohlang.tables.readers.csv import RawCsvTable
from pohlang.tables.table import RawTable
from pohlang.tables.xlsx_writer import DECIMAL_SEPARATOR_KEY

_MAX_EXACT_INTEGER = 10**15  # a spreadsheet keeps 15 significant digits


def resolve_kept_columns(keep: str | Sequence[str] | None, dataset: Dataset) -> tuple[str, ...]:
    """Return the main table's columns and lets that `keep` names, without the id column.

    Each entry of `keep` is a name, a pattern with `*`, or a comma-separated list of those.
    """
    view = dataset.tables[MAIN_TABLE]
    available = [*view.table.names, *view.model.lets]
    names: list[str] = []
    for entry in [keep] if isinstance(keep, str) else () if keep is None else keep:
        if not isinstance(entry, str):
            raise UsageError(f"`keep` takes column names, not {entry!r}")
        for pattern in [entry] if find_name(entry, available) else (part.strip(" `") for part in entry.split(",")):
            name, normalized = find_name(pattern, available), normalize_name(pattern)
            matches = [header for header in view.table.names if is_mentioned(normalize_name(header), normalized)]
            if not name and not matches and pattern != dataset.id_name:
                hint = suggest_name(pattern, available) or f"its columns are {', '.join(available[:20])}"
                raise UsageError(f"{view.table.origin} has no column `{pattern}` to keep", hint=hint)
            names += [name] if name else matches
    id_header = find_name(dataset.main.column, view.table.names) if dataset.main.column else None
    return tuple(name for name in dict.fromkeys(names) if name != id_header)


def insert_kept_columns(output: pa.Table, names: Sequence[str], dataset: Dataset) -> pa.Table:
    """Return `output` with the columns `names` after its id column. A repeated name gets `_` appended."""
    view = dataset.tables[MAIN_TABLE]
    fields, columns = [output.field(0)], [output.column(0)]
    for field, cells in _read_kept_columns(names, view):
        fields.append(field)
        columns.append(cells)
    used_names: set[str] = set()
    unique_fields = []
    for field in (*fields, *list(output.schema)[1:]):
        name = field.name
        while name in used_names:
            name += "_"
        used_names.add(name)
        unique_fields.append(field.with_name(name))
    return pa.Table.from_arrays([*columns, *output.columns[1:]], schema=pa.schema(unique_fields))


def _read_kept_columns(names: Sequence[str], view: TableView) -> list[tuple[pa.Field, pa.ChunkedArray]]:
    from pohlang.tables.readers.xlsx import RawSheetTable

    table, raw_table = view.table, view.table.raw_table
    indices_by_name: dict[str, list[int]] = {name: [] for name in names if not view.get_let(name)}
    for index, header in enumerate(raw_table.headers):
        indices_by_name.get(header, []).append(index)
    all_indices = [index for indices in indices_by_name.values() for index in indices]
    if isinstance(raw_table, RawCsvTable) and all_indices:  # one pass over the file for all columns
        raw_columns = raw_table.data_section.read(dict.fromkeys(all_indices, pa.string()))
    else:
        if isinstance(raw_table, RawSheetTable) and not all(map(table.options.should_preload, indices_by_name)):
            raw_table = _reload_sheet(table, raw_table, list(indices_by_name))
        raw_columns = {index: raw_table.get_raw_cells(index) for index in all_indices}
    kept_columns = []
    for name in names:
        if view.get_let(name):
            cells = _read_let(name, view)
            kept_columns.append((pa.field(name, cells.type), cells))
        for index in indices_by_name.get(name, ()):
            cells = arrow_utils.take(arrow_utils.take(raw_columns[index], table.record_indices), view.table_indices)
            metadata = None
            if isinstance(raw_table, RawCsvTable):
                cells = _parse_losslessly(cells, (pa.int64(), pa.float64(), pa.date32()))
                if pa.types.is_string(cells.type) and len(indices_by_name[name]) == 1:
                    metadata = _find_decimal_metadata(cells, name, view)
            elif isinstance(raw_table, RawSheetTable):
                cells = _narrow_sheet_cells(cells)
            cells = _convert_unwritable_cells(cells)
            kept_columns.append((pa.field(name, cells.type, metadata=metadata), cells))
    return kept_columns


def _reload_sheet(table: Table, sheet: RawTable, names: Sequence[str]) -> RawTable:
    """Read the workbook again: its reader restores leading zeros and long integers only in the columns it is given."""
    options = replace(
        table.options, mentioned={*table.options.mentioned, *names}, header=sheet.get_location(-1, 0).line
    )
    reloaded = read_table(table.path, options, table.origin).raw_table
    if (reloaded.headers, reloaded.record_count) != (sheet.headers, sheet.record_count):
        raise DataError(f"{table.origin} changed while the model was being solved", hint="run it again")
    return reloaded


def _read_let(name: str, view: TableView) -> pa.ChunkedArray:
    if view.get_column(name).kind == "number":
        return make_table({name: view.get_column(name).values})[name]
    column = view.get_column(name, as_text=True)
    codes = arrow_utils.from_numpy(np.nan_to_num(column.values).astype(np.int64), column.filled)
    return pa.chunked_array([arrow_utils.from_strings(column.labels).take(codes)])


def _parse_losslessly(texts: pa.ChunkedArray, data_types: Sequence[pa.DataType]) -> pa.ChunkedArray:
    """Return `texts` as the first of `data_types` that is written as the same text again, or else as strings."""
    texts = arrow_utils.set_null(texts, arrow_utils.to_ints(pc.binary_length(texts)) == 0)
    for data_type in data_types:
        with suppress(pa.ArrowInvalid):
            texts[:100].cast(data_type)  # fails quickly on most text columns
            parsed = texts.cast(data_type)
            if (
                parsed.cast(pa.string()).equals(texts)
                and not arrow_utils.match_regex(texts, "^-?(nan|inf)$|^-0$").any()
            ):
                return parsed
    return texts


def _find_decimal_metadata(texts: pa.ChunkedArray, name: str, view: TableView) -> dict[bytes, bytes] | None:
    """Mark `texts` such as 12.50 or 12,50 as decimal numbers if the table reads them so."""
    for separator in ".,":
        pattern = rf"^-?(0|[1-9]\d*)([{separator}]\d+)?$"
        is_decimal = arrow_utils.match_regex(texts, pattern) & (arrow_utils.to_ints(pc.binary_length(texts)) <= 15)
        if is_decimal.sum() == len(texts) - texts.null_count:
            numbers = arrow_utils.to_floats(pc.replace_substring(texts, separator, ".").cast(pa.float64()))
            if np.array_equal(numbers, view.to_lenient().get_column(name).values, equal_nan=True):
                return {DECIMAL_SEPARATOR_KEY: separator.encode()}
    return None


def _narrow_sheet_cells(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Restore the integers and dates of a sheet, which its reader returns as floats and strings."""
    if pa.types.is_string(cells.type):
        return _parse_losslessly(cells, (pa.date32(),))
    if pa.types.is_floating(cells.type):
        values = np.nan_to_num(arrow_utils.to_floats(cells))
        if ((values == np.trunc(values)) & (abs(values) < _MAX_EXACT_INTEGER)).all():
            return cells.cast(pa.int64())
    return cells


def _convert_unwritable_cells(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Convert durations and columns with infinities to strings, since the writers have no format for them."""
    has_infinity = pa.types.is_floating(cells.type) and np.isinf(arrow_utils.to_floats(cells)).any()
    return to_strings(cells, ()) if has_infinity or pa.types.is_duration(cells.type) else cells
