"""The output columns of `--details`."""

from collections.abc import Iterable

import pyarrow as pa

from pohlang.data import Dataset
from pohlang.explain.gradients import TermGradients
from pohlang.explain.reasons import find_row_reasons
from pohlang.results.changes import compute_changes, compute_ranks, get_categorical_labels
from pohlang.tables import make_table


def append_detail_columns(table: pa.Table, target_gradients: Iterable[TermGradients], dataset: Dataset) -> pa.Table:
    """Return `table` with each target's label, change, rank and reason. A name already in use gets `_` appended."""
    for gradients in target_gradients:
        solved = gradients.solved
        details = make_table({
            "label": solved.compiled.labels.numbers if solved.numeric else get_categorical_labels(solved),
            "change": compute_changes(solved),
            "rank": compute_ranks(solved),
            "reason": find_row_reasons(gradients).format_cells(dataset.ids),
        })  # fmt: skip
        for suffix, cells in zip(details.column_names, details.columns, strict=True):
            name = f"{solved.name}_{suffix}"
            if suffix == "rank" and solved.comparison and name in table.column_names:
                continue  # `--interval` has added it
            while name in table.column_names:
                name += "_"
            table = table.append_column(name, cells)
    return table
