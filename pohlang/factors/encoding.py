"""Encoding of a `pairs` file's columns as the numbers that a factor model uses, in training and inference."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pohlang.data.feature_encoding import FeatureEncoder
from pohlang.data.table_view import recode
from pohlang.errors import DataError, PohWarning
from pohlang.numerics.types import Floats
from pohlang.tables import Column
from pohlang.tables.parsing.categories import match_labels

MAX_CODE_LEVELS = 20
MAX_ONE_HOT_ENTRIES = 20_000_000


@dataclass(frozen=True, eq=False)
class PairValueEncoder:
    """A value is `center + scale * encoded`. The value of a text is its index in `labels`."""

    labels: Sequence[str] = ()
    center: float = 0.0
    scale: float = 1.0
    value_range: Sequence[float] = ()  # the observed minimum and maximum, if predictions are clipped

    def encode(self, column: Column) -> Floats:
        values = column.values
        if column.filled.any() and bool(column.labels) != bool(self.labels):
            raise DataError(f"`{column.name}` held {'text' if self.labels else 'numbers'} in training, but not here")
        if column.labels:
            values = recode(column, match_labels(column.labels, self.labels))
            for index in np.flatnonzero(values < 0)[:1]:
                message = (
                    f'`{column.name}` holds "{column.labels[int(column.values[index])]}", which training never saw'
                )
                raise DataError(message, hint=f"its values were {', '.join(self.labels)}")
        return (values - self.center) / self.scale

    def decode(self, encoded: Floats) -> Floats:
        return self.center + self.scale * encoded


@dataclass(frozen=True, eq=False)
class SideInformationEncoder:
    """Standardizes numbers and one-hot encodes text, centered so that a zero row is the training mean.

    An integer column with few values may be categorical, so it is also one-hot encoded. The learned penalties
    decide which encoding matters.
    """

    encoder: Any  # serialized as JSON; None if there are no columns
    code_columns: Sequence[int]  # indices of the columns encoded both as numbers and one-hot
    means: Floats

    @classmethod
    def fit(cls, columns: Sequence[Column]) -> tuple[SideInformationEncoder, list[PohWarning]]:
        if not columns:
            return cls(None, (), np.zeros(0)), []
        code_columns, remaining_levels = [], MAX_ONE_HOT_ENTRIES // max(len(columns[0].values), 1)
        for column_index, column in enumerate(columns):
            levels = np.unique(column.values[column.filled])
            if (
                column.kind != "text"
                and 2 < len(levels) <= min(MAX_CODE_LEVELS, remaining_levels)
                and (levels % 1 == 0).all()
            ):
                code_columns.append(column_index)
                remaining_levels -= len(levels)
        extended = [*columns, *(_to_categorical(columns[column_index]) for column_index in code_columns)]
        encoder = FeatureEncoder.fit(extended)
        means = np.concatenate([encoding.means for encoding in encoder.encodings])
        return cls(encoder.to_json(), code_columns, (means - encoder.centers) / encoder.scales), FeatureEncoder.fit(
            columns
        ).warnings

    def transform(self, columns: Sequence[Column], row_count: int) -> Floats:
        """Encode `columns`. If there are none, return `row_count` zero rows, which represent the mean."""
        if not columns or self.encoder is None:
            return np.zeros((row_count, len(self.means)), np.float32)
        matrix = FeatureEncoder.from_json(self.encoder).apply(
            [*columns, *(_to_categorical(columns[column_index]) for column_index in self.code_columns)]
        )
        matrix -= self.means
        return matrix.astype(np.float32)


def _to_categorical(column: Column) -> Column:
    levels = np.unique(column.values[column.filled])
    positions = np.where(column.filled, np.searchsorted(levels, column.values), np.nan)
    return Column(column.name, "text", positions, [str(level) for level in levels])
