"""Prints a table on standard output."""

import sys

import pyarrow as pa
import pyarrow.compute as pc

from pohlang.report.text_renderer import escape_controls
from pohlang.tables import write_table


def print_table(table: pa.Table) -> None:
    """Print `table`, replacing control characters if standard output is a terminal."""
    if sys.stdout is None:
        return
    if sys.stdout.isatty():
        columns = [
            cells
            if pa.types.is_primitive(cells.type)
            else pc.replace_substring_regex(cells.cast("string"), r"\pC", "�")
            for cells in table.columns
        ]
        table = pa.Table.from_arrays(columns, names=list(map(escape_controls, table.column_names)))
    write_table(table, None)
