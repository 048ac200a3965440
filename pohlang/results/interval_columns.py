"""The output columns that `--interval` adds."""

from numbers import Real

import numpy as np

from pohlang.check.typed_ast import CheckedModel
from pohlang.compile.labels import TargetScaler
from pohlang.errors import UsageError
from pohlang.numerics.types import Floats
from pohlang.results.output_columns import convert_to_numbers


def validate_level(level: float | None, model: CheckedModel) -> float | None:
    if level is None:
        return None
    if not isinstance(level, Real) or not 0 < level < 1:
        raise UsageError(f"the interval level must be above 0 and below 1, not {level!r}", hint="use 0.9 for 90%")
    if all(target.kind in ("class", "tags") for target in model.targets.values()):
        hint = "omit --interval; the uncertainty of a class or tag is in its probability column"
        raise UsageError("--interval needs a numeric target, and the model has none", hint=hint)
    return float(level)


def get_interval_column_names(name: str, level: float) -> tuple[str, str]:
    """For `level` 0.9, return NAME_lower90 and NAME_upper90."""
    return f"{name}_lower{100 * level:.10g}", f"{name}_upper{100 * level:.10g}"


def build_interval_columns(
    name: str, level: float, values: Floats, half_widths: Floats, scaler: TargetScaler
) -> dict[str, Floats]:
    """Center an interval on each of `values`. For a log target, `half_widths` are those of the logarithm."""
    scores = scaler.convert_to_scores(values)
    with np.errstate(over="ignore", invalid="ignore"):
        lower, upper = (
            convert_to_numbers(scaler.standardize(scores + sign * half_widths)[0], scaler, []) for sign in (-1, 1)
        )
    limits = np.minimum(lower, values), np.maximum(upper, values)  # rounding must not exclude the value
    return dict(zip(get_interval_column_names(name, level), limits, strict=True))
