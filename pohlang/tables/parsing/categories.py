"""Converts strings to sorted categories, merging case variants such as `Paris` and `paris`."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pohlang.numerics.types import Ints
from pohlang.tables import arrow_utils
from pohlang.tables.column import Column

_WORD = r"(?:^|[^\pL\pN])(?:\pL\pM*){3,}(?:$|[^\pL\pN\pM])"


class SpellingVariant(NamedTuple):
    """The first cell that equals a more frequent label only after `normalize_labels`."""

    row: int
    text: str
    most_frequent: str
    is_merged: bool


def normalize_labels(texts: pa.Array) -> pa.Array:
    """Remove letter case, repeated spaces, trailing periods and invisible characters from `texts`."""
    keys = pc.utf8_lower(texts)
    if not arrow_utils.is_ascii(keys):
        keys = pc.replace_substring_regex(pc.utf8_normalize(keys, "NFKD"), r"\p{Cf}", "")
    return pc.replace_substring_regex(pc.ascii_rtrim(keys, "."), r"\s\s+", " ")


def match_labels(labels: Sequence[str], candidates: Sequence[str]) -> Ints:
    """Return each label's index in `candidates`, matched exactly or else after normalization, or -1."""
    queries, references = (
        arrow_utils.normalize_unicode(arrow_utils.from_strings(texts)) for texts in (labels, candidates)
    )
    normalized_queries, normalized_references = (
        normalize_labels(pc.utf8_trim_whitespace(texts)) for texts in (queries, references)
    )
    exact_match, normalized_match = (
        arrow_utils.to_ints(pc.index_in(queries, references)),
        arrow_utils.to_ints(pc.index_in(normalized_queries, normalized_references)),
    )
    # if AA matches exactly, Aa is a different label
    return np.where((exact_match >= 0) | np.isin(normalized_match, exact_match), exact_match, normalized_match)


def parse_categories(name: str, labels: pa.Array, codes: Ints) -> tuple[Column, list[SpellingVariant]]:
    keys, groups = arrow_utils.factorize(normalize_labels(labels))
    identity = representatives = np.arange(len(labels))
    variants = []
    if len(keys) < len(labels):
        counts = np.bincount(codes[codes >= 0], minlength=len(labels))
        by_frequency = np.lexsort((-counts, groups))
        most_frequent = by_frequency[np.searchsorted(groups[by_frequency], groups)]
        # In a column of codes, such as Aa and AA, case may matter.
        is_word = arrow_utils.match_regex(keys, _WORD)
        is_mergeable = (is_word | (2 * is_word.sum() >= len(keys)))[groups]
        representatives = np.where(is_mergeable, most_frequent, identity)
        for is_merged in (True, False):
            for variant_index in np.flatnonzero((most_frequent != identity) & (is_mergeable == is_merged))[:1]:
                row = int((codes == variant_index).argmax())
                variants.append(
                    SpellingVariant(
                        row,
                        labels[int(variant_index)].as_py(),
                        labels[int(most_frequent[variant_index])].as_py(),
                        is_merged,
                    )
                )
    order = arrow_utils.to_ints(pc.sort_indices(labels))
    order = order[representatives[order] == order]
    sorted_indices = np.empty(len(labels))
    sorted_indices[order] = np.arange(len(order))
    values = arrow_utils.gather_by_code(sorted_indices[representatives], codes, np.nan)
    return Column(name, "text", values, tuple(arrow_utils.take(labels, order).to_pylist())), variants
