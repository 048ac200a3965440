"""Spelling suggestions and word lists for the parser's and the checker's messages."""

from bisect import bisect
from collections.abc import Iterable, Sequence

MAX_COMPARED_NAMES = 1_000  # in a very wide table, only the alphabetically nearest names


def suggest_name(word: str, choices: Iterable[str]) -> str | None:
    """Return a hint naming the entry of `choices` most similar to `word`, ignoring case, or None."""
    from difflib import get_close_matches

    by_key = {choice.strip().casefold(): choice for choice in sorted(choices)}
    keys, key = sorted(by_key), word.casefold()[:200]
    start = max(bisect(keys, key) - MAX_COMPARED_NAMES // 2, 0) if len(keys) > MAX_COMPARED_NAMES else 0
    matches = get_close_matches(key, keys[start : start + MAX_COMPARED_NAMES], n=1, cutoff=0.65)
    return f"did you mean `{by_key[matches[0]]}`?" if matches else None


def join_words(words: Sequence[str], conjunction: str = "or") -> str:
    """Join `words` as "a, b or c"."""
    return f"{', '.join(words[:-1])} {conjunction} {words[-1]}" if len(words) > 1 else "".join(words)
