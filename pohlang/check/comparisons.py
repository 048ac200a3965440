"""Checks `fit ... as comparison`."""

import math
from collections.abc import Sequence

from pohlang.check import typed_ast as c
from pohlang.check.columns import KIND_NAMES, find_column, find_pairs
from pohlang.check.conditions import check_where
from pohlang.check.expressions import check_expression, evaluate_non_negative, evaluate_number
from pohlang.check.scope import SymbolTable
from pohlang.syntax import ParsedModel, SyntaxNode
from pohlang.syntax.nodes import NAME_KINDS

COMPARISON_OPTIONS = ("win", "draw", "advantage", "prior")
COMPARISON_METRICS = ("logloss", "brier", "calibration", "error", "auc")
PRIOR_RANGE = (1e-3, 1e3)  # of the standard deviation, in log-odds


def check_comparison_fit(scope: SymbolTable, fits: Sequence[SyntaxNode]) -> c.ComparisonFit | None:
    """Return the comparison among one target's `fits`, or None. After an error its `pairs` may be empty."""
    comparisons = [fit for fit in fits if (node := fit.get_option("as")) and scope.resolve_word(node) == "comparison"]
    if not comparisons:
        for fit in fits:
            for name in filter(fit.options.__contains__, COMPARISON_OPTIONS):
                hint = "write `fit TARGET to PAIRS as comparison`, or remove the option"
                scope.report_error(f"`{name}` is an option of `as comparison`", fit.options[name], hint)
        return None
    fit = comparisons[0]
    for other in fits:
        if other is not fit:
            message = (
                f"`{fit.children[0].text}` is fitted `as comparison` on line {fit.span.line}, so it has no other fit"
            )
            scope.report_error(message, other, "put all games in one file; add columns with `linear(...) + free`")
    if "loss" in fit.options:
        scope.report_error("`as comparison` takes no `loss`", fit.options["loss"], "its loss is the log-likelihood")
    if "advantage" in fit.options and "win" not in fit.options:
        message = "without `win` the first side never loses, so `advantage` cannot be estimated"
        scope.report_error(message, fit.options["advantage"], "list the sides as they played, and add `win COND`")
    pairs = _resolve_pairs(scope, fit.children[1])
    if pairs is None:
        scope.compared_pairs |= scope.pairs.keys()  # the invalid statement may refer to any of them
        return c.ComparisonFit("", span=fit.span)
    if pairs in scope.factored_pairs:
        hint = "declare a second `pairs` on the same file for the `factor`"
        scope.report_error(f"`{pairs}` has a `factor`, which already predicts its pairs", fit.children[1], hint)
    elif pairs in scope.compared_pairs:
        hint = "declare a second `pairs` on the same file for this target"
        scope.report_error(f"another target is already fitted to `{pairs}`", fit.children[1], hint)
    scope.compared_pairs.add(pairs)
    win, draw = (check_where(scope, fit, pairs, option) for option in ("win", "draw"))
    weight, game_weights = _check_weight(scope, fit.get_option("weight"), pairs)
    prior = _check_prior(scope, fit.get_option("prior"))
    return c.ComparisonFit(pairs, win, draw, "advantage" in fit.options, weight, game_weights, prior, span=fit.span)


def build_prior_fit(fit: SyntaxNode) -> SyntaxNode:
    """Return `fit TARGET to 0`. The prior has that form, and it gives the target center 0 and scale 1."""
    return fit._replace(children=(fit.children[0], SyntaxNode("number", fit.span, "0", (), {})), options={})


def check_comparison_target(scope: SymbolTable, target: c.TargetDefinition, model: ParsedModel) -> None:
    predictor, comparison = target.predictor, target.comparison
    assert comparison is not None
    for factor in model.get_statements("factor"):
        if "joint" in factor.options and c.LatentFeatures(factor.children[0].text) in predictor.features:
            message = f"`joint` needs labels, and `{target.name}` is fitted `as comparison`"
            scope.report_error(message, factor.options["joint"], "remove `joint`")
    if predictor.kind in ("mlp", "gcn"):
        hint = "use `linear(...) + free` or `additive(...) + free`"
        scope.report_error(f"`{predictor.kind}` cannot predict a target fitted `as comparison`", predictor, hint)
    elif comparison.prior is not None and not predictor.free:
        hint = "add `+ free` to the predictor, or remove `prior`"
        scope.report_error(f"`prior` applies to the free part, and `{target.name}` has none", comparison, hint)
    elif comparison.prior == math.inf and (predictor.kind != "free" or target.smooths or target.rules or target.bounds):
        message = "`prior none` cannot be combined with a predictor, `smooth`, rule or bound"
        scope.report_error(message, comparison, "remove `prior`, or give a wide one, such as `prior 100`")


def _resolve_pairs(scope: SymbolTable, node: SyntaxNode) -> str | None:
    if node.kind not in NAME_KINDS:
        scope.report_error(
            "`as comparison` needs the name of a `pairs`", node, 'declare it: pairs games = "FILE" (A, B)'
        )
        return None
    name = find_pairs(scope, node)
    if name is not None and (other := scope.pairs[name].other):
        hint = f"both sides of a comparison are rows of the main table: remove `of {other}`"
        scope.report_error(f"`{name}` joins the main table to `{other}`", node, hint)
    return name


def _check_weight(scope: SymbolTable, node: SyntaxNode | None, pairs: str) -> tuple[float, c.Expression | None]:
    """Return the weight of the whole term, and the expression that weights each game."""
    if node is None:
        return 1.0, None
    names = (child.text for child in node.walk() if child.kind in NAME_KINDS)
    is_column = node.kind in NAME_KINDS and not isinstance(scope.params.get(node.text), float)
    if is_column or any(find_column(scope, name, pairs) for name in names):
        typed = check_expression(scope, node, pairs)
        if typed.kind not in ("number", "unknown"):
            scope.report_error(f"`weight` needs numbers, not {KIND_NAMES[typed.kind]}", node, "name a numeric column")
        return 1.0, typed.expression
    if (weight := evaluate_non_negative(scope, node, "`weight`")) == 0:
        scope.report_error("a comparison with weight 0 fits nothing", node, "use a weight above 0")
    return weight, None


def _check_prior(scope: SymbolTable, node: SyntaxNode | None) -> float | None:
    if node is None:
        return None
    if node.kind == "name" and scope.resolve_word(node) == "none":
        return math.inf
    prior, (minimum, maximum) = evaluate_number(scope, node), PRIOR_RANGE
    if prior < minimum or prior > maximum:
        hint = f"give the strengths' standard deviation, from {minimum:g} to {maximum:g}, or `prior none`"
        scope.report_error(f"`prior` cannot be {prior:g}", node, hint)
    return prior
