"""Whether the query rows' labels are fitted, and their values."""

from dataclasses import replace
from typing import Literal

import numpy as np

from pohlang.check import typed_ast
from pohlang.compile.labels import TargetScaler, encode_indicators, read_numeric_labels
from pohlang.data.table_view import recode
from pohlang.data.validation import check_positive
from pohlang.errors import PohWarning, UsageError
from pohlang.inference.context import PredictionContext
from pohlang.inference.fitted_target import FittedTarget
from pohlang.numerics.types import Floats
from pohlang.tables.names import quote_cell
from pohlang.tables.parsing.categories import match_labels

type LabelPolicy = Literal["use", "ignore"]
type LabelStatus = Literal["used", "ignored", "absent"]


def resolve_label_status(target: FittedTarget, policy: LabelPolicy | None, context: PredictionContext) -> LabelStatus:
    """Apply `policy`, or the default for `target`. A target without a free part cannot use labels."""
    statement, query = target.statement, context.query
    has_predict_statement = statement.predictor.span is not None
    is_ambiguous = policy is None and not has_predict_statement and bool(statement.smooths)
    uses_labels = policy == "use" or (policy is None and not has_predict_statement)
    uses_labels &= target.free_part is not None and not is_ambiguous
    for fit in statement.fits:
        if not isinstance(fit.to, typed_ast.ColumnRef):
            continue
        rows = query.get_table_view(fit.to.table)
        # An invalid cell is an error only if the labels are used.
        column = (rows if uses_labels else rows.to_lenient()).get_column(
            fit.to.name, as_text=bool(target.scaler.classes)
        )
        if not len(labelled_rows := np.flatnonzero(column.filled)):
            continue
        if is_ambiguous:
            raise UsageError(
                f"`{fit.to.name}` is filled in {len(labelled_rows):,} of the new rows, and `{statement.name}` "
                "can either be fitted to these labels or be predicted without them",
                fit.span,
                'choose with --labels use or --labels ignore; in Python, labels="use" or labels="ignore"',
            )
        return "used" if uses_labels else "ignored"
    return "absent"


def read_query_labels(fit: typed_ast.FitStatement, scaler: TargetScaler, context: PredictionContext) -> Floats:
    """Return scores, outputs × query rows, NaN where unknown. Classes and tags unseen in training are skipped."""
    query = context.query
    if not (scaler.classes and isinstance(fit.to, typed_ast.ColumnRef)):
        if scaler.kind == "log" and isinstance(fit.to, typed_ast.ColumnRef):
            check_positive(query, fit.to)
        return read_numeric_labels(fit, scaler.kind, query)
    column = query.get_text_column(fit.to)
    if scaler.kind == "class":
        codes = recode(column, match_labels(column.labels, scaler.classes))
        if len(unseen_rows := np.flatnonzero(codes < 0)):
            example = quote_cell(column.labels[int(column.values[unseen_rows[0]])])
            message = f"{len(unseen_rows):,} of the new rows have a class that no training row has, such as {example}"
            location = query.get_location(int(unseen_rows[0]), fit.to.name)
            context.add_warnings([PohWarning(f"{message}; they count as unlabelled", location)])
        column = replace(column, values=np.where(codes < 0, np.nan, codes), labels=scaler.classes)
    return encode_indicators(column, scaler.kind, scaler.classes)
