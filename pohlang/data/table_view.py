"""A view of one table: the rows that pass `where`, with the model's `let` and `order` statements applied."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from pohlang.check.typed_ast import (
    MAIN_TABLE,
    ROW_NUMBER_COLUMN,
    CheckedModel,
    ColumnRef,
    Constant,
    Expression,
    LetStatement,
    Operation,
    OrderStatement,
)
from pohlang.data.arithmetic import apply_operator
from pohlang.errors import DataError, Span
from pohlang.numerics.types import Bools, Floats, Ints
from pohlang.tables import Column, Table, arrow_utils, find_name, make_table, read_table
from pohlang.tables.names import quote_cell, suggest_name
from pohlang.tables.parsing.categories import match_labels


@dataclass(frozen=True, eq=False)
class TableView:
    name: str
    table: Table
    model: CheckedModel
    filtered_indices: Ints | None = None  # the table's rows that pass `where`; None for all
    strict: bool = True  # if False, an invalid cell reads as empty
    absent: frozenset[str] = frozenset()  # columns that the table lacks, and that count as empty
    # Masking is applied after parsing, so that a column keeps its labels.
    visible: Ints | None = None  # indices into `kept`; None for all
    masked: Mapping[str, Bools] = field(default_factory=dict)  # by column, over the visible rows
    _read_cache: dict[tuple[str, bool], Column] = field(default_factory=dict, repr=False)
    _column_cache: dict[tuple[str, bool], Column] = field(default_factory=dict, init=False, repr=False)

    def __len__(self) -> int:
        return len(next(rows for rows in (self.visible, self.filtered_indices, self.table) if rows is not None))

    def filter_rows(self, rows: Bools) -> TableView:
        """Return the view restricted to the mask `rows`. Cells of the other rows are never parsed."""
        if rows.all():
            return self
        return replace(
            self,
            filtered_indices=np.flatnonzero(rows) if self.filtered_indices is None else self.filtered_indices[rows],
            _read_cache={},
        )

    def to_lenient(self) -> TableView:
        return replace(self, strict=False, _read_cache={})

    def select_visible_rows(self, rows: Bools) -> TableView:
        if rows.all():
            return self
        visible = np.flatnonzero(rows) if self.visible is None else self.visible[rows]
        return replace(self, visible=visible, masked={name: masked[rows] for name, masked in self.masked.items()})

    def mask_cells(self, name: str, rows: Bools) -> TableView:
        return replace(self, masked={**self.masked, name: rows | self.masked.get(name, False)})

    @property
    def table_indices(self) -> Ints | None:
        """Each row's index in the table, or None if the view has all rows."""
        if self.filtered_indices is None or self.visible is None:
            return self.visible if self.filtered_indices is None else self.filtered_indices
        return self.filtered_indices[self.visible]

    def get_table_index(self, row: int) -> int:
        rows = self.table_indices
        return int(row if rows is None else rows[row])

    def get_location(self, row: int, name: str | None = None) -> Span:
        """Return the file location of a cell; for a `let`, that of the first cell that it reads."""
        while name and (let := self.get_let(name)):
            name = _find_first_column(let.expression)
        return self.table.get_location(self.get_table_index(row), name)

    def describe_row(self, row: int) -> str:
        return self.table.describe_row(self.get_table_index(row))

    def get_strings(self, name: str, rows: Ints | None = None) -> pa.Array:
        table_indices = self.table_indices
        if rows is not None:
            table_indices = rows if table_indices is None else table_indices[rows]
        return self.table.get_strings(name, table_indices)

    def get_let(self, name: str) -> LetStatement | None:
        return self.model.lets.get(name) if self.name == MAIN_TABLE else None

    def get_column(self, name: str, as_text: bool = False) -> Column:
        if (name, as_text) not in self._column_cache:
            order = next((order for order in self.model.orders if order.column == ColumnRef(name, self.name)), None)
            if order:
                column = self._apply_order(self._get_unordered_column(name, as_text=True), order)
                if as_text:
                    column = _convert_to_text(column)
            else:
                column = self._get_unordered_column(name, as_text)
            column.values.flags.writeable = False  # the array is shared between stages
            self._column_cache[name, as_text] = column
        return self._column_cache[name, as_text]

    def evaluate(self, expression: Expression, name: str = "") -> Column:
        """Evaluate `expression` on each row. `name` is that of the enclosing `let`."""
        match expression:
            case ColumnRef():
                return self.get_column(expression.name)
            case Constant(str(text)):
                return Column(name, "text", np.zeros(len(self)), (text,))
            case Constant(number):
                return Column(name, "number", np.full(len(self), float(number)))
            case Operation("text", (ColumnRef(column_name),)):
                return self.get_column(column_name, as_text=True)
        assert isinstance(expression, Operation)
        operands = [self.evaluate(operand, name) for operand in expression.operands]
        values, undefined = apply_operator(expression.operator, [operand.values for operand in operands])
        if undefined and self.strict:
            origin = f" on line {expression.span.line} of {expression.span.file}" if expression.span else ""
            message = f"{f'`let {name}`' if name else 'the arithmetic'}{origin} {undefined.message}"
            raise DataError(
                message, self.get_location(undefined.row, _find_first_column(expression.operands[-1])), undefined.hint
            )
        return Column(name, "number", values)

    def _get_unordered_column(self, name: str, as_text: bool) -> Column:
        if let := self.get_let(name):
            column = replace(self._evaluate_let(let, as_text), name=name)
        else:
            if (name, as_text) not in self._read_cache:
                self._read_cache[name, as_text] = self._read_column(name, as_text)
            column = self._read_cache[name, as_text]
            if self.visible is not None:
                column = column.take(self.visible)
        if name in self.masked:
            column = replace(column, values=np.where(self.masked[name], np.nan, column.values))
        return column

    def _evaluate_let(self, let: LetStatement, as_text: bool) -> Column:
        if isinstance(let.expression, ColumnRef):
            return self.get_column(let.expression.name, as_text)
        column = self.evaluate(let.expression, let.name)
        column = replace(column, kind="date") if let.is_date else column
        return _convert_to_text(column) if as_text else column

    def _read_column(self, name: str, as_text: bool) -> Column:
        row_count = len(self.table if self.filtered_indices is None else self.filtered_indices)
        if name in self.absent:
            return Column(name, "text" if as_text else self.table.kinds.get(name, "number"), np.full(row_count, np.nan))
        if name == ROW_NUMBER_COLUMN and not find_name(name, self.table.names):
            row_numbers = Column(
                name, "number", 1.0 + (np.arange(row_count) if self.filtered_indices is None else self.filtered_indices)
            )
            return _convert_to_text(row_numbers) if as_text else row_numbers
        return (
            self.table.get_text_column(name, self.filtered_indices)
            if as_text
            else self.table.get_column(name, self.filtered_indices, self.strict)
        )

    def _apply_order(self, column: Column, order: OrderStatement) -> Column:
        ranks = match_labels(column.labels, order.values)
        values = recode(column, np.where(ranks < 0, np.nan, ranks))
        unlisted_rows = np.flatnonzero(column.filled & np.isnan(values))
        if len(unlisted_rows) and self.strict:
            labels = [column.labels[int(code)] for code in dict.fromkeys(column.values[unlisted_rows[:10_000]])]
            suffix = f"; nor is {', '.join(map(quote_cell, labels[1:6]))}" if labels[1:] else ""
            hint = suggest_name(labels[0], order.values) or "add it to the order, or to the file's `missing` values"
            message = f"{quote_cell(labels[0])} is not in the order of `{column.name}`{suffix}"
            raise DataError(message, self.get_location(int(unlisted_rows[0]), column.name), hint)
        return Column(column.name, "ordered", values, order.values)


def recode(column: Column, value_by_label: Floats | Ints) -> Floats:
    """Map each cell of `column` through `value_by_label`, with NaN for an empty cell."""
    return arrow_utils.gather_by_code(
        value_by_label.astype(np.float64), np.nan_to_num(column.values, nan=-1).astype(np.intp), np.nan
    )


def _convert_to_text(column: Column) -> Column:
    if column.kind == "text":
        return column
    if column.kind == "ordered":
        labels = sorted(column.labels)
        return Column(column.name, "text", recode(column, match_labels(column.labels, labels)), tuple(labels))
    cells = make_table({"cells": column.values})
    if column.kind == "date":
        seconds = make_table({"cells": np.round(column.values * 86_400)})["cells"].cast(pa.int64())
        cells = make_table({"cells": seconds.cast(pa.timestamp("s"))})
    return replace(read_table(cells).get_text_column("cells"), name=column.name)


def _find_first_column(expression: Expression) -> str | None:
    if isinstance(expression, Operation):
        return next(filter(None, map(_find_first_column, expression.operands)), None)
    return expression.name if isinstance(expression, ColumnRef) else None
