"""Minimize a strictly convex quadratic over a `ShapeCone` by Mehrotra's primal-dual interior-point method."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.linalg import LinAlgError, cho_factor, cho_solve

from pohlang.additive.constraints import MIN_SLACK, ShapeCone
from pohlang.numerics.types import Floats

MAX_ITERATIONS = 80
STEP_FRACTION = 0.995  # of the distance to the boundary


@dataclass(frozen=True)
class ConeSolution:
    coefficients: Floats  # feasible
    dual_vector: Floats  # y with y·w ≥ 0 for every w in the cone
    gap: float  # upper bound on the objective's excess over its minimum


def solve_cone_qp(hessian: Floats, linear_term: Floats, cone: ShapeCone, tolerance: float = 1e-7) -> ConeSolution:
    """Minimize ½ wᵀ·`hessian`·w − `linear_term`·w over `cone`. `hessian` must be positive definite.

    `tolerance` bounds the gap, relative to 1 plus the amount by which the constraints raise the objective.
    """
    factor = cho_factor(hessian, lower=True, check_finite=False)
    unconstrained = cho_solve(factor, linear_term, check_finite=False)
    if np.all(cone.compute_slack(unconstrained) >= MIN_SLACK):
        return ConeSolution(unconstrained, np.zeros(len(linear_term)), 0.0)

    # Scale the Hessian to unit diagonal and the inequalities to unit norm. The variable is the scaled displacement.
    size = len(linear_term)
    scales = 1 / np.sqrt(hessian.diagonal())
    candidate_norms = np.sqrt(cone.candidates.power(2) @ scales**2)
    auxiliary_scales = np.maximum.reduceat(candidate_norms, cone.group_starts) + 1e-12
    inequalities = cone.build_inequalities()
    offsets = inequalities[:, :size] @ unconstrained
    inequalities = inequalities @ sparse.diags_array(np.append(scales, auxiliary_scales))
    row_scales = 1 / np.sqrt(inequalities.power(2).sum(axis=1))
    inequalities = (sparse.diags_array(row_scales) @ inequalities).tocsr()
    scaled_hessian = np.zeros((inequalities.shape[1],) * 2)
    scaled_hessian[:size, :size] = scales[:, None] * hessian * scales

    best = ConeSolution(unconstrained, np.zeros(size), np.inf)
    for point, multipliers in _iterate_interior_point(scaled_hessian, inequalities, row_scales * offsets):
        coefficients = cone.restore_feasibility(unconstrained + scales * point[:size])
        dual_vector = cone.compute_dual_vector(row_scales * multipliers)
        gradient = hessian @ (coefficients - unconstrained)
        residual = gradient - dual_vector
        gap = dual_vector @ coefficients + residual @ cho_solve(factor, residual, check_finite=False) / 2
        if gap < best.gap:
            best = ConeSolution(coefficients, dual_vector, max(float(gap), 0.0))
        # The slack that `restore_feasibility` keeps has a cost that no iteration removes.
        slack_cost = 2 * MIN_SLACK * (row_scales * multipliers).sum()
        if gap <= tolerance * (1 + gradient @ (coefficients - unconstrained) / 2) + slack_cost:
            break
    return best


def project_onto_cone(coefficients: Floats, cone: ShapeCone, metric: Floats) -> Floats:
    """Return the feasible point nearest to `coefficients` under `metric`, a positive definite matrix or diagonal."""
    hessian = np.diag(metric) if metric.ndim == 1 else metric
    return solve_cone_qp(hessian, hessian @ coefficients, cone, tolerance=1e-10).coefficients


def _iterate_interior_point(
    hessian: Floats, inequalities: sparse.csr_array, offsets: Floats
) -> Iterator[tuple[Floats, Floats]]:
    """Yield (x, multipliers) for min ½ xᵀ·`hessian`·x subject to `inequalities`·x + `offsets` ≥ 0."""
    transposed = inequalities.T.tocsr()
    point = np.zeros(len(hessian))
    initial_scale = max(1.0, -float(offsets.min()) / 10)
    slack, multipliers = np.maximum(abs(offsets), initial_scale), np.full(len(offsets), initial_scale)
    for _ in range(MAX_ITERATIONS):
        yield point, multipliers
        ratios = multipliers / slack
        normal_matrix = (transposed @ (sparse.diags_array(ratios) @ inequalities)).toarray()
        normal_matrix += hessian
        normal_matrix.flat[:: len(hessian) + 1] *= 1 + 1e-14
        try:
            factor = cho_factor(normal_matrix.T, lower=True, overwrite_a=True, check_finite=False)
        except LinAlgError:
            return  # the iterates have reached the limit of float64
        primal_residual = inequalities @ point + offsets - slack
        objective_gradient = hessian @ point
        complementarity = np.zeros(len(slack))
        for is_corrector in (False, True):
            right_side = transposed @ (complementarity / slack - ratios * primal_residual) - objective_gradient
            point_step = cho_solve(factor, right_side, check_finite=False)
            slack_step = inequalities @ point_step + primal_residual
            multiplier_step = complementarity / slack - multipliers - ratios * slack_step
            step = STEP_FRACTION / max(
                STEP_FRACTION, -(slack_step / slack).min(), -(multiplier_step / multipliers).min()
            )
            if not is_corrector:
                duality_measure = slack @ multipliers
                centering = (
                    (slack + step * slack_step) @ (multipliers + step * multiplier_step) / duality_measure
                ) ** 3
                complementarity = centering * duality_measure / len(slack) - step * slack_step * multiplier_step
        point = point + step * point_step
        slack, multipliers = slack + step * slack_step, multipliers + step * multiplier_step
