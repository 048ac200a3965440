"""The errors and warnings that a user can cause, each with a source location and a hint."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from enum import StrEnum, auto
from typing import Any


@dataclass(frozen=True)
class Span:
    """A range of characters within one line of a file. `line` and `column` are 1-based."""

    file: str
    line: int
    column: int = 1
    length: int = 1
    text: str = ""  # the whole line, where it is known


def format_diagnostic(kind: str, message: str, span: Span | None, hint: str | None) -> str:
    """Format `message` with its location, the source line, a caret marker and `hint`."""
    if span is None:
        lines = [f"{kind}: {message}"]
    else:
        lines = [f"{span.file}:{span.line}:{span.column}: {kind}: {message}"]
        if span.text:
            carets = " " * (span.column - 1) + "^" * max(span.length, 1)
            lines += [f"{span.line:>5} | {span.text.expandtabs(1)}", f"      | {carets}"]
    return "\n".join([*lines, f"  hint: {hint}"] if hint else lines)


class PohError(Exception):
    """Base class of every error in a model, its data or a call."""

    exit_status = 1

    def __init__(self, message: str, span: Span | None = None, hint: str | None = None) -> None:
        super().__init__(message, span, hint)
        self.message, self.span, self.hint = message, span, hint

    @property
    def faults(self) -> Sequence[PohError]:
        """The individual errors that this error aggregates."""
        return (self,)

    def with_span(self, span: Span | None) -> PohError:
        """Set the error's location to `span` unless it already has one, and return the error."""
        self.span = self.span or span
        return self

    def __str__(self) -> str:
        return format_diagnostic("error", self.message, self.span, self.hint)


class ParseError(PohError):
    """The text is not in the language."""


class ModelError(PohError):
    """A statement is inconsistent with other statements or with the data's columns."""


class DataError(PohError):
    """A file or frame cannot be read as the model needs it."""


class LimitError(PohError):
    """The input exceeds a documented limit."""


class UsageError(PohError):
    """A command or function was called with invalid arguments."""

    exit_status = 2


class InfeasibleError(PohError):
    """Hard rules or bounds contradict each other."""

    exit_status = 3
    prediction: Any = None  # from `Fit.predict`: the `Prediction` in which only the infeasible rows are empty


class ConvergenceError(PohError):
    """A solver stopped before it reached the tolerance."""

    exit_status = 3


class MultipleErrors(ModelError):
    """Several errors found in one pass. `message`, `span` and `hint` are those of the first."""

    def __init__(self, errors: Sequence[PohError]) -> None:
        super().__init__(errors[0].message, errors[0].span, errors[0].hint)
        self.args = (errors,)
        self._faults = tuple(errors)

    @property
    def faults(self) -> Sequence[PohError]:
        return self._faults

    def __str__(self) -> str:
        return "\n\n".join(map(str, self._faults))


def raise_all(errors: Sequence[PohError]) -> None:
    """Raise `errors` as one exception, unless the sequence is empty."""
    leaf_errors = [leaf_error for error in errors for leaf_error in error.faults]
    if leaf_errors:
        raise leaf_errors[0] if len(leaf_errors) == 1 else MultipleErrors(leaf_errors)


@contextmanager
def attach_span(span: Span | None) -> Iterator[None]:
    """Attach `span` to any `PohError` raised in the block that has no location."""
    try:
        yield
    except PohError as error:
        error.with_span(span)
        raise


class WarningCode(StrEnum):
    """Identifies a kind of warning independently of its message."""

    GENERAL = auto()
    DISCONNECTED_GROUPS = auto()
    EMPTY_CELL = auto()
    FLATTENING = auto()
    HARD_RULE_CYCLE = auto()
    LABEL_OUTLIER = auto()
    SHAPE_CONFLICT = auto()
    UNREACHED_ROWS = auto()


class PohWarning(UserWarning):
    """Something that the user should know about a result that is still right.

    Stages collect these in a `warnings` list; only the API and the command show them. `fold` names the
    cross-validation fold that was held out, if any.
    """

    def __init__(
        self,
        message: str,
        span: Span | None = None,
        hint: str | None = None,
        *,
        code: WarningCode = WarningCode.GENERAL,
        fold: str | None = None,
    ) -> None:
        super().__init__(message, span, hint)
        self.message, self.span, self.hint = message, span, hint
        self.code, self.fold = code, fold

    def __str__(self) -> str:
        return format_diagnostic("warning", self.message, self.span, self.hint)
