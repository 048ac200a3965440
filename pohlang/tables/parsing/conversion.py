"""Conversion of Python values and Arrow types to the types that cells have: numbers, booleans, times and strings."""

import datetime
import re
from collections.abc import Sequence
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pohlang.numerics.types import Floats
from pohlang.tables import arrow_utils
from pohlang.tables.parsing.numbers import AMBIGUOUS_NUMBER
from pohlang.tables.parsing.type_inference import expand_exponent, to_strings

_NO_TAGS = "-"
_LIST_TYPES = (pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType, pa.LargeListViewType)


def from_values(values: Sequence[Any], decimal: str | None) -> pa.ChunkedArray:
    """Convert `values` to numbers if all are numeric, or else to strings that parse back to the same values."""
    value_types = set(map(type, values)) - {type(None)}
    if value_types == {str}:
        return pa.chunked_array([arrow_utils.from_strings(values)])
    filled = np.array([value is not None for value in values], np.bool_)
    if value_types <= {bool, np.bool_}:
        return pa.chunked_array([arrow_utils.from_numpy(np.array(values, np.bool_), filled)])
    if value_types <= {int, float, np.float64, np.int64}:
        try:
            numbers = np.array(
                [value or 0 for value in values], np.int64 if value_types <= {int, np.int64} else np.float64
            )
            return pa.chunked_array([arrow_utils.from_numpy(numbers, filled)])
        except OverflowError:
            pass
    if datetime.time in value_types:
        values = list(map(_unwrap_overflowed_time, values))
    return pa.chunked_array([arrow_utils.from_strings([format_value(value, decimal) for value in values])])


def _unwrap_overflowed_time(value: Any) -> Any:
    """Workbook readers return a time of 24:00 or more as a date in January 1900. Convert that to a duration."""
    if isinstance(value, datetime.date) and (value.year, value.month) == (1900, 1):
        timestamp = datetime.datetime.combine(value, value.time() if hasattr(value, "time") else datetime.time())
        return timestamp - datetime.datetime(1899, 12, 31)
    return value


def format_value(value: Any, decimal: str | None = None) -> str | None:
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, list | tuple | set | frozenset) or getattr(value, "ndim", 0) > 0:
        tags = list(filter(None, map(format_value, value)))
        return "|".join(sorted(tags) if isinstance(value, set | frozenset) else tags) or _NO_TAGS
    text = str(value)
    if text.lower() in ("nan", "nat", "<na>") or value is np.ma.masked:
        return None
    if isinstance(value, np.timedelta64):
        return str(value.astype("m8[us]").item())
    if isinstance(value, datetime.datetime):
        return text.removesuffix(" 00:00:00")
    if isinstance(value, Real | Decimal):
        text = expand_exponent(text.removesuffix(".0"))
        # A trailing zero prevents 1.234 from being parsed as 1234.
        return (f"{text}0" if re.match(AMBIGUOUS_NUMBER, text) else text).replace(".", decimal or ".")
    return text


def simplify_type(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Convert `cells` to numbers, booleans, dates, durations or plain strings."""
    data_type = cells.type
    if pa.types.is_dictionary(data_type):
        chunks = [simplify_type(pa.chunked_array([chunk.dictionary])).take(chunk.indices) for chunk in cells.chunks]
        return pa.chunked_array(list(map(arrow_utils.combine_chunks, chunks)), None if chunks else pa.string())
    if pa.types.is_timestamp(data_type):  # in UTC, which needs no database of zones
        return cells.cast(pa.timestamp(data_type.unit))
    if isinstance(data_type, _LIST_TYPES):
        return pa.chunked_array([_join_tags(chunk) for chunk in cells.chunks if len(chunk)], pa.string())
    if pa.types.is_float16(data_type) or pa.types.is_float32(data_type):
        dtype = np.float16 if pa.types.is_float16(data_type) else np.float32
        return arrow_utils.map_chunks(lambda chunk: _widen_floats(chunk, dtype), cells) if len(cells) else cells
    if pa.types.is_decimal(data_type):  # through text, so that 0.1 is still 0.1
        texts = cells.cast(pa.string())
        return texts if data_type.scale == 0 else texts.cast(pa.float64())
    if pa.types.is_primitive(data_type) and not (
        pa.types.is_null(data_type) or pa.types.is_time(data_type) or pa.types.is_interval(data_type)
    ):
        return cells
    if isinstance(data_type, pa.BaseExtensionType):
        return from_values(cells.to_pylist(), None)
    return cells.cast(pa.string())


def _join_tags(lists: pa.Array) -> pa.Array:
    """Join each list's non-null elements with "|"."""
    tags = arrow_utils.combine_chunks(to_strings(simplify_type(pa.chunked_array([lists.flatten()])), ()))
    lengths = np.maximum(arrow_utils.to_ints(pc.list_value_length(lists)), 0)
    valid_counts = np.cumsum(np.append(0, arrow_utils.to_bools(tags.is_valid())), dtype=np.int32)
    offsets = valid_counts[np.append(0, np.cumsum(lengths))]
    joined = pc.binary_join(
        pa.ListArray.from_arrays(arrow_utils.from_numpy(offsets), tags.drop_null()), arrow_utils.make_scalar("|")
    )
    joined = pc.if_else(arrow_utils.from_numpy(np.diff(offsets) == 0), arrow_utils.make_scalar(_NO_TAGS), joined)
    return arrow_utils.set_null(joined, arrow_utils.to_bools(lists.is_null()))


def _widen_floats(cells: pa.ChunkedArray, dtype: type[np.floating[Any]]) -> pa.ChunkedArray:
    """Convert to float64 so that 0.1 stays 0.1: the rounding of a short decimal becomes that decimal."""
    values = arrow_utils.to_floats(cells)
    widened = values.copy()
    precision = np.finfo(dtype).precision
    with np.errstate(all="ignore"):
        exponents = np.floor(np.log10(np.abs(values)))
        for digit_count in (precision + 1, precision):
            rounded = _round_decimals(values, digit_count - 1 - exponents)
            np.copyto(widened, rounded, where=rounded.astype(dtype) == values)
    return pa.chunked_array([arrow_utils.from_numpy(widened, ~np.isnan(widened))])


def _round_decimals(values: Floats, decimals: Floats) -> Floats:
    # Only positive powers of ten are exact in binary, so the scale multiplies or divides.
    scales = (10.0 ** np.arange(64))[np.minimum(np.abs(np.nan_to_num(decimals)), 63).astype(np.intp)]
    return np.where(decimals >= 0, np.rint(values * scales) / scales, np.rint(values / scales) * scales)
