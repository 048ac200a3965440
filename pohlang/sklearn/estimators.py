"""The regressor and the classifier."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_consistent_length, column_or_1d

from pohlang.errors import DataError
from pohlang.numerics.types import Bools, Floats
from pohlang.results.output_columns import get_probability_column_names
from pohlang.sklearn.base import PohEstimator
from pohlang.sklearn.sample_weights import get_sample_weights
from pohlang.tables import arrow_utils
from pohlang.tables.parsing.conversion import format_value


class PohRegressor(RegressorMixin, PohEstimator):
    """Predicts a numeric target of a model. A NaN in y is an unlabelled row.

    `model` is the text, or a `pohlang.Model`; by default, a linear trend whose errors are smoothed over neighbours.
    `params` sets its params, as `params__NAME` does in a search. `label` is the column that y stands for: by default,
    that of the first `fit`. A frame's columns keep their names, and an array's are x0, x1, ...
    `fit(X, y, sample_weight=...)` weights the labels.
    """

    _target_kinds = ("number", "log")
    _template_values: ClassVar[Mapping[str, object]] = {"kind": "", "trust": 10, "smoothing": 3}

    def fit(self, X: Any, y: Any, **fit_params: Any) -> Self:
        y = _validate_y(X, y)
        y = check_array(y, dtype=np.float64, ensure_2d=False, ensure_all_finite="allow-nan", input_name="y")
        _require_labels(~np.isnan(y))
        self.transduction_ = self._solve(X, y, get_sample_weights(fit_params, len(y))).values
        return self

    def predict(self, X: Any) -> Floats:
        return self._predict_rows(X).values[self.target_]


class PohClassifier(ClassifierMixin, PohEstimator):
    """Predicts a target fitted `as class`. A None or NaN in y is an unlabelled row. See `PohRegressor`."""

    _target_kinds = ("class",)
    _template_values: ClassVar[Mapping[str, object]] = {"kind": " as class", "trust": 100, "smoothing": 10}

    def fit(self, X: Any, y: Any, **fit_params: Any) -> Self:
        y = _validate_y(X, y)
        is_labelled = y == y if y.dtype != object else np.array([format_value(cell) is not None for cell in y], bool)
        if (sample_weights := get_sample_weights(fit_params, len(y))) is not None:
            is_labelled &= sample_weights > 0
        _require_labels(is_labelled)
        labels = y if is_labelled.all() else np.array(y[is_labelled].tolist())
        check_classification_targets(check_array(labels, dtype=None, ensure_2d=False, input_name="y"))
        codes = np.full(len(y), -1)
        self.classes_, codes[is_labelled] = np.unique(labels, return_inverse=True)
        # As a categorical column, a class such as "NA" is not taken for an empty cell.
        solved_target = self._solve(
            X, arrow_utils.take(arrow_utils.from_strings(self._class_names), codes).dictionary_encode(), sample_weights
        )
        model_classes = solved_target.compiled.scaler.classes
        if list(model_classes) != sorted(self._class_names):
            hint = "classes must differ by more than letter case and spaces, and `where` must keep a row of each"
            raise DataError(
                f"the model finds {len(model_classes):,} classes in y, which has {len(self.classes_):,}", hint=hint
            )
        self.transduction_ = self.classes_[np.argsort(self._class_names)[solved_target.class_indices]]
        return self

    def predict_proba(self, X: Any) -> Floats:
        """Return class probabilities of shape (rows, len(classes_))."""
        table, names = self._predict_rows(X).table, get_probability_column_names(self.target_, self._class_names)
        return np.column_stack([arrow_utils.to_floats(table[name]) for name in names])

    def predict(self, X: Any) -> np.ndarray[Any, Any]:
        class_indices = self.predict_proba(X).argmax(axis=1)
        return self.classes_[class_indices]

    @property
    def _class_names(self) -> list[str]:
        """The classes as a rule spells them: the class 1.0 is "1"."""
        is_float = self.classes_.dtype.kind == "f"
        return [str(int(label) if is_float else label).strip() for label in self.classes_]


def _validate_y(X: Any, y: Any) -> np.ndarray[Any, Any]:
    if y is None:
        raise ValueError("this estimator requires y to be passed, but the target y is None")
    y = column_or_1d(y, warn=True)
    check_consistent_length(X, y)
    return y


def _require_labels(is_labelled: Bools) -> None:
    if len(is_labelled) and not is_labelled.any():
        raise ValueError("Input y contains NaN in every row, so no row has a label")
