"""Polishing that uses only the order of an inaccurate iterate.

Under dominant rules the active set is unreliable: one wrong equality merges two large groups. But for values in a fixed
order, soft rules are linear, and the best such values are an isotonic regression.
"""

from collections.abc import Sequence

import numpy as np

from pohlang.ir.order import PairwiseHingeLoss
from pohlang.ir.problem import Problem
from pohlang.numerics.sorting import argsort_float, invert_permutation
from pohlang.numerics.types import Floats
from pohlang.solvers.certificate.polishing import ActiveSet, compute_row_curvature, get_min_curvature
from pohlang.solvers.newton import QuadraticModel
from pohlang.solvers.settings import Heuristic, SolverSettings


def can_polish_by_order(problem: Problem, settings: SolverSettings) -> bool:
    rules = _get_margin_free_soft_rules(problem)
    is_large = sum(len(rule.blocks.rows) for rule in rules) >= settings.isotonic_polishing_min_memberships
    is_applicable = problem.has_row_offsets and 0 < len(rules) == len(problem.proximal_terms)
    return is_applicable and is_large and settings.is_enabled(Heuristic.ISOTONIC_POLISHING)


def _get_margin_free_soft_rules(problem: Problem) -> list[PairwiseHingeLoss]:
    rules = (term for term in problem.proximal_terms if isinstance(term, PairwiseHingeLoss))
    return [rule for rule in rules if rule.argument == "values" and not rule.is_hard and not len(rule.shifts)]


def polish_with_fixed_order(model: QuadraticModel) -> Floats:
    """Return approximately the best values in the same order as the current ones. Any weights stay fixed."""
    from scipy.optimize import isotonic_regression

    problem, values = model.problem, model.arguments["values"]
    order = argsort_float(values.ravel())
    ranks = invert_permutation(order).reshape(values.shape).astype(float)
    rule_gradients = (
        rule.compute_linear_coefficients(ranks[rule.output_index]) for rule in _get_margin_free_soft_rules(problem)
    )
    gradient = model.gradient[:, problem.feature_count :] + problem.sum_by_argument(rule_gradients)["values"]
    curvature = compute_row_curvature(model) + get_min_curvature(problem)
    targets, polished = values - gradient / curvature, np.empty(values.shape)
    polished.ravel()[order] = isotonic_regression(targets.ravel()[order], weights=curvature.ravel()[order]).x
    return polished


def split_spurious_ties(model: QuadraticModel, values: Floats, duals: Sequence[Floats]) -> Floats:
    """Keep only the ties between a rule's pairs. The regression also pools rows that are merely close."""
    equalities = (
        rule.find_active_equalities(
            rule.gather_member_values(values[rule.output_index], np.empty(len(rule.blocks.rows))), 0.0
        )
        for rule in _get_margin_free_soft_rules(model.problem)
    )
    return ActiveSet.from_equalities(model, equalities).polish_values(duals)
