"""The codec of a target's held-out errors. Its key is optional."""

from dataclasses import asdict

import numpy as np

from pohlang.numerics.validation import SerializedDict, require_finite_floats, require_valid
from pohlang.results.held_out_errors import QUANTILE_LEVELS, ErrorQuantiles, HeldOutErrors


def serialize_held_out_errors(errors: HeldOutErrors | str | None) -> dict[str, object]:
    if errors is None:
        return {}
    return {"held_out_errors": errors if isinstance(errors, str) else asdict(errors)}


def deserialize_held_out_errors(serialized_target: SerializedDict) -> HeldOutErrors | str | None:
    serialized = serialized_target.get("held_out_errors")
    if serialized is None or isinstance(serialized, str):
        return serialized
    return HeldOutErrors(_deserialize_quantiles(serialized["reached"]), _deserialize_quantiles(serialized["unreached"]))


def _deserialize_quantiles(serialized: SerializedDict) -> ErrorQuantiles:
    quantiles, count = require_finite_floats(serialized["quantiles"], len(QUANTILE_LEVELS)), serialized["error_count"]
    require_valid(isinstance(count, int) and 2 <= count < 2**31 and (np.diff(quantiles, prepend=0) >= 0).all())
    return ErrorQuantiles(quantiles, count)
