"""A model's lines, grouped into statements."""

import re
from typing import NamedTuple

from pohlang.errors import Span

LINE_BREAK = r"\r\n|\r|\n"
# Spaces and dashes inserted by word processors. Each maps to one character, so columns are preserved.
NORMALIZATION_TABLE = str.maketrans(dict.fromkeys("\u200b\u2060\ufeff\x1a", " ") | dict.fromkeys("‐‑‒–—―−", "-"))


class Line(NamedTuple):
    file: str
    number: int
    text: str
    normalized: str  # `text` with ASCII spaces and dashes

    def get_span(self, start: int, end: int) -> Span:
        return Span(self.file, self.number, start + 1, end - start, self.text)

    @property
    def indent(self) -> int:
        return len(self.normalized) - len(self.normalized.lstrip())


def split_statements(text: str, file: str) -> list[list[Line]]:
    """Group the lines of `text` into statements: an indented line continues the previous one.

    Indentation common to all lines, as in a Python string literal, is ignored.
    """
    texts = re.split(LINE_BREAK, text)
    all_lines = (Line(file, number, line, line.translate(NORMALIZATION_TABLE)) for number, line in enumerate(texts, 1))
    lines = [line for line in all_lines if line.normalized.lstrip()[:1] not in ("", "#")]
    common_indent = min((line.indent for line in lines), default=0)
    statements: list[list[Line]] = []
    for line in lines:
        if statements and line.indent > common_indent:
            statements[-1].append(line)
        else:
            statements.append([line])
    return statements
