"""Audits one rule."""

from dataclasses import replace

import numpy as np

from pohlang.audit.violations import StatementViolations, round_amounts
from pohlang.check import typed_ast as c
from pohlang.check import walk
from pohlang.compile.classes import get_output_index
from pohlang.compile.context import CompilationContext
from pohlang.compile.labels import read_labels
from pohlang.data import Dataset
from pohlang.errors import PohWarning, attach_span
from pohlang.numerics.types import Floats
from pohlang.relations import Relation
from pohlang.relations.violation_counts import get_required_difference
from pohlang.runtime.formatting import format_count

_MAX_EXPANDED_COLUMNS = 4  # each one multiplies the size of the disjoint cover


def get_label_columns(target: c.TargetDefinition) -> list[c.ColumnRef]:
    return [fit.to for fit in target.fits if isinstance(fit.to, c.ColumnRef) and fit.to.table == c.MAIN_TABLE]


def read_numeric_values(target: c.TargetDefinition, dataset: Dataset) -> Floats:
    """Return the cells of a plain column, or a target's labels in the column's units. NaN is an empty cell."""
    column = get_label_columns(target)[0]
    return dataset.get_column(column).values if column.name == target.name else read_labels(target, dataset).numbers


def audit_rule(
    rule: c.RuleStatement, target: c.TargetDefinition, context: CompilationContext, limit: int
) -> StatementViolations:
    dataset, value_column = context.dataset, None
    if target.kind in ("class", "tags"):
        labels = read_labels(target, dataset)
        values = labels.pooled[get_output_index(rule, labels.scaler)]
    else:
        values = read_numeric_values(target, dataset)
        value_column = next(
            (ref for ref in get_label_columns(target) if dataset.get_column(ref).kind != "number"), None
        )
    scores = np.log(values) if target.kind == "log" else values
    if (is_empty := np.isnan(values)).any():
        message = f"{rule.name} omits {format_count(int(is_empty.sum()), 'row')} in which `{target.name}` has no value"
        context.warn(PohWarning(f"{message}; the first is {dataset.get_id(int(is_empty.argmax()))}", rule.span))
    with attach_span(rule.span):
        violations = _compile_body(rule, context).find_violations(rule.head, scores, limit)
    first, second, differences = violations.largest
    amounts = round_amounts(get_required_difference(rule.head) - differences, scores[first], scores[second])
    if value_column and dataset.get_column(value_column).kind == "text":
        amounts = np.ones(len(first))  # the difference of two category codes has no meaning
    order = np.lexsort((second, first, -amounts))
    first, second, line = first[order], second[order], rule.span.line if rule.span else 0
    summary = {
        "name": rule.name,
        "line": line,
        "pairs": violations.pair_count,
        "broken": int(violations.row_counts.sum()) // 2,
    }
    return StatementViolations(
        rule.name,
        line,
        summary | {"rows": int(np.count_nonzero(violations.row_counts))},
        violations.row_counts,
        first,
        second,
        values[first],
        values[second],
        amounts[order],
        _find_body_columns(rule.body, context.model),
        value_column,
    )


def _compile_body(rule: c.RuleStatement, context: CompilationContext) -> Relation:
    context.rules[rule.name] = replace(rule, body=_expand_group_edges(rule.body, context.model))
    return context.get_relation(rule.name)


def _expand_group_edges(body: c.BooleanExpression, model: c.CheckedModel) -> c.BooleanExpression:
    """Rewrite unions of `same` families as equalities, whose distinct pairs are counted without enumeration.

    Negated atoms are kept, because a negated equality is unknown on an empty cell, whereas a negated hyperedge is true.
    """
    if isinstance(body, c.And | c.Or):
        return type(body)(tuple(_expand_group_edges(part, model) for part in body.parts), span=body.span)
    families = model.edges[body.edges].families if isinstance(body, c.InEdges) else ()
    column_count = sum(len(family.features) for family in families)
    if len(families) < 2 or column_count > _MAX_EXPANDED_COLUMNS or any(family.kind != "same" for family in families):
        return body
    groups = (
        c.And(
            tuple(c.PairComparison(ref, "=", span=body.span) for ref in family.features if isinstance(ref, c.ColumnRef))
        )
        for family in families
    )
    return c.Or(tuple(groups), span=body.span)


def _find_body_columns(body: c.BooleanExpression, model: c.CheckedModel) -> tuple[c.ColumnRef, ...]:
    """Return the columns of `body` in order, including those by which its hyperedges group rows."""
    nodes: list[c.TypedNode] = []
    for node in walk(body):
        nodes += walk(model.edges[node.edges]) if isinstance(node, c.InEdges) else [node]
    return tuple(dict.fromkeys(node for node in nodes if isinstance(node, c.ColumnRef) and node.table == c.MAIN_TABLE))
