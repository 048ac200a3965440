"""Profiles a table's columns to find an id, a label column, and the order of ordinal text."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from pohlang.data.table_view import recode
from pohlang.errors import DataError
from pohlang.numerics.types import Floats
from pohlang.tables import Column, Table, arrow_utils
from pohlang.tables.names import normalize_name, quote_cell
from pohlang.tables.parsing.type_inference import MISSING_MARKER_SPELLINGS

MAX_CLASS_COUNT = 120
_MAX_LISTED_CELLS = 5
_MIN_LOG_SKEWNESS = 0.3
_ID_NAME = re.compile(r"(^|[\W_])(id|key|code|no|number|index|row|rownames|name)$|^unnamed|^\d+$")
_TARGET_WORDS = (
    "target",
    "label",
    "price",
    "salary",
    "pay",
    "wage",
    "score",
    "rating",
    "rank",
    "value",
    "cost",
    "revenue",
)
_CLASS_WORDS = frozenset(
    {"target", "label", "class", "outcome", "churn", "churned", "default", "defaulted", "survived", "approved", "fraud"}
)
_ORDINAL_SCALES = (
    "none < very low < low < lower < mid < middle < medium < moderate < high < higher < very high",
    "terrible < very bad < very poor < bad < poor < fair < ok < average < typical < good < very good < great < "
    "excellent < outstanding",
    "tiny < very small < small < medium < large < big < very large < huge",
    "xxs < xs < s < m < l < xl < xxl",
    "never < rarely < sometimes < often < usually < always",
    "strongly disagree < disagree < neutral < agree < strongly agree",
    "intern < junior < mid < senior < lead < principal",
    "bronze < silver < gold < platinum",
)


def partition_readable_columns(table: Table) -> tuple[list[Column], dict[str, DataError]]:
    """Return the columns that a model can read unchanged, and the error of each other column by name."""
    columns, column_errors = [], {}
    for name in table.names:
        try:
            if "`" in name or not name.isprintable():
                raise DataError("a model cannot spell its name", hint="rename it")
            if not (column := table.get_column(name)).filled.any():
                raise DataError("all its cells are empty")
            columns.append(column)
        except DataError as error:
            column_errors[name] = error
    return columns, column_errors


def list_invalid_cells(table: Table, name: str) -> list[str]:
    """Return the first few unparsable cells of the number or date column `name`, each with its line."""
    with suppress(DataError):
        is_empty = ~table.get_column(name, strict=False).filled
        cells = table.get_strings(name)
        rows = np.flatnonzero(
            is_empty & ~arrow_utils.to_bools(cells.is_null()) & ~arrow_utils.is_in(cells, MISSING_MARKER_SPELLINGS)
        )
        return [
            f"{quote_cell(cells[row].as_py())} ({table.describe_row(row)})" for row in rows[:_MAX_LISTED_CELLS].tolist()
        ]
    return []


def treat_question_marks_as_missing(table: Table, column_errors: Iterable[str]) -> Table:
    """Return `table` with `missing "?"` added if one of the unreadable columns contains "?"."""
    for name in column_errors:
        with suppress(DataError):
            if arrow_utils.is_in(table.get_strings(name), ["?"]).any():
                return replace(table, options=replace(table.options, missing=(*table.options.missing, "?")))
    return table


def looks_like_id(column: Column) -> bool:
    if column.kind == "text":
        return len(column.labels) == len(column.values)
    is_integer = column.kind == "number" and bool((column.values == np.round(column.values)).all())
    is_row_counter = len(column.values) > 5 and column.values[0] <= 1 and bool((np.diff(column.values) == 1).all())
    return is_integer and (
        is_row_counter or bool(_ID_NAME.search(normalize_name(re.sub("(?<=[a-z])(?=I[dD]$)", " ", column.name))))
    )


def find_id(table: Table, columns: Sequence[Column]) -> Column | None:
    unique = (
        column
        for column in columns
        if looks_like_id(column) and len(table.encode_strings(column.name)[0]) == len(table)
    )
    return next(unique, None)


def split_words(name: str) -> list[str]:
    """Return the lowercase words and numbers of a column name in any case convention."""
    return re.findall("[a-z]+|[0-9]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())


def score_target_name(name: str) -> tuple[int, bool]:
    """Score how strongly `name` suggests a label, such as `price`. "overall", "total" or "final" breaks ties."""
    words = split_words(name)
    score = max((len(_TARGET_WORDS) - index for index, word in enumerate(_TARGET_WORDS) if word in words), default=0)
    return score, not {"overall", "total", "final"}.isdisjoint(words)


def count_distinct_values(column: Column) -> int:
    return len(column.labels) or len(np.unique(column.values[column.filled]))


def is_class_column(column: Column) -> bool:
    """Return whether `column` holds text, or only the numbers 0 and 1."""
    return column.kind == "text" or np.array_equal(np.unique(column.values[column.filled]), [0, 1])


def _is_named_as_class(column: Column) -> bool:
    return is_class_column(column) and not _CLASS_WORDS.isdisjoint(split_words(column.name))


def find_target(columns: Sequence[Column]) -> Column | None:
    """Return the column whose name most suggests a label, else the last numeric, else the last categorical."""

    def score_column(column: Column) -> tuple[bool, bool, bool, bool, tuple[int, bool]]:
        varies, is_number = bool(np.nanmin(column.values) < np.nanmax(column.values)), column.kind == "number"
        # `class` alone is as often a feature, such as a ticket's class.
        is_class_label = _is_named_as_class(column) and (
            column is columns[-1] or "class" not in split_words(column.name)
        )
        name_score = score_target_name(column.name)
        return varies and is_class_label, is_number, varies, not looks_like_id(column), name_score

    numbers = [column for column in columns if column.kind == "number"]
    classes = [column for column in columns if column.kind == "text" and 2 <= len(column.labels) <= MAX_CLASS_COUNT]
    return max([*reversed(numbers), *reversed(classes)], key=score_column, default=None)


def has_label(columns: Sequence[Column], best_column: Column) -> bool:
    """Return whether `best_column` stands out as a label, by its name or by being the only one with empty cells."""
    name_scores = [score_target_name(column.name) for column in columns if column.kind == "number"]
    best_score = score_target_name(best_column.name)
    is_indicator = not {"score", "rating", "rank"}.isdisjoint(split_words(best_column.name))
    is_one_of_several = is_indicator and name_scores.count(best_score) > 1 and not re.search(r"\d{4}", best_column.name)
    is_only_incomplete = [column for column in columns if not column.filled.all()] == [best_column]
    return is_only_incomplete or _is_named_as_class(best_column) or (any(best_score) and not is_one_of_several)


def should_take_log(label_column: Column) -> bool:
    """Return whether the labels are positive and right-skewed, and their logarithms less skewed."""

    def compute_skewness(values: Floats) -> float:
        return float(np.mean(((values - values.mean()) / values.std()) ** 3))

    labels = label_column.values[label_column.filled]
    if len(labels) < 10 or labels.min() <= 0 or labels.max() / 2 < labels.min():
        return False
    return compute_skewness(labels / labels.max()) > max(abs(compute_skewness(np.log(labels))), _MIN_LOG_SKEWNESS)


def apply_ordinal_scale(column: Column) -> Column:
    """Return `column` as an ordered one if it has at least three labels, all from one of `_ORDINAL_SCALES`."""
    if not 3 <= len(column.labels) <= 20 or not all(map(str.isprintable, column.labels)):
        return column
    words = [normalize_name(label.replace("_", " ")) for label in column.labels]
    scale = next((levels for text in _ORDINAL_SCALES if set(words) <= set(levels := text.split(" < "))), None)
    if scale is None or len(set(words)) < len(words):
        return column
    order = sorted(range(len(words)), key=lambda index: scale.index(words[index]))
    return Column(column.name, "ordered", recode(column, np.argsort(order)), [column.labels[index] for index in order])
