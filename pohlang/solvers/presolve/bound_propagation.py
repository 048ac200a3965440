"""Tighten the row bounds to those that the hard rules imply, and map the duals back.

Without this, a bound that holds many rows through a hard rule needs a multiplier proportional to their number, which
ADMM reaches in proportionally many iterations. With it, each of those rows has a multiplier of its own.
"""

from dataclasses import replace

import numpy as np

from pohlang.ir.order import OrderConstraint
from pohlang.ir.problem import Problem
from pohlang.ir.separable import BoxConstraint
from pohlang.ir.term import ProximalTerm
from pohlang.numerics.types import Floats
from pohlang.solvers.feasibility.repair import FeasibleSet
from pohlang.solvers.order_projection import can_project_onto, split_box_duals, supports_projection
from pohlang.solvers.settings import Heuristic, SolverSettings


class BoundPropagation:
    """Replaces the row bounds of a problem with one output by `implied_box`."""

    def __init__(self, boxes: list[BoxConstraint], feasible_set: FeasibleSet) -> None:
        assert feasible_set.graph
        self._boxes, self._graph = boxes, feasible_set.graph
        self.implied_box = BoxConstraint(
            name="implied bounds", lower_bounds=feasible_set.min_values[0], upper_bounds=feasible_set.max_values[0]
        )

    def tighten_problem(self, problem: Problem) -> Problem:
        return replace(problem, terms=(*(term for term in problem.terms if term not in self._boxes), self.implied_box))

    def restore_duals(self, duals_by_term: dict[ProximalTerm, Floats]) -> dict[ProximalTerm, Floats]:
        """Move the duals of `implied_box` to the rules and the bounds that imply it. Their sum stays the same."""
        restored = dict(duals_by_term)
        implied_duals = restored.pop(self.implied_box)
        restored |= {box: np.zeros(len(implied_duals)) for box in self._boxes}
        lower_bounds = np.stack([box.lower_bounds for box in self._boxes]).max(axis=0)
        upper_bounds = np.stack([box.upper_bounds for box in self._boxes]).min(axis=0)
        for is_lower, bounds in ((True, lower_bounds), (False, upper_bounds)):
            duals = np.minimum(implied_duals, 0) if is_lower else np.maximum(implied_duals, 0)
            if not duals.any():
                continue
            source_duals, order_duals = self._graph.route_bound_duals(bounds, duals, is_lower)
            terms = *self._boxes, *self._graph.terms
            for term, change in zip(terms, (*split_box_duals(self._boxes, source_duals), *order_duals), strict=True):
                restored[term] = restored[term] + change
        return restored


def propagate_bounds(problem: Problem, feasible_set: FeasibleSet, settings: SolverSettings) -> BoundPropagation | None:
    """Return None unless `problem` has row bounds, and hard rules that one projection cannot enforce with them."""
    is_large = problem.row_count >= settings.bound_propagation_min_rows
    if not (is_large and settings.is_enabled(Heuristic.BOUND_PROPAGATION)) or len(problem.labels) > 1:
        return None
    boxes = [term for term in problem.terms if isinstance(term, BoxConstraint)]
    orders = [term for term in problem.terms if isinstance(term, OrderConstraint)]
    if not (boxes and feasible_set.graph):
        return None
    if supports_projection(problem, settings) and can_project_onto(orders, problem.row_count):
        return None
    return BoundPropagation(boxes, feasible_set)
