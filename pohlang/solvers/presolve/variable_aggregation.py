"""Where a hard rule forces many rows to be equal, solve for one variable in each equivalence class."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from pohlang.ir.blocks import Blocks
from pohlang.ir.losses import SquaredLoss
from pohlang.ir.order import OrderConstraint
from pohlang.ir.problem import Problem
from pohlang.ir.union_find import label_components
from pohlang.numerics.conjugate_gradient import invert_diagonal
from pohlang.numerics.csr import sizes_to_indptr
from pohlang.numerics.types import Floats, Ints
from pohlang.solvers.certificate.polishing import get_min_curvature
from pohlang.solvers.feasibility.difference_constraints import DifferenceConstraintGraph
from pohlang.solvers.newton import QuadraticModel
from pohlang.solvers.result import SolverResult
from pohlang.solvers.settings import Heuristic, SolverSettings

_MIN_MEAN_CLASS_SIZE = 3  # classes of unequal weight can need more iterations than single rows do


@dataclass(frozen=True, eq=False)
class VariableAggregation:
    original_problem: Problem
    reduced_problem: Problem  # with a row for each equivalence class
    class_indices: Ints  # for each original row
    weight_fractions: Floats  # each original row's fraction of its class's weight
    objective_offset: float  # the loss within the classes

    def postsolve(self, result: SolverResult) -> SolverResult:
        """Map `result` to the original problem. Within a class, any duals with the class's sum are a subgradient."""
        values = result.values[:, self.class_indices]
        gradient = QuadraticModel(self.original_problem, values).gradient[0]
        residuals = np.bincount(self.class_indices, gradient) + sum(result.duals)
        return replace(
            result,
            variables=values,
            values=values,
            objective=result.objective + self.objective_offset,
            lower_bound=(result.lower_bound or 0.0) + self.objective_offset,
            duals=(self.weight_fractions * residuals[self.class_indices] - gradient,),
            activations=result.activations + Counter([Heuristic.VARIABLE_AGGREGATION]),
        )


def _get_aggregating_rule(problem: Problem) -> OrderConstraint | None:
    """Return the rule, if `problem` is one free output with squared loss and one non-strict hard rule."""
    others = [term for term in problem.terms if not isinstance(term, SquaredLoss)]
    if (
        problem.feature_count
        or len(problem.labels) > 1
        or len(others) != 1
        or not isinstance(rule := others[0], OrderConstraint)
    ):
        return None
    return rule if rule.blocks.orders_equal_levels and not rule.can_leave_label_range else None


def _build_reduced_rule(rule: OrderConstraint, level_indptr: Ints, class_indices: Ints) -> OrderConstraint:
    blocks = rule.blocks
    level_counts = blocks.levels[blocks.indptr[1:] - 1] + 1
    is_ordering = level_counts > 1
    representatives = level_indptr[:-1][np.repeat(is_ordering, level_counts)]
    members, levels = class_indices[blocks.rows[representatives]], blocks.levels[representatives]
    reduced_blocks = Blocks(sizes_to_indptr(level_counts[is_ordering]), members, levels, blocks.weights[is_ordering])
    return replace(rule, blocks=reduced_blocks, is_equality=False)


def aggregate_variables(problem: Problem, settings: SolverSettings) -> VariableAggregation | None:
    """Return None unless it is worthwhile. The choice ignores weights and labels, so that warm starts stay valid."""
    if problem.row_count < settings.aggregation_min_rows or not settings.is_enabled(Heuristic.VARIABLE_AGGREGATION):
        return None
    if not (rule := _get_aggregating_rule(problem)):
        return None
    level_indptr = rule.compute_level_indptr()
    classes = label_components(problem.row_count, [(level_indptr, rule.blocks.rows)]) - 1
    if (class_count := int(classes.max()) + 1) * _MIN_MEAN_CLASS_SIZE > problem.row_count:
        return None
    reduced_rule = _build_reduced_rule(rule, level_indptr, classes)
    if not reduced_rule.is_empty and DifferenceConstraintGraph([reduced_rule], 1, class_count).find_tying_cycle()[0]:
        return None  # the warning about the cycle must name original rows
    model_at_zero = QuadraticModel(problem, np.zeros(problem.shape))
    row_curvature = model_at_zero.diagonals["values"][0]
    curvature = np.bincount(classes, row_curvature).astype(float)
    labels = -np.bincount(classes, model_at_zero.gradient[0])[None] * invert_diagonal(curvature)
    fit = SquaredLoss(name="aggregated fit", weights=curvature[None] / 2, labels=labels, is_fit=True)
    offset, row_weights = QuadraticModel(problem, labels[:, classes]).value, row_curvature + get_min_curvature(problem)
    terms = (fit,) if reduced_rule.is_empty else (fit, reduced_rule)
    reduced = Problem(terms, labels, problem.total_fit_weight, max(problem.gap_denominator_floor, offset))
    weight_fractions = row_weights / np.bincount(classes, row_weights)[classes]
    return VariableAggregation(problem, reduced, classes, weight_fractions, offset)
