"""Lowers all the statements of one target to one problem."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from pohlang.check import typed_ast
from pohlang.check.rules import require_convex_class_rule
from pohlang.compile.classes import lower_probability_constraints
from pohlang.compile.context import CompilationContext
from pohlang.compile.labels import TargetLabels, TargetScaler, read_labels
from pohlang.compile.lower_bounds import LoweredBound, lower_linear_bound, lower_row_bound, lower_sum_bound
from pohlang.compile.lower_comparison import LoweredComparison, lower_comparison
from pohlang.compile.lower_fits import (
    build_anchor,
    compute_fit_weights,
    find_unreached_rows,
    get_anchor_weight,
    lower_fit,
)
from pohlang.compile.lower_predictor import lower_predictor
from pohlang.compile.lower_rules import lower_rule
from pohlang.compile.lower_smoothing import lower_smooth
from pohlang.compile.origin import TermKind, TermOrigin
from pohlang.compile.rule_analysis import find_rule_edges
from pohlang.errors import attach_span
from pohlang.ir.problem import Problem
from pohlang.ir.term import Term
from pohlang.numerics.types import Bools, Ints
from pohlang.predictors.base import Parameterization
from pohlang.runtime.parallel import parallel_map


@dataclass(frozen=True, eq=False)
class CompiledTarget:
    statement: typed_ast.TargetDefinition
    labels: TargetLabels
    problem: Problem
    origins: Mapping[Term, TermOrigin]  # for every term, including those omitted from the problem as empty
    bounds: Mapping[str, LoweredBound]
    labelled: Bools  # rows whose label has positive weight
    unreached: Bools  # rows of a free target with no label, and no path to one
    predictor: Parameterization | None
    comparison: LoweredComparison | None = field(default=None, kw_only=True)

    @property
    def scaler(self) -> TargetScaler:
        return self.labels.scaler

    @cached_property
    def statement_by_term(self) -> dict[str, typed_ast.TypedNode]:
        """The statement behind each term name that a solver can report."""
        return {term.name: origin.statement for term, origin in self.origins.items() if origin.statement}

    def get_terms(self, kind: TermKind, statement: typed_ast.TypedNode | None = None) -> list[tuple[Term, TermOrigin]]:
        """Return the terms of `kind`, restricted to those of `statement` if it is given."""
        return [
            (term, origin)
            for term, origin in self.origins.items()
            if origin.kind == kind and (statement is None or origin.statement is statement)
        ]


def get_referenced_graphs(target: typed_ast.TargetDefinition) -> list[str]:
    """Return the `edges` and `pairs` that `target` is smoothed over, and the `edges` in its rules."""
    smoothed = [name for smooth in target.smooths if smooth.weight > 0 for name in smooth.graphs]
    return smoothed + [name for rule in target.rules for name in find_rule_edges(rule)]


def _find_row_permutation(target: typed_ast.TargetDefinition, context: CompilationContext) -> Ints | None:
    orders = [
        context.get_hypergraph(name).row_permutation
        for name in get_referenced_graphs(target)
        if name in context.model.edges
    ]
    return next((order for order in orders if order is not None), None)


def _compute_gap_denominator_floor(scale: float) -> float:
    """Return 10⁻³, clipped to between 10⁻⁵ and 10⁻³ of the objective's `scale`."""
    return float(np.clip(1e-3, 1e-5 * scale, 1e-3 * scale))


def compile_target(target: typed_ast.TargetDefinition, context: CompilationContext) -> CompiledTarget:
    dataset, paper_scaling, predictor = context.dataset, context.model.paper_scaling, target.predictor
    labels = read_labels(target, dataset)
    scaler = labels.scaler
    for rule in target.rules:
        require_convex_class_rule(rule, scaler.kind, scaler.logistic, len(scaler.classes))
    origins: dict[Term, TermOrigin] = {}
    weights, weighted_labels = np.zeros((2, *labels.pooled.shape))
    for fit, scores, row_weights in zip(target.fits, labels.by_fit, labels.row_weights, strict=True):
        fit_row_weights, standardized = (
            compute_fit_weights(fit, scores, row_weights, scaler, paper_scaling),
            np.where(np.isnan(scores), 0.0, scaler.standardize(scores)),
        )
        origins |= dict.fromkeys(lower_fit(fit, fit_row_weights, standardized, scaler), TermOrigin("fit", fit))
        weights += fit_row_weights
        weighted_labels += fit_row_weights * standardized
    for smooth in target.smooths:
        with attach_span(smooth.span):
            origins.update(lower_smooth(smooth, predictor, scaler, context))
    locality = _find_row_permutation(target, context)  # builds the hypergraphs first, each with all the threads
    for rule_origins in parallel_map(lambda rule: lower_rule(rule, scaler, context), target.rules):
        origins |= rule_origins
    bounds: dict[str, LoweredBound] = {}
    for position, bound in enumerate(target.bounds, 1):
        name = f"bound {position}"
        if isinstance(bound, typed_ast.RowBound):
            bounds[name] = lower_row_bound(bound, name, scaler, dataset)
        elif isinstance(bound, typed_ast.SumBound):
            bounds[name] = lower_sum_bound(bound, name, scaler, context)
        elif len(bound.targets) == 1:
            bounds[name] = lower_linear_bound(bound, name, scaler, context)
        else:
            continue  # `compile.linking` adds it to the joint problem
        origins[bounds[name].term] = TermOrigin("bound", bound)
    for constraint in lower_probability_constraints(target, scaler, len(dataset)):
        origins[constraint] = TermOrigin("probability_range")

    unreached = np.zeros(weights.shape, bool)
    if target.comparison:
        other_origins = {term: origin for term, origin in origins.items() if origin.kind != "fit"}
        comparison, problem, origins, parameterization = lower_comparison(target, other_origins, context)
        has_games = comparison.has_games
        if predictor.kind == "free":
            unreached = find_unreached_rows(has_games[None], target, context)
        return CompiledTarget(
            target, labels, problem, origins, bounds, has_games, unreached[0], parameterization, comparison=comparison
        )
    if predictor.kind == "free":
        unreached = find_unreached_rows(weights > 0, target, context)
        if unreached.any() or scaler.logistic:
            anchor_weight = get_anchor_weight(target, scaler, len(dataset), paper_scaling)
            origins[build_anchor(target, labels, unreached, paper_scaling)] = TermOrigin(
                "anchor", unit_weight=anchor_weight
            )
    terms = [term for term in origins if not term.is_empty]
    scale = float(weights.sum() / len(weights))
    means = np.divide(weighted_labels, weights, out=np.zeros(weights.shape), where=weights > 0)
    problem = Problem(tuple(terms), means, scale, _compute_gap_denominator_floor(scale), row_permutation=locality)
    parameterization = None
    if predictor.kind != "free":
        with attach_span(predictor.span):
            parameterization = lower_predictor(target, problem, weights, scaler, context)
        problem = parameterization.problem
        origins |= {term: TermOrigin("predictor") for term in problem.terms if term not in origins}
    return CompiledTarget(
        target, labels, problem, origins, bounds, np.any(weights, axis=0), np.all(unreached, axis=0), parameterization
    )
