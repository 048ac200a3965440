"""Lowers rules to order terms: on blocks, or on a dominance order."""

from collections.abc import Callable, Iterator
from functools import partial

from pohlang.check import typed_ast
from pohlang.compile.classes import get_rule_outputs
from pohlang.compile.context import CompilationContext
from pohlang.compile.labels import TargetScaler
from pohlang.compile.origin import TermOrigin
from pohlang.errors import attach_span
from pohlang.ir.dominance import DominanceConstraint
from pohlang.ir.order import OrderConstraint, PairwiseHingeLoss
from pohlang.ir.squared_order import PairwiseSquaredHingeLoss
from pohlang.ir.term import Term
from pohlang.relations.relation import SizeEstimate


def lower_rule(
    rule: typed_ast.RuleStatement, scaler: TargetScaler, context: CompilationContext
) -> dict[Term, TermOrigin]:
    relation = context.get_relation(rule.name)
    with attach_span(rule.span):
        if not (_is_solved_without_blocks(rule, context) and relation.pairs):
            return dict(_generate_terms(rule, scaler, context))
    assert relation.transitive_order is not None
    constraint = DominanceConstraint(
        name=rule.name,
        order=relation.transitive_order if rule.head.operator == ">" else relation.transitive_order.reverse(),
        expand_to_blocks=partial(_expand_to_blocks, rule, scaler, context),
    )
    return {constraint: TermOrigin("rule", rule)}


def estimate_rule_size(rule: typed_ast.RuleStatement, context: CompilationContext) -> SizeEstimate:
    with attach_span(rule.span):
        relation = context.get_relation(rule.name)
        return (
            relation.estimate_order_size()
            if _is_solved_without_blocks(rule, context)
            else relation.estimate_size(rule.head)
        )


def _is_solved_without_blocks(rule: typed_ast.RuleStatement, context: CompilationContext) -> bool:
    """Whether `rule` is a hard dominance order, and the only statement that couples the rows of its target."""
    head = rule.head
    (target,) = (t for t in context.model.targets.values() if any(other.name == rule.name for other in t.rules))
    return (
        head.hard
        and head.operator != "="
        and not head.margin
        and target.kind in ("number", "log")
        and target.predictor.kind == "free"
        and len(target.rules) == 1
        and not (target.smooths or target.comparison)
        and all(fit.loss != "logistic" for fit in target.fits)
        and all(isinstance(bound, typed_ast.RowBound) for bound in target.bounds)
        and context.get_relation(rule.name).transitive_order is not None
    )


def _expand_to_blocks(
    rule: typed_ast.RuleStatement, scaler: TargetScaler, context: CompilationContext
) -> list[OrderConstraint]:
    with attach_span(rule.span):
        return [term for term, _ in _generate_terms(rule, scaler, context) if isinstance(term, OrderConstraint)]


def _generate_terms(
    rule: typed_ast.RuleStatement, scaler: TargetScaler, context: CompilationContext
) -> Iterator[tuple[Term, TermOrigin]]:
    relation, rule_outputs = context.get_relation(rule.name), get_rule_outputs(rule, scaler)
    if not relation.pairs or not (rule.head.hard or rule.weight > 0):
        return
    lowered_by_head = {head: relation.lower(head) for head in {rule_output.head for rule_output in rule_outputs}}
    for output, head, weight_fraction in rule_outputs:
        lowered, unit_weight = lowered_by_head[head], None
        if head.hard:
            make_term: Callable[..., Term] = partial(OrderConstraint, is_equality=head.operator == "=")
        else:
            if context.model.paper_scaling:
                unit_weight = rule.weight * scaler.scale ** (1 + head.squared) / relation.count_nonzeros()
            else:
                unit_weight = rule.weight / lowered.total_weight
            weight = unit_weight * weight_fraction
            if head.squared:
                make_term = partial(PairwiseSquaredHingeLoss, weight=weight)
            else:
                make_term = partial(
                    PairwiseHingeLoss,
                    weight=weight,
                    weight_per_row=weight * lowered.total_weight / len(context.dataset),
                )
        origin = TermOrigin("rule", rule, unit_weight=unit_weight)
        for blocks in lowered.blocks:
            term = make_term(
                name=rule.name,
                blocks=blocks,
                shift_scale=scaler.scale,
                output_index=output,
                is_mirrored=len(rule_outputs) == 2,
            )
            yield term, origin
