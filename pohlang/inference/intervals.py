"""Prediction intervals for query rows, and the state that a saved fit keeps for them."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from pohlang.errors import DataError, PohError
from pohlang.inference.context import PredictionContext
from pohlang.inference.fitted_model import FittedModel
from pohlang.inference.fitted_target import FittedTarget
from pohlang.numerics.types import Floats
from pohlang.predictors.fitted_additive import FittedAdditivePredictor
from pohlang.results.interval_columns import build_interval_columns
from pohlang.results.model_solution import ModelSolution
from pohlang.results.target_intervals import get_held_out_errors, needs_held_out_errors


def attach_held_out_errors(fitted_model: FittedModel, solution: ModelSolution) -> FittedModel:
    """A failure does not prevent saving: its message is stored, and raised only if an interval is requested."""
    targets = dict(fitted_model.targets)
    for name in filter(lambda name: needs_held_out_errors(solution.targets[name]), targets):
        try:
            targets[name] = replace(targets[name], held_out_errors=get_held_out_errors(solution, name))
        except PohError as error:
            targets[name] = replace(targets[name], held_out_errors=error.message)
    return replace(fitted_model, targets=targets)


def predict_intervals(
    target: FittedTarget, columns: Mapping[str, Any], level: float, context: PredictionContext
) -> dict[str, Floats]:
    """Return the interval columns of a numeric `target`, given its other output `columns`."""
    name, errors = target.statement.name, target.held_out_errors
    if target.comparison:
        return context.get_games(name).build_interval_columns(name, columns[name], level)
    if errors is None and isinstance(target.predictor, FittedAdditivePredictor) and target.feature_map:
        (model,), features = target.predictor.models, context.encode_features(target.feature_map)
        half_widths = target.scaler.scale * model.compute_half_widths(list(features.T), level)
        return build_interval_columns(name, level, columns[name], half_widths, target.scaler)
    if errors is None:
        hint = "solve the model and save the fit again, or omit --interval"
        raise DataError(f"this fit was saved without the held-out errors that an interval of `{name}` needs", hint=hint)
    if isinstance(errors, str):
        raise DataError(f"this fit has no interval for `{name}`: {errors}", hint="omit --interval")
    is_unreached = columns.get(f"{name}_unreached", np.zeros(len(context.query), bool))
    half_widths = errors.compute_half_widths(level, is_unreached)
    return build_interval_columns(name, level, columns[name], half_widths, target.scaler)
