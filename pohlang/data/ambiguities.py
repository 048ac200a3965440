"""Checks of values that parse, but that are ambiguous in the way that the model uses them."""

import re
from collections.abc import Iterator

import numpy as np

from pohlang.check import walk
from pohlang.check.typed_ast import MAIN_TABLE, CheckedModel, ColumnRef, DayCount
from pohlang.data.dataset import Dataset
from pohlang.data.error_collector import ErrorCollector
from pohlang.data.table_view import TableView
from pohlang.errors import DataError
from pohlang.tables.names import quote_cell
from pohlang.tables.parsing.type_inference import MISSING_MARKER_SPELLINGS

_DASHES = {"-", "–", "—"}
_CODE = r"(?!(?:YES|NO|TRUE|PASS|FAIL|LOW|HIGH|GOOD|BAD|POS|NEG|OK)$)[A-Z]{2,5}"


def check_ambiguities(model: CheckedModel, dataset: Dataset, errors: ErrorCollector) -> None:
    for day_count in model.day_counts:
        with errors.collect(day_count.span):
            _check_day_count(day_count, dataset)
    for ref, is_tags in _iterate_class_columns(model):
        with errors.collect(ref.span):
            _check_class_markers(dataset.get_table_view(ref.table), ref, is_tags)


def _check_day_count(day_count: DayCount, dataset: Dataset) -> None:
    """Reject a number of days that looks like a date: a spreadsheet's day number, a year, or 20200105."""
    ref = next((node for node in walk(day_count.expression) if isinstance(node, ColumnRef)), None)
    rows = dataset.get_table_view(ref.table if ref else MAIN_TABLE)
    values = rows.to_lenient().evaluate(day_count.expression).values
    filled = values[~np.isnan(values)]
    if not len(filled):
        return
    if ((filled >= 1800) & (filled <= 2100) & (filled % 1 == 0)).all():
        meaning, remedy = "a year", "subtract years from years, as in `2025 - COL`"
    elif (median := np.median(filled)) >= 100_000:
        meaning, remedy = "a date written as one number", "write the dates as 2020-01-05"
    elif median >= day_count.limit:
        meaning, remedy = "a spreadsheet's day number", 'make dates first: `let day = "1899-12-30" + COL`'
    else:
        return
    row = int(np.argmax(~np.isnan(values)))
    subject = f"{values[row]:.15g}" + (f" in `{ref.name}`" if ref else "")
    message = f"{subject} looks like {meaning}, but in a subtraction with a date it counts as a number of days"
    hint = f"{remedy}; if it is a number of days, write the subtraction as `A + -B`"
    raise DataError(message, rows.get_location(row, ref.name) if ref else None, hint)


def _iterate_class_columns(model: CheckedModel) -> Iterator[tuple[ColumnRef, bool]]:
    """Yield each column whose texts become classes or tags, and whether they are tags."""
    for target in model.targets.values():
        for fit in target.fits if target.kind in ("class", "tags") else ():
            if isinstance(fit.to, ColumnRef):
                yield fit.to, target.kind == "tags"
    for name, pairs in model.pairs.items():
        if pairs.value:
            yield ColumnRef(pairs.value, name, span=pairs.span), False


def _check_class_markers(rows: TableView, ref: ColumnRef, is_tags: bool) -> None:
    """Reject a marker such as NA, which could be a class or an unlabelled row, unless the labels are declared."""
    if rows.get_let(ref.name) or any(order.column == ref for order in rows.model.orders):
        return
    if ref.name not in rows.table.names or rows.table.is_categorical(ref.name):
        return
    if ref.table != MAIN_TABLE and rows.table.get_kind(ref.name) != "text":  # the values of these pairs are numbers
        return
    column = rows.get_column(ref.name, as_text=True)
    markers = {*MISSING_MARKER_SPELLINGS, "?"}
    others = [label for label in column.labels if label not in markers]
    if is_tags or "+" in others:
        markers -= _DASHES
    if others and all(re.fullmatch(_CODE, label) for label in others):  # beside EU and APAC, NA is North America
        markers.remove("NA")
    is_marker = np.isin(column.values, [code for code, label in enumerate(column.labels) if label in markers])
    if is_marker.any():
        row = int(is_marker.argmax())
        cell = quote_cell(column.labels[int(column.values[row])])
        message = f"{cell} in column `{ref.name}` could be a {'tag' if is_tags else 'class'} or an empty cell"
        remedy = "fit to `let NAME = text(COL)`" if ref.table == MAIN_TABLE else "list the classes in an `order`"
        hint = f"if such rows are unlabelled, add `missing {cell}` after the file's name; otherwise {remedy}"
        raise DataError(message, rows.get_location(row, ref.name), hint)
