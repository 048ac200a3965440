"""The interval columns of a target fitted `as comparison`."""

from typing import Any

import numpy as np

from pohlang.comparisons.posterior import compute_intervals
from pohlang.compile.lower_bounds import LoweredRowBound
from pohlang.errors import attach_span
from pohlang.results.interval_columns import get_interval_column_names
from pohlang.results.solved_target import SolvedTarget


def compute_strength_intervals(solved: SolvedTarget, level: float, seed: int) -> dict[str, Any]:
    """Return the limits of the strength, the rank, and the limits of the rank.

    The uncertainty is that of the games and the prior. Rules and `smooth` move an interval with its strength, and
    row bounds clip it.
    """
    lowered, name = solved.compiled.comparison, solved.name
    assert lowered is not None
    with attach_span(lowered.statement.span):
        intervals = compute_intervals(lowered.estimate, level, seed, solved.values)
    lower, upper = intervals.lower, intervals.upper
    for bound in solved.compiled.bounds.values():
        if isinstance(bound, LoweredRowBound):
            lower, upper = np.maximum(lower, bound.low), np.minimum(upper, bound.high)
    names = *get_interval_column_names(name, level), f"{name}_rank", *get_interval_column_names(f"{name}_rank", level)
    return dict(zip(names, (lower, upper, intervals.ranks, intervals.rank_lower, intervals.rank_upper), strict=True))
