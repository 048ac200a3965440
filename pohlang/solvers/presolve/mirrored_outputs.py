"""Solve a problem with two classes for the first output alone.

Swapping and negating the two outputs leaves such a problem unchanged, so it has an optimum in which they sum to 0. Each
output then contributes half of the objective.
"""

from collections import Counter
from dataclasses import dataclass, replace
from math import sqrt

import numpy as np

from pohlang.ir.laplacian import LaplacianPenalty, SqrtLaplacianPenalty
from pohlang.ir.losses import LogisticLoss, SquaredLoss
from pohlang.ir.order import BlockTerm
from pohlang.ir.problem import Problem
from pohlang.ir.separable import BoxConstraint
from pohlang.ir.term import Term
from pohlang.numerics.types import Floats
from pohlang.solvers.result import SolverResult
from pohlang.solvers.settings import Heuristic, SolverSettings

_RELATIVE_ROUNDING_ERROR = 1e-13


@dataclass(frozen=True, eq=False)
class MirrorReduction:
    original_problem: Problem
    reduced_problem: Problem
    sources: dict[Term, Term]  # for each term on the second output, its mirror image on the first

    def postsolve(self, result: SolverResult) -> SolverResult:
        duals = dict[Term, Floats](zip(self.reduced_problem.proximal_terms, result.duals, strict=True))
        return replace(
            result,
            variables=np.vstack((result.variables, -result.variables)),
            values=np.vstack((result.values, -result.values)),
            objective=2 * result.objective,
            lower_bound=2 * (result.lower_bound or 0.0),
            duals=tuple(
                -duals[self.sources[term]] if term in self.sources else duals[term]
                for term in self.original_problem.proximal_terms
            ),
            activations=result.activations + Counter([Heuristic.MIRROR_REDUCTION]),
        )


def _are_opposite(first: Floats, second: Floats) -> bool:
    return bool(np.allclose(first, -second, _RELATIVE_ROUNDING_ERROR, _RELATIVE_ROUNDING_ERROR))


def _are_mirror_images(first: Term, second: Term) -> bool:
    match first, second:
        case BlockTerm(is_mirrored=True), BlockTerm(is_mirrored=True):
            signatures = {(type(t), t.name, t.argument, t.weight, len(t.blocks.rows)) for t in (first, second)}
            return len(signatures) == 1
        case BoxConstraint(), BoxConstraint():
            bound_pairs = (first.lower_bounds, second.upper_bounds), (first.upper_bounds, second.lower_bounds)
            return first.argument == second.argument and all(_are_opposite(*pair) for pair in bound_pairs)
    return False


def _reduce_shared_term(term: Term) -> Term | None:
    """Return a term on one output with half the cost of `term`, which acts on both. None if it is not symmetric."""
    match term:
        case SquaredLoss(weights=weights, labels=labels) if np.array_equal(*weights) and _are_opposite(*labels):
            return replace(term, weights=weights[:1], labels=labels[:1])
        case LogisticLoss(is_multiclass=True, weights=weights, labels=labels):
            return replace(term, weights=weights[:1] / 2, labels=labels[:1], is_multiclass=False, logit_scale=2.0)
        case LaplacianPenalty(output_index=None) if not np.any(term.offsets):
            return term
        case SqrtLaplacianPenalty(penalty=penalty) if _reduce_shared_term(penalty):
            return replace(term, weight=term.weight / sqrt(2))
    return None


def reduce_mirrored_outputs(problem: Problem, settings: SolverSettings) -> MirrorReduction | None:
    """Return None unless `problem` has two outputs that mirror each other."""
    if len(problem.labels) != 2 or not settings.is_enabled(Heuristic.MIRROR_REDUCTION):
        return None
    reduced_terms, terms_by_output = list[Term](), (list[Term](), list[Term]())
    for term in problem.terms:
        if isinstance(term, BlockTerm | BoxConstraint):
            terms_by_output[term.output_index].append(term)
            reduced_terms += [term] * (term.output_index == 0)
        elif reduced_term := _reduce_shared_term(term):
            reduced_terms.append(reduced_term)
        else:
            return None
    first_terms, second_terms = terms_by_output
    if len(first_terms) != len(second_terms) or not all(
        map(_are_mirror_images, first_terms, second_terms, strict=True)
    ):
        return None
    reduced_problem = replace(
        problem,
        terms=tuple(reduced_terms),
        labels=(problem.labels[:1] - problem.labels[1:]) / 2,
        gap_denominator_floor=problem.gap_denominator_floor / 2,
    )
    return MirrorReduction(problem, reduced_problem, dict(zip(second_terms, first_terms, strict=True)))
