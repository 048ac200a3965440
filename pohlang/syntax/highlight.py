"""The Pygments lexer. It drives the parser, so a column called `weight` is highlighted as a name."""

import re
from collections.abc import Iterator
from typing import Any

from pygments.lexer import Lexer
from pygments.token import Comment, Error, Keyword, Name, Number, Operator, Punctuation, String, Whitespace

from pohlang.syntax.lalr import load_parse_tables, try_shift_token
from pohlang.syntax.lines import LINE_BREAK, split_statements
from pohlang.syntax.tokens import INVALID_TOKEN, Token, scan_tokens

STYLES = {"NAME": Name, "PATTERN": Name, "STRING": String, "NUMBER": Number, INVALID_TOKEN: Error}


class PohLexer(Lexer):
    name = "pohlang"
    aliases = ["poh", "pohlang"]  # noqa: RUF012 (Pygments declares these as lists)
    filenames = ["*.poh"]  # noqa: RUF012

    def get_tokens_unprocessed(self, text: str) -> Iterator[tuple[int, Any, str]]:
        line_offsets = [0, *(match.end() for match in re.finditer(LINE_BREAK, text))]
        position = 0
        for lines in split_statements(text, ""):
            states = [load_parse_tables().start]
            for token in scan_tokens(lines, states):
                try_shift_token(states, token.kind)  # an invalid statement is highlighted on a best-effort basis
                offset = line_offsets[token.line.number - 1]
                start, end = offset + token.start, offset + token.end
                yield from _lex_gap(text, position, start)
                yield start, _get_token_style(token), text[start:end]
                position = end
        yield from _lex_gap(text, position, len(text))


def _get_token_style(token: Token) -> Any:
    if token.kind in STYLES:
        return STYLES[token.kind]
    return Keyword if token.text.isalpha() else Punctuation if token.text in "()[],:" else Operator


def _lex_gap(text: str, start: int, end: int) -> Iterator[tuple[int, Any, str]]:
    for match in re.compile(r"(#[^\r\n]*)|[^#]+").finditer(text, start, end):
        yield match.start(), Comment.Single if match[1] else Whitespace, match[0]
