"""Collects errors, so that one pass reports them all."""

from collections.abc import Iterator
from contextlib import contextmanager

from pohlang.errors import PohError, Span, raise_all


class ErrorCollector:
    def __init__(self) -> None:
        self._errors: dict[str, PohError] = {}

    @contextmanager
    def collect(self, span: Span | None) -> Iterator[None]:
        """Record each distinct `PohError` raised in the block, located at `span` unless it has a location."""
        try:
            yield
        except PohError as error:
            for leaf_error in error.faults:
                self._errors.setdefault(str(leaf_error), leaf_error.with_span(span))

    def raise_any(self) -> None:
        raise_all(list(self._errors.values()))
