"""One dataset of the training rows followed by the query rows."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from pohlang.check.typed_ast import MAIN_TABLE
from pohlang.data import Dataset
from pohlang.data.ids import RowIds
from pohlang.data.table_view import TableView, recode
from pohlang.tables import Column
from pohlang.tables.parsing.categories import match_labels


@dataclass(frozen=True, eq=False, kw_only=True)
class _ConcatenatedRows(TableView):
    columns: Mapping[str, Column]
    row_count: int

    def __len__(self) -> int:
        return self.row_count

    def get_column(self, name: str, as_text: bool = False) -> Column:
        return self.columns[name]


def concatenate_rows(training_columns: Mapping[str, Column], training_row_count: int, query: Dataset) -> Dataset:
    """The result has only the columns in `training_columns`."""
    query_rows, row_count = query.tables[MAIN_TABLE], training_row_count + len(query)
    columns = {
        name: _concatenate_column(column, query_rows.get_column(name)) for name, column in training_columns.items()
    }
    rows = _ConcatenatedRows(MAIN_TABLE, query_rows.table, query_rows.model, columns=columns, row_count=row_count)
    return Dataset(RowIds(rows, None), {MAIN_TABLE: rows}, {})


def _concatenate_column(training: Column, query: Column) -> Column:
    """A category that no training row has gets a new code."""
    if training.kind != "text":
        return replace(training, values=np.concatenate([training.values, query.values]))
    codes = match_labels(query.labels, training.labels)
    unseen_codes = np.flatnonzero(codes < 0)
    codes[unseen_codes] = len(training.labels) + np.arange(len(unseen_codes))
    labels = (*training.labels, *(query.labels[int(code)] for code in unseen_codes))
    return replace(training, values=np.concatenate([training.values, recode(query, codes)]), labels=labels)
