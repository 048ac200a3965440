"""Types and helpers shared by the number, date and duration parsers."""

from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from pohlang.numerics.types import Bools, Floats
from pohlang.tables import arrow_utils

PROBE_CELL_COUNT = 64  # cast first, because a failing cast still processes every cell, slowly


class CellParseError(NamedTuple):
    """A mask of cells that cannot be parsed. `message` follows the cell's text in the error."""

    mask: Bools
    message: str
    hint: str


class ParsedCells(NamedTuple):
    """The result of parsing strings as numbers, dates or durations."""

    values: Floats
    is_recognized: Bools  # has the syntax of the kind, even if it is in `errors`
    errors: Sequence[CellParseError] = ()


def extract_groups(texts: pa.Array, pattern: str) -> dict[str, pa.Array]:
    """Return the named groups of `pattern` in `texts`, with null where a string does not match."""
    matches = pc.extract_regex(texts, pattern)
    return {field.name: group for field, group in zip(matches.type, matches.flatten(), strict=True)}


def parse_digits(texts: pa.Array) -> Floats:
    """Parse a group from `extract_groups` as floats, with NaN where it is empty or null."""
    return arrow_utils.to_floats(arrow_utils.set_null(texts, arrow_utils.is_in(texts, [""])))
