"""The output columns of one target for the query rows."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from pohlang.compile.classes import get_output_index
from pohlang.data.empty_cells import find_exempt_rows
from pohlang.errors import DataError, InfeasibleError, PohWarning, WarningCode
from pohlang.inference.context import PredictionContext
from pohlang.inference.feasible_intervals import get_row_links
from pohlang.inference.fitted_target import FittedTarget
from pohlang.inference.free_part import FreePartSolution, solve_free_part
from pohlang.inference.joint_problem import JointProblem
from pohlang.inference.query_labels import LabelStatus
from pohlang.inference.rounded_prediction import explain_rounding_infeasibility, round_free_part, round_trend
from pohlang.inference.row_objectives import RowObjectives
from pohlang.numerics.types import Bools, Floats
from pohlang.results.diagnostics import format_predictor_hint, format_unreached_message
from pohlang.results.output_columns import (
    choose_classes,
    convert_score_limits,
    convert_to_numbers,
    convert_to_probabilities,
    get_probability_column_names,
    join_tags,
)

_MAX_LISTED_IDS = 5


class TargetPrediction(NamedTuple):
    columns: dict[str, Any]
    infeasible_count: int = 0
    error: InfeasibleError | None = None


def predict_targets(
    targets: Sequence[FittedTarget], label_statuses: Mapping[str, LabelStatus], context: PredictionContext
) -> dict[str, TargetPrediction]:
    """Predict one target, or several that bounds link. Return the predictions by name."""
    uses_labels = [label_statuses[target.statement.name] == "used" for target in targets]
    links = list(dict.fromkeys(link for target in targets for link in get_row_links(target.statement)))
    if not links:
        return {
            target.statement.name: _predict_target(target, uses, context)
            for target, uses in zip(targets, uses_labels, strict=True)
        }
    from pohlang.inference.linked_prediction import solve_linked_free_parts

    objectives = [_build_objectives(target, uses, context) for target, uses in zip(targets, uses_labels, strict=True)]
    solutions = solve_linked_free_parts(targets, objectives, links, context)
    return {
        target.statement.name: _build_prediction(target, objective, solution, context)
        for target, objective, solution in zip(targets, objectives, solutions, strict=True)
    }


def _predict_target(target: FittedTarget, uses_labels: bool, context: PredictionContext) -> TargetPrediction:
    if target.free_part is None:
        scaler, trend = target.scaler, _compute_trend(target, context)
        with np.errstate(over="ignore", invalid="ignore"):
            values = scaler.unstandardize(trend) if scaler.classes else convert_to_numbers(trend[0], scaler, [])[None]
            values = round_trend(target, values) if target.statement.rounding else values
            no_rows = np.zeros(len(context.query), bool)
            return TargetPrediction(_build_value_columns(target, values, no_rows, no_rows, context))
    objectives = _build_objectives(target, uses_labels, context)
    solution = solve_free_part(target, objectives, context)
    if target.statement.rounding:
        solution = round_free_part(target, solution, JointProblem(target, objectives, context))
    return _build_prediction(target, objectives, solution, context)


def _build_objectives(target: FittedTarget, uses_labels: bool, context: PredictionContext) -> RowObjectives:
    assert target.free_part is not None
    trend = _compute_trend(target, context)
    context.add_warnings(find_exempt_rows(target.statement, context.fitted_model.definition.checked, context.query))
    return RowObjectives(target, target.free_part, trend, uses_labels, context)


def _build_prediction(
    target: FittedTarget, objectives: RowObjectives, solution: FreePartSolution, context: PredictionContext
) -> TargetPrediction:
    name, scaler = target.statement.name, target.scaler
    is_uncalibrated = objectives.is_labelled | objectives.is_unreached
    columns = _build_value_columns(target, solution.values, is_uncalibrated, solution.is_infeasible, context)
    columns |= _build_limit_columns(target, solution)
    if unreached_count := int(objectives.is_unreached.sum()):
        columns[f"{name}_unreached"] = objectives.is_unreached
        message = format_unreached_message(name, unreached_count, f"{len(context.query):,} new rows")
        hint = f"to predict them, fit a model with {format_predictor_hint(name)}"
        context.add_warnings([PohWarning(message, hint=hint, code=WarningCode.UNREACHED_ROWS)])
    if scaler.classes and target.hard_rules and not target.rules_bind_probabilities:
        message = f"this fit applies the hard rules of {name} to scores, so the probabilities may violate them"
        message += " and their `_low` and `_high` columns"
        context.add_warnings([PohWarning(message, hint="solve the model and save the fit again")])
    if not solution.is_infeasible.any():
        return TargetPrediction(columns)
    columns[f"{name}_infeasible"] = solution.is_infeasible
    return TargetPrediction(
        columns, int(solution.is_infeasible.sum()), _build_infeasible_error(target, solution, context)
    )


def _compute_trend(target: FittedTarget, context: PredictionContext) -> Floats:
    if target.feature_map is None or target.predictor is None:
        return np.zeros((target.output_count, len(context.query)))
    with np.errstate(over="ignore", invalid="ignore"):
        features = context.encode_features(target.feature_map)
        trend = target.predictor.predict_standardized(features, context.aggregate_neighbors)
    return _require_finite(trend, target.statement.name, context)


def _require_finite(values: Floats, name: str, context: PredictionContext) -> Floats:
    for row in np.flatnonzero(~np.isfinite(values).all(axis=0))[:1]:
        raise DataError(
            f"the {name} of the new row {context.get_query_id(row)} is too large for a floating-point number",
            context.query.get_location(int(row)),
            "its cells are far outside the range of the training rows; check their units",
        )
    return values


def _build_value_columns(
    target: FittedTarget, values: Floats, is_uncalibrated: Bools, is_infeasible: Bools, context: PredictionContext
) -> dict[str, Any]:
    name, scaler = target.statement.name, target.scaler
    finite_values = _require_finite(np.where(is_infeasible, 0.0, values), name, context)
    if not scaler.classes:
        return {name: values[0]}
    probabilities = convert_to_probabilities(finite_values, scaler, target.calibration, is_uncalibrated)
    if scaler.kind == "class":
        labels = choose_classes(probabilities, scaler.classes)
    else:
        labels = join_tags(probabilities > target.tag_threshold, scaler.classes)
    labels[is_infeasible], probabilities[:, is_infeasible] = None, np.nan
    return {name: labels, **dict(zip(get_probability_column_names(name, scaler.classes), probabilities, strict=True))}


def _build_limit_columns(target: FittedTarget, solution: FreePartSolution) -> dict[str, Floats]:
    name, scaler, columns = target.statement.name, target.scaler, {}
    column_names = get_probability_column_names(name, scaler.classes) or [name]
    outputs = sorted({get_output_index(rule, scaler) for rule in target.rules if rule.head.hard})
    stated_limits = solution.intervals.get_stated_limits() if outputs else ()
    for output in outputs:
        for suffix, limits in zip(("low", "high"), stated_limits, strict=True):
            columns[f"{column_names[output]}_{suffix}"] = (
                convert_score_limits(limits[output], output, scaler, target.calibration)
                if scaler.classes
                else limits[output]
            )
    return columns


def _explain_link_conflict(target: FittedTarget, solution: FreePartSolution, row: int) -> str | None:
    if solution.is_link_conflict is None or not solution.is_link_conflict[row]:
        return None
    links = get_row_links(target.statement)
    names = dict.fromkeys(name for link in links for name in link.targets)
    lines = dict.fromkeys(f"the bound on line {link.span.line}" for link in links if link.span)
    return f"no values of {' and '.join(names)} satisfy {', '.join(lines)} together with their own constraints"


def _build_infeasible_error(
    target: FittedTarget, solution: FreePartSolution, context: PredictionContext
) -> InfeasibleError:
    name, rows = target.statement.name, np.flatnonzero(solution.is_infeasible)
    first_row = int(rows[0])
    message = f"{name} has no feasible value for the new row {context.get_query_id(first_row)}: "
    message += (
        _explain_link_conflict(target, solution, first_row)
        or explain_rounding_infeasibility(target, solution, first_row)
        or solution.intervals.explain_infeasibility(first_row)
    )
    if len(rows) > 1:
        ids = [*map(context.get_query_id, rows[:_MAX_LISTED_IDS]), *["..."] * (len(rows) > _MAX_LISTED_IDS)]
        message += f" ({len(rows):,} infeasible rows: {', '.join(ids)})"
    hint = (
        f"`{name}_infeasible` marks the rows whose {name} is left empty; "
        "to give them values, add them to the training table and solve the model again"
    )
    return InfeasibleError(message, context.query.get_location(first_row), hint)
