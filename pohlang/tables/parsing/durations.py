"""Durations and times of day, parsed as days."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pohlang.numerics.types import Bools, Floats
from pohlang.tables import arrow_utils
from pohlang.tables.parsing.common import CellParseError, ParsedCells, extract_groups, parse_digits

_NUMBER = r"\d+(?:[.,]\d+)?"
# The day count is that of Python's and pandas' `str(timedelta)`, where only it is signed: "-1 days +23:00:00".
_COLON_FORM = (
    r"^'?(?:(?P<days>-?\d+) days?,? \+?|(?P<sign>[-−])|\+)?(?P<first>\d+):(?P<second>[0-5]\d)(?::(?P<third>[0-5]\d))?"
    r"(?:[.,](?P<fraction>\d+))?\s*(?:(?P<meridiem>[ap])\.?m\.?)?$"
)
_UNIT_FORM = (
    rf"^(?P<sign>[-−])?(?:(?P<days>{_NUMBER}) ?d(?:ays?)?,? ?)?(?:(?P<hours>{_NUMBER}) ?h(?:(?:ou)?rs?)?,? ?)?"
    rf"(?:(?P<minutes>{_NUMBER}) ?m(?:in(?:ute)?s?)?,? ?)?(?:(?P<seconds>{_NUMBER}) ?s(?:ec(?:ond)?s?)?)?$"
)
_ISO_PREFIX = r"^(-?)p(\d+d)?t(\d)"
_CANDIDATE = r"(?i)^'?[-−+]?(?:\d+:\d\d|[\d.,]+ ?[dhm][a-z]*,? ?\+?\d|p(?:\d+d)?t\d)"
_UNIT_SECONDS = {"days": 86_400, "hours": 3600, "minutes": 60, "seconds": 1}


def parse_durations(texts: pa.Array, fields: str | None) -> ParsedCells:
    """Parse a column's distinct texts. `fields` is "hm" or "ms", if the model says what 12:30 means."""
    if not arrow_utils.match_regex(texts, _CANDIDATE).any():  # one pass, where parsing takes many
        return ParsedCells(np.full(len(texts), np.nan), np.zeros(len(texts), np.bool_))
    texts = pc.utf8_lower(texts)
    seconds, ambiguous = _parse_colon_form(texts, fields)
    seconds = np.where(np.isnan(seconds), _parse_unit_form(texts), seconds)
    seconds[arrow_utils.is_in(texts, ["0"])] = 0
    hint = "add `durations hm` or `durations ms` after the file's name"
    error = CellParseError(ambiguous, "could be hours and minutes, or minutes and seconds", hint)
    return ParsedCells(seconds / 86_400, ~np.isnan(seconds), [error])


def _parse_colon_form(texts: pa.Array, fields: str | None) -> tuple[Floats, Bools]:
    """Return the seconds, NaN for a text of another form, and a mask of the texts whose units are unknown."""
    groups = extract_groups(texts, _COLON_FORM)
    days, first, second, third = (parse_digits(groups[name]) for name in ("days", "first", "second", "third"))
    fraction = parse_digits(pc.replace_substring_regex(groups["fraction"], r"^(\d+)$", r"0.\1"))
    is_am, is_pm = (arrow_utils.is_in(groups["meridiem"], [letter]) for letter in "ap")
    first = np.where(is_am | is_pm, first % 12 + 12 * is_pm, first)

    has_two_fields = ~np.isnan(first) & np.isnan(third)
    starts_with_hours = ~np.isnan(third) | ~np.isnan(days) | is_am | is_pm
    starts_with_minutes = ~starts_with_hours & ~np.isnan(fraction)
    ambiguous = has_two_fields & ~starts_with_hours & ~starts_with_minutes
    if ambiguous.any() and fields is None:
        hours = first[starts_with_hours]
        if (has_two_fields & starts_with_hours).any():
            fields = "hm"
        elif starts_with_minutes.any() or (
            len(hours) and 1 <= hours.min() <= hours.max() < first[ambiguous].max() < 60
        ):
            fields = "ms"  # 59:10 beside 1:02:03: the hours are omitted where they are zero
        elif ambiguous.sum() >= 3 and not (second[ambiguous] % 5).any():
            fields = "hm"  # schedules and timesheets are rounded to five minutes; measured seconds are not
    starts_with_minutes |= ambiguous & (fields == "ms")

    seconds = (first * 60 + second) * np.where(starts_with_minutes, 1, 60) + np.nan_to_num(third)
    seconds += np.nan_to_num(days) * 86_400 + np.nan_to_num(fraction)
    return np.where(arrow_utils.match_regex(groups["sign"], "."), -seconds, seconds), ambiguous & (fields is None)


def _parse_unit_form(texts: pa.Array) -> Floats:
    """Return the seconds of "2h 30m" or "PT2H30M", and NaN for a text of another form."""
    groups = extract_groups(pc.replace_substring_regex(texts, _ISO_PREFIX, r"\1\2\3"), _UNIT_FORM)
    terms = np.array(
        [parse_digits(pc.replace_substring(groups[name], ",", ".")) * scale for name, scale in _UNIT_SECONDS.items()]
    )
    unit_counts = np.count_nonzero(~np.isnan(terms), axis=0)
    is_iso = arrow_utils.match_regex(texts, _ISO_PREFIX)
    # With one unit in every cell, these may be labels: "5m" may be metres, and "3d" a film format.
    if not ((unit_counts > 1) | (is_iso & (unit_counts > 0))).any():
        return np.full(len(texts), np.nan)
    seconds = np.where(unit_counts > 0, np.nansum(terms, axis=0), np.nan)
    return np.where(arrow_utils.match_regex(groups["sign"], "."), -seconds, seconds)
