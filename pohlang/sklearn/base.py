"""The estimators' base class: joins `X` and `y` into one table, and exposes the model's params."""

from collections.abc import Iterable, Mapping
from datetime import date, time, timedelta
from itertools import count
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from pohlang import syntax
from pohlang.api.calls import call_context
from pohlang.api.fit import Fit, Prediction
from pohlang.api.model import Model, parse
from pohlang.check.typed_ast import CheckedModel, ColumnRef
from pohlang.errors import DataError, UsageError
from pohlang.inference.freezing import freeze_solution
from pohlang.numerics.types import Floats
from pohlang.results.solved_target import SolvedTarget
from pohlang.sklearn.sample_weights import apply_row_weights, remove_stored_column
from pohlang.syntax.nodes import NAME_KINDS
from pohlang.tables import find_name
from pohlang.tables.readers.frames import get_named_columns
from pohlang.tables.readers.header_detection import normalize_header

_PARAM_PREFIX = "params__"

DEFAULT_MODEL = """\
param neighbours = 10
param trust = {trust}
param smoothing = {smoothing}
fit {target} to {label} weight trust{kind}
predict {target} = linear({columns}) + free
edges near = nearest neighbours by {columns}
smooth {target} over near weight smoothing
"""


class PohEstimator(BaseEstimator):
    _target_kinds: ClassVar[tuple[str, ...]]
    _template_values: ClassVar[Mapping[str, object]]  # for DEFAULT_MODEL
    # `fit` takes `sample_weight` among its keywords, not by name. scikit-learn would pass repetition counts to a named
    # one, but these weights apply to the labels alone.
    __metadata_request__fit: ClassVar[Mapping[str, None]] = {"sample_weight": None}

    def __init__(
        self,
        model: str | Model | None = None,
        *,
        params: Mapping[str, float | str] | None = None,
        label: str | None = None,
        seed: int = 0,
        threads: int | None = None,
    ) -> None:
        self.model = model
        self.params = params
        self.label = label
        self.seed = seed
        self.threads = threads

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        model_params = self.params if deep and isinstance(self.params, Mapping) else {}
        return super().get_params(deep) | {_PARAM_PREFIX + name: value for name, value in model_params.items()}

    def set_params(self, **settings: Any) -> Self:
        """`params__NAME` sets the model's param NAME, so that a grid search can vary it individually."""
        model_params = {
            key.removeprefix(_PARAM_PREFIX): settings.pop(key)
            for key in list(settings)
            if key.startswith(_PARAM_PREFIX)
        }
        super().set_params(**settings)
        if model_params:
            self.params = {**(self.params or {}), **model_params}
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _solve(self, X: Any, labels: Any, sample_weights: Floats | None) -> SolvedTarget:
        columns = self._extract_columns(X, reset=True)
        if self.model is None:
            self.label_ = _make_unique_name("y", columns)
            column_list = ", ".join(f"`{name}`" for name in list(columns)[: self.n_features_in_])
            template_names = {
                "target": _make_unique_name("prediction", columns),
                "label": self.label_,
                "columns": column_list,
            }
            model = parse(DEFAULT_MODEL.format(**template_names, **self._template_values))
        else:
            model = self.model if isinstance(self.model, Model) else parse(self.model)
            self.label_ = self.label or _find_label_column(model.parsed, self.params or {})
        if pairs := model.parsed.get_statements("pairs"):
            hint = "use `solution.save` and `pohlang.load_fit`, whose `predict` takes the new rows' listings"
            raise UsageError("an estimator has only X and y, so its model cannot read a `pairs`", pairs[0].span, hint)
        columns = self._drop_label_column(columns) | {self.label_: labels}
        for name in (name for source in model.parsed.list_sources() if not source.name for name in source.required):
            if not find_name(name, columns):  # X need not hold the ids
                columns[name] = np.arange(1, len(labels) + 1)
        program = model.compile(columns, params=self.params, seed=self.seed, threads=self.threads)
        self.target_ = self._find_target(program.context.model)
        weight_name = _make_unique_name("sample_weight", [*columns, *program.context.model.lets])
        if sample_weights is not None:
            program = apply_row_weights(program, columns | {weight_name: sample_weights}, self.label_, weight_name)
        solution = program.solve()
        with call_context(self.threads):
            self.fit_ = Fit(remove_stored_column(freeze_solution(solution, model.parsed), weight_name))
        return solution.targets[self.target_]

    def _predict_rows(self, X: Any) -> Prediction:
        check_is_fitted(self, "fit_")
        columns = self._drop_label_column(self._extract_columns(X, reset=False))
        return self.fit_.predict(columns, labels="use", threads=self.threads)  # other fitted columns of X are inputs

    def _find_target(self, model: CheckedModel) -> str:
        fitted_targets = [
            target for target in model.targets.values() if ColumnRef(self.label_) in (fit.to for fit in target.fits)
        ]
        if not fitted_targets:
            hint = f"add `fit TARGET to {self.label_}`, or name the column that y stands for with label="
            raise UsageError(f"y is the column `{self.label_}`, but no target is fitted to it", hint=hint)
        if fitted_targets[0].kind not in self._target_kinds:
            hint = "a PohRegressor predicts a number, and a PohClassifier a target fitted `as class`"
            raise UsageError(
                f"a {type(self).__name__} cannot predict `{fitted_targets[0].name}`", fitted_targets[0].span, hint
            )
        return fitted_targets[0].name

    def _drop_label_column(self, columns: Mapping[str, Any]) -> dict[str, Any]:
        return {name: cells for name, cells in columns.items() if not find_name(self.label_, [name])}

    def _get_feature_names(self) -> list[str]:
        """Return the names by which the model knows X's columns: distinct, and spelt so that it can quote them."""
        headers = getattr(self, "feature_names_in_", [""] * self.n_features_in_)
        names: dict[str, None] = {}
        for index, header in enumerate(headers):
            name = normalize_header(header) or f"x{index}"
            if self.model is None:
                name = "".join(char if char.isprintable() and char != "`" else "_" for char in name)
            if name in names and self.model is not None:
                raise DataError(f"two columns of X are both called `{name}`", hint="rename one of them")
            names[_make_unique_name(name, names) if name in names else name] = None
        return list(names)

    def _extract_columns(self, X: Any, reset: bool) -> dict[str, Any]:
        """Return X's columns by name, followed by the levels of a named index."""
        if headers := list(X.column_names if isinstance(X, pa.Table) else getattr(X, "columns", ())):
            validate_data(self, X, reset=reset, skip_check_array=True)
            named_columns = get_named_columns(X, "X")
            columns = dict(zip(self._get_feature_names(), (values for _, values in named_columns), strict=False))
            return columns | {
                str(name): values for name, values in named_columns[len(headers) :] if name not in columns
            }
        if isinstance(X, list | tuple) and _has_non_numbers(objects := np.array(X, dtype=object)):
            X = objects
        is_mixed = isinstance(X, np.ndarray) and _has_non_numbers(X)
        cells = validate_data(
            self, X, reset=reset, dtype=None if is_mixed else "numeric", ensure_all_finite="allow-nan"
        )
        return dict(zip(self._get_feature_names(), cells.T.tolist() if is_mixed else cells.T, strict=True))


def _has_non_numbers(array: np.ndarray[Any, Any]) -> bool:
    return array.dtype.kind in "OU" and any(isinstance(cell, str | date | time | timedelta) for cell in array.flat)


def _make_unique_name(name: str, used_names: Iterable[str]) -> str:
    candidates = (name + "_" * suffix_length for suffix_length in count())
    return next(candidate for candidate in candidates if not any(find_name(candidate, [other]) for other in used_names))


def _find_label_column(model: syntax.ParsedModel, params: Mapping[str, Any]) -> str:
    """Return the name of the first column that a `fit` statement of `model` reads."""
    defaults = {param.children[0].text: param.children[1] for param in model.get_statements("param")}
    for fit in model.get_statements("fit"):
        label_node = fit.children[1]
        resolved_node = defaults.get(label_node.text, label_node) if label_node.kind == "name" else label_node
        if resolved_node.kind in (*NAME_KINDS, "string"):
            return str(params.get(label_node.text, resolved_node.text))
    raise UsageError("the model fits no target to a column, so y has no place in it", hint="add `fit TARGET to y`")
