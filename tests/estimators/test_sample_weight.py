import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import cross_val_score

from pohlang.sklearn import PohClassifier, PohRegressor

pytestmark = pytest.mark.filterwarnings("ignore::pohlang.errors.PohWarning")

LEAST_SQUARES = "fit t to y weight 2\npredict t = linear(*) penalty 0"


@pytest.fixture
def sample():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(80, 2)), columns=["a", "b"])
    return X, (X.a - X.b**2 + rng.normal(size=80)).to_numpy(), rng.integers(5, size=80)


def test_weights_give_weighted_least_squares(sample):
    X, y, weights = sample
    estimator = PohRegressor(LEAST_SQUARES).fit(X, y, sample_weight=weights)
    expected = LinearRegression().fit(X, y, sample_weight=weights).predict(X)
    np.testing.assert_allclose(estimator.predict(X), expected, atol=1e-6)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(estimator)).predict(X), expected, atol=1e-6)


def test_weights_are_routed_as_metadata(sample):
    X, y, weights = sample
    with sklearn.config_context(enable_metadata_routing=True):
        actual, expected = (
            cross_val_score(
                estimator.set_fit_request(sample_weight=True).set_score_request(sample_weight=False),
                X,
                y,
                params={"sample_weight": weights},
            )
            for estimator in (PohRegressor(LEAST_SQUARES), LinearRegression())
        )
    np.testing.assert_allclose(actual, expected, atol=1e-6)


@pytest.mark.parametrize("model", [None, "fit t to y as class\npredict t = additive(*)\nshape t[True] increasing a"])
def test_weights_shift_a_classifiers_probabilities(model, sample):
    X, y, _ = sample
    labels = y > np.median(y)
    unweighted, weighted = (
        PohClassifier(model).fit(X, labels, sample_weight=weights).predict_proba(X)[:, 1].mean()
        for weights in (None, np.where(labels, 10, 1))
    )
    assert weighted > unweighted + 0.1


@pytest.mark.parametrize("weights", [np.ones(3), -np.ones(80), np.zeros(80), np.full(80, np.nan)])
def test_invalid_weights_raise(weights, sample):
    with pytest.raises(ValueError, match="sample_weight"):
        PohRegressor().fit(*sample[:2], sample_weight=weights)


def test_an_unknown_keyword_raises(sample):
    with pytest.raises(TypeError, match="sample_weights"):
        PohRegressor().fit(*sample[:2], sample_weights=sample[2])
