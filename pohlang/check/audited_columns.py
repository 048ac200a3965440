"""Checks the rules and bounds that name a plain column, which only an audit accepts."""

from collections.abc import Sequence
from dataclasses import replace

from pohlang.check import typed_ast as c
from pohlang.check.bounds import check_linear_bound, find_bound_targets
from pohlang.check.columns import KIND_NAMES, find_column, get_column_kind, resolve_column
from pohlang.check.linear_bounds import walk_operands
from pohlang.check.rules import check_rule
from pohlang.check.scope import SymbolTable
from pohlang.syntax import ParsedModel, SyntaxNode
from pohlang.syntax.nodes import NAME_KINDS


def is_audit_only(model: ParsedModel) -> bool:
    """Return whether `model` declares nothing to solve."""
    return not model.get_statements("fit", "factor")


def find_column_statements(scope: SymbolTable, model: ParsedModel) -> list[SyntaxNode]:
    """Return the rules and bounds of `model` whose subject is a column, and that name no target."""

    def has_column_subject(statement: SyntaxNode) -> bool:
        if statement.kind == "bound":
            names = [node for node in walk_operands(statement.children[0]) if node.kind in NAME_KINDS]
            has_target = bool(find_bound_targets(scope, statement))
        else:
            names = [statement.children[-1].children[0]]
            has_target = names[0].text in scope.targets
        return not has_target and any(
            find_column(scope, scope.resolve_word(name) or "", c.MAIN_TABLE) for name in names
        )

    return list(filter(has_column_subject, model.get_statements("bound", "rule", "named_rule")))


def check_column_bounds(scope: SymbolTable, statements: Sequence[SyntaxNode]) -> tuple[c.LinearBound, ...]:
    return tuple(bound for node in statements if node.kind == "bound" for bound in check_linear_bound(scope, node))


def check_column_rules(scope: SymbolTable, rules: Sequence[tuple[str, SyntaxNode]]) -> dict[str, c.TargetDefinition]:
    """Return for each column in a head of `rules` a target that has those rules, and the column as its labels."""
    targets: dict[str, c.TargetDefinition] = {}
    for name, statement in rules:
        head = statement.children[-1]
        column, rule = resolve_column(scope, head.children[0]), check_rule(scope, name, statement)
        _check_head(scope, head, rule, column)
        target = targets.get(column.name) or c.TargetDefinition(
            column.name, "number", (c.FitStatement(column, span=column.span),), span=statement.span
        )
        targets[column.name] = replace(target, rules=(*target.rules, rule))
    return targets


def _check_head(scope: SymbolTable, head: SyntaxNode, rule: c.RuleStatement, column: c.ColumnRef) -> None:
    if label := head.options.get("label"):
        hint = f"compare the cells, as in `{column.name}=(i,j)`, or declare `fit NAME to {column.name} as class`"
        scope.report_error(f"`{column.name}` is a column, and has no class probabilities", label, hint)
    elif get_column_kind(scope, column) == "text" and (
        rule.head.operator != "=" or rule.head.margin or rule.head.slope
    ):
        scope.report_error(
            f"`{column.name}` holds {KIND_NAMES['text']}, so its head must be `=` without a margin or slope",
            head,
            f'declare its order, as in `order {column.name}: "low" < "high"`; or, if it should hold numbers, '
            "list its other cells after `missing`",
        )
