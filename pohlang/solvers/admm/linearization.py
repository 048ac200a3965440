"""Replace the low-weight blocks of a soft rule by an affine minorant, which needs no split variables.

Biclique covers have many small blocks, which hold most of the memberships and few of the pairs. Their cost is a sum of
so many light hinges that it is nearly smooth, so a few gradient evaluations do the work of many proximal steps.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pohlang.ir.blocks import Blocks
from pohlang.ir.losses import SquaredLoss
from pohlang.ir.order import PairwiseHingeLoss
from pohlang.ir.problem import Problem
from pohlang.ir.separable import AbsoluteLoss
from pohlang.ir.term import ProximalTerm, Term, TermArguments
from pohlang.numerics.csr import gather_segments, sizes_to_indptr
from pohlang.numerics.types import Bools, Floats
from pohlang.numerics.vector_ops import dot
from pohlang.solvers.newton import NewtonCG
from pohlang.solvers.settings import Heuristic, SolverSettings
from pohlang.solvers.split_variables.blocks import BlockSplitVariables, SurrogateTerm
from pohlang.solvers.split_variables.factory import create_split_variables


class MinorantChange(NamedTuple):
    subgradient: Floats
    conjugate: float
    error: float  # by how much it raises the minorant at x


@dataclass(frozen=True, eq=False, kw_only=True)
class PartiallyLinearizedTerm(SurrogateTerm):
    """Its blocks are those of `rule` that are not linearized."""

    rule: PairwiseHingeLoss
    is_linearized: Bools  # for each block of `rule`

    def compute_linear_coefficients(self, ranks: Floats) -> Floats:
        return self.rule.compute_linear_coefficients(ranks)


class LinearizedSplitVariables(BlockSplitVariables):
    """The linearized blocks cost at least `_subgradient @ x - _conjugate`."""

    def __init__(self, term: PartiallyLinearizedTerm, row_count: int, settings: SolverSettings) -> None:
        super().__init__(term, row_count, settings)
        self._rule, self._is_linearized = term.rule, term.is_linearized
        self._subgradient: Floats = np.zeros(row_count)
        self._conjugate, self.has_minorant = 0.0, False

    def update_z_and_u(self, x: Floats, alpha: float) -> float:
        residual = super().update_z_and_u(x, alpha)
        self.x_update_rhs -= self._subgradient / self.rho
        return residual

    def compute_duals(self) -> Floats:
        return super().compute_duals() + self._subgradient

    def compute_conjugate(self) -> float:
        return super().compute_conjugate() + self._conjugate

    def split_duals_by_term(self, duals: Floats) -> dict[ProximalTerm, Floats]:
        return {self._rule: duals}

    def compute_tangent(self, x: Floats) -> MinorantChange:
        """Return the change from the current minorant to the one that is exact at `x`."""
        subgradient, cost = self._rule.compute_subgradient(x, self._is_linearized)
        error = cost - dot(self._subgradient, x) + self._conjugate
        return MinorantChange(subgradient - self._subgradient, dot(subgradient, x) - cost - self._conjugate, error)

    def move_minorant(self, change: MinorantChange, step: float) -> None:
        """Add `step` times `change`. With a step from 0 to 1, the result is a minorant too."""
        self.x_update_rhs -= step / self.rho * change.subgradient
        self._subgradient = self._subgradient + step * change.subgradient
        self._conjugate, self.has_minorant = self._conjugate + step * change.conjugate, True


create_split_variables.register(PartiallyLinearizedTerm, LinearizedSplitVariables)


def update_minorants(splits: Sequence[LinearizedSplitVariables], x_solver: NewtonCG, settings: SolverSettings) -> float:
    """Move each minorant towards the tangent at x, and return their total error at x before the move.

    This is a Frank-Wolfe step on the dual problem, which rises with the slope `error` and has the curvature below.
    """
    changes = [split.compute_tangent(split.select_x(x_solver.arguments)) for split in splits]
    error, step = sum(change.error for change in changes), 1.0
    if all(split.has_minorant for split in splits):
        direction: TermArguments = {}
        for split, change in zip(splits, changes, strict=True):
            by_output = direction.setdefault(split.term.argument, np.zeros(x_solver.problem.labels.shape))
            by_output[split.term.output_index] += change.subgradient
        curvature, slope = x_solver.estimate_squared_dual_norm(direction), settings.minorant_damping * max(error, 0)
        step = slope / curvature if slope < curvature else 1.0
    for split, change in zip(splits, changes, strict=True):
        split.move_minorant(change, step)
    return error


def _select_blocks(rule: PairwiseHingeLoss, problem: Problem, settings: SolverSettings) -> Bools:
    """Select the blocks with the smallest subgradients, binned by powers of two. The top bin is never selected."""
    pair_weights, sizes = rule.weight * rule.blocks.weights, rule.block_sizes
    bins = np.frexp(pair_weights * sizes)[1]
    bins -= bins.min()
    cumulative_weights = np.cumsum(np.bincount(bins, pair_weights * sizes * sizes / 4))
    bin_count = np.searchsorted(
        cumulative_weights[:-1], settings.linearization_max_total_weight * problem.total_fit_weight
    )
    return (bins < bin_count) & (pair_weights <= settings.linearization_max_pair_weight * _compute_row_weight(problem))


def _compute_row_weight(problem: Problem) -> float:
    """Return the mean fit weight of a row, or less if most rows have only the anchor's curvature."""
    mean_fit_weight = problem.total_fit_weight / problem.row_count
    if problem.feature_count or not all(isinstance(term, SquaredLoss) for term in problem.smooth_terms):
        return mean_fit_weight
    weights = sum((term.weights for term in problem.terms if isinstance(term, SquaredLoss | AbsoluteLoss)), 0.0)
    return min(mean_fit_weight, float(np.median(weights))) or mean_fit_weight


def linearize_term(term: Term, problem: Problem, settings: SolverSettings) -> Term:
    """Return a surrogate for `term` if that removes at least a third of its memberships, and otherwise `term`."""
    if type(term) is not PairwiseHingeLoss or not settings.is_enabled(Heuristic.LINEARIZATION):
        return term
    blocks = term.blocks
    if len(blocks.rows) < max(settings.linearization_min_memberships, 2 * problem.row_count):
        return term
    is_linearized = _select_blocks(term, problem, settings)
    if 3 * int(term.block_sizes @ is_linearized) < len(blocks.rows):
        return term
    exact = np.flatnonzero(~is_linearized)
    members, levels = (gather_segments(blocks.indptr, array, exact) for array in (blocks.rows, blocks.levels))
    shifts = None if blocks.shifts is None else gather_segments(blocks.indptr, blocks.shifts, exact)
    return PartiallyLinearizedTerm(
        name=term.name,
        argument=term.argument,
        output_index=term.output_index,
        weight=term.weight,
        shift_scale=term.shift_scale,
        weight_per_row=term.weight_per_row,
        rule=term,
        blocks=Blocks(
            sizes_to_indptr(term.block_sizes[exact]),
            members,
            levels,
            blocks.weights[exact],
            shifts,
            blocks.orders_equal_levels,
        ),
        is_linearized=is_linearized,
    )
