"""The forms of X that the estimators accept."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from pohlang.sklearn import PohClassifier, PohRegressor

pytestmark = pytest.mark.filterwarnings("ignore::pohlang.PohWarning")

AREAS = np.random.default_rng(0).uniform(20, 200, 40)
NOISE = np.random.default_rng(1).normal(size=40)


@pytest.mark.parametrize(
    "name", ["area ", "living  area", "a\nb", "a`b", " ", "noise ", "Noise", "trust", "neighbours"]
)
def test_every_column_is_a_feature_whatever_its_name(name):
    X = pd.DataFrame({"noise": NOISE, name: AREAS})
    assert PohRegressor().fit(X[:30], 3 * AREAS[:30]).score(X[30:], 3 * AREAS[30:]) > 0.99


@pytest.mark.parametrize("make_frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_an_empty_row_gets_a_prediction(make_frame):
    regressor = PohRegressor().fit(make_frame({"area": np.append(AREAS, np.nan)}), np.append(3 * AREAS, np.nan))
    assert len(regressor.transduction_) == 41
    assert regressor.predict(make_frame({"area": [50, None, 100]}))[[0, 2]] == pytest.approx([150, 300], rel=0.05)


@pytest.mark.parametrize("convert", [list, pd.DataFrame, lambda rows: np.array(rows, dtype=object)])
def test_text_is_allowed_in_unnamed_columns(convert):
    rows = [[area, "Paris" if noise > 0 else "Lyon"] for area, noise in zip(AREAS, NOISE, strict=True)]
    y = AREAS + 500 * (NOISE > 0)
    assert PohRegressor().fit(convert(rows[:30]), y[:30]).score(convert(rows[30:]), y[30:]) > 0.99


def test_an_unread_column_is_ignored():
    X = pl.DataFrame({"area": AREAS, "other": pl.Series([[1]] * 40, dtype=pl.List(pl.Int128))})
    assert PohRegressor("fit v to y\npredict v = linear(area)").fit(X, AREAS).score(X, AREAS) > 0.99


def test_a_class_may_be_called_na():
    y = np.where(AREAS > 100, "NA", "Europe")
    assert PohClassifier().fit(AREAS[:, None], y).predict([[30], [190]]).tolist() == ["Europe", "NA"]
