"""The options with which a model reads a file."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

from pohlang.tables.names import is_mentioned, normalize_name


@dataclass(frozen=True)
class ReadOptions:
    """A statement's reading options, and the column names that identify the header."""

    missing: Sequence[str] = ()
    sheet: str | None = None
    encoding: str | None = None
    separator: str | None = None
    decimal: str | None = None  # "." or ","
    dates: str | None = None  # "dmy" or "mdy"
    century: int | None = None  # the first of the 100 years that a two-digit year can mean
    durations: str | None = None  # "hm" or "ms": the fields of 12:30
    header: int | None = None  # 1-based line number
    required: Sequence[str] = ()  # columns that the file must have, an id first
    mentioned: Collection[str] = ()  # names and patterns that may be columns
    keep_all_rows: bool = False  # one table row for each input row, as a prediction needs

    @cached_property
    def _mentions(self) -> frozenset[str]:
        return frozenset(map(normalize_name, (*self.required, *self.mentioned)))

    def should_preload(self, header: str) -> bool:
        """Return whether to load the column `header` eagerly. Other columns are loaded on demand."""
        header = normalize_name(header)
        return not self._mentions or any(is_mentioned(header, mention) for mention in self._mentions)

    def is_required(self, header: str) -> bool:
        return normalize_name(header) in map(normalize_name, self.required)

    def count_model_names(self, cells: Sequence[str]) -> int:
        """Return how many of the model's names and patterns occur in `cells`."""
        normalized = set(map(normalize_name, cells))
        patterns = (mention for mention in self._mentions if "*" in mention)
        return len(normalized & self._mentions) + sum(
            any(is_mentioned(cell, pattern) for cell in normalized) for pattern in patterns
        )
