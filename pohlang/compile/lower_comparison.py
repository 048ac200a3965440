"""Lowers `fit ... as comparison`.

The fit is the negative log-posterior divided by the games' total weight, so it is a mean like every other fit. The
prior's variances come from the games and the predictor's columns alone, before any rule, bound or `smooth`.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from pohlang.check import typed_ast
from pohlang.comparisons.estimation import StrengthEstimate, estimate_strengths
from pohlang.comparisons.games import GameCounts, aggregate_games
from pohlang.compile.comparison_predictor import StrengthPredictor, build_strength_predictor
from pohlang.compile.context import CompilationContext
from pohlang.compile.origin import TermOrigin
from pohlang.data.game_results import GameResults, read_game_results
from pohlang.errors import PohWarning, WarningCode, attach_span
from pohlang.ir.comparison_loss import ComparisonLoss, MeanPenalty
from pohlang.ir.losses import SquaredLoss
from pohlang.ir.problem import Problem
from pohlang.ir.term import Term, VariableName
from pohlang.numerics.types import Bools, Floats
from pohlang.predictors.base import Parameterization

_NO_FREE_PART_VARIANCE = 1e-8  # the residual variance that stands in for a predictor without a free part
_MAX_SHOWN_GROUPS = 4


@dataclass(frozen=True, eq=False)
class LoweredComparison:
    statement: typed_ast.ComparisonFit
    results: GameResults
    loss: ComparisonLoss
    has_games: Bools
    estimate: StrengthEstimate  # the optimum without rules, bounds and `smooth`
    has_prior: bool  # on a free part
    prior_weight: float  # of each row's squared free part
    optimal_variables: Floats | None  # the optimum of the whole problem, if `estimate` is that


def _aggregate_results(fit: typed_ast.ComparisonFit, results: GameResults, context: CompilationContext) -> GameCounts:
    pairs, is_fitted = context.dataset.get_pairs(fit.pairs), results.is_fitted
    listings = slice(None) if is_fitted.all() else is_fitted
    weights = None if results.weights is None else results.weights[listings]
    first, second = pairs.first[listings], pairs.second[listings]
    return aggregate_games(first, second, results.outcomes[listings], len(context.dataset), weights)


def _warn_of_disconnected_groups(lowered: LoweredComparison, context: CompilationContext) -> None:
    rows = np.flatnonzero(lowered.has_games)
    _, first_indices, sizes = np.unique(lowered.estimate.components[rows], return_index=True, return_counts=True)
    if len(sizes) < 2:
        return
    groups = [
        f"{sizes[group]:,} with {context.dataset.get_id(rows[first_indices[group]])}"
        for group in np.argsort(-sizes, kind="stable")[:_MAX_SHOWN_GROUPS]
    ]
    message = (
        f"the items of `{lowered.statement.pairs}` form {len(sizes):,} groups that never met "
        f"({', '.join(groups)}{', ...' * (len(sizes) > len(groups))}), so no game compares their strengths"
    )
    hint = "compare strengths only within a group, or add games between the groups"
    context.warn(PohWarning(message, lowered.statement.span, hint, code=WarningCode.DISCONNECTED_GROUPS))


def _build_prior_terms(
    target: typed_ast.TargetDefinition, lowered: LoweredComparison, predictor: StrengthPredictor | None
) -> dict[Term, TermOrigin]:
    loss, estimate = lowered.loss, lowered.estimate
    origins: dict[Term, TermOrigin] = {}
    if lowered.has_prior:
        weights = np.full((1, loss.row_count), lowered.prior_weight)
        argument: VariableName = "free" if predictor else "values"
        prior = SquaredLoss(name="prior", argument=argument, weights=weights, labels=np.zeros(weights.shape))
        origins[prior] = TermOrigin("anchor", lowered.statement, unit_weight=lowered.prior_weight)
    if predictor or not lowered.has_prior:
        # With a free part, shifting the intercept costs as much as shifting every free part.
        weight = loss.row_count * lowered.prior_weight if lowered.has_prior else lowered.statement.weight
        level = MeanPenalty(
            name="mean strength", argument="trend" if predictor else "values", row_count=loss.row_count, weight=weight
        )
        origins[level] = TermOrigin("predictor")
    if predictor:
        precisions = predictor.prior_precisions
        if precisions is None:
            variances = predictor.features[:, :-1].var(axis=0)
            precisions = np.where(variances > 0, variances, 1.0) / estimate.coefficient_variance
        weights, means = np.zeros((2, 1, len(precisions) + 1))
        weights[0, :-1] = loss.weight * precisions / 2 if target.predictor.penalty is None else target.predictor.penalty
        means[0, :-1] = predictor.prior_means
        origins[SquaredLoss(name="penalty", argument="weights", weights=weights, labels=means)] = TermOrigin(
            "predictor"
        )
    return origins


def _estimate_comparison(
    target: typed_ast.TargetDefinition, is_unconstrained: bool, context: CompilationContext
) -> tuple[LoweredComparison, StrengthPredictor | None]:
    """`is_unconstrained` says that the target has no rule, bound or `smooth`."""
    fit, statement, row_count = target.comparison, target.predictor, len(context.dataset)
    assert fit is not None
    results = read_game_results(fit, context.dataset.get_pairs(fit.pairs))
    games = _aggregate_results(fit, results, context)
    predictor = None if statement.kind == "free" else build_strength_predictor(target, games, context)
    prior_variance = None if fit.prior is None else fit.prior**2
    estimate = estimate_strengths(
        games,
        has_advantage=fit.has_advantage,
        features=predictor.features[:, :-1] if predictor else None,
        prior_variance=prior_variance if statement.free else _NO_FREE_PART_VARIANCE,
        coefficient_precisions=predictor.prior_precisions if predictor else None,
    )
    model, pair_weights = estimate.model, games.wins + games.draws + games.losses
    loss = ComparisonLoss(
        name="comparisons",
        row_count=row_count,
        games=games,
        weight=fit.weight / float(pair_weights.sum()),
        has_advantage=fit.has_advantage,
        initial_nuisance=np.array([model.advantage, model.threshold]),
    )
    variables = None
    if is_unconstrained and predictor is None:
        variables = model.strengths[None]
    elif is_unconstrained and statement.kind == "linear" and statement.free and statement.penalty is None:
        intercept = -model.feature_means @ model.coefficients
        variables = np.concatenate([model.coefficients, [intercept], estimate.parameters[:row_count]])[None]
    has_prior = statement.free and math.isfinite(model.prior_variance)
    prior_weight = loss.weight / (2 * model.prior_variance) if has_prior else 0.0
    has_games = games.sum_unsigned(pair_weights) > 0
    return LoweredComparison(fit, results, loss, has_games, estimate, has_prior, prior_weight, variables), predictor


def lower_comparison(
    target: typed_ast.TargetDefinition, other_origins: Mapping[Term, TermOrigin], context: CompilationContext
) -> tuple[LoweredComparison, Problem, dict[Term, TermOrigin], Parameterization | None]:
    """Return the comparison, the problem, all its origins and its predictor.

    `other_origins` are those of the rules, bounds and `smooth`.
    """
    with attach_span(target.span):
        lowered, predictor = _estimate_comparison(target, all(term.is_empty for term in other_origins), context)
    _warn_of_disconnected_groups(lowered, context)
    fit, loss, estimate = lowered.statement, lowered.loss, lowered.estimate
    origins = {loss: TermOrigin("fit", fit), **_build_prior_terms(target, lowered, predictor), **other_origins}
    # The solver derives its step sizes from the mean curvature of a row, 2 · total_fit_weight / row_count.
    total_fit_weight = loss.weight * float(estimate.hessian.expansion.curvatures.sum())
    total_fit_weight += loss.row_count * lowered.prior_weight
    terms = tuple(term for term in origins if not term.is_empty)
    problem = Problem(terms, estimate.model.strengths[None], total_fit_weight, 1e-3 * fit.weight)
    if predictor is None:
        return lowered, problem, origins, None
    problem = replace(problem, features=predictor.features, has_row_offsets=target.predictor.free)
    return lowered, problem, origins, predictor.attach_problem(target, problem, context)
