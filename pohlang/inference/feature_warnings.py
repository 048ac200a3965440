"""Warnings about query cells that a feature's encoding cannot represent."""

from collections.abc import Iterator

import numpy as np

from pohlang.data import Dataset
from pohlang.data.table_view import recode
from pohlang.errors import PohWarning
from pohlang.predictors.feature_map import FeatureMap
from pohlang.tables.names import quote_cell
from pohlang.tables.parsing.categories import match_labels


def find_feature_warnings(feature_map: FeatureMap, query: Dataset) -> Iterator[PohWarning]:
    encodings = feature_map.encoder.encodings if feature_map.encoder else ()
    for reference, encoding in zip(feature_map.columns, encodings, strict=True):
        name, column = reference.name, query.get_column(reference)
        if feature_map.is_encoded and len(empty_rows := np.flatnonzero(~column.filled)):
            message = f"`{name}` is empty in {len(empty_rows):,} of the new rows, which take its training mean"
            yield PohWarning(message, query.get_location(int(empty_rows[0]), name))
        if encoding.kind != "text":
            continue
        if len(unseen_rows := np.flatnonzero(recode(column, match_labels(column.labels, encoding.labels)) < 0)):
            example = quote_cell(column.labels[int(column.values[unseen_rows[0]])])
            description = "that no training row has" if feature_map.is_encoded else "without a fitted effect"
            yield PohWarning(
                f"in {len(unseen_rows):,} of the new rows `{name}` has a category {description}, "
                f"such as {example}; it counts as none of the known categories",
                query.get_location(int(unseen_rows[0]), name),
            )
