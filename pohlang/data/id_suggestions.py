"""Suggests an existing id for one that is misspelled or incomplete."""

import pyarrow as pa
import pyarrow.compute as pc

from pohlang.tables.names import quote_cell, suggest_name

_MAX_CANDIDATE_COUNT = 5_000  # for each search; difflib compares them one by one


def suggest_similar_id(text: str, ids: pa.Array, is_row_number: bool) -> str | None:
    """Return a hint for the unknown id `text`, or None if `ids` is empty."""
    if not len(ids := ids.drop_null()):
        return None
    if is_row_number:
        return f"the table has no `id` column, so a row's id is its number, from {ids[0]} to {ids[-1]}"
    text = text.strip()

    def find_ids_containing(substring: str) -> list[str]:
        matches = ids.filter(pc.match_substring(ids, substring[:200], ignore_case=True))
        return matches[:_MAX_CANDIDATE_COUNT].to_pylist()

    if text and (completions := find_ids_containing(text)):
        return f"did you mean {quote_cell(min(completions, key=len))}?"
    # One wrong character leaves either half of `text` intact, wherever its row is in a large table.
    middle = len(text) // 2
    candidates = [*find_ids_containing(text[:middle]), *find_ids_containing(text[middle:])]
    candidates += ids[:_MAX_CANDIDATE_COUNT].to_pylist()
    return suggest_name(text, candidates)
