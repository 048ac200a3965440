"""Reads from a workbook's XML the cell properties that calamine does not expose."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime, time, timedelta
from functools import partial, reduce
from typing import Any
from xml.etree.ElementTree import fromstring
from zipfile import ZipFile

from pohlang.errors import LimitError

type SheetColumns = dict[int, list[Any]]  # by column index; each list starts at the sheet's first row

MAX_ELEMENT_BYTES = 128 << 20
_CELL = rb"<(?:\w+:)?c( [^>]*)>"
_FORMULA = rb"<(?:\w+:)?f\b[^>]*(?:/>|>[^<]*</[\w:]+>)"
_FORMULA_CELL = re.compile(_CELL + rb"\s*(" + _FORMULA + rb")\s*(?:<(?:\w+:)?v>([^<]*)<)?")
_HIDDEN_ROW = re.compile(rb'<(?:\w+:)?row(?=[^>]* hidden="(?:1|true)")[^>]* r="(\d+)"')
_COLUMN_SUM = re.compile(rb">=?(?:SUM\(|SUBTOTAL\(\d+,\s*)(?:\$?([A-Z]+)\$?\d+:\$?\1\$?\d+|\w*\[.*\])\)<")
_VALUE = _CELL + rb"(?:" + _FORMULA + rb")?<(?:\w+:)?v>(%s)<"
_LONG_INTEGER_CELL, _NEGATIVE_CELL = re.compile(_VALUE % rb"\d{16,}"), re.compile(_VALUE % rb"-[\d.]+")
_CELL_REFERENCE = re.compile(rb' r="([A-Z]+)(\d+)"')


@dataclass
class SheetAnnotations:
    """Row and column indexes count from 0."""

    hidden_rows: set[int] = field(default_factory=set)
    sum_rows: set[int] = field(default_factory=set)  # with a SUM or SUBTOTAL over the formula's own column
    uncalculated_cells: list[tuple[int, int]] = field(default_factory=list)  # (row, column)


def parse_column_letters(letters: bytes) -> int:
    return reduce(lambda number, letter: 26 * number + letter - 64, letters, 0) - 1


def format_cell_reference(row: int, column: int) -> str:
    letters = ""
    while column >= 0:
        letters, column = chr(65 + column % 26) + letters, column // 26 - 1
    return f"{letters}{row + 1}"


def restore_cells(archive: ZipFile, title: str, columns: SheetColumns, first_row: int) -> SheetAnnotations:
    """Restore leading zeros, long integers and pre-1900 dates in `columns`, in place, from `first_row` on."""

    def find_cells(pattern: re.Pattern[bytes], xml: bytes) -> Iterator[tuple[int, int, re.Match[bytes]]]:
        for match in pattern.finditer(xml):
            if reference := _CELL_REFERENCE.search(match[1]):
                row, column_index = int(reference[2]) - 1, parse_column_letters(reference[1])
                if row >= first_row and column_index in columns:
                    yield row, column_index, match

    part, epoch = find_sheet_part(archive, title)
    annotations = SheetAnnotations()
    zero_cells, calculated_columns = [], set()
    digit_counts = _find_zero_padded_styles(archive)
    padded_cell = re.compile(rb'<(?:\w+:)?c((?: [^>]*)? s="(%s)"[^>]*)>' % b"|".join(digit_counts))
    has_times = any(time in map(type, column) for column in columns.values())
    for xml in iterate_blocks(archive, part):
        if b" hidden=" in xml:
            annotations.hidden_rows.update(int(number) - 1 for number in _HIDDEN_ROW.findall(xml))
        for row, column_index, match in find_cells(_FORMULA_CELL, xml) if b"f>" in xml or b"<f" in xml else ():
            if (sum_match := _COLUMN_SUM.search(match[2])) and (
                parse_column_letters(sum_match[1]) == column_index if sum_match[1] else b"SUBTOTAL" in match[2]
            ):
                annotations.sum_rows.add(row)
            elif match[3] and match[3] != b"0":
                calculated_columns.add(column_index)
            if match[3] == b"0":
                zero_cells.append((row, column_index))
            elif not match[3] and b't="str"' not in match[1]:  # a formula may give the empty text
                annotations.uncalculated_cells.append((row, column_index))
        for row, column_index, match in find_cells(_LONG_INTEGER_CELL, xml) if re.search(rb"v>\d{16}", xml) else ():
            if type(columns[column_index][row]) is float:
                columns[column_index][row] = match[2].decode()
        for row, column_index, match in find_cells(_NEGATIVE_CELL, xml) if has_times else ():
            if type(columns[column_index][row]) is time:
                columns[column_index][row] = epoch + timedelta(seconds=round(float(match[2]) * 86_400))
        for row, column_index, match in find_cells(padded_cell, xml) if digit_counts else ():
            value = columns[column_index][row] if row < len(columns[column_index]) else None
            if type(value) is float and value % 1 == 0:
                columns[column_index][row] = str(int(value)).zfill(digit_counts[match[2]])
    # A library that writes formulas stores 0 for each, and asks for a calculation when the workbook is opened.
    if re.search(rb'fullCalcOnLoad="(?:1|true)"', archive.read("xl/workbook.xml")):
        annotations.uncalculated_cells += [cell for cell in zero_cells if cell[1] not in calculated_columns]
    return annotations


def find_sheet_part(archive: ZipFile, title: str) -> tuple[str, datetime]:
    """Return the path of the sheet `title` in `archive`, and the epoch of its dates."""
    workbook, relationships = (
        fromstring(archive.read(f"xl/{name}")) for name in ("workbook.xml", "_rels/workbook.xml.rels")
    )
    sheet = {sheet.get("name"): sheet for sheet in workbook.iterfind(".//{*}sheet")}[title]
    (relationship_id,) = (value for name, value in sheet.items() if name.endswith("}id"))
    target = {relationship.get("Id"): relationship.attrib["Target"] for relationship in relationships}[relationship_id]
    uses_1904_epoch = any(options.get("date1904") in ("1", "true") for options in workbook.iterfind("{*}workbookPr"))
    epoch = datetime(1904, 1, 1) if uses_1904_epoch else datetime(1899, 12, 30)
    return target[1:] if target.startswith("/") else f"xl/{target}", epoch


def _find_zero_padded_styles(archive: ZipFile) -> dict[bytes, int]:
    """Return the digit count of each style with a zero-padded format such as 000, by style index."""
    if "xl/styles.xml" not in archive.namelist():
        return {}
    styles = fromstring(archive.read("xl/styles.xml"))
    formats = {
        number_format.get("numFmtId"): number_format.get("formatCode", "")
        for number_format in styles.iterfind("{*}numFmts/*")
    }
    format_codes = (formats.get(style.get("numFmtId"), "") for style in styles.iterfind("{*}cellXfs/*"))
    return {b"%d" % number: len(code) for number, code in enumerate(format_codes) if re.fullmatch("00+", code)}


def iterate_blocks(archive: ZipFile, part: str, end_tag: bytes = b"row>") -> Iterator[bytes]:
    """Yield the XML of `part` in blocks that end with `end_tag`."""
    pending: list[bytes] = []
    with archive.open(part) as xml:
        for block in iter(partial(xml.read, 1 << 22), b""):
            head, tag, tail = block.rpartition(end_tag)
            if tag:
                yield b"".join([*pending, head, tag])
                pending.clear()
            pending.append(tail)
            if sum(map(len, pending)) > MAX_ELEMENT_BYTES:
                message = f"a row or cell takes more than {MAX_ELEMENT_BYTES >> 20} MB"
                raise LimitError(message, hint="delete the oversized cell, or save the table as CSV")
    yield b"".join(pending)
