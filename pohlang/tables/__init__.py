"""Reads files and frames into typed columns, and writes results to files. Independent of the syntax."""

from pohlang.tables.arrow_utils import make_table
from pohlang.tables.column import Column, Kind
from pohlang.tables.names import find_name
from pohlang.tables.output_paths import atomic_path, check_path
from pohlang.tables.read_options import ReadOptions
from pohlang.tables.readers.dispatch import read_table
from pohlang.tables.table import Table
from pohlang.tables.writers import check_output, write_table

__all__ = [
    "Column",
    "Kind",
    "ReadOptions",
    "Table",
    "atomic_path",
    "check_output",
    "check_path",
    "find_name",
    "make_table",
    "read_table",
    "write_table",
]
