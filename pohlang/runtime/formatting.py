"""Formatting of numbers and counts for messages."""

import math


def format_number(number: float, digits: int = 6) -> str:
    """Format `number` to `digits` significant digits, integers in full, with thousands separators."""
    if not math.isfinite(number):
        return "-"
    if abs(number) < 1e16 and (abs(number) >= 10 ** (digits - 1) or number == round(number)):
        return f"{round(number):,}"
    return f"{number:,.{digits}g}"


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
