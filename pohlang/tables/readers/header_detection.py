"""Detects the header among a file's first rows, using the column names in the model."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from pohlang.tables.parsing.type_inference import MISSING_MARKER_SPELLINGS
from pohlang.tables.read_options import ReadOptions

SEARCHED_ROWS = 100
_SAMPLED_ROWS = 20  # rows below a header that are sampled for the column types
_NUMERIC = re.compile(r"[\W_]*\d[\d\W]*")
_YEAR = re.compile(r"(?:19|20)\d\d")

type TextRows = Sequence[Sequence[str]]


class DetectedHeader(NamedTuple):
    row: int  # index among the rows searched; the last one, if the header has several
    model_name_count: int
    columns: list[str]


def normalize_header(cell: str) -> str:
    return " ".join(cell.replace("\ufeff", "").split())


def find_header(rows: TextRows, options: ReadOptions, index: int | None = None) -> DetectedHeader | None:
    """Return the header at row `index`, or the most likely one if it is None. Multi-row headers are joined."""
    if index is None:
        index = _find_header_index(rows, options)
    if index is None or index >= len(rows):
        return None
    first = index
    while first and _count_filled(rows[first - 1]) > 1 and len(rows[first - 1]) == len(rows[index]):
        first -= 1
    columns = _join_names(rows, first, index)
    while _has_subheader(rows, index, options, is_nested=index > first):
        joined = _join_names(rows, first, index + 1)
        if options.count_model_names(joined) < options.count_model_names(columns):
            break
        index, columns = index + 1, joined
    return DetectedHeader(index, options.count_model_names(columns), columns)


def is_numeric_text(cell: str) -> bool:
    """Return whether `cell` has digits and no letters, as numbers and most dates do."""
    return bool(_NUMERIC.fullmatch(cell))


def _count_filled(row: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _find_header_index(rows: TextRows, options: ReadOptions) -> int | None:
    """Return the index of the row with the most model names, or else of the first non-title row."""
    widths = list(map(_count_filled, rows[:SEARCHED_ROWS]))
    nonzero_widths = sorted(width for width in widths if width)
    if not nonzero_widths:
        return None
    median_width = nonzero_widths[len(nonzero_widths) // 2]
    first_wide = next(index for index, width in enumerate(widths) if 2 * width > median_width)
    first_full = next(index for index, width in enumerate(widths) if width >= median_width)
    name_counts = [options.count_model_names(row) for row in rows[: len(widths)]]
    # A single match may be coincidental: a word in a title, or in the data.
    candidates = [
        index
        for index, count in enumerate(name_counts)
        if count > 1 or (count and first_wide - (widths[index] > 1) <= index <= first_full + 1)
    ]
    if not candidates and widths[0] == len(rows[0]) - 1 == widths[first_wide] - 1:
        return 0  # a header that leaves its first column unnamed
    return max(
        candidates, key=lambda index: (name_counts[index], widths[index] >= median_width, -index), default=first_wide
    )


def _sample_column(rows: TextRows, header_index: int, column: int) -> list[str]:
    sample = rows[header_index + 1 : header_index + 1 + _SAMPLED_ROWS]
    return [cell for row in sample if column < len(row) and (cell := row[column].strip())]


def _has_subheader(rows: TextRows, index: int, options: ReadOptions, is_nested: bool) -> bool:
    """Return whether row `index` holds group headings, and the next row the column names in those groups."""
    if index + 2 >= len(rows) or len(rows[index]) != len(rows[index + 1]):
        return False
    upper, lower = (list(map(normalize_header, row)) for row in rows[index : index + 2])
    unnamed = [k for k, name in enumerate(lower) if name and (not upper[k] or (k and upper[k] == upper[k - 1]))]
    if not unnamed or (unnamed == [0] and not is_nested):  # an unnamed first column is an exported index
        return False
    names = {column: name for column, name in enumerate(lower) if name}
    has_years = bool(upper[0]) and not lower[0] and all(map(_YEAR.fullmatch, names.values()))
    if not has_years and any(
        is_numeric_text(name) or name in (*MISSING_MARKER_SPELLINGS, "?") for name in names.values()
    ):
        return False
    samples = (_sample_column(rows, index + 1, column) for column in names)
    has_numeric_column = any(2 * sum(map(is_numeric_text, sample)) > len(sample) for sample in samples)
    return has_numeric_column or (not lower[0] and options.count_model_names(lower) > 0)


def _join_names(rows: TextRows, first: int, last: int) -> list[str]:
    """One name for each column, from header rows `first` to `last`.

    An empty cell takes the name above it. A repeated name is prefixed with its group heading.
    """
    names = list(map(normalize_header, rows[last]))
    for row in reversed(rows[first:last]):
        upper = list(map(normalize_header, row))
        group = ""
        counts = Counter(names)
        for column, (name, cell) in enumerate(zip(list(names), upper, strict=True)):
            group = cell or group
            if not name and cell not in counts and _sample_column(rows, last, column):
                names[column] = cell
            elif name and counts[name] > 1:
                names[column] = f"{group} {name}".strip()
    return names
