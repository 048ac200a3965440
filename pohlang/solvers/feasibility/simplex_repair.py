"""Repair values so that hard orders hold exactly and each row lies on the simplex to rounding."""

import numpy as np

from pohlang.ir.simplex import SimplexConstraint, project_onto_simplex
from pohlang.numerics.types import Floats
from pohlang.solvers.feasibility.difference_constraints import DifferenceConstraintGraph
from pohlang.solvers.feasibility.infeasibility import InfeasibilityCertificate, InfeasibleProblem

_SUM_TOLERANCE = 1e-12
_MAX_ALTERNATIONS = 1_000  # each takes linear time, unlike the linear program
_MAX_REFINEMENTS = 3
_MIN_CORRECTION_SCALE = 1e-6  # below this, rounding errors in the scaled program exceed HiGHS's tolerance


class SimplexRepair:
    """Repairs values of shape outputs × rows. The constructor raises if no values are feasible."""

    def __init__(
        self, simplex: SimplexConstraint, graph: DifferenceConstraintGraph, box_min: Floats, box_max: Floats
    ) -> None:
        """`box_min` and `box_max` are the extreme values that box constraints and `graph` allow, or infinite."""
        self._simplex, self._graph = simplex, graph
        lower_bounds = np.maximum(box_min, simplex.lower_bounds)
        self._min_values = graph.compute_upper_envelope(lower_bounds)
        self._max_values = np.maximum(box_max, self._min_values)
        self._is_constrained = (np.isfinite(box_min) | np.isfinite(box_max)).any(axis=1)  # for each output
        self._is_constrained[[term.output_index for term in graph.terms]] = True
        self._check_feasibility(lower_bounds, box_max)

    def repair_values(self, values: Floats) -> Floats | None:
        """Return feasible values close to `values`, or None if none were found."""
        values = self._enforce_orders(values)
        if not self._is_constrained.all():
            return self._fill_unconstrained_outputs(self._shrink_constrained_outputs(values))
        # No output is free to absorb a row's error: alternate between the two constraints, then solve for the rest.
        for attempt in range(_MAX_ALTERNATIONS + _MAX_REFINEMENTS):
            if abs(values.sum(axis=0)).max() <= _SUM_TOLERANCE:
                return values
            if attempt < _MAX_ALTERNATIONS:
                values = self._enforce_orders(project_onto_simplex(values, self._min_values))
            elif (correction := self._solve_correction(values)) is not None:
                values = self._enforce_orders(values + correction)
            else:
                break
        return None

    def _check_feasibility(self, lower_bounds: Floats, box_max: Floats) -> None:
        graph = self._graph
        row, bound_names = int(np.argmax(self._min_values.sum(axis=0))), (self._simplex.name,)
        if self._min_values[:, row].sum() > _SUM_TOLERANCE:
            masses = self._min_values[:, row] - self._simplex.lower_bounds[:, 0]
            nodes = np.flatnonzero(masses) * lower_bounds.shape[1] + row
            paths = [graph.find_binding_path(lower_bounds, node) for node in nodes]
            names = tuple(dict.fromkeys(edge.term_name for path in paths for edge in path))
            path = paths[0] if len(paths) == 1 else ()
            raise InfeasibleProblem(
                InfeasibilityCertificate(path, bound_names, row, float(masses.sum()), simplex_rules=names)
            )
        if (self._min_values > box_max + _SUM_TOLERANCE).any() or self.repair_values(self._min_values) is None:
            names = tuple(dict.fromkeys(term.name for term in graph.terms))
            raise InfeasibleProblem(InfeasibilityCertificate(bound_names=bound_names, simplex_rules=names))

    def _enforce_orders(self, values: Floats) -> Floats:
        midpoint = (self._graph.compute_upper_envelope(values) + self._graph.compute_lower_envelope(values)) / 2
        return np.clip(midpoint, self._min_values, self._max_values)

    def _shrink_constrained_outputs(self, values: Floats) -> Floats:
        """Move the constrained outputs towards their minimum, until the others can complete each row's sum."""
        min_values = self._min_values
        surplus = (values - min_values)[self._is_constrained].sum(axis=0)
        capacity = (-min_values.sum(axis=0)).clip(0)
        is_overfull = surplus > capacity + _SUM_TOLERANCE
        if not is_overfull.any():
            return values
        fractions = np.divide(capacity, surplus, out=np.ones(len(surplus)), where=is_overfull)
        is_shrunk = self._is_constrained[:, None] & is_overfull
        shrunk = np.where(is_shrunk, min_values + fractions * (values - min_values), values)
        return np.maximum(self._graph.compute_lower_envelope(shrunk), min_values)

    def _fill_unconstrained_outputs(self, values: Floats) -> Floats:
        """Overwrite the unconstrained outputs of rows that do not sum to 0. Other rows keep their exact ties."""
        is_free, rows = ~self._is_constrained, np.flatnonzero(abs(values.sum(axis=0)) > _SUM_TOLERANCE)
        selected = values[:, rows]
        totals = -selected[~is_free].sum(axis=0)
        selected[is_free] = project_onto_simplex(selected[is_free], self._simplex.lower_bounds[is_free], totals)
        values[:, rows] = selected
        return values

    def _solve_correction(self, values: Floats) -> Floats | None:
        """Return the correction of least 1-norm that makes `values`, which satisfy the orders, feasible."""
        from scipy.optimize import linprog
        from scipy.sparse import coo_array, hstack

        graph = self._graph
        node_count, value_count, row_sums = graph.node_count, graph.value_count, values.sum(axis=0)
        node_values = np.concatenate((values.ravel(), np.full(node_count - value_count, -np.inf)))
        to_auxiliary = (graph.heads >= value_count) & (graph.tails < value_count)
        implied_values = node_values[graph.tails] + graph.min_differences
        np.maximum.at(node_values, graph.heads[to_auxiliary], implied_values[to_auxiliary])
        slacks = node_values[graph.heads] - node_values[graph.tails] - graph.min_differences
        scale, indices = max(float(abs(row_sums).max()), _MIN_CORRECTION_SCALE), np.arange(value_count)
        summation = coo_array((np.ones(value_count), (indices % len(row_sums), indices)), (len(row_sums), node_count))
        differences = graph.build_constraint_matrix()
        # The unknowns are each node's increase, then each node's decrease, in units of `scale`.
        bounds = np.tile([0, np.inf], (2 * node_count, 1))
        bounds[indices, 1] = (self._max_values - values).ravel() / scale
        bounds[node_count + indices, 1] = (values - self._min_values).ravel() / scale
        costs = np.tile(np.arange(node_count) < value_count, 2).astype(float)
        inequalities, equalities = hstack((differences, -differences)), hstack((summation, -summation))
        result = linprog(costs, inequalities, slacks / scale, equalities, -row_sums / scale, bounds)
        if not result.success:
            return None
        return scale * (result.x[indices] - result.x[node_count + indices]).reshape(values.shape)
