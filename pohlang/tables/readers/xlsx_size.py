"""Size checks on a workbook's XML. They precede calamine, which aborts the process if an allocation fails."""

import re
from zipfile import ZipFile

from pohlang.errors import LimitError
from pohlang.tables.names import quote_cell
from pohlang.tables.readers.expansion_limits import check_expansion
from pohlang.tables.readers.xlsx_xml import find_sheet_part, format_cell_reference, iterate_blocks, parse_column_letters

MAX_EMPTY_CELLS, MAX_EMPTY_PER_FILLED_CELL = 5_000_000, 20  # a workbook is refused only if it exceeds both
_SHORT_STRING_BYTES = 256
_FILLED_CELL = re.compile(rb""" r=["']([A-Z]{1,3})(\d{1,9})["'][^>/]*>(?!</)""")
_STRING_INDEX = re.compile(rb"""t=["']s["'][^>]*>\s*<(?:\w+:)?v>(\d{1,9})<""")
_STRING_START = re.compile(rb"<(?:\w+:)?si[ />]")
_HINT = "delete the oversized cells or the unused rows, or save the table as CSV"


class WorkbookSizeCheck:
    """Raises LimitError once the sheets checked so far would take memory out of proportion to `file_size`."""

    def __init__(self, archive: ZipFile, file_size: int) -> None:
        self._archive, self._file_size = archive, file_size
        self._byte_count = self._cell_count = self._filled_count = 0
        self._string_sizes: list[int] = []
        self._add_bytes(sum(part.file_size for part in archive.infolist()))
        for name in archive.namelist():
            if name.lower().endswith("sharedstrings.xml"):
                for xml in iterate_blocks(archive, name, b"si>"):
                    self._string_sizes += map(len, _STRING_START.split(xml)[1:])
        self._has_long_strings = max(self._string_sizes, default=0) > _SHORT_STRING_BYTES

    def check_sheet(self, title: str) -> None:
        """calamine allocates every cell up to the last row and column, and copies a shared string for each use."""
        last_row = last_column = (0, 0)  # each is the (row, column) of a filled cell
        for xml in iterate_blocks(self._archive, find_sheet_part(self._archive, title)[0]):
            if cells := _FILLED_CELL.findall(xml):
                self._filled_count += len(cells)
                rows_by_letters = dict(cells)
                last_cells = [(int(row) - 1, parse_column_letters(letters)) for letters, row in rows_by_letters.items()]
                last_row = max(last_row, *last_cells)
                last_column = max(last_column, *last_cells, key=lambda cell: cell[1])
            if self._has_long_strings:
                self._add_bytes(sum(self._string_sizes[int(index)] for index in _STRING_INDEX.findall(xml)))
        self._cell_count += (last_row[0] + 1) * (last_column[1] + 1)
        if self._cell_count - self._filled_count > max(MAX_EMPTY_CELLS, MAX_EMPTY_PER_FILLED_CELL * self._filled_count):
            references = " and ".join(sorted({format_cell_reference(*cell) for cell in (last_row, last_column)}))
            message = (
                f"sheet {quote_cell(title)} extends to {references}, with more than {MAX_EMPTY_CELLS:,} empty cells"
            )
            hint = "delete any stray cell far from the table, name another `sheet`, or save the table as CSV"
            raise LimitError(message, hint=hint)

    def _add_bytes(self, byte_count: int) -> None:
        self._byte_count += byte_count
        check_expansion(self._file_size, _HINT, self._byte_count)
