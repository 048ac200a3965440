"""Evaluates rules on every pair with dense NumPy, independently of the package."""

import numpy as np


def compute_pair_differences(values):
    return values[:, None] - values[None, :]


def compute_violation_matrix(matched, values, operator, required):
    """Return each matched pair's shortfall, and 0 elsewhere. `required` is the margin, or a matrix of them."""
    differences = compute_pair_differences(values)
    shortfalls = {">": required - differences, "<": required + differences, "=": abs(differences) - required}[operator]
    return np.where(matched & ~np.eye(len(values), dtype=bool) & (shortfalls > 1e-9), shortfalls, 0.0)
