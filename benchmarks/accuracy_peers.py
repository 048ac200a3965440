"""The peers of the additive predictor, each configured as its own users would configure it."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

INTERVAL_LEVEL = 0.9
MIN_LABELS_FOR_EARLY_STOPPING = 100


@dataclass(frozen=True)
class Split:
    train: pd.DataFrame
    labels: np.ndarray
    test: pd.DataFrame
    signs: dict[str, int]
    is_classification: bool


def _fit_lightgbm(split: Split, train: pd.DataFrame, labels: np.ndarray):
    """Monotone LightGBM. With enough labels, five-fold cross-validation chooses the number of trees."""
    import lightgbm

    parameters = {
        "objective": "binary" if split.is_classification else "regression",
        "monotone_constraints": list(split.signs.values()),
        "monotone_constraints_method": "intermediate",
        "learning_rate": 0.05,
        "num_leaves": 8 if len(labels) < 1_000 else 16,
        "min_data_in_leaf": int(np.clip(len(labels) // 10, 2, 20)),
        "min_data_in_bin": 1,
        "feature_fraction": 0.6,
        "num_threads": 1,
        "verbose": -1,
    }
    tree_count = 100
    if len(labels) >= MIN_LABELS_FOR_EARLY_STOPPING:
        history = lightgbm.cv(
            parameters,
            lightgbm.Dataset(train, labels),
            2_000,
            stratified=split.is_classification,
            callbacks=[lightgbm.early_stopping(30, verbose=False)],
        )
        tree_count = len(next(iter(history.values())))
    return lightgbm.train(parameters, lightgbm.Dataset(train, labels), tree_count)


def predict_lightgbm(split: Split) -> np.ndarray:
    return _fit_lightgbm(split, split.train, split.labels).predict(split.test)


def predict_conformal_lightgbm(split: Split) -> np.ndarray:
    """Return (prediction, lower, upper) rows. A quarter of the labels calibrate, and at least the 9 that 90% needs."""
    calibration_count = max(len(split.labels) // 4, 9)
    booster = _fit_lightgbm(split, split.train[calibration_count:], split.labels[calibration_count:])
    errors = np.abs(booster.predict(split.train[:calibration_count]) - split.labels[:calibration_count])
    half_width = np.sort(errors)[int(np.ceil((calibration_count + 1) * INTERVAL_LEVEL - 1e-9)) - 1]
    predictions = booster.predict(split.test)
    return np.stack([predictions, predictions - half_width, predictions + half_width])


def predict_linear(split: Split) -> np.ndarray:
    """Ridge or logistic regression on Yeo-Johnson columns, with a cross-validated penalty."""
    from sklearn.impute import SimpleImputer
    from sklearn.linear_model import LogisticRegressionCV, RidgeCV
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import PowerTransformer, StandardScaler

    train, test = pd.get_dummies(split.train, dtype=float), pd.get_dummies(split.test, dtype=float)
    steps = SimpleImputer(strategy="median", add_indicator=True), StandardScaler(), PowerTransformer()
    if split.is_classification:
        classifier = LogisticRegressionCV(Cs=np.logspace(-3, 2, 11), scoring="neg_log_loss", max_iter=500)
        return make_pipeline(*steps, classifier).fit(train, split.labels).predict_proba(test)[:, 1]
    return make_pipeline(*steps, RidgeCV(np.logspace(-2, 3, 16))).fit(train, split.labels).predict(test)


def predict_forest(split: Split) -> np.ndarray:
    from sklearn.ensemble import RandomForestRegressor

    forest = RandomForestRegressor(100, max_features=0.5, random_state=0)
    return forest.fit(split.train, split.labels).predict(split.test)


def predict_catboost(split: Split) -> np.ndarray:
    from catboost import CatBoostRegressor

    booster = CatBoostRegressor(thread_count=1, verbose=False, allow_writing_files=False)
    return booster.fit(split.train, split.labels).predict(split.test)


def predict_ebm(split: Split) -> np.ndarray:
    from interpret.glassbox import ExplainableBoostingRegressor

    machine = ExplainableBoostingRegressor(outer_bags=4, n_jobs=1, random_state=0)
    return machine.fit(split.train, split.labels).predict(split.test)


PEERS = {
    "lightgbm": predict_lightgbm,
    "conformal": predict_conformal_lightgbm,
    "linear": predict_linear,
    "forest": predict_forest,
    "catboost": predict_catboost,
    "ebm": predict_ebm,
}
CLASSIFICATION_PEERS = "lightgbm", "linear"
