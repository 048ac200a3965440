"""scikit-learn estimators that take a model's text. They need the extra `sklearn`."""

from importlib.util import find_spec

if find_spec("sklearn") is None:
    raise ModuleNotFoundError(
        'pohlang.sklearn needs scikit-learn. Install pohlang with its extra `sklearn`: run pip install ".[sklearn]" '
        "in its directory, or pip install scikit-learn",
        name="sklearn",
    )

from pohlang.sklearn.estimators import PohClassifier, PohRegressor

__all__ = ["PohClassifier", "PohRegressor"]
