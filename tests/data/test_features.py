"""Columns as a matrix."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.preprocessing import StandardScaler

from pohlang.data.feature_encoding import FeatureEncoder
from pohlang.errors import DataError, LimitError
from pohlang.tables import Column

NAN = np.nan


def build_numeric_column(*values):
    return Column("x", "number", np.array(values, float))


@pytest.mark.parametrize("unit", [1e-200, 1, 1e200])
def test_numbers_are_standardised_in_any_unit(unit):
    values = np.random.default_rng(0).normal(3, size=30)
    values[:4] = NAN
    columns = [build_numeric_column(*values * unit)]
    encoder = FeatureEncoder.fit(columns, True)
    assert_allclose(encoder.apply(columns), np.nan_to_num(StandardScaler().fit_transform(values[:, None])), atol=1e-12)
    assert_allclose([encoder.centers[0], encoder.scales[0]], unit * np.array([np.nanmean(values), np.nanstd(values)]))
    assert "4 in `x`" in encoder.warnings[0].message


def test_raw_constant_empty_and_ordered_columns():
    columns = [
        build_numeric_column(1, NAN, 5),
        build_numeric_column(0.1, 0.1, 0.1),
        build_numeric_column(NAN, NAN, NAN),
    ]
    columns.append(Column("cut", "ordered", np.array([2.0, 0, 2]), ("a", "b", "c")))
    assert_array_equal(
        FeatureEncoder.fit(columns, False).apply(columns), [[1, 0.1, 0, 2], [3, 0.1, 0, 0], [5, 0.1, 0, 2]]
    )
    assert not FeatureEncoder.fit(columns, True).apply(columns)[:, 1:3].any()


def test_text_is_matched_by_label_after_saving():
    fitted = FeatureEncoder.fit([Column("city", "text", np.array([0.0, 1, 1, 1]), ("Lyon", "Paris"))], True)
    encoder = FeatureEncoder.from_json(json.loads(json.dumps(fitted.to_json())))
    assert (encoder, encoder.names) == (fitted, ["city[Lyon]", "city[Paris]"])
    new = Column("city", "text", np.array([0, 1, NAN]), ("PARIS", "Rome"))
    assert_array_equal(encoder.apply([new]), [[0, 1], [0, 0], [0.25, 0.75]])
    with pytest.raises(DataError, match="was a text column"):
        encoder.apply([build_numeric_column(1)])


def test_too_many_labels_are_refused():
    names = Column("name", "text", np.arange(6000.0), tuple(map(str, range(6000))))
    with pytest.raises(LimitError, match="`name` has 6,000"):
        FeatureEncoder.fit([names], True)


def test_many_rows_are_encoded_in_chunks():
    rng = np.random.default_rng(0)
    build_numeric_column, codes = rng.normal(size=20_000), rng.integers(3, size=20_000)
    columns = [Column("x", "number", build_numeric_column), Column("c", "text", codes.astype(float), ("a", "b", "c"))]
    expected = np.column_stack(
        [(build_numeric_column - build_numeric_column.mean()) / build_numeric_column.std(), np.eye(3)[codes]]
    )
    np.testing.assert_allclose(FeatureEncoder.fit(columns).apply(columns), expected)
