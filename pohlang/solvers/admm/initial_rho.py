"""Estimates of a good rho from the problem's scale. `curvature` is the fits' mean second derivative on a row."""

import numpy as np

from pohlang.ir.term import ProximalTerm
from pohlang.solvers.split_variables.base import SplitVariables


def compute_weight_ratio(term: ProximalTerm, curvature: float) -> float:
    """Return the ratio of a rule's weight to the fits' weight, or 1 if it is smaller."""
    return max(2 * term.weight_per_row / curvature, 1)


def compute_base_rho(split: SplitVariables, curvature: float) -> float:
    """Return `curvature` over the square root of the mean memberships per row; small blocks need twice that."""
    sqrt_memberships = float(np.sqrt(split.row_weights.sum() / np.count_nonzero(split.row_weights)))
    return split.mean_fused_rule_count * curvature / sqrt_memberships * (2 if split.has_small_blocks else 1)


def compute_initial_rho(split: SplitVariables, curvature: float) -> float:
    """Return the base rho, increased for a dominant rule whose duals must propagate through many small blocks."""
    weight_ratio = compute_weight_ratio(split.term, curvature * split.mean_fused_rule_count)
    return compute_base_rho(split, curvature) * (weight_ratio**0.7 if split.has_small_blocks else 1)
