"""Lowers the rules of a class or tags target so that they hold for its probabilities, not only its scores."""

from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from pohlang.check import typed_ast
from pohlang.check.class_labels import find_class_index
from pohlang.compile.labels import TargetScaler
from pohlang.ir.separable import BoxConstraint
from pohlang.ir.simplex import SimplexConstraint
from pohlang.ir.term import Term

PROBABILITY_RANGE_NAME = "probability range"

_REVERSED_OPERATORS: dict[str, Literal[">", "<", "="]] = {">": "<", "<": ">", "=": "="}
_MAX_SIGMOID_DERIVATIVE = 0.25


class RuleOutput(NamedTuple):
    """One output that a rule acts on, with the head to lower there."""

    output: int
    head: typed_ast.RuleHead
    weight_fraction: float


def get_output_index(rule: typed_ast.RuleStatement, scaler: TargetScaler) -> int:
    """Return the index of the class or tag in the head of `rule`, or 0 for a numeric target."""
    return find_class_index(rule.label, scaler.classes, rule.span)


def get_rule_outputs(rule: typed_ast.RuleStatement, scaler: TargetScaler) -> list[RuleOutput]:
    """Return the outputs that `rule` acts on, starting with the one that it names.

    With two classes, or under softmax, a probability also decreases in every other score, so those outputs
    get the reversed head.
    """
    named_output, head, class_count = get_output_index(rule, scaler), rule.head, len(scaler.classes)
    is_mirrored = scaler.kind == "class" and (class_count == 2 or (scaler.logistic and class_count > 2))
    if scaler.logistic:
        # The smallest logit difference that can give the margin. Mirrored logits each supply half of it.
        logits_per_probability = (0.5 if is_mirrored else 1.0) / _MAX_SIGMOID_DERIVATIVE
        head = replace(head, margin=head.margin * logits_per_probability, slope=head.slope * logits_per_probability)
    if not is_mirrored:
        return [RuleOutput(named_output, head, 1.0)]
    reversed_head = replace(head, operator=_REVERSED_OPERATORS[head.operator])
    other_outputs = (output for output in range(class_count) if output != named_output)
    return [
        RuleOutput(named_output, head, 0.5),
        *(RuleOutput(output, reversed_head, 0.5 / (class_count - 1)) for output in other_outputs),
    ]


def get_active_rules(target: typed_ast.TargetDefinition) -> list[typed_ast.RuleStatement]:
    return [rule for rule in target.rules if rule.head.hard or rule.weight > 0]


def _can_constrain_probabilities(target: typed_ast.TargetDefinition, scaler: TargetScaler) -> bool:
    return bool(scaler.classes) and not scaler.logistic and target.predictor.free


def uses_simplex(target: typed_ast.TargetDefinition, scaler: TargetScaler) -> bool:
    """Return whether scores are constrained to the simplex, because renormalizing them could violate a rule."""
    is_multiclass = scaler.kind == "class" and len(scaler.classes) != 2
    return is_multiclass and _can_constrain_probabilities(target, scaler) and bool(get_active_rules(target))


def get_bounded_outputs(target: typed_ast.TargetDefinition, scaler: TargetScaler) -> list[int]:
    """Return the outputs constrained to [0, 1], because clipping preserves an order but not a margin."""
    if not _can_constrain_probabilities(target, scaler) or uses_simplex(target, scaler):
        return []
    margin_rules = (rule for rule in get_active_rules(target) if rule.head.margin or rule.head.slope)
    return sorted({rule_output.output for rule in margin_rules for rule_output in get_rule_outputs(rule, scaler)})


def lower_probability_constraints(
    target: typed_ast.TargetDefinition, scaler: TargetScaler, row_count: int
) -> list[Term]:
    if uses_simplex(target, scaler):
        return [SimplexConstraint(name=PROBABILITY_RANGE_NAME, lower_bounds=-scaler.center)]
    return [
        BoxConstraint(
            name=PROBABILITY_RANGE_NAME,
            output_index=output,
            lower_bounds=np.full(row_count, -scaler.center[output, 0]),
            upper_bounds=np.full(row_count, 1 - scaler.center[output, 0]),
        )
        for output in get_bounded_outputs(target, scaler)
    ]
