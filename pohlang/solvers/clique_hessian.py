"""Approximate the Hessian of a large squared rule by a matrix whose products take no pass over its blocks.

The Hessian is the Laplacian of the violated pairs. Where each row has many of them, spread over its connected
component, it is close to the Laplacian of a weighted clique with the same degrees.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from pohlang.ir.problem import Problem
from pohlang.ir.row_subset import RowSubset
from pohlang.ir.squared_order import PairwiseSquaredHingeLoss
from pohlang.ir.term import CvxpyExpression, LocalQuadratic, SmoothTerm, Term
from pohlang.ir.union_find import label_components
from pohlang.numerics.conjugate_gradient import invert_diagonal
from pohlang.numerics.types import Floats, Ints
from pohlang.numerics.vector_ops import dot
from pohlang.solvers.settings import Heuristic, SolverSettings


@dataclass(frozen=True, eq=False, kw_only=True)
class _SolverTerm(SmoothTerm):
    """Exists only within one run of a solver."""

    def restrict_to_rows(self, subset: RowSubset) -> Self:
        raise TypeError(f"the approximation of {self.name!r} cannot be restricted to a subset of rows")

    def to_cvxpy(self, values: CvxpyExpression) -> tuple[CvxpyExpression, list[CvxpyExpression]]:
        raise TypeError(f"the approximation of {self.name!r} has no cvxpy form")


@dataclass(frozen=True, eq=False, kw_only=True)
class CliquePenalty(_SolverTerm):
    """Σ degrees · (values − their weighted mean in the component)² / 2"""

    components: Ints  # for each row
    degrees: Floats  # outputs × rows; nonzero only at `output_index`
    output_index: int

    is_quadratic: ClassVar[bool] = True

    @cached_property
    def _inverse_volumes(self) -> Floats:
        return invert_diagonal(np.bincount(self.components, self.degrees[self.output_index]))

    def apply_hessian(self, direction: Floats) -> Floats:
        sums = np.bincount(self.components, self.degrees[self.output_index] * direction[self.output_index])
        return self.degrees * (direction - (sums * self._inverse_volumes)[self.components])

    def compute_derivatives(self, values: Floats) -> LocalQuadratic:
        gradient = self.apply_hessian(values)
        return LocalQuadratic(dot(gradient, values) / 2, gradient, self.degrees, self.apply_hessian)


@dataclass(frozen=True, eq=False, kw_only=True)
class CliqueHessianTerm(_SolverTerm):
    """Has the exact value and gradient of `rule`, and the Hessian of a `CliquePenalty`."""

    rule: PairwiseSquaredHingeLoss
    components: Ints
    _cache: list[tuple[Floats, LocalQuadratic]] = field(default_factory=list, init=False)  # the last evaluation

    @property
    def can_leave_label_range(self) -> bool:
        return self.rule.can_leave_label_range

    def build_penalty(self, degrees: Floats) -> CliquePenalty:
        return CliquePenalty(
            name=self.name, components=self.components, degrees=degrees, output_index=self.rule.output_index
        )

    def compute_derivatives(self, values: Floats) -> LocalQuadratic:
        if not (self._cache and np.array_equal(self._cache[0][0], values)):
            exact = self.rule.compute_derivatives(values)
            penalty = self.build_penalty(exact.hessian_diagonal)
            self._cache[:] = [(values.copy(), exact._replace(apply_hessian=penalty.apply_hessian))]
        return self._cache[0][1]


def approximate_hessians(problem: Problem, settings: SolverSettings) -> Problem:
    """Return `problem` with each squared rule that meets the thresholds replaced by a `CliqueHessianTerm`."""

    def is_worthwhile(rule: PairwiseSquaredHingeLoss) -> bool:
        sizes, row_count = rule.block_sizes.astype(float), problem.row_count
        has_many_pairs = dot(sizes, sizes) / 2 >= settings.clique_hessian_min_pairs_per_row * row_count
        if not problem.proximal_terms:  # a few exact Newton steps solve the problem, and only a large rule slows them
            return has_many_pairs and sizes.sum() >= settings.clique_hessian_min_memberships_per_row * row_count
        # With few pairs a row the clique is a poor model, so the fits must supply much of the curvature.
        pair_weight = rule.weight * dot(rule.blocks.weights, sizes * sizes) / 4
        is_light = pair_weight <= settings.clique_hessian_max_total_weight * problem.total_fit_weight
        return row_count >= settings.clique_hessian_min_rows and (has_many_pairs or is_light)

    def approximate_term(term: Term) -> Term:
        if not (isinstance(term, PairwiseSquaredHingeLoss) and is_worthwhile(term)):
            return term
        components = label_components(problem.row_count, [term.get_coupled_rows()]).astype(np.intp)
        return CliqueHessianTerm(name=term.name, rule=term, components=components)

    if not settings.is_enabled(Heuristic.CLIQUE_HESSIAN):
        return problem
    return replace(problem, terms=tuple(map(approximate_term, problem.terms)))
