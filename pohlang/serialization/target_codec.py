"""The codec of a fitted target."""

from dataclasses import replace
from typing import Any

from pohlang.check import typed_ast
from pohlang.compile.classes import get_output_index
from pohlang.compile.labels import TargetScaler
from pohlang.inference.fitted_target import FittedFreePart, FittedSmooth, FittedTarget
from pohlang.numerics.validation import (
    SerializedDict,
    require_array,
    require_finite_floats,
    require_non_negative,
    require_positive,
    require_strings,
    require_valid,
)
from pohlang.predictors import get_parameterization_class
from pohlang.predictors.base import OutputSpace, PredictorDimensions
from pohlang.results.calibration import Calibration
from pohlang.serialization.comparison_codec import deserialize_comparison, serialize_comparison
from pohlang.serialization.feature_codec import deserialize_feature_map, serialize_feature_map
from pohlang.serialization.interval_codec import deserialize_held_out_errors, serialize_held_out_errors


def serialize_target(target: FittedTarget) -> SerializedDict:
    scaler = target.scaler
    serialized: dict[str, Any] = {"centre": scaler.center, "spread": scaler.scale}
    if scaler.classes:
        serialized |= {"classes": scaler.classes, "logistic": scaler.logistic}
    if scaler.kind == "tags":
        serialized["threshold"] = target.tag_threshold
    if target.calibration:
        serialized["calibration"] = _serialize_calibration(target.calibration)
    if target.feature_map and target.predictor:
        serialized |= {"features": serialize_feature_map(target.feature_map), **target.predictor.serialize()}
    if target.free_part:
        serialized["free"] = _serialize_free_part(target.free_part)
    if target.comparison:
        serialized["comparison"] = serialize_comparison(target.comparison)
    return serialized | serialize_held_out_errors(target.held_out_errors)


def deserialize_target(
    serialized: SerializedDict, statement: typed_ast.TargetDefinition, row_count: int
) -> FittedTarget:
    classes, is_logistic = require_strings(serialized.get("classes", ())), bool(serialized.get("logistic"))
    require_valid(bool(classes) == (statement.kind in ("class", "tags")))
    output_count = len(classes) or 1
    centers = require_finite_floats(serialized["centre"], output_count, 1)
    scaler = TargetScaler(statement.kind, centers, require_positive(serialized["spread"]), classes, is_logistic)
    if is_logistic:  # the stored flag overrides the checker's default loss
        statement = replace(statement, fits=tuple(replace(fit, loss="logistic") for fit in statement.fits))
    calibration = feature_map = predictor = free_part = None
    if "calibration" in serialized:
        calibration = _deserialize_calibration(serialized["calibration"], output_count)
    if statement.predictor.kind != "free":
        feature_map = deserialize_feature_map(serialized["features"], statement.predictor.kind != "additive")
        dimensions = PredictorDimensions(feature_map, OutputSpace(statement.kind, classes, is_logistic), row_count)
        fitted_class = get_parameterization_class(statement.predictor.kind).fitted_class
        predictor = fitted_class.deserialize(serialized, statement.predictor, dimensions)
    if statement.predictor.free:
        free_part = _deserialize_free_part(serialized["free"], statement, scaler, row_count)
    tag_threshold = require_non_negative(serialized.get("threshold", 0))
    target = FittedTarget(statement, scaler, tag_threshold, calibration, feature_map, predictor, free_part)
    if statement.comparison:
        has_draws = statement.comparison.draw is not None
        target = replace(target, comparison=deserialize_comparison(serialized["comparison"], row_count, has_draws))
    return replace(target, held_out_errors=deserialize_held_out_errors(serialized))


def _serialize_calibration(calibration: Calibration) -> SerializedDict:
    return {
        "matrix": calibration.matrix,
        "offsets": calibration.offsets,
        "softmax": calibration.is_softmax,
        "skips_labelled_rows": calibration.skips_labelled_rows,
        "logit_scale": calibration.logit_scale,
        "logit_offsets": calibration.logit_offsets,
    }


def _deserialize_calibration(serialized: SerializedDict, class_count: int) -> Calibration:
    return Calibration(
        require_finite_floats(serialized["matrix"], class_count, class_count),
        require_finite_floats(serialized["offsets"], class_count, 1),
        bool(serialized["softmax"]),
        bool(serialized["skips_labelled_rows"]),
        require_non_negative(serialized["logit_scale"]),
        require_finite_floats(serialized["logit_offsets"], class_count, 1),
    )


def _serialize_free_part(free_part: FittedFreePart) -> SerializedDict:
    return {
        "fits": free_part.label_weights,
        "centring": free_part.centering_weight,
        "smooths": list(map(_serialize_smooth, free_part.smooths)),
        "reached": free_part.is_reached,
        "rules": dict(free_part.rule_weights),
        "values": free_part.training_values,
        **({"rules_bind_probabilities": True} if free_part.rules_bind_probabilities else {}),
    }


def _deserialize_free_part(
    serialized: SerializedDict, statement: typed_ast.TargetDefinition, scaler: TargetScaler, row_count: int
) -> FittedFreePart:
    shape, rules_by_name = (len(scaler.center), row_count), {rule.name: rule for rule in statement.rules}
    rule_weights = {}
    for name, weight in serialized["rules"].items():
        get_output_index(rules_by_name[name], scaler)  # raises if the rule's class is not stored
        rule_weights[name] = None if rules_by_name[name].head.hard else require_non_negative(weight)
    smooths = tuple(_deserialize_smooth(smooth, statement, shape) for smooth in serialized["smooths"])
    is_reached = training_values = None
    if smooths and statement.predictor.kind == "free":
        is_reached = require_array(serialized["reached"], "b", *shape)
    if rule_weights:
        training_values = require_finite_floats(serialized["values"], *shape)
        require_valid(scaler.kind != "log" or (training_values > 0).all())
    label_weights = require_finite_floats(serialized["fits"], len(statement.fits), shape[0])
    require_valid((label_weights >= 0).all())
    return FittedFreePart(
        label_weights,
        require_positive(serialized["centring"]),
        smooths,
        is_reached,
        rule_weights,
        training_values,
        bool(serialized.get("rules_bind_probabilities")),
    )


def _serialize_smooth(smooth: FittedSmooth) -> SerializedDict:
    return {
        "graph": smooth.graph_name,
        "kernel": smooth.uses_kernel,
        "weight": smooth.weight,
        "mean_degree": smooth.mean_degree,
        "offsets": smooth.offsets,
        "values": smooth.values,
    }


def _deserialize_smooth(
    serialized: SerializedDict, statement: typed_ast.TargetDefinition, shape: tuple[int, int]
) -> FittedSmooth:
    graph_name, uses_kernel = serialized["graph"], serialized["kernel"]
    require_valid(any(graph_name in smooth.graphs and uses_kernel == smooth.kernel for smooth in statement.smooths))
    return FittedSmooth(
        graph_name,
        uses_kernel,
        require_non_negative(serialized["weight"]),
        None if serialized["mean_degree"] is None else require_non_negative(serialized["mean_degree"]),
        require_finite_floats(serialized["offsets"], shape[0], 1),
        require_finite_floats(serialized["values"], *shape),
    )
