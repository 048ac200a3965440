"""Matches the names and labels in a model to those in the data."""

import unicodedata
from collections.abc import Iterable
from fnmatch import fnmatchcase


def normalize_name(name: str) -> str:
    """Normalize `name` to NFC, casefold it and collapse its whitespace."""
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


def find_name(name: str, names: Iterable[str]) -> str | None:
    """Return `name` if it is in `names`, else its only match under `normalize_name`, else None."""
    names = list(names)
    if name in names:
        return name
    normalized = normalize_name(name)
    matches = {candidate for candidate in names if normalize_name(candidate) == normalized}
    return matches.pop() if len(matches) == 1 else None


def is_mentioned(header: str, pattern: str) -> bool:
    """Return whether the name or wildcard `pattern` matches `header`. Both must be normalized."""
    if "*" not in pattern or not header:
        return header == pattern
    return fnmatchcase(header, pattern.replace("[", "[[]").replace("?", "[?]"))


def suggest_name(name: str, names: Iterable[str]) -> str | None:
    """Return a "did you mean" hint if one of `names` is similar to `name`."""
    from difflib import get_close_matches

    by_normalized = {normalize_name(candidate): candidate for candidate in names}
    close_matches = get_close_matches(normalize_name(name), by_normalized, n=1)
    return f"did you mean {quote_cell(by_normalized[close_matches[0]])}?" if close_matches else None


def quote_cell(text: str) -> str:
    """Quote `text` for a message, on one line and truncated to 60 characters."""
    text = " ".join(text.splitlines())
    return f'"{text}"' if len(text) <= 60 else f'"{text[:57]}..."'
