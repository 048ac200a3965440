"""A fitted model that is independent of its training files."""

from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from pohlang.api.calls import call_context, emit_warnings
from pohlang.check.named_weights import get_learned_weights
from pohlang.inference.fitted_model import FittedModel
from pohlang.inference.prediction import Prediction, compute_prediction
from pohlang.inference.query_labels import LabelPolicy
from pohlang.numerics.validation import SerializedDict
from pohlang.serialization.archive import read_archive, report_corruption, write_archive
from pohlang.serialization.model_codec import deserialize_model, serialize_model

__all__ = ["Fit", "Prediction", "load_fit"]


class Fit:
    """A fitted model that predicts new rows. Create one with `pohlang.load_fit`."""

    def __init__(self, model: FittedModel | SerializedDict, path: Path | None = None) -> None:
        self._model = model if isinstance(model, FittedModel) else deserialize_model(model)
        self._path = path

    @property
    def text(self) -> str:
        """The model's source text."""
        return self._model.definition.parsed.text

    @property
    def params(self) -> dict[str, float | str]:
        """The param values used for fitting."""
        return dict(self._model.definition.checked.params)

    @property
    def weights(self) -> dict[str, float]:
        """The learned value of each `weight auto`, by name."""
        return get_learned_weights(self._model.definition.checked)

    @property
    def rows(self) -> int:
        """The number of training rows."""
        return self._model.training_row_count

    @property
    def targets(self) -> list[str]:
        return list(self._model.targets)

    def predict(
        self,
        frame: Any,
        data: Mapping[str, Any] | None = None,
        *,
        labels: LabelPolicy | None = None,
        interval: float | None = None,
        pairs: str | None = None,
        threads: int | None = None,
    ) -> Prediction:
        """Solve each new row independently, with the training rows' values fixed.

        `frame` holds the new rows, and `data` their listings by `pairs` name; each is a frame or a path. If the
        model has only a `factor`, `frame` lists the pairs to predict. `interval` adds prediction intervals.

        For a fit `as comparison`, `frame` may list pairings. With `pairs`, the result is the outcomes of `data[pairs]`.
        """
        with call_context(threads):
            prediction, error = compute_prediction(self._model, frame, data or {}, labels, interval, pairs)
        emit_warnings(prediction.warnings)
        if self._path:
            prediction = replace(prediction, inputs=(*prediction.inputs, self._path))
        if error:
            error.prediction = prediction
            raise error
        return prediction

    def save(self, path: str | PathLike[str]) -> None:
        write_archive(serialize_model(self._model), path)

    def __reduce__(self) -> tuple[type[Fit], tuple[SerializedDict]]:
        return Fit, (serialize_model(self._model),)  # the format is stable across releases; the classes are not

    def __repr__(self) -> str:
        return f"<Fit of {', '.join(self._model.targets or self._model.factors)} on {self.rows:,} rows>"


def load_fit(path: str | PathLike[str]) -> Fit:
    """Read a file that `solution.save` or `poh solve --save` wrote."""
    with call_context(None):
        serialized = read_archive(path)
        with report_corruption(path):
            return Fit(serialized, Path(path).absolute())
