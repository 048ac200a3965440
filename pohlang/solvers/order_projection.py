"""Exact weighted projection onto row bounds and hard orders whose blocks share no row."""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from pohlang.ir.kernels.bounded_isotonic import pool_bounded_levels
from pohlang.ir.laplacian import LaplacianPenalty
from pohlang.ir.losses import SquaredLoss
from pohlang.ir.order import OrderConstraint
from pohlang.ir.problem import Problem
from pohlang.ir.separable import BoxConstraint
from pohlang.ir.term import ZERO_NODE, ActiveEqualities, ProximalTerm
from pohlang.numerics.types import Bools, Floats, Ints
from pohlang.solvers.clique_hessian import CliqueHessianTerm
from pohlang.solvers.nested_orders import get_source_orders, has_disjoint_blocks, merge_nested_orders, split_order_duals
from pohlang.solvers.presolve.extreme_labels import find_extreme_labels
from pohlang.solvers.settings import Heuristic, SolverSettings


class Projection(NamedTuple):
    """Each field has one entry per row."""

    values: Floats
    normal: Floats  # weights · (targets − values), which lies in the constraints' normal cone at `values`
    leaders: Ints  # the first row of each row's pool
    is_at_lower_bound: Bools
    is_at_upper_bound: Bools


def supports_projection(problem: Problem, settings: SolverSettings) -> bool:
    """Return whether the x-update can project: it needs one free value per row and a well-conditioned quadratic."""
    is_large = problem.row_count >= settings.order_projection_min_rows
    has_free_values = not problem.feature_count and len(problem.labels) == 1
    has_majorant = all(
        isinstance(term, SquaredLoss | LaplacianPenalty | CliqueHessianTerm) for term in problem.smooth_terms
    )
    if not (is_large and has_free_values and has_majorant and settings.is_enabled(Heuristic.ORDER_PROJECTION)):
        return False
    if find_extreme_labels(problem).any():  # they dominate the gap, which would close before the other rows converge
        return False
    smoothing_trace = sum(term.hessian_diagonal.sum() for term in problem.terms if isinstance(term, LaplacianPenalty))
    return bool(smoothing_trace <= settings.order_projection_max_smoothing * 2 * problem.total_fit_weight)


def can_project_onto(orders: Sequence[OrderConstraint], row_count: int) -> bool:
    """Return whether one projection enforces all of `orders`."""
    return has_disjoint_blocks(merge_nested_orders(orders, row_count))


def split_box_duals(boxes: Sequence[BoxConstraint], duals: Floats) -> list[Floats]:
    """Assign each negative entry of `duals` to the box with the highest lower bound, and likewise each positive one."""
    if not boxes:
        return []
    owners = np.argmax([np.where(duals < 0, box.lower_bounds, -box.upper_bounds) for box in boxes], axis=0)
    return [duals * (owners == index) for index in range(len(boxes))]


class _IsotonicRegression:
    def __init__(self, order: OrderConstraint) -> None:
        self._order, self._level_indptr = order, order.compute_level_indptr()
        self._is_first_level = (order.blocks.levels[self._level_indptr[:-1]] == 0).astype(np.int32)

    def pool_rows(
        self,
        targets: Floats,
        weights: Floats,
        lower_bounds: Floats,
        upper_bounds: Floats,
        values: Floats,
        leaders: Ints,
    ) -> None:
        """Overwrite `values` and `leaders` on the order's rows. On entry `values` are the clipped `targets`."""
        rows, indptr, workspace = self._order.blocks.rows, self._level_indptr, self._order.allocate_workspace()
        if not self._order.blocks.orders_equal_levels:
            arrays = targets, weights, lower_bounds, upper_bounds
            pool_bounded_levels(indptr, self._is_first_level, rows, *arrays, workspace, values, leaders)
            return
        # The rows of a level are equal, so each level is one variable.
        starts, sizes = indptr[:-1], np.diff(indptr)
        level_weights, first_targets = np.add.reduceat(weights[rows], starts), targets[rows[starts]]
        deviations = weights[rows] * (targets[rows] - np.repeat(first_targets, sizes))
        level_targets = first_targets + np.add.reduceat(deviations, starts) / level_weights
        bounds = np.maximum.reduceat(lower_bounds[rows], starts), np.minimum.reduceat(upper_bounds[rows], starts)
        level_values, (levels, level_leaders) = level_targets.clip(*bounds), np.indices((2, len(sizes)), np.int32)[1]
        pool_bounded_levels(
            np.arange(len(indptr)), self._is_first_level, levels, level_targets, level_weights,
            *bounds, workspace, level_values, level_leaders,
        )  # fmt: skip
        values[rows], leaders[rows] = np.repeat(level_values, sizes), np.repeat(rows[starts[level_leaders]], sizes)


class OrderProjector:
    """Bounded isotonic regression on the values less the orders' shifts. `orders` must have disjoint blocks."""

    def __init__(self, orders: Sequence[OrderConstraint], boxes: Sequence[BoxConstraint], row_count: int) -> None:
        self._orders, self._boxes = orders, boxes
        self.terms: tuple[ProximalTerm, ...] = (*chain.from_iterable(map(get_source_orders, orders)), *boxes)
        self._regressions = [_IsotonicRegression(order) for order in orders]
        self._shifts, self._levels = np.zeros(row_count), np.zeros(row_count, np.int32)
        for order in orders:
            self._shifts[order.blocks.rows] = order.shifts if len(order.shifts) else 0
            self._levels[order.blocks.rows] = order.blocks.levels
        self._min_values = np.max([np.full(row_count, -np.inf), *(box.lower_bounds for box in boxes)], axis=0)
        self._max_values = np.min([np.full(row_count, np.inf), *(box.upper_bounds for box in boxes)], axis=0)
        self._lower_bounds, self._upper_bounds = self._min_values - self._shifts, self._max_values - self._shifts

    def project_values(self, targets: Floats, weights: Floats) -> Projection:
        """Minimize Σ weights · (values − targets)² subject to the constraints. `weights` must be positive."""
        shifted_targets, bounds = targets - self._shifts, (self._lower_bounds, self._upper_bounds)
        shifted_values, leaders = shifted_targets.clip(*bounds), np.arange(len(targets), dtype=np.int32)
        for regression in self._regressions:
            regression.pool_rows(shifted_targets, weights, *bounds, shifted_values, leaders)
        return Projection(
            np.where(shifted_values == shifted_targets, targets, shifted_values + self._shifts),
            weights * (shifted_targets - shifted_values),
            leaders,
            shifted_values <= self._lower_bounds,
            shifted_values >= self._upper_bounds,
        )

    def compute_term_duals(self, projection: Projection) -> list[Floats]:
        """Split `projection.normal` into a subgradient of each of `terms`."""
        normal, leaders, row_count = projection.normal, projection.leaders, len(projection.values)
        # A pool's sum is the multiplier of its lowest row at a lower bound, or of its highest row at an upper bound.
        pool_sums, box_duals = np.bincount(leaders, normal, row_count), np.zeros(row_count)
        for sign, is_at_bound in ((-1, projection.is_at_lower_bound), (1, projection.is_at_upper_bound)):
            rows = np.flatnonzero(is_at_bound & (sign * pool_sums[leaders] > 0))
            rows = rows[np.argsort(-sign * self._levels[rows], kind="stable")]
            pools, first_indices = np.unique(leaders[rows], return_index=True)
            box_duals[rows[first_indices]] = pool_sums[pools]
        duals: list[Floats] = []
        for order in self._orders:
            order_duals = np.zeros(row_count)
            order_duals[order.blocks.rows] = (normal - box_duals)[order.blocks.rows]
            duals += split_order_duals(order, order_duals)
        return duals + split_box_duals(self._boxes, box_duals)

    def find_active_equalities(self, projection: Projection) -> list[list[ActiveEqualities]]:
        """Return, for each of `terms`, the equalities that hold in `projection`."""
        leaders, equalities = projection.leaders, []
        for order in self._orders:
            rows = order.blocks.rows[leaders[order.blocks.rows] != order.blocks.rows]
            equalities.append([ActiveEqualities(rows, leaders[rows], self._shifts[rows] - self._shifts[leaders[rows]])])
            equalities += [[] for _ in get_source_orders(order)[1:]]
        active_bounds = np.where(projection.is_at_lower_bound, self._min_values, self._max_values)
        is_at_bound = projection.is_at_lower_bound | projection.is_at_upper_bound
        for box in self._boxes:
            is_own_bound = (box.lower_bounds == active_bounds) | (box.upper_bounds == active_bounds)
            rows = np.flatnonzero(is_at_bound & is_own_bound).astype(np.int32)
            equalities.append([ActiveEqualities(rows, np.full(len(rows), ZERO_NODE, np.int32), active_bounds[rows])])
        return equalities
