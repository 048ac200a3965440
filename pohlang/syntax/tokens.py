"""The contextual lexer. A word's kind depends on the parser's state, so no word is reserved."""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

from pohlang.errors import Span
from pohlang.syntax.lalr import load_parse_tables
from pohlang.syntax.lines import Line

INVALID_TOKEN = "STRAY"  # the kind of a token that is not in the language
OPERATOR_ALIASES = {"-->": "->", "≥": ">=", "≤": "<=", "≠": "!=", "×": "*"} | dict.fromkeys("→⟶➔\uf0e0", "->")
OPERATOR_REGEX = (
    r"--?>|[<>!]=|[-+*/=<>!&|,:()\[\]" + "".join(operator for operator in OPERATOR_ALIASES if len(operator) == 1) + "]"
)
RULE_START_CHARACTERS = tuple("=<>!(≥≤≠")  # what follows a statement's first word if that word is a name
# After `bound`, a bracket opens arithmetic, unless it is the `(i,j)` or `(i) >` of a rule.
BRACKETED_ARITHMETIC = re.compile(r"\s*\((?!\s*[\w.`]+\s*(?:,|\)\s*(?:[=<>!≥≤≠]|$)))")


class Token(NamedTuple):
    kind: str
    text: str
    line: Line
    start: int
    end: int

    def get_span(self, last: Token | None = None) -> Span:
        """Return the span from this token through `last`, cut at the end of this token's line."""
        last = last or self
        return self.line.get_span(self.start, last.end if last.line is self.line else len(self.line.text.rstrip()))


@cache
def _compile_scanner(allow_patterns: bool) -> re.Pattern[str]:
    kinds = ["PATTERN"] * allow_patterns + ["STRING", "NUMBER", "NAME"]
    named_groups = "|".join(f"(?P<{kind}>{load_parse_tables().regexes[kind]})" for kind in kinds)
    return re.compile(rf"\s*(?:{named_groups}|(?P<SIGN>{OPERATOR_REGEX})|(?P<{INVALID_TOKEN}>[\w.]+|[^\s#]))")


def scan_tokens(lines: Sequence[Line], states: list[int]) -> Iterator[Token]:
    """Yield the tokens of one statement. The caller shifts each onto `states` before requesting the next."""
    grammar = load_parse_tables()
    for line in lines:
        end, has_wildcard = 0, "*" in line.normalized
        while True:
            acceptable = grammar.actions[states[-1]]
            match = _compile_scanner(has_wildcard and "PATTERN" in acceptable).match(line.normalized, end)
            if match is None:
                break
            kind = str(match.lastgroup)
            start, end = match.span(kind)
            text = (
                OPERATOR_ALIASES.get(match[kind], match[kind]) if kind in ("SIGN", "NUMBER") else line.text[start:end]
            )
            if kind == "NAME" and grammar.literal_kinds.get(text) in acceptable:
                # Only a statement's first word can be either a keyword or a name.
                is_name = "NAME" in acceptable and line.normalized[end:].lstrip().startswith(RULE_START_CHARACTERS)
                is_name = is_name and not (text == "bound" and BRACKETED_ARITHMETIC.match(line.normalized, end))
                kind = kind if is_name else grammar.literal_kinds[text]
            yield Token(grammar.literal_kinds[text] if kind == "SIGN" else kind, text, line, start, end)
