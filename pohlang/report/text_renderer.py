"""Renders elements as terminal text."""

import re
from collections.abc import Iterable
from unicodedata import combining, east_asian_width

from pohlang.report.elements import Cell, Element, HeadingElement, SourceElement, TableElement
from pohlang.runtime.formatting import format_number

# Control characters, bidirectional formatting characters, and the surrogates of undecodable bytes.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def escape_controls(text: str) -> str:
    """Escape the control characters of `text`, so that it prints as one line and cannot control a terminal."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text.replace("\t", " "))


def truncate_text(text: str, max_length: int) -> str:
    return text if len(text) <= max_length else f"{text[: max_length - 1]}…"


def split_source_lines(text: str) -> list[str]:
    """Split a model's `text` into lines, as error messages number them."""
    from pohlang.syntax.lines import LINE_BREAK

    return re.split(LINE_BREAK, text)


def get_display_width(text: str) -> int:
    """Return the width of `text` in terminal cells."""
    return sum(0 if combining(character) else 1 + (east_asian_width(character) in "WF") for character in text)


def format_cell(cell: Cell, digits: int) -> str:
    return "" if cell is None else escape_controls(cell) if isinstance(cell, str) else format_number(cell, digits)


def _render_table(table: TableElement) -> str:
    rows = [[format_cell(cell, table.digits) for cell in row] for row in (table.headers, *table.rows)]
    widths = [max(map(get_display_width, column)) for column in zip(*rows, strict=True)]

    def pad_cell(cell: str, column_width: int, align_right: bool) -> str:
        padding = " " * (column_width - get_display_width(cell))
        return padding + cell if align_right else cell + padding

    numeric = table.is_numeric_column
    return "\n".join(("  " + "  ".join(map(pad_cell, row, widths, numeric, strict=True))).rstrip() for row in rows)


def render_text(elements: Iterable[Element]) -> str:
    """Render `elements`, with blank lines around tables and headings. Figures are omitted."""
    lines = []
    for element in elements:
        if isinstance(element, str):
            lines.append(escape_controls(element))
        elif isinstance(element, HeadingElement):
            lines += ["", escape_controls(element.text)]
        elif isinstance(element, TableElement):
            lines += ["", _render_table(element), ""]
        elif isinstance(element, SourceElement):
            lines += ["", *map(escape_controls, split_source_lines(element.text)), ""]
    return re.sub("\n{3,}", "\n\n", "\n".join(lines)).strip("\n")
