"""Builds the table of listed violations."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from pohlang.audit.violations import StatementViolations
from pohlang.check.typed_ast import ColumnRef
from pohlang.data import Dataset
from pohlang.numerics.types import Ints
from pohlang.tables import arrow_utils, make_table

_SCHEMA = pa.schema(
    [(name, pa.string()) for name in ("statement", "first", "second")]
    + [(name, pa.float64()) for name in ("first_value", "second_value", "violation")]
)


def build_violation_table(statements: Sequence[StatementViolations], dataset: Dataset) -> pa.Table:
    """Concatenate the lists of `statements`. A cell is empty in the lines of a statement that does not read it."""
    has_text_values = any(statement.value_column for statement in statements)
    tables = [build_statement_table(statement, dataset, has_text_values) for statement in statements]
    return pa.concat_tables(tables, promote_options="permissive") if tables else _SCHEMA.empty_table()


def build_statement_table(statement: StatementViolations, dataset: Dataset, has_text_values: bool = False) -> pa.Table:
    """Return the list of `statement`. With `has_text_values`, numeric values are formatted as strings."""
    count = len(statement.first)
    rows_by_side = {"first": statement.first} | ({} if statement.second is None else {"second": statement.second})
    columns = {"statement": pa.repeat(arrow_utils.make_scalar(statement.name), count)}
    for side in ("first", "second"):
        ids = arrow_utils.take(dataset.ids, rows_by_side[side]) if side in rows_by_side else pa.nulls(count)
        columns[side] = ids.cast(pa.string())
    if statement.group_names is not None:
        columns["first"] = arrow_utils.from_strings(statement.group_names).cast(pa.string())
    for side, values in (("first", statement.first_values), ("second", statement.second_values)):
        if statement.value_column:
            cells = _take_cells(statement.value_column, rows_by_side[side], dataset)
        else:
            cells = arrow_utils.from_numpy(values)
        columns[f"{side}_value"] = cells.cast(pa.string()) if has_text_values else cells
    columns["violation"] = arrow_utils.from_numpy(statement.amounts)
    for column in statement.columns:
        for side, rows in rows_by_side.items():
            name = f"{side}_{column.name}"
            # Every name of the form value, value_, ... gets one more underscore, so none can collide.
            columns[name + "_" * (column.name.rstrip("_") == "value")] = _take_cells(column, rows, dataset)
    return make_table(columns)


def _take_cells(ref: ColumnRef, rows: Ints, dataset: Dataset) -> pa.Array:
    column = dataset.get_column(ref)
    if column.kind == "number":
        return arrow_utils.from_numpy(column.values[rows], ~np.isnan(column.values[rows]))
    column = dataset.get_text_column(ref)
    codes = column.values[rows].tolist()
    texts = [None if code != code else column.labels[int(code)] for code in codes]
    return arrow_utils.from_strings(texts).cast(pa.string())
