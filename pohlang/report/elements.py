"""The elements of a document. Every string in one is plain text, which the renderer escapes."""

from collections.abc import Sequence
from typing import NamedTuple

type Cell = str | float | None


class HeadingElement(NamedTuple):
    text: str


class TableElement(NamedTuple):
    """A small table. Numeric columns are right-aligned."""

    headers: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    digits: int = 6  # significant digits

    @property
    def is_numeric_column(self) -> list[bool]:
        return [not any(isinstance(row[k], str) and row[k] for row in self.rows) for k in range(len(self.headers))]


class SourceElement(NamedTuple):
    """A model's text."""

    text: str


class FigureElement(NamedTuple):
    svg: str
    caption: str


type Element = str | HeadingElement | TableElement | SourceElement | FigureElement  # a string is a paragraph
