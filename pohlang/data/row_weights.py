"""Reads and validates the row weights of a `fit`."""

import numpy as np

from pohlang.check import typed_ast, walk
from pohlang.data.dataset import Dataset
from pohlang.errors import DataError
from pohlang.numerics.types import Bools, Floats


def read_row_weights(fit: typed_ast.FitStatement, target_kind: str, dataset: Dataset) -> Floats:
    """Return each row's weight in `fit`: 0 if its label is empty, and otherwise 1 if `fit.row_weight` is None.

    Raise `DataError` if a labelled row's weight is negative or empty.
    """
    is_labelled = np.ones(len(dataset), np.bool_)
    if isinstance(fit.to, typed_ast.ColumnRef):
        read_column = dataset.get_text_column if target_kind in ("class", "tags") else dataset.get_column
        is_labelled = read_column(fit.to).filled
    if fit.row_weight is None or not is_labelled.any():
        return is_labelled.astype(np.float64)
    weights = np.where(is_labelled, dataset.evaluate_numbers(fit.row_weight), 0.0)
    if (is_invalid := ~(weights >= 0)).any():
        raise _build_invalid_weight_error(fit.row_weight, weights, is_invalid, dataset)
    return weights


def _build_invalid_weight_error(
    expression: typed_ast.Expression, weights: Floats, is_invalid: Bools, dataset: Dataset
) -> DataError:
    row, invalid_count = int(is_invalid.argmax()), int(is_invalid.sum())
    columns = [node for node in walk(expression) if isinstance(node, typed_ast.ColumnRef)]
    column = next((column for column in columns if not dataset.get_column(column).filled[row]), columns[0])
    if np.isnan(weights[row]):
        message = f"the weight of row {dataset.get_id(row)} is missing, because `{column.name}` is empty"
    else:
        subject = f"the weight `{column.name}`" if expression == column else "the weight"
        message = f"{subject} is {weights[row]:g} in row {dataset.get_id(row)}, but a weight cannot be negative"
    if invalid_count > 1:
        message += f" ({invalid_count:,} labelled rows have a negative or empty weight)"
    hint = "give every labelled row a weight of 0 or more; a weight of 0 leaves the row unlabelled"
    return DataError(message, dataset.get_location(row, column.name), hint)
