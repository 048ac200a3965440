"""The command's output. Results go to standard output; progress, warnings and errors to standard error."""

from __future__ import annotations

import math
import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple, TextIO

from pohlang.cli.progress_bars import ProgressBars
from pohlang.errors import PohError, PohWarning, Span, format_diagnostic
from pohlang.report.text_renderer import escape_controls

if TYPE_CHECKING:
    import pyarrow as pa

_COLORS = {"error": "\x1b[1;31m", "warning": "\x1b[1;33m"}
_RESET = "\x1b[0m"
_MAX_EXCERPT_LENGTH = 200  # characters of a source line in a message


class CommandResult(NamedTuple):
    """The output of one subcommand."""

    data: Mapping[str, Any]  # for --json
    text: str  # human-readable
    table: pa.Table | None = None  # printed on standard output in place of `text`
    error: PohError | None = None  # reported after a partial result has been written
    exit_status: int = 0  # used if there is no `error`


def _to_json_value(value: Any) -> Any:
    """Convert `value` to JSON types, with None for NaN and infinities."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _to_json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_to_json_value, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _build_error_entry(leaf_error: PohError) -> dict[str, Any]:
    file, line, column = (span.file, span.line, span.column) if (span := leaf_error.span) else (None, None, None)
    return {"file": file, "line": line, "column": column, "message": leaf_error.message, "hint": leaf_error.hint}


def _extract_excerpt(span: Span) -> tuple[str, int]:
    """Return the part of the line around `span`, and the span's offset in it."""
    start = max(span.column - 1 - _MAX_EXCERPT_LENGTH // 2, 0) if len(span.text) > _MAX_EXCERPT_LENGTH else 0
    return span.text[start : start + _MAX_EXCERPT_LENGTH], span.column - 1 - start


def format_terminal_diagnostic(kind: str, diagnostic: PohError | PohWarning, use_color: bool) -> str:
    """Like `errors.format_diagnostic`, with control characters escaped and optional color."""
    span = diagnostic.span
    if span and span.text:
        from pohlang.report.text_renderer import get_display_width

        line, start = _extract_excerpt(span)
        prefix_width, span_width = (
            get_display_width(escape_controls(part)) for part in (line[:start], line[start:][: span.length])
        )
        heading = format_diagnostic(
            kind, escape_controls(diagnostic.message), Span(escape_controls(span.file), span.line, span.column), None
        )
        lines = format_diagnostic(
            kind, "", Span("", span.line, prefix_width + 1, span_width, escape_controls(line)), None
        ).split("\n")
        lines[0] = heading
    else:
        lines = [escape_controls(format_diagnostic(kind, diagnostic.message, span, None))]
    if use_color:
        lines[0] = lines[0].replace(f"{kind}: ", f"{_COLORS[kind]}{kind}:{_RESET} ", 1)
    if use_color and span and span.text:
        margin, bar, line = lines[1].partition("| ")
        lines[1] = margin + bar + (_highlight_source(line) if span.file.lower().endswith(".poh") else line)
        lines[2] = lines[2].replace("^", f"{_COLORS[kind]}^", 1) + _RESET
    return "\n".join([*lines, f"  hint: {escape_controls(diagnostic.hint)}"] if diagnostic.hint else lines)


def _highlight_source(line: str) -> str:
    from pygments import highlight
    from pygments.formatters.terminal import TerminalFormatter

    from pohlang.syntax.highlight import PohLexer

    return str(highlight(line, PohLexer(stripnl=False, ensurenl=False), TerminalFormatter())).rstrip("\n")


def _write_line(stream: TextIO | None, text: str) -> None:
    if stream is not None:
        encoding = stream.encoding or "utf-8"
        stream.write(text.encode(encoding, "backslashreplace").decode(encoding) + "\n")
        stream.flush()


class Terminal:
    def __init__(self, as_json: bool) -> None:
        self.as_json = as_json
        is_interactive = sys.stderr is not None and sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        self._use_color = is_interactive and not os.environ.get("NO_COLOR")
        self.progress = ProgressBars(self.print_message, is_interactive)
        self._warnings: dict[str, PohWarning] = {}
        self._silent = False

    def print_message(self, text: str) -> None:
        """Print `text` on standard error, ignoring a closed stream."""
        if not self._silent:
            with suppress(OSError), self.progress.paused():
                _write_line(sys.stderr, text)

    def warn(self, warning: Warning | str) -> None:
        warning = warning if isinstance(warning, PohWarning) else PohWarning(str(warning))
        if self._warnings.setdefault(warning.message, warning) is warning:
            self.print_message(format_terminal_diagnostic("warning", warning, self._use_color))

    def print_result(self, result: CommandResult) -> None:
        if self.as_json:
            self._print_json({**result.data, "errors": [_build_error_entry(result.error)] if result.error else []})
        elif result.table is None:
            _write_line(sys.stdout, result.text)
        else:
            from pohlang.cli.table_printer import print_table

            print_table(result.table)
            self.print_message(result.text)
        if result.error:
            self.print_message(format_terminal_diagnostic("error", result.error, self._use_color))

    def print_error(self, error: PohError) -> None:
        self.print_message(
            "\n\n".join(format_terminal_diagnostic("error", leaf_error, self._use_color) for leaf_error in error.faults)
        )
        if self.as_json:
            self._print_json({"errors": list(map(_build_error_entry, error.faults))})
        elif sys.stdout is not None:
            sys.stdout.flush()

    def report_interrupt(self) -> None:
        with self.progress.paused():  # two threads may handle the same signal
            self.progress.close()
            self.print_message("interrupted")
            self._silent = True

    def _print_json(self, data: Mapping[str, Any]) -> None:
        import json

        _write_line(
            sys.stdout,
            json.dumps(_to_json_value({**data, "warnings": list(self._warnings)}), indent=2, allow_nan=False),
        )
