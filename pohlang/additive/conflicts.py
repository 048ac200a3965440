"""Detect stated shapes that the data clearly contradicts."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy.linalg import cho_solve, cholesky, solve_triangular

from pohlang.additive.basis import AdditiveBasis
from pohlang.additive.evidence import HierarchicalPrior, QuadraticLoss
from pohlang.numerics.types import Floats

MIN_Z_SCORE = 4.0  # allows for the many contrasts that are tested on each curve
MIN_VIOLATION = 0.1  # in standard deviations of the labels, or in logits
MAX_TESTED_KNOT_COUNT = 12
TAIL_FRACTION = 0.02  # of the rows at each end are not tested: there the prior and outliers bend the curve


@dataclass(frozen=True)
class ShapeConflict:
    """Between `start` and `stop`, the unconstrained curve violates `shape` by `violation` in the score's units."""

    column_index: int
    shape: str  # increasing, decreasing, convex or concave
    start: float
    stop: float
    violation: float
    z_score: float


def find_shape_conflicts(
    basis: AdditiveBasis, prior: HierarchicalPrior, loss: QuadraticLoss, label_scale: float
) -> list[ShapeConflict]:
    """Test contrasts of each shaped curve under a posterior that has neither constraints nor a directed prior mean."""
    if not any(column.direction or column.curvature for column in basis.columns):
        return []
    factor = cholesky(prior.build_hessian(loss.gram), lower=True, check_finite=False)
    coefficients = cho_solve((factor, True), loss.linear_term[:, 0] / prior.noise_variance, check_finite=False)
    conflicts = []
    for index, column in enumerate(basis.columns):
        if not column.direction and not column.curvature:
            continue
        cumulative = np.cumsum(column.encoding.density[:-1])
        first, last = np.searchsorted(cumulative, cumulative[-1] * np.array([TAIL_FRACTION, 1 - TAIL_FRACTION]))
        if first == last:
            first, last = 1, len(cumulative) - 2
        tested = np.unique(np.linspace(first, last, MAX_TESTED_KNOT_COUNT).round().astype(np.intp))
        knots = column.encoding.nodes[tested]
        transform = basis.transform[basis.layout.offsets[index] + tested].toarray()
        root = solve_triangular(factor, transform.T, lower=True, check_finite=False)
        for shape, contrasts, ranges in _list_contrasts(knots, column.direction, column.curvature):
            violations = -contrasts @ (transform @ coefficients)
            variances = np.sum((contrasts @ (root.T @ root)) * contrasts, axis=1)
            z_scores = violations / np.sqrt(np.maximum(variances, 1e-300))
            significant = np.where(z_scores >= MIN_Z_SCORE, violations, 0)
            worst = significant.argmax()
            if significant[worst] >= MIN_VIOLATION:
                start, stop = ranges[worst].tolist()
                violation = float(violations[worst] * label_scale)
                conflicts.append(ShapeConflict(index, shape, start, stop, violation, float(z_scores[worst])))
    return conflicts


def _list_contrasts(knots: Floats, direction: int, curvature: int) -> list[tuple[str, Floats, Floats]]:
    """Return each shape's name, the contrasts of knot values that it makes nonnegative, and their (start, stop)."""
    identity = np.eye(len(knots))
    result: list[tuple[str, Floats, Floats]] = []
    if direction:
        left, right = np.triu_indices(len(knots), 1)
        name = "increasing" if direction > 0 else "decreasing"
        result.append((name, direction * (identity[right] - identity[left]), knots[np.column_stack([left, right])]))
    if curvature and len(knots) > 2:
        left, middle, right = np.array(list(combinations(range(len(knots)), 3))).T
        fractions = ((knots[middle] - knots[left]) / (knots[right] - knots[left]))[:, None]
        chords = (1 - fractions) * identity[left] + fractions * identity[right]
        name = "convex" if curvature > 0 else "concave"
        result.append((name, curvature * (chords - identity[middle]), knots[np.column_stack([left, right])]))
    return result
