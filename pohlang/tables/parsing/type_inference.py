"""Infers the kind of a column: number, date or text."""

from collections.abc import Sequence
from datetime import timedelta
from decimal import Decimal
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pohlang.numerics.types import Bools, Floats, Ints
from pohlang.tables import arrow_utils
from pohlang.tables.column import Kind
from pohlang.tables.parsing.common import PROBE_CELL_COUNT, CellParseError, ParsedCells
from pohlang.tables.parsing.dates import cast_dates, parse_dates, to_days
from pohlang.tables.parsing.durations import parse_durations
from pohlang.tables.parsing.numbers import CURRENCY_DASH, NumberFormatHints, cast_numbers, parse_numbers
from pohlang.tables.read_options import ReadOptions

# These mean an empty cell in a number or date column, and are ordinary labels in a text column.
MISSING_MARKERS = ("NA", "N/A", "#N/A", "NaN", "null", "-", "–", "—")
MISSING_MARKER_SPELLINGS = sorted(
    {*chain.from_iterable((marker, marker.lower(), marker.upper(), marker.title()) for marker in MISSING_MARKERS)}
)
# Spreadsheets write their booleans to CSV in the user's language.
BOOLEANS = dict.fromkeys(("true", "wahr", "vrai", "verdadero"), 1.0) | dict.fromkeys(
    ("false", "falsch", "faux", "falso"), 0.0
)
# Common placeholders for an empty cell. They require `missing`, but never make a column text.
_PLACEHOLDER = (
    r"(?i)^(?:[-?._*]+|#[a-z/]+[!?]|<na>|\\n|n\.? ?[ad]\.?|nat|nil|none|unknown|missing|tb[acd]|no data"
    r"|not (?:available|applicable|known|recorded|reported))$"
)
_INFINITE = r"(?i)^[-+]?(inf|infinity|∞)$"
_MAX_EXACT_INTEGER = 2.0**53  # above this, distinct integers can round to the same float


type DictionaryEncoded = tuple[pa.Array, Ints]  # the unique strings, and each cell's index into them or -1


class InferredColumn(NamedTuple):
    """A column's kind and, unless it is text, its values, with NaN for an empty or invalid cell."""

    kind: Kind
    values: Floats | None = None
    errors: Sequence[CellParseError] = ()
    encoded: DictionaryEncoded | None = None  # set for a text column if inference already computed it


def is_text(cells: pa.ChunkedArray) -> bool:
    return pa.types.is_string(cells.type)


def to_strings(cells: pa.ChunkedArray, missing: Sequence[str]) -> pa.ChunkedArray:
    """Return `cells` as trimmed strings, with null for those that are empty or in `missing`."""
    if is_text(cells):
        return arrow_utils.map_chunks(
            partial(_trim_cells, null_values=["", *(text.strip() for text in missing)]), cells
        )
    if pa.types.is_floating(cells.type):
        values = arrow_utils.to_floats(cells)
        filled = ~np.isnan(values)
        if ((values == np.trunc(values)) & (np.abs(values) <= _MAX_EXACT_INTEGER))[filled].all():
            cells = arrow_utils.from_numpy(np.nan_to_num(values).astype(np.int64), filled)  # 12345678901, not 1.2e+10
        texts = arrow_utils.combine_chunks(arrow_utils.set_null(cells.cast(pa.string()), ~filled))
        if pa.types.is_floating(cells.type) and (np.abs(values) >= 1e10).any():
            texts = arrow_utils.from_strings([text and expand_exponent(text) for text in texts.to_pylist()])
        return to_strings(pa.chunked_array([texts]), missing)
    if pa.types.is_duration(cells.type):
        durations = cells.cast(pa.duration("us"), safe=False).cast(pa.int64()).to_pylist()
        texts = arrow_utils.from_strings(
            [None if duration is None else str(timedelta(microseconds=duration)) for duration in durations]
        )
        return to_strings(pa.chunked_array([texts]), missing)
    if pa.types.is_timestamp(cells.type):
        return to_strings(pc.replace_substring_regex(cells.cast(pa.string()), r"( 00:00:00)?(\.0+)?$", ""), missing)
    return to_strings(cells.cast(pa.string()), missing)


def expand_exponent(number: str) -> str:
    """Write 2.5e+16 as 25000000000000000, as a spreadsheet shows an id that it holds as a float."""
    return f"{Decimal(number):f}" if 0 < int(number.partition("e+")[2] or 0) < 40 else number


def _trim_cells(cells: pa.ChunkedArray, null_values: Sequence[str]) -> pa.ChunkedArray:
    texts = pc.utf8_trim_whitespace(arrow_utils.combine_chunks(cells))
    # A length test is faster than a set lookup.
    is_empty = (
        arrow_utils.is_in(texts, null_values) if any(null_values) else arrow_utils.to_ints(pc.binary_length(texts)) == 0
    )
    return pa.chunked_array([arrow_utils.set_null(texts, is_empty)])


def encode_strings(cells: pa.ChunkedArray, missing: Sequence[str]) -> DictionaryEncoded:
    """Dictionary-encode `to_strings(cells, missing)`, in order of first appearance."""
    uniques, codes = arrow_utils.factorize(cells)
    texts = arrow_utils.combine_chunks(to_strings(pa.chunked_array([uniques]), missing))
    return (texts, codes) if texts.equals(uniques) and arrow_utils.is_ascii(texts) else refactorize(texts, codes)


def refactorize(texts: pa.Array | pa.ChunkedArray, codes: Ints) -> DictionaryEncoded:
    """Re-encode `codes` after entries of the dictionary `texts` have become equal or null."""
    uniques, merged_codes = arrow_utils.factorize_normalized(texts)
    return uniques, codes if len(uniques) == len(texts) else arrow_utils.gather_by_code(merged_codes, codes, -1)


def infer_column(
    cells: pa.ChunkedArray, options: ReadOptions, number_hints: NumberFormatHints, expected: Kind | None = None
) -> InferredColumn:
    """Parse `cells` as the kind `expected` or, if that is None, as the kind of the majority."""
    is_temporal = pa.types.is_date(cells.type) or pa.types.is_timestamp(cells.type)
    if (
        is_text(cells)
        or (is_temporal and options.missing)
        or expected not in (None, "date" if is_temporal else "number")
    ):
        inferred = _infer_from_strings(
            cells if is_text(cells) else to_strings(cells, ()), options, number_hints, expected
        )
    elif is_temporal or pa.types.is_duration(cells.type):
        inferred = InferredColumn("date" if is_temporal else "number", to_days(cells))
    else:
        values = arrow_utils.to_floats(cells)
        are_identifiers = not expected and pa.types.is_integer(cells.type) and _are_identifiers(cells, values)
        inferred = InferredColumn("text") if are_identifiers else InferredColumn("number", values)
    if inferred.kind != "number":
        return inferred
    assert inferred.values is not None
    if not options.missing and np.isfinite(inferred.values).all():
        return inferred
    inferred = _remove_sentinels(inferred, options)
    return _resolve_padded_dashes(inferred, cells, options) if is_text(cells) else inferred


def _resolve_padded_dashes(inferred: InferredColumn, cells: pa.ChunkedArray, options: ReadOptions) -> InferredColumn:
    """An accounting format writes zero as a dash with spaces after it, while a bare dash is an empty cell."""
    assert inferred.values is not None
    empty_rows = np.flatnonzero(np.isnan(inferred.values) & (arrow_utils.to_ints(pc.binary_length(cells)) >= 3))
    dashes = "".join(dash for dash in "-–—" if dash not in map(str.strip, options.missing))
    if not dashes or not len(empty_rows):
        return inferred
    dash_rows = empty_rows[
        arrow_utils.match_regex(arrow_utils.take(cells, empty_rows), rf"^(?:\s+[{dashes}]|[{dashes}]\s)\s+$")
    ]
    if (
        not len(dash_rows) or arrow_utils.match_regex(cells, r"\d\s\s+$").any()
    ):  # if numbers are padded too, it is alignment
        return inferred
    is_accounting = arrow_utils.match_regex(arrow_utils.take(cells, dash_rows), r"\s\s$").any()
    if is_accounting or arrow_utils.match_regex(cells, r"\d[.,]\d{3}\s|\(|\p{Sc}").any():
        inferred.values[dash_rows] = 0
        return inferred
    ambiguous = np.zeros(len(cells), np.bool_)
    ambiguous[dash_rows] = True
    hint = "if it is empty, add `missing {cell}` after the file's name; if it is zero, write 0"
    error = CellParseError(
        ambiguous, "has spaces around it, so it could be an empty cell or an accounting format's zero", hint
    )
    return inferred._replace(errors=[*inferred.errors, error])


def _infer_by_cast(
    cells: pa.ChunkedArray, options: ReadOptions, number_hints: NumberFormatHints, expected: Kind | None
) -> InferredColumn | None:
    """Fast path: parse `cells` with one Arrow cast, or return None unless all are in machine format."""
    texts = to_strings(cells, [*options.missing, *MISSING_MARKER_SPELLINGS])
    if expected != "date" and (values := cast_numbers(texts, options.decimal, number_hints)) is not None:
        return (
            InferredColumn("text")
            if not expected and _are_identifiers(texts, values)
            else InferredColumn("number", values)
        )
    if expected != "number" and (values := cast_dates(texts)) is not None:
        return InferredColumn("date", values)
    return None


def _infer_from_strings(
    cells: pa.ChunkedArray, options: ReadOptions, number_hints: NumberFormatHints, expected: Kind | None
) -> InferredColumn:
    may_cast = len(cells) <= PROBE_CELL_COUNT or _infer_by_cast(
        cells[:PROBE_CELL_COUNT], options, number_hints, expected
    )
    if may_cast and (inferred := _infer_by_cast(cells, options, number_hints, expected)):
        return inferred
    encoded = labels, codes = encode_strings(cells, options.missing)
    text_column = InferredColumn("text", encoded=encoded)
    is_marker = arrow_utils.is_in(labels, MISSING_MARKER_SPELLINGS)
    uniques, codes = refactorize(arrow_utils.set_null(labels, is_marker), codes) if is_marker.any() else encoded

    if expected != "date" and (booleans := _parse_booleans(uniques)):
        return _expand_to_rows("number", booleans, codes)
    if not arrow_utils.is_ascii(uniques):  # East Asian input methods type full-width digits
        is_full_width = arrow_utils.match_regex(uniques, "[\uff10-\uff19]")
        if is_full_width.any():
            uniques = pc.if_else(arrow_utils.from_numpy(is_full_width), pc.utf8_normalize(uniques, "NFKC"), uniques)
    has_digit = arrow_utils.match_regex(uniques, rf"\d|{CURRENCY_DASH}")
    if not expected and len(uniques) and not has_digit.any():
        return text_column
    counts = np.bincount(codes + 1, minlength=len(uniques) + 1)[1:]
    word_indices = np.flatnonzero(~has_digit)
    counts[word_indices[arrow_utils.match_regex(arrow_utils.take(uniques, word_indices), _PLACEHOLDER)]] = 0

    def is_majority(mask: Bools) -> bool:
        # Many distinct values beside one or two words are measurements with a placeholder, however frequent it is.
        return bool(2 * counts[mask].sum() > counts.sum() or (mask.sum() >= 5 and np.count_nonzero(~mask) <= 2))

    if not expected and len(uniques) and not is_majority(has_digit):
        return text_column
    if expected != "date":
        numbers = parse_numbers(uniques, options.decimal, number_hints)
        # "5 min" is a number with a unit, but beside "1h 5min" it is a duration.
        if not numbers.is_recognized[has_digit].all():
            durations = parse_durations(uniques, options.durations)
            if counts[durations.is_recognized].sum() > counts[numbers.is_recognized].sum():
                numbers = durations
        if expected or is_majority(numbers.is_recognized) or not len(uniques):
            numbers.values[infinite := arrow_utils.match_regex(uniques, _INFINITE)] = np.inf
            return _expand_to_rows("number", numbers._replace(is_recognized=numbers.is_recognized | infinite), codes)
    dates = parse_dates(uniques, options.dates, options.century)
    return _expand_to_rows("date", dates, codes) if expected or is_majority(dates.is_recognized) else text_column


def _parse_booleans(texts: pa.Array) -> ParsedCells | None:
    """Return 1 and 0 if every one of the distinct `texts` is a boolean, 1 or 0."""
    spellings = BOOLEANS | {"1": 1.0, "0": 0.0}
    if not 0 < len(texts) <= len(spellings):
        return None
    values = np.array([spellings.get(text.casefold(), np.nan) for text in texts.to_pylist()])
    return None if np.isnan(values).any() else ParsedCells(values, np.ones(len(texts), np.bool_))


def _expand_to_rows(kind: Kind, parsed: ParsedCells, codes: Ints) -> InferredColumn:
    """Expand `parsed`, which has one entry per unique string, to the rows by `codes`."""
    hint = (
        "correct the cell; or, if it stands for an empty one, add `missing {cell}` after the file's name; "
        "or, if the column holds labels, use `let NAME = text(COL)`"
    )
    type_error = CellParseError(~parsed.is_recognized, f"is not a {kind}, though other cells of the column are", hint)
    errors = [error for error in (type_error, *parsed.errors) if error.mask.any()]
    for error in errors:
        parsed.values[error.mask] = np.nan
    row_errors = [error._replace(mask=arrow_utils.gather_by_code(error.mask, codes, False)) for error in errors]
    return InferredColumn(kind, arrow_utils.gather_by_code(parsed.values, codes, np.nan), row_errors)


def _are_identifiers(cells: pa.ChunkedArray, values: Floats) -> bool:
    """Return whether parsing as floats would merge distinct `cells`, such as 007 and 7, or 20-digit ids."""
    if is_text(cells):
        if not pc.all(pc.ascii_is_decimal(cells)).as_py():
            return False
        is_zero_padded = arrow_utils.to_bools(pc.starts_with(cells, "0")) & (values > 0)
    else:
        is_zero_padded = np.zeros(1, np.bool_)
    if not is_zero_padded.any() and not (np.abs(values) >= _MAX_EXACT_INTEGER).any():
        return False
    return pc.count_distinct(cells).as_py() > len(np.unique(values[~np.isnan(values)]))


def _remove_sentinels(inferred: InferredColumn, options: ReadOptions) -> InferredColumn:
    """Set numeric `missing` values (-999 also matches -999.0) to NaN, and report infinities as errors."""
    assert inferred.values is not None
    values = inferred.values
    if options.missing:
        texts = arrow_utils.from_strings([text.strip() for text in options.missing])
        numeric = arrow_utils.match_regex(texts, r"(?i)^[-+]?(\d+\.?\d*(e[-+]?\d+)?|inf|infinity)$")
        values[np.isin(values, arrow_utils.to_floats(arrow_utils.set_null(texts, ~numeric)))] = np.nan
    infinite = np.isinf(values)
    if not infinite.any():
        return inferred
    values[infinite] = np.nan
    error = CellParseError(
        infinite, "is not a finite number", "correct the cell or, to leave it empty, add `missing {cell}`"
    )
    return inferred._replace(errors=[*inferred.errors, error])
